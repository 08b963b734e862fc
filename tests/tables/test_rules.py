"""What a table gives for a user's kernel at sizes that were not tuned, and for calls that look alike."""

import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tuner
from tests.helpers import PAPER_GPU, cli, table_path
from tuner.core import parse
from tuner.lookup import Table, TableError, evaluate
from tuner.store.tables import write_table
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

SOURCE = """kernel void twice(global float *y, global const float *x, int n) {
  for (int i = get_global_id(0) * BLOCK, end = i + BLOCK; i < end; i++) y[i] = 2 * x[i];
}"""


def arguments(size):
    x = np.arange(size, dtype=np.float32)
    return {"args": [tuner.Out(x), x, np.int32(size)], "expected": [2 * x]}


def table_of(folder, *blocks, **changes):
    """Return a table as tuning would write it, with an entry for each size and block."""
    entries = []
    for size, block in blocks or [(1024, 64)]:
        given = {"space": {"BLOCK": [block]}, "sizes": {"N": size}, "global_size": "ceil_div(N, BLOCK)", **changes}
        problem = problem_of_call(KernelCall(source=SOURCE, entry="twice", **{**arguments(size), **given}))
        entry = {"problem": problem.as_dict(), "defaults": {}, "kernel": "twice", "config": {"BLOCK": block}}
        entries.append({**entry, "median_ns": 1, **problem.entry_rules(entry["config"], PAPER_GPU)})
    write_table(folder / "table.json", PAPER_GPU, entries)
    return Table.load(folder / "table.json")


