"""Tuning on a program's own data, which may be weak, full of leftovers, and from a kernel with faults."""

import numpy as np
import pytest

import tuner
from tests.helpers import cli, exec_url, query, table_path
from tuner.runtime.machine.drivers import _embedded_library

N = 256
X = np.random.default_rng(0).uniform(-1, 1, N).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def tune(tmp_path, intel):
    """Tunes a kernel `k` whose highest MODE wins if it can. MODE 0 is the program's own."""

    def tune(source, args, expected, modes, **changes):
        call = {
            "space": {"MODE": modes},
            "expected": expected,
            "global_size": [N],
            "recorded": True,
            "metrics": {"mode": lambda trial: trial["MODE"]},
            "objective": "mode",
            "maximize": True,
            "device": intel.name,
            "dir": tmp_path,
        }
        return tuner.tune_kernel(source, "k", args, **{**call, **changes})

    return tune


def evidence_of(result):
    failed = result.trials.query("status != 'ok'")
    return dict(zip(failed.MODE, failed.evidence, strict=True))


# Mode 1 is right, mode 2 has a wrong factor, and mode 3 skips the last element.
SCALE = """
kernel void k(global T *y, global const T *x) {
  const int i = get_global_id(0);
  if (MODE < 3 || i < 255) y[i] = MODE == 0 ? 2 * x[i] : MODE == 2 ? 3 * x[i] : x[i] + x[i];
}"""


@pytest.mark.full_only(name=["int", "uchar"])
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("int", np.int32), ("uchar", np.uint8)])
def test_zeros_are_weak_and_let_no_wrong_config_win(tune, name, dtype):
    zeros = np.zeros(N, dtype)
    call = SCALE, [tuner.InOut(zeros.copy()), zeros], [zeros], [0, 1, 2, 3]
    with pytest.raises(tuner.InputError, match="are the initial ones"):
        tune(*call, defines={"T": name}, recorded=False)

    result = tune(*call, defines={"T": name})
    assert result.best.config == {"MODE": 1}
    assert "are the initial ones" in result.best.weak_check and "agrees with the program's own" in repr(result)
    assert result.table.entries[0]["weak_check"] == result.best.weak_check
    assert all("differs from the program's own launch" in evidence_of(result)[mode] for mode in (2, 3))


@pytest.mark.full_only(is_remote=[True])
@pytest.mark.parametrize("is_remote", [False, True])
def test_one_stale_result_hides_no_skipped_element(tune, tmp_path, is_remote, request):
    at = exec_url(request.getfixturevalue("agent"), _embedded_library()) if is_remote else None
    before = np.where(np.arange(N) == 255, 2 * X, np.float32(7))
    call = SCALE, [tuner.InOut(before), X], [2 * X], [0, 1, 3]
    assert tune(*call, defines={"T": "float"}, at=at, recorded=False).best.config == {"MODE": 3}

    result = tune(*call, defines={"T": "float"}, at=at)
    assert (result.best.config, result.best.weak_check) == ({"MODE": 1}, "")
    ((trial,),) = query(tmp_path, "SELECT id FROM trials WHERE status = 'wrong'")
    assert "now      wrong: on other initial values" in cli("retry", trial, cwd=tmp_path, status=1).stdout

    searched = query(tmp_path, "SELECT count(*) FROM trials WHERE phase = 'search'")
    assert tune(*call, defines={"T": "float"}, at=at).best.config == {"MODE": 1}
    assert query(tmp_path, "SELECT count(*) FROM trials WHERE phase = 'search'") == searched


