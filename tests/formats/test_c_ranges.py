"""Entries over ranges of sizes in C: the same configs and numbers as in Python, and right results with no new build."""

import dataclasses
import functools
import math
import random
from pathlib import Path

import numpy as np
import pytest

from tests.formats.c_programs import compiled, export
from tests.helpers import PAPER_GPU, make_case
from tuner.core import Candidate, Grid, LocalMemory, describe_config, first_default
from tuner.core.device import FEATURES
from tuner.core.identity import plan_hash, source_hash
from tuner.core.plan import program_text
from tuner.core.ranged_problem import parse_problem
from tuner.errors import InputError
from tuner.lookup import Table
from tuner.store.ranged_entries import make_piece, ranged_entry
from tuner.store.tables import write_table
from tuner.tuning.stored.export_plans import gather_entries
from tuner.user.catalog import find_operations

HERE = Path(__file__).parent


def span(low, high, multiple_of=1):
    return {"low": low, "high": high, "multiple_of": multiple_of}


def ranged(values, files=()):
    return parse_problem(find_operations(files)[values["op"]], values)


def made_up_entry(problem, device, winners):
    """Return a ranged entry with the given bounds and candidates, as if those had been tuned."""
    pieces = []
    for bounds, winner in winners:
        sizes = {name: high for name, (_, high) in bounds.items()}
        plan = plan_of(problem, device, winner, sizes)
        measured = {"median_ns": 1, "source_hash": source_hash(plan), "plan_hash": plan_hash(plan)}
        pieces.append(make_piece(bounds, winner, sizes, measured))
    described = {"operation": problem.description} if problem.is_built_in else {"defaults": {}}
    return ranged_entry({"problem": problem.as_dict(), "cache": "warm", **described}, pieces)


def plan_of(problem, device, winner, sizes):
    kernel = next(kernel for kernel in problem.operation.kernels if kernel.name == winner.kernel)
    return kernel.plan(problem.at(sizes).fields, dict(winner.config))


def exported_table(folder, device, entries, files=(), notify=pytest.fail):
    write_table(folder / "table.json", device, entries)
    export(folder, gather_entries([folder / "table.json"], folder, files, notify))
    return Table.load(folder / "table.json")


def described(winner, plan):
    """Return the line that describe_entries.c should print."""
    words = [winner.kernel, describe_config(winner.config)]
    for buffer in plan.buffers:
        words += [*buffer.shape, f"bytes:{buffer.nbytes}"]
    for launch in plan.launches:
        local_size = launch.local_size or [0] * len(launch.global_size)
        words += [f"{total}/{group}" for total, group in zip(launch.global_size, local_size, strict=True)]
        for argument in launch.args:
            if isinstance(argument, LocalMemory):
                words.append(f"local:{argument.nbytes}")
            elif isinstance(argument, np.generic | np.ndarray):
                words.append(f"value:{argument.tobytes().hex()}")
    return " ".join(map(str, words))


def question(values):
    return " ".join(str(value) if name == "op" else f"{name}={value}" for name, value in values.items())


def log_uniform(rng, high):
    return int(math.exp(rng.uniform(0, math.log(high + 1))))


def assert_same_as_python(run, table, problem, questions, plan_at):
    """Compare C's entries with Python's lookups and plans, and return how many of the questions found one."""
    expected = []
    for values in questions:
        match = table.lookup(values["op"], **{name: value for name, value in values.items() if name != "op"})
        if match is None or match.how != "range":
            expected.append("none")
            continue
        winner = Candidate(match.kernel, match.config)
        expected.append(described(winner, plan_at(winner, {name: values[name] for name in problem.ranges})))

    for values, line, wanted in zip(questions, run(map(question, questions)), expected, strict=True):
        assert line == wanted, values
    return len(expected) - expected.count("none")


def some_winners(problem, device, rng, high, count):
    """Return pieces that divide m between `count` random configs of each kernel."""
    winners = []
    for name, kernel in problem.at({"m": high}).kernels(device).items():
        (route,) = kernel.routes
        grid = Grid(route.stages[""].space)
        for _ in range(count):
            wanted = {key: rng.choice(values) for key, values in route.stages[""].space.parameters.items()}
            winners.append(Candidate(name, next(filter(kernel.fits, grid.nearest(wanted)))))
    starts = [1, *sorted(rng.sample(range(2, high), len(winners) - 1)), high + 1]
    return [({"m": (low, end - 1)}, winner) for low, end, winner in zip(starts, starts[1:], winners, strict=False)]


