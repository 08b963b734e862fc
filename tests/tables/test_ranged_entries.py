"""Ranged entries: what a lookup, the resolver and `tuner lookup` take from them, and damaged ones."""

import copy
import itertools
import json
import random

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, cli, problem_of
from tests.made_up_ranges import exact_entry, piece, scale_entry, span, timing
from tuner.core import first_default
from tuner.core.identity import build_hash, plan_hash, source_hash
from tuner.core.ranged_problem import parse_problem
from tuner.kernels import built_in_operations
from tuner.lookup import Table, TableError, TableWarning
from tuner.resolving import resolve
from tuner.store.ranged_entries import gaps_of, is_within, make_piece, ranged_entry
from tuner.store.tables import table_of, write_table

# Sizes from 101 to 199 have no config.
WITH_A_GAP = scale_entry(
    [piece(1, [], N=(1, 100)), piece(16, [], N=(200, 4096))],
    [timing({1: 900, 16: 1500}, N=17), timing({16: 1000}, N=4096)],
    {1: 0.3, 2: 0.01},
    N=span(1, 4096),
)


def answer(table, **fields):
    match = table.lookup("scale", **fields)
    return match and (match.how, match.config["RUN"])


def test_a_range_answers_after_an_exact_entry_and_before_a_nearest_one():
    table = table_of([WITH_A_GAP, exact_entry(4, N=64)])
    assert answer(table, N=64) == ("exact", 4)
    assert [answer(table, N=size) for size in (1, 65, 100, 200, 4096)] == 3 * [("range", 1)] + 2 * [("range", 16)]
    assert answer(table, N=4097) == ("nearest", 16)
    assert table.exact("scale", N=65) is None
    assert table.lookup("scale", N=65).entry["bounds"] == {"N": [1, 100]}


@pytest.mark.parametrize("size", [np.int32(17), np.uint64(17), "17", 17.0])
def test_a_size_has_the_usual_spellings(size):
    assert answer(table_of([WITH_A_GAP]), N=size) == ("range", 1)


def test_a_size_without_a_config_has_no_nearest_one():
    table = table_of([WITH_A_GAP, exact_entry(4, N=64)])
    assert [answer(table, N=size) for size in (101, 150, 199)] == [None] * 3


def test_a_range_that_a_question_rules_out_leaves_no_gap():
    table = table_of([{**WITH_A_GAP, "cache": "cold"}, exact_entry(4, N=64)])
    assert answer(table, N=150, cache="warm") == ("nearest", 4)
    assert answer(table, N=17, cache="cold") == ("range", 1)


def test_the_narrowest_range_that_has_a_config_answers():
    narrow = scale_entry([piece(2, N=(50, 150))], N=span(50, 300))
    for entries in itertools.permutations([narrow, WITH_A_GAP]):
        assert [answer(table_of(entries), N=size)[1] for size in (49, 50, 150, 250)] == [1, 2, 2, 16]


def test_only_multiples_are_served_also_beyond_the_range():
    table = table_of([scale_entry([piece(1, [], N=(8, 64))], N=span(8, 64, 8))])
    assert [answer(table, N=size) for size in (16, 17, 72, 73)] == [("range", 1), None, ("nearest", 1), None]


def test_a_pieces_rules_hold_within_it_and_beyond():
    table = table_of([scale_entry([piece(4, ["N % RUN == 0"], N=(1, 64))], N=span(1, 64))])
    assert [answer(table, N=size) for size in (16, 17, 68, 69)] == [("range", 4), None, ("nearest", 4), None]


def test_a_piece_without_rules_serves_only_its_bounds():
    table = table_of([scale_entry([piece(4, N=(1, 64))], N=span(1, 64))])
    assert [answer(table, N=size) for size in (17, 65)] == [("range", 4), None]


