"""Further data that every config must get right."""

import numpy as np
import pytest

import tuner
from tests.formats.test_c_ranges import run_sizes, saved
from tests.helpers import cli, exec_url, query, table_path
from tuner.runtime.machine.drivers import _embedded_library

# On positive values in whole runs, all modes are right. Mode 2 drops a sign, mode 3 a partial run, and mode 4 reads
# past such a run.
SOURCE = """
kernel void k(global float *y, global const float *x, int n) {
  const int first = get_global_id(0) * 4;
  if (MODE == 3 && first + 4 > n) return;
  if (MODE == 4) { volatile float last = x[first + 3]; }
  for (int i = first; i < min(n, first + 4); i++) y[i] = 2 * (MODE == 2 ? fabs(x[i]) : x[i]);
}"""
X = np.random.default_rng(0).uniform(0.1, 1, 256).astype(np.float32)


def arguments(x):
    return [tuner.Out(x), x, np.int32(len(x))]


def data_set(x, **changes):
    return tuner.DataSet(**{"args": arguments(x), "expected": [2 * x], "constants": {"N": len(x)}, **changes})


SIGNED, ODD = data_set(-X), data_set(X[:101])


@pytest.fixture
def tune(tmp_path, intel):
    """Tunes the kernel, whose highest MODE wins if it can."""

    def tune(data_sets, modes=(1, 2, 3), **changes):
        call = {
            "source": SOURCE,
            "entry": "k",
            "args": arguments(X),
            "expected": [2 * X],
            "constants": {"N": len(X)},
            "space": {"MODE": modes},
            "global_size": ["ceil_div(N, 4)"],
            "metrics": {"mode": lambda trial: trial["MODE"]},
            "objective": "mode",
            "maximize": True,
            "device": intel.name,
            "dir": tmp_path,
        }
        return tuner.tune_kernel(**{**call, **changes}, data_sets=data_sets)

    return tune


def evidence_of(result):
    return dict(zip(result.trials.MODE, result.trials.evidence, strict=True))


@pytest.mark.full_only(is_remote=[True])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_winner_gets_every_set_right_and_each_is_stored(tune, tmp_path, is_remote, request):
    at = exec_url(request.getfixturevalue("agent"), _embedded_library()) if is_remote else None
    assert tune([], at=at).best.config == {"MODE": 3}
    result = tune([SIGNED, ODD], at=at)
    assert result.best.config == {"MODE": 1}
    assert evidence_of(result)[2].startswith("on data_sets[0], args[0][")
    assert evidence_of(result)[3].startswith("on data_sets[1], args[0][100] is nan")
    assert [(entry["problem"]["N"], entry["data_sets"]) for entry in result.table.entries] == [(256, 3)]

    searched = "SELECT count(*) FROM trials WHERE phase = 'search'"
    tune([SIGNED, ODD], at=at)
    assert query(tmp_path, searched) == [(6,)]

    ((trial,),) = query(tmp_path, "SELECT id FROM trials WHERE status = 'wrong' AND config LIKE '%3%'")
    assert "now      wrong: on data_sets[1]" in cli("retry", trial, cwd=tmp_path, status=1).stdout
    cli("verify", table_path(tmp_path), "--device", "intel(r) opencl", cwd=tmp_path)

    assert tune([data_set(X[::-1].copy()), ODD], at=at).best.config == {"MODE": 2}


@pytest.mark.full_only
def test_a_winner_is_simulated_on_every_set(tune, oclgrind):
    result = tune([ODD], [1, 4], sanitize=True)
    assert result.best.config == {"MODE": 1}
    assert evidence_of(result)[4].startswith("on data_sets[0], Oclgrind: Invalid read")

    recorded = tune([ODD], [4], sanitize=True, recorded=True)
    assert recorded.best.program_faults.startswith("on data_sets[0], Oclgrind: Invalid read")


@pytest.mark.parametrize("launch", [{"rules": ["MODE == 1 or N % 4 == 0"]}, {"local_size": ["1 if MODE == 1 else 4"]}])
def test_a_config_that_is_illegal_on_a_set_is_passed_over(tune, launch):
    assert list(tune([ODD], **launch).trials.MODE) == [1]