PRODUCTS = [
    {"op": "gemm", "n": 40, "k": 70, "bias": True, "dtype": "float16", "math": "float16"},
    {"op": "gemm", "batch": 3, "shared_b": True, "n": 64, "k": 33, "math": "tf32"},
    {"op": "gemm", "batch": 2, "n": 72, "k": 130, "transpose_b": True, "residual": True, "math": "split"},
    {"op": "qgemm", "n": 48, "k": 70},
    {"op": "qgemm", "batch": 2, "n": 256, "k": 40000},
    {"op": "int4_gemm", "n": 4096, "k": 4096, "dtype": "float16", "math": "float16"},
    {"op": "int4_gemm", "n": 64, "k": 256, "dtype": "float16", "math": "float16"},
]


def test_products_have_pythons_configs_and_numbers_with_every_kernel(tmp_path, program, full):
    if not full:
        pytest.skip("needs --full")
    rng = random.Random(0)
    # avx2 keeps whole rows in local memory, of which a CPU has this much.
    device = dataclasses.replace(PAPER_GPU, features=tuple(FEATURES), local_memory_bytes=256 << 10)
    problems = [ranged({**values, "m": span(1, 4096)}) for values in PRODUCTS]
    entries = [made_up_entry(each, device, some_winners(each, device, rng, 4096, 4)) for each in problems]
    table = exported_table(tmp_path, device, entries)

    run = compiled([program("c++"), "-x", "c++", "-std=c++17"], HERE / "describe_entries.c", tmp_path)
    for values, problem in zip(PRODUCTS, problems, strict=True):
        sizes = [0, 1, 4096, 4097, *(rng.randint(1, 4096) for _ in range(1500))]
        questions = [{**values, "m": m} for m in sizes]

        def plan_at(winner, sizes, problem=problem):
            return plan_of(problem, device, winner, sizes)

        assert assert_same_as_python(run, table, problem, questions, plan_at) == len(sizes) - 2


def run_sizes(compiler, folder, steps):
    """Give run_sizes.c each step's command, and compare what it prints with the step's."""
    run = compiled(compiler, HERE / "run_sizes.c", folder, "-lOpenCL")
    commands = [command for command, _ in steps]
    assert list(zip(commands, run(commands), strict=True)) == steps


def saved(folder, name, array):
    array.tofile(folder / name)
    return name


@pytest.mark.parametrize(
    "values",
    [{"op": "gemm", "n": 24, "k": 20}, {"op": "qgemm", "n": 24, "k": 20}, {"op": "int4_gemm", "n": 16, "k": 64}],
)
def test_a_product_is_right_at_many_sizes_with_its_first_builds_and_weights(values, tmp_path, pocl, program, full):
    if not full:
        pytest.skip("needs --full")
    problem = ranged({**values, "m": span(1, 300)})
    few, many = (first_default(problem.at({"m": m}).kernels(pocl).values()) for m in (1, 300))
    assert few != many
    exported_table(tmp_path, pocl, [made_up_entry(problem, pocl, [({"m": (1, 9)}, few), ({"m": (10, 300)}, many)])])
    plans = [plan_of(problem, pocl, winner, {"m": 9}) for winner in (few, many)]
    program_count = len({(program_text(launch), launch.options) for plan in plans for launch in plan.launches})
    is_prepared = {is_many: int(plan.launches[0].stage == "prepare") for is_many, plan in enumerate(plans)}

    inputs = make_case(problem.at({"m": 300}), 0).inputs
    steps = [(f"load {question(values)} m=5", "ok"), ("state", f"built={program_count} prepared=0")]
    steps += [(f"write {name} {saved(tmp_path, name, array)}", "ok") for name, array in inputs.items() if name != "a"]

    rng = random.Random(0)
    sizes = [1, 300, 9, 10, *rng.sample(range(1, 301), 100)]
    for turn, m in enumerate(sizes):
        rows = saved(tmp_path, f"a{m}", inputs["a"][..., :m, :])
        steps.append((f"resize {question(values)} m={m}", "ok"))
        if turn > 1:  # Each config has run once.
            steps.append(("state", f"built={program_count} prepared={is_prepared[m > 9]}"))
        steps += [(f"write a {rows}", "ok"), ("run", "ok"), (f"read c c{m}", "ok")]
    run_sizes([program("cc"), "-std=c99"], tmp_path, steps)

    for m in sizes:
        at_size = problem.at({"m": m})
        expected = at_size.operation.reference(at_size.fields, {**inputs, "a": inputs["a"][..., :m, :]})["c"]
        output = at_size.buffers[-1]
        found = np.fromfile(tmp_path / f"c{m}", output.dtype).reshape(output.shape)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1 if output.dtype.endswith("int8") else 1e-4)