def test_a_nearest_config_obeys_its_rules_and_runs(tmp_path):
    launch = {"global_size": "ceil_div(N, BLOCK)", "space": {"BLOCK": [64]}, "rules": ["N % BLOCK == 0"]}
    table = tuner.tune_kernel(SOURCE, "twice", **arguments(1024), **launch, sizes={"N": 1024}, dir=tmp_path).table
    assert table.lookup("twice", N=1000) is None
    assert cli("lookup", table_path(tmp_path), "twice", "N=1000", status=1).stdout == ""

    match, given = table.lookup("twice", N=960), arguments(960)
    (y,) = tuner.run_kernel(SOURCE, "twice", given["args"], match.config, global_size=960 // 64)
    assert match.how == "nearest"
    np.testing.assert_array_equal(y, given["expected"][0])


@pytest.mark.parametrize(
    ("changes", "legal", "illegal"),
    [
        ({"global_size": "N / BLOCK"}, 2048, 1000),
        ({"global_size": "N // BLOCK"}, 2048, 1000),
        ({"global_size": "(N + BLOCK - 1) // BLOCK"}, 1000, 0),
        ({"global_size": "N", "local_size": "BLOCK"}, 960, 1000),
        ({"global_size": 1024, "local_size": 32}, 992, 1000),
        ({"global_size": ["N", 2], "local_size": ["N / 16", 1]}, 512, 1 << 20),
        ({"space": tuner.Space({"BLOCK": [64]}, ["N <= MOST"], {"MOST": 2000, "N": 1024})}, 2000, 2001),
        ({"args": [*arguments(1024)["args"], tuner.Local("4 * N")]}, 2048, 1 << 20),
        ({"global_size": 256, "local_size": 32}, 896, 992),
        ({"global_size": "1024 // BLOCK"}, 960, 1000),
        ({"global_size": "BLOCK", "rules": ["1024 % BLOCK == 0"]}, 960, 1000),
        ({"args": [*arguments(1024)["args"], tuner.Scalar("N // BLOCK", np.int32)]}, 960, 1000),
    ],
    ids=range(12),
)
def test_launch_sizes_are_rules_too(tmp_path, changes, legal, illegal):
    table = table_of(tmp_path, **changes)
    assert table.lookup("twice", N=legal).how == "nearest"
    assert table.lookup("twice", N=illegal) is None


def test_a_further_entry_answers_where_the_nearest_is_illegal(tmp_path):
    table = table_of(tmp_path, (1024, 64), (4096, 8), rules=["N % BLOCK == 0"])
    assert [table.lookup("twice", N=size).config["BLOCK"] for size in (960, 1000)] == [64, 8]


@pytest.mark.parametrize(
    "changes",
    [{"rules": [lambda c: c["N"] % c["BLOCK"] == 0]}, {"global_size": lambda c: c["N"] // c["BLOCK"]}],
    ids=["rule", "launch"],
)
def test_a_function_gives_no_nearest_match(tmp_path, changes):
    table = table_of(tmp_path, **changes)
    assert table.lookup("twice", N=1024).how == "exact"
    assert table.lookup("twice", N=2048) is None


def test_an_older_entry_gives_no_nearest_match():
    entry = {"problem": {"op": "twice", "N": 1024}, "defaults": {}, "kernel": "twice", "config": {}, "median_ns": 1}
    table = Table({"format": "tuner-table", "version": 2, "device": {}, "entries": [entry]})
    assert table.lookup("twice", N=1024).how == "exact"
    assert table.lookup("twice", N=2048) is None


def test_a_field_that_is_zero_leaves_nearest_on(tmp_path):
    table = table_of(tmp_path, problem={"offset": 0})
    assert table.lookup("twice", N=2048, offset=0).how == "nearest"


def test_calls_that_differ_only_in_their_arguments_keep_both_entries(tmp_path):
    def tune(size, block, folder=tmp_path):
        launch = {"space": {"BLOCK": [block]}, "global_size": size // block, "sanitize": False}
        return tuner.tune_kernel(SOURCE, "twice", **arguments(size), **launch, dir=folder).table

    tune(1024, 64)
    table = tune(64, 8)
    assert [entry["arguments"].split(", ")[-1] for entry in table.entries] == ["1024", "64"]
    assert table.lookup("twice").config == {"BLOCK": 8}
    assert "twice (float32[64], float32[64], 64)" in (tmp_path / "reports" / "index.html").read_text()

    table_path(tmp_path).unlink()
    table = tune(1024, 64)
    assert (len(table.entries), table.lookup("twice").config) == (2, {"BLOCK": 64})

    cli("merge", tmp_path, "--dir", tmp_path / "merged")
    cli("verify", table_path(tmp_path / "merged"), "-o", tmp_path / "verified.json", "--no-sanitize")
    verified = Table.load(tmp_path / "verified.json")
    assert [entry["config"]["BLOCK"] for entry in verified.entries] == [8, 64]
    compared = cli("compare", table_path(tmp_path), tmp_path / "verified.json", "--fail-on", "missing", "--json")
    assert json.dumps(json.loads(compared.stdout)).count('"verdict"') == 2


def compounds(inner):
    operators = st.sampled_from(["+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", "and", "or"])
    of_two = st.sampled_from(["min", "max", "ceil_div", "round_up"])
    of_one = st.sampled_from(["-", "not ", "abs", "int", "ceil"])
    return st.one_of(
        st.builds("({} {} {})".format, inner, operators, inner),
        st.builds("{}({}, {})".format, of_two, inner, inner),
        st.builds("({}({}))".format, of_one, inner),
    )


EXPRESSIONS = st.recursive(st.sampled_from(["N", "B", "0", "1", "3", "2.5"]), compounds, max_leaves=8)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS, st.integers(0, 2000), st.integers(1, 64))
def test_a_table_evaluates_a_rule_as_the_search_does(text, n, b):
    names = {"N": n, "B": b}
    try:
        expected = parse(text)(names)
    except ZeroDivisionError:
        with pytest.raises(TableError):
            evaluate(text, names)
    else:
        assert evaluate(text, names) == expected


@pytest.mark.parametrize("text", ["N.__class__", "open('x')", "9 ** 9 ** 9", "'x' * 10 ** 12", "[i for i in N]", "("])
def test_a_rule_is_never_run_as_code(text):
    with pytest.raises(TableError, match="cannot be evaluated"):
        evaluate(text, {"N": 1})
