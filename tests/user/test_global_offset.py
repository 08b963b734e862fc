"""A launch's global offset, on each path that launches."""

import numpy as np
import pytest

import tuner
from tests.formats.test_c_ranges import run_sizes, saved
from tests.helpers import cli, exec_url, query
from tuner.core.identity import plan_from_json, plan_to_json, text_digest
from tuner.runtime.machine.drivers import _embedded_library
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

# Each work-item writes its global id, at its place within the launch.
IDS = """
kernel void ids(global int *y) {
  size_t place = 0, id = 0;
  for (int axis = 2; axis >= 0; axis--) {
    place = place * get_global_size(axis) + get_global_id(axis) - get_global_offset(axis);
    id = id * 100 + get_global_id(axis);
  }
  y[place] = id;
}"""
TAIL = "kernel void tail(global int *y) { y[get_global_id(0)] += get_global_id(0); }"
START = np.arange(64, dtype=np.int32) * 3


def with_tail_from(first, n=64):
    return START[:n] + np.where(np.arange(n) >= first, np.arange(n), 0)


def tail_call(**changes):
    return {
        "source": TAIL,
        "entry": "tail",
        "args": [tuner.InOut(START)],
        "expected": [with_tail_from(48)],
        "space": {"FIRST": [48, 40]},
        "global_size": [16],
        "global_offset": ["FIRST"],
        **changes,
    }


@pytest.mark.parametrize("is_remote", [False, True])
def test_each_axis_has_its_offset(intel, is_remote, request):
    at = exec_url(request.getfixturevalue("agent"), _embedded_library()) if is_remote else None
    z, y, x = np.mgrid[7:9, 0:3, 5:9]
    args = [tuner.Out(shape=x.shape, dtype=np.int32)]
    launch = {"global_size": [4, 3, 2], "global_offset": ["A", 0, lambda c: c["A"] + 2]}
    (found,) = tuner.run_kernel(IDS, "ids", args, {"A": 5}, **launch, device=intel.name, at=at)
    np.testing.assert_array_equal(found, 10000 * z + 100 * y + x)


@pytest.mark.full_only
def test_an_offset_is_tuned_simulated_stored_and_exported(tmp_path, pocl, oclgrind, program):
    result = tuner.tune_kernel(**tail_call(), device=str(pocl), dir=tmp_path, sanitize=True)
    assert dict(zip(result.trials.FIRST, result.trials.status, strict=True)) == {48: "ok", 40: "wrong"}

    ((trial,),) = query(tmp_path, "SELECT min(id) FROM trials")
    assert "global offset [48]" in cli("retry", trial, cwd=tmp_path).stdout

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    commands = ["load tail", f"write args[0] {saved(tmp_path, 'start', START)}", "run", "read args[0] y"]
    run_c(program, tmp_path, commands)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", np.int32), with_tail_from(48))


def run_c(program, folder, commands):
    run_sizes([program("cc"), "-std=c99"], folder, [(command, "ok") for command in commands])


@pytest.mark.full_only
def test_an_offset_follows_a_range_into_c(tmp_path, pocl, program):
    call = tail_call(
        args=[tuner.Derived(lambda c: tuner.InOut(START[: c["N"]]), shape=["N"])],
        expected=lambda c: [with_tail_from(c["N"] - 4, c["N"])],
        constants={"N": tuner.Range(2, 64)},
        space={"LAST": [4]},
        global_size=["LAST"],
        global_offset=["N - LAST"],
    )
    result = tuner.tune_kernel(**call, device=str(pocl), dir=tmp_path, sanitize=False)
    assert result.table.lookup("tail", N=3) is None

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    commands = []
    for n in (4, 37):
        commands += [f"load tail N={n}", f"write args[0] {saved(tmp_path, f'x{n}', START[:n])}", "run"]
        commands.append(f"read args[0] y{n}")
    run_c(program, tmp_path, commands)
    for n in (4, 37):
        np.testing.assert_array_equal(np.fromfile(tmp_path / f"y{n}", np.int32), with_tail_from(n - 4, n))


def test_steps_and_a_baseline_have_their_own(tmp_path, intel):
    y = tuner.InOut(START)
    steps = [tuner.Step("tail", [y], [8], global_offset=[first]) for first in (48, 56)]
    np.testing.assert_array_equal(tuner.run_kernel(TAIL, steps=steps, device=str(intel))[0], with_tail_from(48))

    call = tail_call(expected=tuner.Baseline(global_offset=[40]))
    assert tuner.tune_kernel(**call, device=str(intel), dir=tmp_path).best.config == {"FIRST": 40}


def test_only_a_given_offset_is_stored():
    def stored_plan(**changes):
        (kernel,) = problem_of_call(KernelCall(**tail_call(space={"FIRST": [48]}, **changes))).operation.kernels
        return kernel.plan(None, {"FIRST": 48})

    assert "global_offset" not in plan_to_json(stored_plan(global_offset=None))["launches"][0]
    plan = stored_plan()
    source = plan.launches[0].source
    assert plan_from_json(plan_to_json(plan), {text_digest(source): source}).launches[0].global_offset == (48,)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"global_offset": [1, 2]}, "global_offset and global_size need the same number of dimensions"),
        ({"global_offset": ["FIRST - 49"]}, "global_offset is .* cannot be negative"),
        ({"global_offset": [0.5]}, "not a whole number"),
        ({"global_offset": ["FRIST"]}, "global_offset: .*FRIST"),
        ({"args": None, "global_size": None, "steps": [tuner.Step("tail", [], [1])]}, "global_offset in each"),
    ],
)
def test_a_bad_offset_is_refused(changes, cause):
    with pytest.raises(tuner.InputError, match=cause):
        problem_of_call(KernelCall(**tail_call(**changes)))
