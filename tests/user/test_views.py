"""Views: sub-buffers, and one buffer that is passed twice or seen as other types."""

import subprocess

import numpy as np
import pytest
from pyopencl import cltypes

import tuner
from tests.helpers import cli, placement, searched, table_path
from tuner import Baseline, Derived, Image, InOut, InputError, Out, Range, Scratch, Step, View
from tuner.checking.precise_plan import precise_twin
from tuner.tuning.measuring.closer_look import run_for_outputs
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

# So many floats are a whole number of any device's alignment.
N = 256
X = np.random.default_rng(0).uniform(1, 2, N).astype(np.float32)
ARENA = np.concatenate([X, 5 + X, 7 + X])
ANSWER = np.concatenate([X, 2 * X, 7 + X])
# The stray write leaves the value that the arena has there, and the stray read is multiplied away.
DOUBLE = """kernel void k(global float *y, global float *x, int fault) {
  const int i = get_global_id(0);
  if (fault != 1 || i != 9) y[i] = 2 * x[i];
  if (fault == 2 && i == 0) y[256] = 7 + x[0];
  if (fault == 3 && i == 0) y[0] += 0 * x[256];
  if (fault == 4 && i == 0) x[0] = 0;
}"""
FAULT = tuner.Scalar("FAULT", np.int32)


@pytest.fixture
def tune(tmp_path, intel):
    usual = {"global_size": N, "space": {}, "dir": tmp_path, "device": str(intel), "sampler": "exhaustive"}
    return lambda *given, **more: tuner.tune_kernel(*given, **{**usual, **more})


def doubling(*faults, offset=X.nbytes):
    """Return a call that doubles the first third of an arena into its second third."""
    arena = InOut(ARENA)
    args = [View(arena, offset, shape=N), View(arena, shape=N), FAULT]
    return {"source": DOUBLE, "entry": "k", "args": args, "expected": [ANSWER], "space": {"FAULT": faults}}


def by_fault(trials):
    return trials.set_index("FAULT").sort_index()


@pytest.mark.full_only(how=["pocl", "intel by agent", "pocl by agent"])
@pytest.mark.parametrize("how", ["intel", "pocl", "intel by agent", "pocl by agent"])
def test_each_view_is_guarded_though_another_lies_next_to_it(tune, request, how):
    where = placement(request, how)
    trials = by_fault(tune(**doubling(0, 1, 2, 3, 4), **where).trials)

    assert list(trials.status) == ["ok", "wrong", "out_of_bounds", "wrong", "wrong"]
    assert trials.evidence[1].startswith("View(args[0], 1024, dtype=float32)[9] is")
    assert "written after args[0]: index 256 of a buffer of 256" in trials.evidence[2]
    assert "is nan" in trials.evidence[3]


def test_the_views_of_an_out_are_poisoned_and_those_of_an_input_must_not_change(tune):
    y = Out(shape=[2, N], dtype=np.float32)
    steps = [Step("k", [View(y, row * X.nbytes, N), View(ARENA, row * X.nbytes, N), FAULT], N) for row in (0, 1)]
    call = {"steps": steps, "global_size": None, "expected": [2 * ARENA[: 2 * N].reshape(2, N)]}
    trials = by_fault(tune(DOUBLE, **call, space={"FAULT": [0, 1, 4]}).trials)

    assert list(trials.status) == ["ok", "wrong", "wrong"]
    assert "poisoned" in trials.evidence[1]
    assert "the input steps[0].args[1] was changed" in trials.evidence[4]


@pytest.mark.full_only(cpu_device=["pocl"])
def test_views_that_overlap_see_each_others_writes(cpu_device):
    source = """kernel void k(global int *all, global int *tail, global uchar *bytes) {
      all[256] = 5;
      tail[1] = tail[0] + 1;
      bytes[0] = 9;
    }"""
    both = InOut(np.zeros(3 * N, np.int32))
    args = [View(both, shape=2 * N), View(both, 4 * N, N), View(both, 4 * N, 8, np.uint8)]
    (found,) = tuner.run_kernel(source, "k", args, global_size=1, device=str(cpu_device))
    assert {at: found[at] for at in np.flatnonzero(found)} == {256: 9, 257: 6}


@pytest.mark.full_only
def test_an_out_is_one_buffer_where_a_view_lies_in_it(intel):
    source = "kernel void k(global int *a, global int *b) { *a = 1; *b = 2; }"
    out = Out(shape=1, dtype=np.int32)
    assert tuner.run_kernel(source, "k", [out, View(out)], global_size=1, device=str(intel)) == [2]
    assert tuner.run_kernel(source, "k", [out, out], global_size=1, device=str(intel)) == [1, 2]


