"""Kernels whose verdict rests on Oclgrind: right ones that it reports, and wrong ones that a device lets pass."""

import ctypes.util
from typing import Any, NamedTuple

import numpy as np
import pytest

import tuner
from tests.helpers import cli, table_path
from tuner import Image, ImageSampler, InOut, Out, Scratch, Step
from tuner.core import Outcome
from tuner.runtime.oclgrind import simulator
from tuner.runtime.oclgrind.sanitizer import Sanitized
from tuner.tuning.winners import hidden_faults

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, 128).astype(np.float32)
# Each work-group's largest is its last but one.
N = np.sort(RNG.permutation(1000)[:128]).astype(np.int32)[np.r_[:62, 63, 62, 64:126, 127, 126]]
PIXELS = RNG.random((8, 16, 4), np.float32)
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


class Kernel(NamedTuple):
    """Two work-groups of 64 compute `y`, which starts at zero, from `x`."""

    body: str
    x: np.ndarray
    want: np.ndarray
    head: str = ""
    options: str = ""
    parameters: str = ""
    more: tuple[Any, ...] = ()

    def tune(self, folder, device, **settings):
        element = {"float32": "float", "int32": "int", "float16": "half"}[self.x.dtype.name]
        source = f"""{self.head}
          kernel void k(global {element} *y, const global {element} *x {self.parameters}) {{
          const int i = get_global_id(0), l = get_local_id(0), group = get_group_id(0);
          {self.body}
        }}"""
        args = [InOut(np.zeros(len(self.want), self.x.dtype)), self.x, *self.more]
        expected = [self.want] + [None for each in self.more if isinstance(each, InOut)]
        sizes = {"global_size": 128, "local_size": 64, "space": {"ONE": [1]}, "options": self.options}
        return tuner.tune_kernel(
            source, "k", args, expected=expected, dir=folder, device=str(device), **sizes, **settings
        )


@pytest.fixture(autouse=True)
def unhurried(monkeypatch, oclgrind):
    """No verdict here may depend on how busy the machine is."""
    monkeypatch.setattr(hidden_faults, "_BRIEF_SIMULATION_S", 60)


@pytest.fixture
def only_in_full(full):
    if not full:
        pytest.skip("this runs with --full")


def sample(kernels, usual, name, full):
    if not full and name not in usual:
        pytest.skip("this runs with --full")
    return kernels[name]


ADD = """void add(volatile SPACE float *sum, float term) {
  float old = *sum, seen;
  // Comments
  // are\n\n\n\n\n\n\n\n
  // no part of the code.
  do {
    seen = old;
    old = as_float(atomic_cmpxchg((volatile SPACE uint *)sum, as_uint(seen), as_uint(seen + term)));
  } while (old != seen);
}"""
ADD_MACRO = """#define add(p, term) { union { uint u; float f; } a, b; \\
  do { a.f = *(p); b.f = a.f + term; } while (atomic_cmpxchg((volatile global uint *)(p), a.u, b.u) != a.u); }"""
HALF, CL2 = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable", "-cl-std=CL2.0"
H, SUMS, TOPS = X.astype(np.float16), X.reshape(2, 64).sum(1, dtype=float), N.reshape(2, 64).max(1)
FIRSTS, BITS = np.repeat(X[::64], 64), np.packbits(np.isin(np.arange(1024), N), bitorder="little").view(np.int32)
START = f"local int top; if (!l) top = 0; {BARRIER}"

# Each of these is right with its `SYNC` a barrier, and wrong without.
TWINS = {
    "a maximum": Kernel(f"{START} atomic_max(&top, x[i]); SYNC if (l == 63) y[group] = top;", N, TOPS),
    "a guarded maximum": Kernel(
        f"{START} if (x[i] > top) atomic_max(&top, x[i]); SYNC if (l == 63) y[group] = top;", N, TOPS
    ),
    "a maximum of maxima": Kernel(f"{START} atomic_max(&top, x[i]); SYNC atomic_max(y, top);", N, N.max(keepdims=True)),
    "a maximum and its place": Kernel(
        f"""local int best[2]; if (l < 2) best[l] = 0; {BARRIER} atomic_max(best, x[i]); SYNC
        if (x[i] == best[0]) atomic_max(best + 1, l); {BARRIER} if (!l) y[group] = best[1];""",
        N,
        np.int32([62, 62]),
    ),
    "a sum of floats": Kernel(
        f"local float sum; if (!l) sum = 0; {BARRIER} add(&sum, x[i]); SYNC if (l == 63) y[group] = sum;",
        X,
        SUMS,
        ADD.replace("SPACE", "local"),
    ),
    "halves": Kernel(
        "local half t[64]; t[l] = x[i]; SYNC y[i] = t[l] > 0.5h ? fma(t[l], 2.0h, sqrt(t[0])) : (half)l;",
        H,
        2.0 * H.astype(float) + np.sqrt(FIRSTS),
        HALF,
    ),
    "vectors of halves": Kernel(
        """local half4 t[64]; t[l] = (half4)(x[i], 1, 2, -x[i]); SYNC
        const float4 wide = convert_float4(t[l] * (half4)(1, 2, 3, 4) + select(t[l], fabs(t[0]), t[l] == t[l]));
        y[i] = wide.x;""",
        H,
        H.astype(float) + FIRSTS,
        HALF,
    ),
    "newer atomics": Kernel(
        """local atomic_int count; if (!l) atomic_init(&count, 0); work_group_barrier(CLK_LOCAL_MEM_FENCE);
        int seen = atomic_load(&count); while (!atomic_compare_exchange_weak(&count, &seen, seen + 1));
        local int t[64]; t[l] = x[i]; SYNC
        atomic_fetch_add_explicit((global atomic_int *)y + i, t[0], memory_order_relaxed, memory_scope_device);""",
        N,
        np.repeat(N[::64], 64),
        options=CL2,
    ),
    "a function that Oclgrind lacks": Kernel(
        "const float sum = work_group_reduce_add(x[i]); local float t[64]; t[l] = x[i]; SYNC y[i] = sum + t[0];",
        X,
        np.repeat(SUMS, 64) + FIRSTS,
        options=CL2,
    ),
}
USUAL_TWINS = ("a guarded maximum", "halves")