def test_gaps_and_lookups_agree_on_random_boxes():
    rng = random.Random(0)
    for _ in range(10):
        cuts = {name: [0, *sorted(rng.sample(range(1, 12), 2)), 12] for name in "ABC"}
        cells = itertools.product(*([(low + 1, high) for low, high in itertools.pairwise(cuts[name])] for name in cuts))
        boxes = [dict(zip(cuts, cell, strict=True)) for cell in rng.sample(list(cells), 20)]
        boxes = [box for box in boxes if box["B"][1] // 3 * 3 >= box["B"][0]]  # A piece has at least one size.
        pieces = [piece(run, **box) for run, box in enumerate(boxes)]
        entry = scale_entry(pieces, A=span(1, 12), B=span(3, 12, 3) | {"low": 1}, C=span(1, 12))
        table, gaps = table_of([entry]), gaps_of(entry)

        for values in itertools.product(range(1, 13, 2), range(3, 13, 3), range(1, 13)):
            sizes = dict(zip(cuts, values, strict=True))
            owners = [("range", run) for run, box in enumerate(boxes) if is_within(box, sizes)]
            assert answer(table, **sizes) == (owners[0] if owners else None)
            assert sum(is_within(gap, sizes) for gap in gaps) == 1 - len(owners)


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (("pieces",), [], "at least one piece"),
        (("pieces",), {}, '"pieces" of entry 1'),
        (("problem", "N"), 8, "needs a range"),
        (("problem", "N", "multiple_of"), 0, "range of N in entry 1 needs whole numbers from 1"),
        (("problem", "N", "high"), 2**70, "needs whole numbers"),
        (("problem", "N", "low"), 5000, "has no sizes"),
        (("pieces", 1), 7, '"bounds" of piece 2 of entry 1'),
        (("pieces", 1, "config"), None, '"config" of piece 2'),
        (("pieces", 1, "rules"), "N > 1", '"rules" of piece 2'),
        (("pieces", 1, "bounds"), {"M": [1, 2]}, "must name N"),
        (("pieces", 1, "bounds", "N"), [200, 5000], "no part of its range"),
        (("pieces", 1, "bounds", "N"), [300, 200], "no part of its range"),
        (("pieces", 1, "bounds", "N"), [100, 4096], "pieces 1 and 2 of entry 1 overlap"),
        (("pieces", 1, "sizes"), {"N": "8"}, "needs a whole number for N"),
        (("timings", 0, "times_ns"), [1], "a time for each config"),
        (("timings", 0, "sizes"), {}, '"timings" of entry 1'),
        (("loss_by_count",), {"one": 0.1}, '"loss_by_count" of entry 1'),
    ],
)
def test_a_damaged_ranged_entry_is_named(path, value, complaint):
    entry = part = copy.deepcopy(WITH_A_GAP)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(TableError, match=f"damaged table.*{complaint}"):
        Table({"format": "tuner-table", "version": 3, "device": {}, "entries": [entry]})


def test_a_node_of_a_ranged_model_is_found_by_its_length():
    model = {"path": "net.onnx", "digest": "0", "shapes": {"ids": [2, span(1, 2048)]}, "options": {}}
    use = {"model": model, "nodes": ["first"], "fused": {}}
    rows = scale_entry([piece(1, N=(2, 100)), piece(16, N=(200, 4096))], N=span(2, 4096, 2))
    named = {"nodes": ["first"], "names": [use]}
    table = table_of([rows | named])

    shapes = (2, 50), "ids=2x100", {"ids": (2, 2048)}
    assert [table.node("first", shape=shape).config["RUN"] for shape in shapes] == [1, 16, 16]
    assert table.node("first", "net", (2, 1)).how == "range"
    assert [table.node("first", shape=shape) for shape in ((2, 51), (1, 50), (2, 2049))] == [None] * 3
    with pytest.warns(TableWarning, match=r"net.onnx ids=2x1..2048. Give shape= with one length"):
        assert table.node("first") is None

    fixed_use = use | {"model": model | {"shapes": {"ids": [2, 50]}}}
    table = table_of([rows | named, exact_entry(4, N=100) | named | {"names": [fixed_use]}])
    assert [table.node("first", shape=(2, length)).how for length in (49, 50)] == ["range", "exact"]