MIXED = """kernel void k(global float *thirds, global int *counts, const global float *x, int fault) {
  const int i = get_global_id(0);
  thirds[i] = x[i] * (fault == 1 ? 0.3334f : 1.0f / 3);
  counts[i] = i + (fault == 2 && i == 7);
}"""


@pytest.mark.full_only(dtype=[np.uint8])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_each_part_is_compared_in_the_type_of_its_view(tune, tmp_path, dtype):
    thirds = X / np.float32(3)
    assert (thirds != X * np.float32(1 / 3)).any()
    answer = np.concatenate([thirds.view(dtype), np.arange(N, dtype=np.int32).view(dtype)])
    both = Out(answer)
    args = [View(both, 0, N, np.float32), View(both, X.nbytes, dtype=np.int32), X, FAULT]
    trials = by_fault(tune(MIXED, "k", args, expected=[answer], space={"FAULT": [0, 1, 2]}).trials)

    assert list(trials.status) == ["ok", "wrong", "wrong"]
    assert trials.evidence[2] == "View(args[0], 1024, dtype=int32)[7] is 8, expected 7"
    assert "now      wrong" in cli("retry", trials.id[2], cwd=tmp_path, status=1).stdout


def test_where_two_types_overlap_the_bits_must_be_equal(tune):
    source = """kernel void k(global int *codes, const global float *x, int fault) {
      codes[get_global_id(0)] = (int)(x[get_global_id(0)] * 64) + fault;
    }"""
    both = InOut(X)
    answer = (X * 64).astype(np.int32).view(np.float32)
    call = {"args": [View(both, dtype=np.int32), both, FAULT], "expected": [answer], "space": {"FAULT": [0, 1]}}
    assert list(by_fault(tune(source, "k", **call).trials).status) == ["ok", "wrong"]


def test_scratch_is_poisoned_in_the_type_of_its_view(tune):
    source = """kernel void k(global float *y, global float *x, global float *sums, int fault) {
      const int i = get_global_id(0);
      if (!fault) sums[i] = 0;
      y[i] = sums[i] + 2 * x[i];
    }"""
    sums = View(Scratch(shape=X.nbytes, dtype=np.uint8), dtype=np.float32)
    trials = by_fault(tune(source, "k", [Out(X), X, sums, FAULT], expected=[2 * X], space={"FAULT": [0, 1]}).trials)
    assert list(trials.status) == ["ok", "wrong"] and trials.evidence[1].startswith("args[0][0] is nan")


@pytest.mark.full_only
def test_rounding_is_told_from_a_fault_through_views_too(tune):
    source = """kernel void k(global float *y, const global float *x, int fault) {
      float sum = 0;
      for (int j = fault; j < 32768; j++) sum += x[j];
      y[get_global_id(0)] = sum;
    }"""
    terms = np.full(1 << 15, 0.1, np.float32)
    arena = InOut(np.concatenate([0 * X, terms]))
    answer = np.concatenate([np.full(N, terms.sum(dtype=np.float64)), terms])
    args = [View(arena, shape=N), View(arena, X.nbytes), FAULT]
    trials = by_fault(tune(source, "k", args, expected=[answer], space={"FAULT": [0, 64]}).trials)
    assert list(trials.status) == ["ok", "wrong"]


def test_a_fault_as_small_as_the_rounding_shows_beside_views_of_another_type(tune):
    source = """#pragma OPENCL FP_CONTRACT OFF
    kernel void k(global float *y, const global int *order, const global float *x, int fault) {
      const int i = get_global_id(0);
      y[i] = (1.1f * x[256 + order[i]] - 1.1f * x[order[i]]) * (1 + 0.0003f * fault);
    }"""
    near = X * np.float32(1.002)
    order = np.arange(N, dtype=np.int32)[::-1].copy()
    differences = (near.astype(np.float64) - X) * float(np.float32(1.1))

    arena = InOut(np.concatenate([0 * X, order.view(np.float32), X, near]))
    answer = np.concatenate([differences[order], order.view(np.float32), X, near])
    args = [View(arena, 0, N), View(arena, 1024, N, np.int32), View(arena, 2048), FAULT]
    trials = by_fault(tune(source, "k", args, expected=[answer], space={"FAULT": [0, 1]}).trials)
    assert list(trials.status) == ["ok", "wrong"]


