"""A `tune_kernel` call over a range, from its tuning to a C program."""

import random

import numpy as np
import pytest

import tuner
from tests.formats.c_programs import compiled, export
from tests.formats.test_c_ranges import HERE, assert_same_as_python, log_uniform, run_sizes, saved
from tests.helpers import cli, table_path
from tuner.errors import InputError
from tuner.lookup import Table
from tuner.tuning.stored.export_plans import gather_entries
from tuner.user.call import KernelCall
from tuner.user.ranged_call import ranged_or_plain_problem

NASTY = 'a "b" */ ??/ \\ %s é'
SOURCE = """
kernel void scale(global float *y, const global float *x, int n, long far, float share,
                  uchar is_odd, local int *spare) {
  if (n < 0) spare[0] = 0;
  for (int i = get_global_id(0) * RUN, end = min(n, i + RUN); i < end; i++)
    y[i] = x[i] + far % 7 + is_odd + (int)share;
}
"""
X = np.arange(5000, dtype=np.float32)


def arguments(**changes):
    given = {
        "y": tuner.Out(shape=["N"], dtype="float32"),
        "x": tuner.Derived(lambda c: X[: c["N"]], shape=["N"]),
        "n": tuner.Scalar("N", np.int32),
        "far": tuner.Scalar(f"N ** 2 * 2 ** 31 + -N % 5 if NOTE == {NASTY!r} else 0", np.int64),
        "share": tuner.Scalar("max(N / 8, 2)", np.float32),
        "is_odd": tuner.Scalar("N % 2", bool),
        "spare": tuner.Local("4 * (min(N, 9) - -N // 1000)"),
    }
    return list({**given, **changes}.values())