@pytest.mark.parametrize("name", TWINS)
def test_a_missing_barrier_is_found_and_its_twin_wins(name, tmp_path, intel, full):
    kernel = sample(TWINS, USUAL_TWINS, name, full)
    assert list(kernel._replace(body=kernel.body.replace("SYNC", "")).tune(tmp_path, intel).trials.status) == ["wrong"]

    result = kernel._replace(body=kernel.body.replace("SYNC", BARRIER)).tune(tmp_path, intel)
    assert list(result.trials.evidence) == [""]
    if "lacks" in name:
        assert "work_group_reduce_add" in result.best.unexamined
        assert f"not examined: {result.best.unexamined}" in repr(result)
    else:
        assert result.best.unexamined == ""


SHIFTED = np.c_[N.reshape(2, 64)[:, 1:], [0, 0]].astype(np.int32).ravel()
RIGHT = {
    "a commented sum of floats": Kernel("add(y + group, x[i]);", X, SUMS, ADD.replace("SPACE", "global")),
    "a sum of floats in a macro": Kernel("add(y + group, x[i]);", X, SUMS, ADD_MACRO),
    "a test before an or": Kernel(
        "const int v = x[i]; if (!(y[v / 32] >> v % 32 & 1)) atomic_or(y + v / 32, 1 << v % 32);", N, BITS
    ),
    "a claim": Kernel(
        "if (!y[x[i] % 4] && !atomic_cmpxchg(y + x[i] % 4, 0, 1)) atomic_inc(y + 4);", N, np.int32([1, 1, 1, 1, 4])
    ),
    "a masked unset value": Kernel(f"local int t[65]; t[l] = x[i]; {BARRIER} y[i] = t[l + 1] & -(l < 63);", N, SHIFTED),
    "a masked unset variable": Kernel("int next; if (l < 63) next = x[i + 1]; y[i] = next * (l < 63);", N, SHIFTED),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_that_oclgrind_reports_wins(name, tmp_path, intel, full):
    result = sample(RIGHT, ("a commented sum of floats",), name, full).tune(tmp_path, intel)
    assert list(result.trials.evidence) == [""]
    assert result.best.unexamined == ""


def test_a_count_may_not_rest_on_a_stale_test(tmp_path, intel, only_in_full):
    body = "if (!l && !y[group]) { atomic_or(y + group, 1); atomic_inc(y + 2); } if (l == 63) atomic_or(y + group, 1);"
    assert "data race" in Kernel(body, N, np.int32([1, 1, 2])).tune(tmp_path, intel).trials.evidence[0]


def test_an_unset_value_is_found_beside_a_function_that_the_detector_lacks(tmp_path, intel, only_in_full):
    body = f"""local int t[65]; t[l] = x[i]; {BARRIER}
      float whole; fract((float)l, &whole); y[i] = t[(int)whole] + (t[l + 1] == 0x7F7F7F7F);"""
    assert "Uninitialized value read" in Kernel(body, N, N).tune(tmp_path, intel).trials.evidence[0]


LAST_GROUP = Kernel(
    """local int is_last;
    if (!l) {
      float sum = 0;
      for (int j = 0; j < 64; j++) sum += x[i + j];
      parts[group] = sum;
      mem_fence(CLK_GLOBAL_MEM_FENCE);
      is_last = atomic_inc(count) == 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_last && l == 5) *y = parts[0] + parts[1];""",
    X,
    SUMS.sum(keepdims=True),
    parameters=", volatile global float *parts, global int *count",
    more=(Scratch(shape=[2], dtype=np.float32), InOut(np.zeros(1, np.int32))),
)


def test_the_last_work_group_may_finish_a_sum(tmp_path, intel):
    assert "with a fence and an atomic" in LAST_GROUP.tune(tmp_path, intel).best.unexamined


def test_but_not_without_a_fence(tmp_path, intel, only_in_full):
    unfenced = LAST_GROUP._replace(body=LAST_GROUP.body.replace("mem_fence(CLK_GLOBAL_MEM_FENCE);", "// mem_fence"))
    assert "data race" in unfenced.tune(tmp_path, intel).trials.evidence[0]


@pytest.mark.parametrize("local", ["declared", "an argument"])
@pytest.mark.parametrize("reads_padding", [False, True])
def test_unset_values_in_scratch_count_where_a_later_step_uses_them(tmp_path, intel, full, reads_padding, local):
    """The use of the padding shows for one value only, which the device does not leave there."""
    if local == "an argument" and not full:
        pytest.skip("this runs with --full")
    parameter, declaration = ("", "local int t[64];") if local == "declared" else (", local int *t", "")
    source = f"""
    kernel void first(global int *between, const global int *x {parameter}) {{
      {declaration} const int i = get_global_id(0), l = get_local_id(0);
      if (i < 100) t[l] = x[i];
      {BARRIER} between[i] = t[l];
    }}
    kernel void second(global int *y, const global int *between) {{
      y[get_global_id(0)] = between[get_global_id(0)] + (READS && between[127] == 0x7F7F7F7F);
    }}"""
    between, more = Scratch(N), [tuner.Local(256)] * bool(parameter)
    steps = [Step("first", [between, N, *more], 128, 64), Step("second", [Out(N[:100]), between], 100)]
    call = {"space": {"READS": [int(reads_padding)]}, "expected": [N[:100]], "dir": tmp_path, "device": str(intel)}
    result = tuner.tune_kernel(source, steps=steps, **call)
    if reads_padding:
        assert "The output changes with what the unset memory holds" in result.trials.evidence[0]
    else:
        assert result.best.unexamined == ""


@pytest.mark.parametrize("sampler", ["", "sampler,"])
def test_a_kernel_may_read_an_image_into_a_buffer(tmp_path, intel, full, sampler):
    if sampler and not full:
        pytest.skip("this runs with --full")
    source = f"""kernel void k(global float4 *y, read_only image2d_t x, sampler_t sampler) {{
      const int2 at = (int2)(get_global_id(0), get_global_id(1));
      y[at.y * 16 + at.x] = read_imagef(x, {sampler} at);
    }}"""
    call = {"space": {"ONE": [1]}, "global_size": [16, 8], "local_size": [8, 8], "dir": tmp_path, "device": str(intel)}
    result = tuner.tune_kernel(source, "k", [Out(PIXELS), Image(PIXELS), ImageSampler()], expected=[PIXELS], **call)
    assert result.best.unexamined == ""
    cli("verify", table_path(tmp_path))


RACY = Kernel("local float t[64]; t[l] = x[i]; y[i] = t[0];", X, FIRSTS)


def test_sanitize_false_sets_a_stored_finding_aside(tmp_path, intel):
    result = RACY.tune(tmp_path, intel)
    with pytest.raises(tuner.NoWorkingConfig, match=r"(?s)y\[i\] = t\[0\].*sanitize=False or --no-sanitize"):
        result.best  # noqa: B018
    cli("retry", result.trials.id[0], "--dir", tmp_path, "--no-sanitize")

    assert "sanitizing is off" in RACY.tune(tmp_path, intel, sanitize=False).best.unexamined
    with pytest.warns(UserWarning, match="leaves the table"):
        assert list(RACY.tune(tmp_path, intel).trials.status) == ["wrong"]


def test_a_stored_report_that_was_taken_at_its_word_is_simulated_again(tmp_path, intel, monkeypatch):
    kernel, report = Kernel("y[i] = x[i];", X, X), {"message": "Oclgrind: Uninitialized value", "sanitizer": "Oclgrind"}
    with monkeypatch.context() as earlier:
        earlier.setattr(hidden_faults, "_simulate", lambda *_: Sanitized(Outcome("wrong", evidence=report)))
        assert list(kernel.tune(tmp_path, intel).trials.status) == ["wrong"]
    assert kernel.tune(tmp_path, intel).best.unexamined == ""


def test_where_llvm_is_out_of_reach_a_doubtful_race_is_tried_on_the_device(tmp_path, intel, monkeypatch, only_in_full):
    monkeypatch.setattr(simulator, "simulator_library", lambda: ctypes.util.find_library("c"))
    racy = TWINS["a maximum"]._replace(
        body=TWINS["a maximum"].body.replace("SYNC", ""), x=N[::-1].copy(), want=TOPS[::-1]
    )
    assert "in reverse order" in racy.tune(tmp_path, intel).trials.evidence[0]
    assert "a plain read" in RIGHT["a commented sum of floats"].tune(tmp_path, intel).best.unexamined