@pytest.mark.full_only
def test_the_precise_twin_has_the_same_elements_in_each_view(runner):
    (kernel,) = problem_of_call(KernelCall(**doubling(0), global_size=N)).operation.kernels
    twin, inputs = precise_twin(kernel.plan(None, {"FAULT": 0}), {"args[0]": ARENA})
    _, outputs = run_for_outputs(runner, twin, inputs)
    assert outputs["args[0]"].dtype == np.float64 and np.array_equal(outputs["args[0]"], ANSWER)


@pytest.mark.full_only
def test_the_padding_of_a_view_of_vectors_is_not_compared(tune):
    source = "kernel void k(global float3 *y) { y[get_global_id(0)].xyz = 1 + get_global_id(0); }"
    answer = np.repeat(1 + np.arange(N, dtype=np.float32), 4)
    assert list(tune(source, "k", [View(Out(answer), dtype=cltypes.float3)], expected=[answer]).trials.status) == ["ok"]


@pytest.mark.full_only
def test_oclgrind_finds_a_read_past_a_view_and_a_race_between_views(tune, oclgrind):
    source = """kernel void k(global float *y, global volatile float *x, int fault) {
      const int i = get_global_id(0);
      x[i + fault];
      y[i] = 2 * x[i];
    }"""
    call = {**doubling(1), "source": source, "sanitize": True}
    with pytest.raises(tuner.NoWorkingConfig, match="Oclgrind: Invalid read"):
        _ = tune(**call).best
    assert tune(**call | {"space": {"FAULT": [0]}}).best.config == {"FAULT": 0}

    both = InOut(ARENA)
    racing = source.replace("i + fault", "(i + 1) % 256").replace("2 * x[i]", "3")
    call |= {"source": racing, "args": [View(both, 0, N), View(both, 0, 2 * N), FAULT], "space": {"FAULT": [0]}}
    with pytest.raises(tuner.NoWorkingConfig, match="data race"):
        _ = tune(**call | {"expected": [np.concatenate([0 * X + 3, ARENA[N:]])]}).best


def test_an_offset_follows_the_config_and_an_unaligned_one_is_passed_over(tune, intel):
    padded = np.concatenate([X, X, X])
    args = [Out(X), View(padded, "SKIP * 4", N), np.int32(0)]
    trials = tune(DOUBLE, "k", args, expected=[2 * X], space={"SKIP": [1, N, 2 * N, 3 * N]}).trials
    assert sorted(trials.SKIP) == [N, 2 * N] and set(trials.status) == {"ok"}

    multiple = intel.sub_buffer_alignment_bytes
    with pytest.raises(InputError, match=rf"the view args\[0\] starts at byte 4, .* a multiple of {multiple}"):
        tune(**doubling(0, offset=4))


@pytest.mark.full_only
def test_a_lookup_lends_no_config_to_a_size_whose_offset_is_unaligned(tune):
    args = [Out(X), View(np.concatenate([X, X]), "4 * SKIP", N), np.int32(0)]
    table = tune(DOUBLE, "k", args, expected=[2 * X], constants={"SKIP": N}).table
    assert table.lookup("k", SKIP=2 * N).how == "nearest"
    assert table.lookup("k", SKIP=N + 1) is None


@pytest.mark.full_only
def test_a_stored_trial_holds_only_for_the_same_views(tune, tmp_path):
    assert list(tune(**doubling(0)).trials.status) == ["ok"]
    assert list(tune(**doubling(0)).trials.status) == ["ok"] and len(searched(tmp_path)) == 1
    assert list(tune(**doubling(0, offset=2 * X.nbytes)).trials.status) == ["wrong"]


@pytest.mark.full_only
def test_a_recorded_arena_keeps_its_leftovers_and_is_varied_in_its_views_types(tune):
    source = """kernel void k(global float *y, const global int *order, const global float *x, int fault) {
      const int i = get_global_id(0);
      if (!fault) y[i] = x[order[i]];
    }"""
    # The program has run its kernel before, so one that does nothing leaves the recorded values too.
    order = np.arange(N, dtype=np.int32)[::-1]
    recorded = np.concatenate([X[order].view(np.uint8), order.copy().view(np.uint8), np.full(X.nbytes, 0xFF, np.uint8)])
    arena = InOut(recorded)
    args = [View(arena, 0, N, np.float32), View(arena, X.nbytes, N, np.int32), X, FAULT]
    call = {
        "expected": [recorded],
        "space": {"FAULT": [0, 1]},
        "recorded": True,
        "metrics": {"gain": lambda trial: trial["FAULT"]},
    }
    result = tune(source, "k", args, **call, objective="gain", maximize=True)

    assert result.best.config == {"FAULT": 0}
    assert any("on other initial values of args[0]" in str(each) for each in result.trials.evidence)