@pytest.mark.full_only
def test_views_and_images_are_varied_too(tune, tmp_path):
    source = """
    kernel void k(global float *y, write_only image2d_t copy, read_only image2d_t x) {
      const int i = get_global_id(0);
      const float4 pixel = read_imagef(x, (int2)(i, 0));
      if (MODE != 2) y[i] = 2 * pixel.x;
      if (MODE != 3) write_imagef(copy, (int2)(i, 0), pixel);
    }"""

    def data(value):
        pixels = np.full((1, N), value, np.float32)
        whole = np.full(2 * N, 2 * value, np.float32)
        view = tuner.View(tuner.InOut(whole), offset_bytes=4 * N, shape=[N])
        return [view, tuner.InOut(tuner.Image(pixels.copy())), tuner.Image(pixels)], [whole, pixels]

    result = tune(source, *data(0), [0, 1, 2, 3], data_sets=[tuner.DataSet(*data(1))])
    assert result.best.config == {"MODE": 1} and sorted(evidence_of(result)) == [2, 3]
    cli("verify", table_path(tmp_path), "--device", "intel(r) opencl", cwd=tmp_path)


def unset_memory(kind, count):
    if kind == "random":
        return np.random.default_rng(1).integers(0, 2**32, count, np.uint32).view(np.float32)
    return np.full(count, {"ones": 0xFFFFFFFF, "large": 0x7E7E7E7E}[kind], np.uint32).view(np.float32)


@pytest.mark.full_only(kind=["random"])
@pytest.mark.parametrize("kind", ["ones", "large", "random"])
def test_leftovers_neither_fail_a_right_config_nor_pass_a_wrong_one(tune, tmp_path, kind):
    source = """
    kernel void k(global float *y, global const float *x) {
      const int i = get_global_id(0);
      y[i] = MODE == 1 ? x[i] * 0.1f * 30 : x[i] * (MODE == 2 ? 3.002f : 3);
      if (MODE == 3 && i == 0) y[300] = 0;
    }"""
    padding = unset_memory(kind, 40 * N)
    x = np.concatenate([X, padding])
    before = np.concatenate([padding[:N], padding])
    result = tune(source, [tuner.InOut(before), x], [np.concatenate([3 * X, padding])], [0, 1, 2, 3])
    assert (result.best.config, result.best.weak_check) == ({"MODE": 1}, "")
    assert "args[0][300] is 0" in evidence_of(result)[3] and 2 in evidence_of(result)
    cli("verify", table_path(tmp_path), "--device", "intel(r) opencl", cwd=tmp_path)


@pytest.mark.full_only
def test_leftovers_among_structs(tune):
    source = """
    typedef struct { float value; char tag; } item;
    kernel void k(global item *y, global const float *x) {
      y[get_global_id(0)].value = x[get_global_id(0)] * (MODE == 2 ? 3.002f : 3);
    }"""
    item = np.dtype([("value", np.float32), ("tag", np.int8)], align=True)
    before = np.full(40 * N * item.itemsize, 0xFF, np.uint8).view(item)
    after = before.view(np.uint8).copy().view(item)
    after["value"][:N] = 3 * X
    assert tune(source, [tuner.InOut(before), X], [after], [0, 1, 2]).best.config == {"MODE": 1}


@pytest.mark.full_only
@pytest.mark.parametrize("kind", ["ones", "random"])
def test_a_kernel_may_compute_with_unset_inputs(tune, kind):
    x = np.concatenate([X[:128], unset_memory(kind, 128)])
    with np.errstate(all="ignore"):
        y = 2 * x
    result = tune(SCALE, [tuner.Out(x), x], [y], [0, 1, 2, 3], defines={"T": "float"})
    assert result.best.config == {"MODE": 1}


@pytest.mark.full_only
def test_an_output_that_is_all_nan_is_weak(tune):
    nans = np.full(N, np.nan, np.float32)
    best = tune(SCALE, [tuner.Out(X), nans], [nans], [0, 1, 2], defines={"T": "float"}).best
    assert best.config == {"MODE": 1} and "all NaN" in best.weak_check