OWN_FILE = """
import dataclasses, math
import numpy as np
import tuner

SOURCE = '''
kernel void scale(global float *kept, const global float *w) { kept[0] = FACTOR * w[0]; }
kernel void apply(global float *y, const global float *x, const global float *kept, int n, float share,
                  local int *spare) {
  if (get_global_id(0) < n) y[get_global_id(0)] = x[get_global_id(0)] * kept[0] / FACTOR;
}'''

@dataclasses.dataclass(frozen=True)
class Fields:
    a: int
    b: int = 1
    c: int = 1

    def __post_init__(self):
        if self.a == 151 and self.b == 1:
            raise ValueError("a: not that one")

def buffers(p):
    shape = [p.a, p.b]
    return [tuner.Buffer("x", "input", shape), tuner.Buffer("w", "input", [1]), tuner.Buffer("y", "output", shape)]

def plan(p, config):
    size, group = buffers(p)[0].size, min(p.c, 8) if p.c % 2 else 4
    defines = {"FACTOR": config["FACTOR"], "IS_ODD": p.a % 2 == 1}
    arguments = ["y", "x", "kept", np.int32(size), np.float32(p.b / p.c), tuner.LocalMemory(4 * math.ceil(p.c / 3))]
    CHANGE
    return tuner.Plan([*buffers(p), tuner.Buffer("kept", "scratch", [1])], [
        tuner.Launch(SOURCE, "scale", ["kept", "w"], [1], defines={"FACTOR": config["FACTOR"]}, stage="prepare"),
        tuner.Launch(SOURCE, "apply", arguments, [tuner.round_up(size, group)], [group], defines=defines),
    ])

KERNEL = tuner.Kernel(name="plain", plan=plan,
                      space=lambda p: tuner.Space({"FACTOR": [2, 4]}, RULES, {"A": p.a}))
OWN = tuner.Operation(name="own", fields=Fields, buffers=buffers, kernels=[KERNEL],
                      reference=lambda p, inputs: {"y": inputs["x"] * inputs["w"]})
"""
TWO, FOUR = (Candidate("plain", {"FACTOR": factor}) for factor in (2, 4))


def own_file(folder, change="pass", rules="[]"):
    (folder / "own.py").write_text(OWN_FILE.replace("CHANGE", change).replace("RULES", rules))
    return [folder / "own.py"]


def test_an_operation_with_three_ranges_and_branches_is_followed(tmp_path, program, full):
    files = own_file(tmp_path)
    problem = ranged({"op": "own", "a": span(1, 100_000), "b": span(4, 400, 4), "c": span(1, 50)}, files)
    winners = [
        ({"a": (1, 300), "b": (4, 400), "c": (1, 50)}, TWO),
        ({"a": (301, 100_000), "b": (4, 99), "c": (1, 50)}, FOUR),
        ({"a": (301, 100_000), "b": (100, 400), "c": (3, 50)}, TWO),
    ]
    entry = made_up_entry(problem, PAPER_GPU, winners)
    entry["pieces"][0] |= {"rules": ["a % (FACTOR + MORE) != 1"], "rule_values": {"MORE": 3}}
    narrow = ranged({"op": "own", "a": span(10, 40), "b": span(4, 400, 4), "c": span(1, 50)}, files)
    narrow_entry = made_up_entry(narrow, PAPER_GPU, [({"a": (10, 30), "b": (4, 400), "c": (1, 50)}, FOUR)])
    table = exported_table(tmp_path, PAPER_GPU, [narrow_entry, entry], files)

    rng = random.Random(0)
    count = 10_000 if full else 1000
    questions = [
        {"op": "own", "c": log_uniform(rng, 55), "a": log_uniform(rng, 120_000), "b": 2 * log_uniform(rng, 210)}
        for _ in range(count)
    ]
    run = compiled([program("cc"), "-std=c99"], HERE / "describe_entries.c", tmp_path)
    found = assert_same_as_python(run, table, problem, questions, functools.partial(plan_of, problem, PAPER_GPU))
    assert count / 4 < found < count / 2

    wrong = ["a=2 b=4", "a=2 a=3 b=4 c=1", "a=2.0 b=4 c=1", "a= b=4 c=1", "a=-2 b=4 c=1", f"a={2**64 + 2} b=4 c=1"]
    assert run(f"own {words}" for words in wrong) == ["none"] * len(wrong)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ('defines["A"] = p.a', "the macro A of apply changes with a"),
        ("arguments[3] = np.int32(int(p.a) * 3)", "argument 3 of apply cannot be followed"),
        ("size = int(np.prod([int(p.a), 2]))", "the global_size of apply cannot be followed"),
        ("size = p.a.real", "its plan cannot be followed at a=1"),
        ("size = next(each for each in range(1000) if each == p.a)", "more than 128 different paths"),
    ],
)
def test_an_operation_that_cannot_be_followed_is_refused_by_name(change, cause, tmp_path):
    files = own_file(tmp_path, change)
    problem = ranged({"op": "own", "a": span(1, 200)}, files)
    with pytest.raises(InputError, match=f"own a=1..200.*{cause}"):
        exported_table(tmp_path, PAPER_GPU, [made_up_entry(problem, PAPER_GPU, [({"a": (1, 200)}, TWO)])], files)