@pytest.mark.full_only
def test_a_baseline_and_a_check_get_the_whole_buffer(tune):
    by_baseline = tune(**doubling(0, 1) | {"expected": Baseline({"FAULT": 0})})
    by_check = tune(**doubling(0, 1) | {"expected": None}, check=lambda outputs, _: np.array_equal(outputs, [ANSWER]))
    assert list(by_fault(by_baseline.trials).status) == list(by_fault(by_check.trials).status) == ["ok", "wrong"]


@pytest.mark.full_only
def test_an_entry_with_views_is_verified_and_run_from_c(tune, tmp_path, pocl, program):
    tune(**doubling(0), device=str(pocl))
    assert " ok " in cli("verify", table_path(tmp_path), cwd=tmp_path).stdout
    assert "1 entry has views" in cli("export", "c", "--runner", "-o", ".", cwd=tmp_path).stderr

    # The second run is on a sub-buffer of the program's own, which the views must follow.
    (tmp_path / "main.c").write_text("""#include "tuned_runner.h"
        static float arena[768];
        static int run(tuned_layer *l, float x) {
          arena[5] = x;
          return tuned_write(l, "args[0]", arena, sizeof arena) || tuned_run(l) ||
                 tuned_read(l, "args[0]", arena, sizeof arena) || printf("%g %g ", arena[261], arena[517]) < 0;
        }
        int main(void) {
          tuned_session s;
          tuned_layer l;
          if (tuned_open(&s, NULL) || tuned_load(&s, "k", &l) || run(&l, 3)) return puts(s.error), 1;
          const cl_buffer_region region = {1024, sizeof arena};
          cl_mem all = clCreateBuffer(s.context, 0, 4096, NULL, NULL);
          cl_mem part = clCreateSubBuffer(all, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
          if (tuned_bind(&l, "args[0]", part) || run(&l, 4)) return puts(s.error), 1;
          tuned_unload(&l);
          printf("%d", TUNED_FORMAT_VERSION);
        }""")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([program("cc"), *flags, "main.c", "-lOpenCL"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], capture_output=True, text=True).stdout == "6 0 8 0 3"


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (View(InOut(X), 1024), "offset_bytes is 1024, and its buffer has 1024 bytes"),
        (View(InOut(X), -128), "offset_bytes is -128"),
        (View(InOut(X), 2), "a float32 has 4 bytes"),
        (View(InOut(X), 0.5), "not a whole number"),
        (View(InOut(X), "M"), r"args\[0\]: .*'M'"),
        (View(InOut(X), 512, N), "ends at byte 1536, and its buffer has 1024"),
        (View(InOut(X), shape=0), "no empty sub-buffers"),
        (View(InOut(X[:3]), dtype=np.float64), "no whole number of float64"),
        (View(InOut(X), dtype="text"), "not a numpy dtype"),
        (View(InOut(X), dtype=np.int32), "the array is int32"),
        (View(Out(X), 512), "no view has its bytes 0 to 511; .* use InOut"),
        (View([1.0]), "View takes a numpy array, .* not list"),
        (View(View(InOut(X))), "not View"),
        (View(Out(Image(X[None]))), "not Image"),
        (View(Derived(lambda _: X)), "not Derived"),
        (Out(View(X)), r"put it inside: tuner.View\(tuner.Out"),
        (Derived(lambda _: View(InOut(X))), "Derived cannot give a View"),
    ],
)
def test_a_mistaken_view_is_named(tune, view, message):
    with pytest.raises(InputError, match=message):
        tune(DOUBLE, "k", [view, X.copy(), np.int32(0)], expected=[2 * X])


def test_a_mistaken_call_with_views_is_named(tune):
    with pytest.raises(InputError, match="views of one buffer share one array"):
        tune(**doubling(0) | {"expected": [2 * X, X]})
    with pytest.raises(InputError, match=r"a Range takes no tuner.View"):
        tune(**doubling(0), constants={"M": Range(1, 8)})
    with pytest.raises(InputError, match="share their memory"):
        tune(DOUBLE, "k", [View(InOut(X)), View(X), np.int32(0)], expected=[2 * X])