@pytest.mark.full_only
def test_a_sum_by_atomics_may_be_in_another_order(tune):
    source = """
    kernel void k(global float *total, global const float *x) {
      const int i = MODE == 1 ? 8191 - get_global_id(0) : get_global_id(0);
      if (MODE == 2 && i == 5) return;
      for (int old = 0, seen; (seen = atomic_cmpxchg((global int *)total, old, as_int(as_float(old) + x[i]))) != old;)
        old = seen;
    }"""
    x = np.random.default_rng(2).uniform(-1, 1, 8192).astype(np.float32)
    recorded = np.cumsum(np.random.default_rng(3).permutation(x))[-1:]
    result = tune(source, [tuner.InOut(np.zeros(1, np.float32)), x], [recorded], [0, 1, 2], global_size=[8192])
    assert result.best.config == {"MODE": 1} and list(evidence_of(result)) == [2]


def test_places_that_atomics_deal_out_are_explained_and_not_excused(tune):
    source = "kernel void k(global int *y, global int *count) { y[atomic_inc(count) + 0 * MODE] = get_global_id(0); }"
    order = np.random.default_rng(0).permutation(N).astype(np.int32)
    args = [tuner.Out(order), tuner.InOut(np.zeros(1, np.int32))]
    with pytest.warns(UserWarning, match="recorded values in another order"):
        result = tune(source, args, [order, np.int32([N])], [0])
    with pytest.raises(tuner.NoWorkingConfig):
        result.best  # noqa: B018


# Every mode reads past x. Mode 2 also reads before it, and mode 3 also has a race.
STRAY = """
kernel void k(global float *y, global const float *x) {
  const int i = get_global_id(0);
  volatile float next = x[i + 1];
#if MODE == 2
  volatile float previous = x[i - 1];
#elif MODE == 3
  if (i == 1) y[0] = 2 * x[0] + 1e-7f;
#endif
  y[i] = 2 * x[i];
}"""


def test_a_fault_of_the_programs_own_bans_nothing_and_hides_no_other(tune, tmp_path, oclgrind, full):
    call = STRAY, [tuner.Out(X), X], [2 * X]
    options = {"local_size": [64], "sanitize": True}
    result = tune(*call, [0, 1, 2, 3] if full else [0, 1, 2], **options)
    assert result.best.config == {"MODE": 1}
    assert "Invalid read" in result.best.program_faults and "line 4" in result.best.program_faults
    assert "line 6" in evidence_of(result)[2]
    assert "own fault: Oclgrind: Invalid read" in (tmp_path / "reports" / "index.html").read_text()
    if not full:
        return

    assert "race" in evidence_of(result)[3]
    said = cli("verify", table_path(tmp_path), "--device", "intel(r) opencl", "--sanitize", cwd=tmp_path).stdout
    assert "the program's own fault" in " ".join(said.split())


@pytest.mark.full_only
def test_the_own_launch_wins_with_its_fault_only_in_a_recording(tune, oclgrind):
    call = STRAY, [tuner.Out(X), X], [2 * X], [0]
    assert "Invalid read" in evidence_of(tune(*call, local_size=[64], sanitize=True, recorded=False))[0]
    assert "Invalid read" in tune(*call, local_size=[64], sanitize=True).best.program_faults


@pytest.mark.full_only
def test_a_stray_read_that_only_a_filler_shows_can_be_the_programs_own(tune):
    source = """
    kernel void k(global float *y, global const float *x) {
      const int i = get_global_id(0);
      y[i] = fmax(x[i], x[i + 1]);
      if (MODE == 2 && i == 0) y[0] = fmax(y[0], x[-1]);
    }"""
    result = tune(source, [tuner.Out(X), X], [np.fmax(X, np.append(X[1:], X[-1]))], [0, 1, 2])
    assert result.best.config == {"MODE": 1} and "was not given" in result.best.program_faults