def expected_at(n):
    return X[:n] + (n**2 * 2**31 + -n % 5) % 7 + n % 2 + max(n // 8, 2)


def call_with(**changes):
    return {
        "source": SOURCE,
        "entry": "scale",
        "args": arguments(),
        "expected": lambda c: [expected_at(c["N"])],
        "constants": {"N": tuner.Range(1, len(X)), "NOTE": NASTY},
        "space": {"RUN": [1, 8], "WG": [4]},
        # Both configs must serve, and some sizes have neither.
        "rules": ["N <= 300 if RUN == 1 else N > 100", "N % 50 != 7"],
        "global_size": ["round_up(ceil_div(N, RUN), WG)"],
        "local_size": lambda c: [c["WG"]],
        **changes,
    }


def test_a_tuned_range_runs_from_c_as_it_does_in_python(tmp_path, pocl, program, full):
    if not full:
        pytest.skip("needs --full")
    call = call_with(local_size=["WG"])
    tuner.tune_kernel(**call, device=str(pocl), dir=tmp_path, sanitize=False, keep_data=False)
    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    table = Table.load(table_path(tmp_path))
    problem = ranged_or_plain_problem(KernelCall(**call))

    def plan_at(winner, sizes):
        return problem.at(sizes).operation.kernels[0].plan(None, winner.config)

    rng = random.Random(0)
    questions = [{"op": "scale", "N": log_uniform(rng, 6000)} for _ in range(10_000)]
    run = compiled([program("cc"), "-std=c99"], HERE / "describe_entries.c", tmp_path)
    assert 9000 < assert_same_as_python(run, table, problem, questions, plan_at) < 9800

    sizes = [n for n in dict.fromkeys(log_uniform(rng, len(X)) for _ in range(500)) if n % 50 != 7]
    steps = [("load scale N=7", "the range has no config that is legal and right for scale N=7")]
    for turn, n in enumerate(sizes):
        commands = [
            f"{'resize' if turn % 2 else 'load'} scale N={n}",
            f"write args[1] {saved(tmp_path, f'x{n}', X[:n])}",
        ]
        steps += [(command, "ok") for command in (*commands, "run", f"read args[0] y{n}")]
    steps += [
        (f"resize scale N={n}", "ok"),
        ("run", "nothing has been written to args[1]"),
        ("state", "built=2 prepared=1"),
    ]
    run_sizes([program("cc"), "-std=c99"], tmp_path, steps)
    for n in sizes:
        np.testing.assert_array_equal(np.fromfile(tmp_path / f"y{n}", np.float32), expected_at(n))


def test_c_and_python_keep_alike_to_a_rule_that_is_a_function(tmp_path, pocl, program, full):
    if not full:
        pytest.skip("needs --full")
    call = call_with(space={"RUN": [8], "WG": [4]}, rules=[lambda c: c["N"] < 100 or c["N"] != 4778])
    tuner.tune_kernel(**call, device=str(pocl), dir=tmp_path, sanitize=False, keep_data=False)
    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    assert Table.load(table_path(tmp_path)).lookup("scale", N=4778) is None

    refusal = "the range has no config that is legal and right for scale N=4778"
    steps = [(f"load scale N={n}", refusal if n == 4778 else "ok") for n in (99, 100, 4777, 4778, 4779)]
    run_sizes([program("cc"), "-std=c99"], tmp_path, steps)


def test_the_export_names_a_size_that_only_a_function_knows(tmp_path, intel, full):
    if not full:
        pytest.skip("needs --full")
    call = call_with(args=arguments(x=tuner.Derived(lambda c: X[: c["N"]])), space={"RUN": [1], "WG": [4]}, rules=[])
    call["constants"]["N"] = tuner.Range(1, 3)
    tuner.tune_kernel(**call, device=str(intel), dir=tmp_path)
    with pytest.raises(InputError, match=r"scale N=1\.\.3.*only a function knows how the shape of args\[1\] follows N"):
        export(tmp_path, gather_entries([table_path(tmp_path)], tmp_path, [], pytest.fail))


def formulas_of(**changes):
    problem = ranged_or_plain_problem(KernelCall(**call_with(**changes)))
    return problem.at({"N": 20}).entry_formulas({"RUN": 1, "WG": 4}, ["N"])


def test_a_function_of_the_config_alone_needs_no_formula():
    formulas = formulas_of(args=arguments(x=tuner.Derived(lambda c: X * c["RUN"])))["formulas"]
    assert [kind for kind, *_ in formulas["numbers"]] == ["global_size", "shape", *["scalar"] * 4, "local_bytes"]
    assert (formulas["values"], formulas["derived"]) == ({"NOTE": NASTY, "RUN": 1, "WG": 4}, ["args[1]"])


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"global_size": lambda c: [4 * c["N"]]}, "how the global_size of scale follows N"),
        ({"local_size": [lambda c: 4 if c["N"] else 1]}, "how the local_size of scale follows N"),
        ({"args": arguments(y=tuner.Out(shape=[lambda c: c["N"]], dtype="float32"))}, "the shape of args[0] follows"),
        (
            {"args": arguments(n=tuner.Derived(lambda c: np.int32(c["N"])))},
            "args[2] follows N; give it as tuner.Scalar",
        ),
        ({"args": arguments(n=tuner.Scalar(lambda c: c["N"], np.int32))}, "how args[2] follows N"),
        ({"args": arguments(spare=tuner.Local(lambda c: c["N"]))}, "how args[6] follows N"),
        ({"args": arguments(share=tuner.Scalar("N", np.float16))}, "args[4] follows a size, and C has no float16"),
    ],
)
def test_a_piece_names_what_has_no_formula(changes, named):
    assert named in formulas_of(**changes)["no_formulas"]


@pytest.mark.parametrize(
    ("derived", "cause"),
    [
        (tuner.Derived(lambda c: X[: c["N"] - 1], shape=["N"]), r"gives the shape \[4999\].*gives \[5000\], at N=5000"),
        (tuner.Derived(lambda c: X, shape=["N", 1]), r"gives the shape \[5000\].*gives \[5000, 1\]"),
        (tuner.Derived(lambda c: np.int32(1), shape=[1]), "must return an array"),
        (tuner.Derived(lambda c: X, shape=["M"]), "unknown name 'M'"),
    ],
)
def test_a_declared_shape_is_checked(derived, cause):
    with pytest.raises(InputError, match=cause):
        ranged_or_plain_problem(KernelCall(**call_with(args=arguments(x=derived))))