def following_n():
    args = [tuner.Out(shape=["N"], dtype="float32"), tuner.Derived(lambda c: X[: c["N"]]), tuner.Scalar("N", np.int32)]
    return {"args": args, "expected": lambda c: [2 * X[: c["N"]]]}


@pytest.mark.full_only(form=["sizes", "steps", "check", "generated"])
@pytest.mark.parametrize("form", ["constants", "sizes", "baseline", "steps", "check", "generated"])
def test_each_form_of_set(tune, tmp_path, form):
    def steps(x):
        return [tuner.Step("k", arguments(x), [-(-len(x) // 4)])]

    odd, call = {
        "constants": (tuner.DataSet(constants={"N": 101}), following_n()),
        "sizes": (tuner.DataSet(sizes={"N": 101}), {**following_n(), "constants": {}, "sizes": {"N": 256}}),
        "baseline": (data_set(X[:101], expected=None), {"expected": tuner.Baseline({"MODE": 1})}),
        "steps": (
            data_set(X[:101], args=None, steps=steps(X[:101])),
            {"args": None, "global_size": None, "steps": steps(X)},
        ),
        "check": (data_set(X[:101], expected=None, check=lambda found, c: np.allclose(found[0], 2 * X[:101])), {}),
        "generated": (ODD, {"source": lambda c: f"{SOURCE} // {c['N']}"}),
    }[form]
    assert tune([odd], [1, 3], **call).best.config == {"MODE": 1}
    status = 2 if form == "check" else 0  # A function is not stored.
    cli("verify", table_path(tmp_path), "--device", "intel(r) opencl", cwd=tmp_path, status=status)


@pytest.mark.full_only
def test_an_export_clears_only_what_is_zero_in_every_set(tmp_path, pocl, program):
    source = "kernel void k(global float *y, global const float *x) { y[get_global_id(0)] += x[get_global_id(0)]; }"
    further = tuner.DataSet([tuner.InOut(3 * X), X], [3 * X + X])
    args = [tuner.InOut(0 * X), X]
    call = {"space": {"A": [1]}, "global_size": [256], "expected": [X], "device": str(pocl), "dir": tmp_path}
    tuner.tune_kernel(source, "k", args, **call, data_sets=[further])

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    x = saved(tmp_path, "x", X)
    steps = [("load k", "ok"), (f"write args[1] {x}", "ok"), ("run", "nothing has been written to args[0]")]
    steps += [(f"write args[0] {x}", "ok"), ("run", "ok"), ("read args[0] y", "ok")]
    run_sizes([program("cc"), "-std=c99"], tmp_path, steps)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", np.float32), 2 * X)


@pytest.mark.parametrize(
    ("data_sets", "changes", "cause"),
    [
        (ODD, {}, "data_sets: give a list of tuner.DataSet"),
        ([tuner.DataSet()], {}, r"data_sets\[0\]: it has the call's own data"),
        ([ODD, data_set(X, expected=None)], {}, r"data_sets\[1\]: give it expected= or check="),
        ([data_set(X, constants={"M": 1})], {}, "unknown constant 'M'"),
        ([data_set(X, constants=[1])], {}, "constants: give a dict"),
        ([data_set(X, sizes={"N": 1})], {}, "N is among the call's constants"),
        ([data_set(X, constants={"N": tuner.Range(1, 9)})], {}, "a data set has one size"),
        ([data_set(X, args=None, steps=[])], {}, "the call has no steps"),
        ([data_set(X, args=arguments(X)[:2])], {}, r"data_sets\[0\]: .*argument"),
        ([data_set(X, expected=[X[:5]])], {}, r"data_sets\[0\]: the expected values for args\[0\] have shape"),
        ([ODD], {"local_size": [4]}, r"on data_sets\[0\], the global size is not a multiple"),
        ([ODD], {"constants": {"N": tuner.Range(1, 9)}}, "data_sets cannot go with the range N"),
    ],
)
def test_mistakes_are_refused(tune, data_sets, changes, cause):
    with pytest.raises(tuner.InputError, match=cause):
        tune(data_sets, **changes)