def test_an_operations_rules_hold_in_c_at_sizes_that_were_never_tried(tmp_path, program):
    files = own_file(tmp_path, rules='["A % 47 != FACTOR", lambda c: c["A"] != 77]')
    problem = ranged({"op": "own", "a": span(1, 200)}, files)
    entry = made_up_entry(problem, PAPER_GPU, [({"a": (1, 200)}, TWO)])
    exported_table(tmp_path, PAPER_GPU, [entry], files)
    run = compiled([program("cc"), "-std=c99"], HERE / "describe_entries.c", tmp_path)
    lines = run(f"own a={a} b=1 c=1" for a in range(1, 201))
    assert [a for a, line in enumerate(lines, 1) if line == "none"] == [2, 49, 77, 96, 143, 151, 190]

    (pasted := tmp_path / "pasted").mkdir()
    with pytest.raises(InputError, match=r"its rules cannot be followed: at a=.*it breaks the rule"):
        exported_table(pasted, PAPER_GPU, [entry], own_file(pasted, rules='[f"{p.a} % 3 != 0"]'))


def test_a_built_in_that_is_built_for_each_size_is_left_out_with_a_note(tmp_path):
    problem = ranged({"op": "gemm", "m": 8, "n": 8, "k": span(8, 64)})
    winner = first_default(problem.at({"k": 64}).kernels(PAPER_GPU).values())
    notes = []
    exported_table(
        tmp_path, PAPER_GPU, [made_up_entry(problem, PAPER_GPU, [({"k": (8, 64)}, winner)])], (), notes.append
    )
    assert notes == ["the header lacks gemm m=8 n=8 k=8..64, which needs a build for each size; tune those that C runs"]


def test_resizing_keeps_what_still_serves_and_says_why_a_size_has_no_entry(tmp_path, pocl, program):
    files = own_file(tmp_path, 'del defines["IS_ODD"]')
    problem = ranged({"op": "own", "a": span(2, 100, 2)}, files)
    entry = made_up_entry(problem, pocl, [({"a": (2, 10)}, TWO), ({"a": (20, 100)}, FOUR)])
    exported_table(tmp_path, pocl, [{**entry, "defaults": {"b": 1, "c": 1}, "nodes": ["node"]}], files)
    for name, values in {"three": [3], "five": [5], "x4": range(4), "x20": range(20)}.items():
        saved(tmp_path, name, np.float32(values))

    def ok(*commands):
        return [(command, "ok") for command in commands]

    steps = [
        ("load own a=102", "a is outside its tuned range, 2 to 100, in own a=102"),
        ("load own a=5", "a was tuned only for multiples of 2, and is not one in own a=5"),
        ("load own a=12", "the range has no config that is legal and right for own a=12"),
        ("load own a=4 b=2", "this device has no entry for own a=4 b=2"),
        ("load node", "the node was tuned over a range, so ask for its problem at one size: own a=2 b=1 c=1"),
        ("resize own a=4", "the layer is not loaded"),
        *ok("load own a=4", "write w three", "write x x4", "run", "resize own a=6"),
        ("state", "built=2 prepared=1"),
        ("read y y", "no run has computed y"),
        ("run", "nothing has been written to x"),
        ("resize own a=12", "the range has no config that is legal and right for own a=12"),
        ("resize own a=4 b=2", "only the ranged sizes may differ from own a=2 b=1 c=1"),
        *ok("resize own a=20"),
        ("state", "built=2 prepared=0"),
        *ok("write x x20", "run", "read y first", "resize own a=4"),
        ("state", "built=2 prepared=1"),
        # New weights make those that were set aside stale too.
        *ok("write w five", "write x x4", "run", "resize own a=20"),
        ("state", "built=2 prepared=0"),
        *ok("bind x 80", "write x x20", "run", "read y second"),
        ("resize own a=22", "the memory is too small for x"),
        *ok("run", "resize own a=4", "run", "read y third", "load own a=100"),
        ("state", "built=2 prepared=0"),
    ]
    run_sizes([program("c++"), "-x", "c++", "-std=c++17"], tmp_path, steps)
    for name, expected in {"first": 3 * np.arange(20), "second": 5 * np.arange(20), "third": 5 * np.arange(4)}.items():
        np.testing.assert_array_equal(np.fromfile(tmp_path / name, np.float32), expected)