def gemm_table(bounds=((1, 24), (25, 512)), changes=None, **fields):
    """Return a table with a ranged gemm, whose pieces have the default configs of their largest sizes."""
    problem = parse_problem(built_in_operations()["gemm"], {"m": span(1, 512), "n": 256, "k": 64, **fields})
    pieces = []
    for low, high in bounds:
        kernels = problem.at({"m": high}).kernels(PAPER_GPU)
        winner = first_default(kernels.values())
        plan = kernels[winner.kernel].plan(winner.config)
        measured = {
            "median_ns": 500,
            "default_ns": 1000,
            "source_hash": source_hash(plan),
            "plan_hash": plan_hash(plan),
        }
        pieces.append(make_piece({"m": (low, high)}, winner, {"m": high}, measured | (changes or {})))
    entry = ranged_entry({"problem": problem.as_dict(), "operation": problem.description}, pieces)
    return table_of([entry], PAPER_GPU)


def gemm(m, n=256, **fields):
    return problem_of({"op": "gemm", "m": m, "n": n, "k": 64, **fields})


def test_the_resolver_gives_a_pieces_sizes_one_program():
    table = gemm_table()
    resolutions = {m: resolve(table, PAPER_GPU, gemm(m)) for m in (25, 101, 512)}
    assert {each.how for each in resolutions.values()} == {"range"}
    assert len({build_hash(each.plan(gemm(m), PAPER_GPU)) for m, each in resolutions.items()}) == 1
    assert resolve(table, PAPER_GPU, gemm(101, dynamic_m=True)).how == "range"


def test_a_piece_of_another_source_is_only_borrowed():
    assert resolve(gemm_table(changes={"source_hash": "0"}), PAPER_GPU, gemm(101)).how == "borrowed"


@pytest.mark.parametrize(("problem", "bounds"), [(gemm(600), [25, 512]), (gemm(20, n=200), [1, 24])])
def test_a_ranged_entry_lends_the_piece_of_the_nearest_size(problem, bounds):
    resolution = resolve(gemm_table(), PAPER_GPU, problem)
    assert (resolution.how, resolution.entry["bounds"]) == ("borrowed", {"m": bounds})
    assert resolution.plan(problem, PAPER_GPU).launches


def test_a_ranged_entry_does_not_lend_into_its_own_gap():
    assert resolve(gemm_table([(1, 24), (30, 512)]), PAPER_GPU, gemm(27)).how == "default"


def test_a_bare_range_stands_in_for_a_fused_layer():
    match = gemm_table().lookup("gemm", m=20, n=256, k=64, activation="relu")
    assert (match.how, match.entry["bounds"]) == ("nearest", {"m": [1, 24]})


def test_the_command_shows_a_piece_a_gap_and_a_whole_range(tmp_path):
    path = tmp_path / "table.json"
    write_table(path, PAPER_GPU, [WITH_A_GAP])

    shown = cli("lookup", path, "scale", "N=17").stdout
    assert "1.00 µs at N=100" in shown and "scale N=1..4096, where it serves N=1..100" in shown
    assert "has no config for this size" in cli("lookup", path, "scale", "N=150", status=1).stderr
    assert "Without --exact" in cli("lookup", path, "scale", "N=17", "--exact", status=1).stderr

    rows = [line.split()[0] for line in cli("lookup", path, "scale N=1..4096").stdout.splitlines()]
    assert rows[-3:] == ["N=1..100", "N=200..4096", "N=101..199"]
    assert json.loads(cli("lookup", path, "scale N=1..4096", "--json").stdout)["pieces"] == WITH_A_GAP["pieces"]