# In each, all modes have a fault that the device hides, and mode 2 has another beside it.
OWN_FAULTS = {
    "race": """
    kernel void k(global float *y, global const float *x) {
      const int i = get_global_id(0);
      local volatile int any;
      if (get_local_id(0) < 2) any = i;
      y[i] = 2 * x[i];
      if (MODE == 2 && i == 1) y[0] = 2 * x[0] + 1e-7f;
    }""",
    "uninitialized": """
    kernel void k(global float *y, global const float *x) {
      const int i = get_global_id(0);
      int marks[4], others[4];
      for (int j = 0; j < 4; j++) if (x[j] > 5) marks[j] = others[j] = 1;
      y[i] = 2 * x[i];
      if (i == 0 && marks[i] != 0 && ((uchar *)marks)[0] == ((uchar *)marks)[3] && marks[i] == marks[1]) y[i] += FAULT;
      if (MODE == 2 && i == 1 && others[i] != 0 && others[i] == others[2]) y[i] += FAULT;
    }""",
}


@pytest.mark.full_only
@pytest.mark.parametrize("kind", OWN_FAULTS)
def test_each_kind_of_finding_can_be_the_programs_own(tune, oclgrind, kind):
    # Unset values do no harm on the device, whose OpenCL is the later, so that only the simulator shows them.
    source = "#if __OPENCL_VERSION__ >= 300\n#define FAULT 0\n#else\n#define FAULT 1\n#endif\n" + OWN_FAULTS[kind]
    result = tune(source, [tuner.Out(X), X], [2 * X], [0, 1, 2], local_size=[64], sanitize=True)
    assert result.best.config == {"MODE": 1} and kind in result.best.program_faults
    assert kind in evidence_of(result)[2]


@pytest.mark.full_only
def test_a_flood_of_the_programs_own_reports_is_admitted(tune, oclgrind):
    source = """
    kernel void k(global float *y, global const float *x) {
      for (int j = 0; j < 40 + MODE; j++) { volatile float past = x[256 + j]; }
      y[get_global_id(0)] = 2 * x[get_global_id(0)];
    }"""
    best = tune(source, [tuner.Out(X), X], [2 * X], [0, 1], local_size=[64], sanitize=True).best
    assert best.config == {"MODE": 1} and "faults behind the first 2,000 reports" in best.unexamined


@pytest.mark.full_only
def test_stale_sums_may_be_computed_in_another_order(tune):
    source = """
    kernel void k(global float *y, global const float *x) {
      float sum = 0;
      for (int j = MODE == 2; j < 512; j++) sum += x[get_global_id(0) * 512 + (MODE == 1 ? 511 - j : j)];
      y[get_global_id(0)] = sum;
    }"""
    x = np.random.default_rng(4).uniform(-1, 1, (N, 512)).astype(np.float32)
    y = np.concatenate([np.cumsum(x, axis=1)[:, -1], unset_memory("large", 10 * N)])
    result = tune(source, [tuner.InOut(y), x], [y], [0, 1, 2])
    assert result.best.config == {"MODE": 1} and list(evidence_of(result)) == [2]


@pytest.mark.full_only
def test_data_that_the_program_cannot_take_are_not_held_against_a_config(tune):
    source = """
    kernel void k(global int *y, global const int *x) {
      const int i = get_global_id(0);
      if (x[i] || y[i]) y[-1 - MODE] = 1;
    }"""
    zeros = np.zeros(N, np.int32)
    best = tune(source, [tuner.InOut(zeros.copy()), zeros], [zeros], [0, 1]).best
    assert best.config == {"MODE": 1} and "could not be compared" in best.weak_check


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"recorded": "yes"}, "recorded: give True or False"),
        ({"constants": {"M": tuner.Range(1, 9)}}, "recorded=True cannot go with the range M"),
        ({"check": lambda outputs, config: True}, "passes random outputs"),
    ],
)
def test_mistakes_are_still_refused(tune, changes, cause):
    with pytest.raises(tuner.InputError, match=cause):
        tune(SCALE, [tuner.Out(X), X], None, [0], defines={"T": "float"}, **changes)
