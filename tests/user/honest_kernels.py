"""Right kernels that round in many ways. No config of any may be blamed, on any runtime."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from tuner import InOut, Out
from tuner.core import ELEMENT_TYPES

HEAD = """
void add_atomically(volatile global float *sum, float term) {
  uint seen, wanted;
  do {
    seen = as_uint(*sum);
    wanted = as_uint(as_float(seen) + term);
  } while (atomic_cmpxchg((volatile global uint *)sum, seen, wanted) != seen);
}
kernel void k(global float *y, const global float *x) {
  const int i = get_global_id(0), l = get_local_id(0), group = get_group_id(0);
"""


class Honest(NamedTuple):
    """`bodies` are the variants of one kernel. The output is an in-out where it has `initial` values."""

    bodies: list[str]
    x: np.ndarray
    want: np.ndarray
    global_size: int = 0
    local_size: int | None = None
    initial: np.ndarray | None = None
    options: str = ""

    def call(self, variants) -> dict[str, Any]:
        branches = "".join(f"#elif VARIANT == {number}\n{body}\n" for number, body in enumerate(self.bodies))
        head = HEAD.replace("float *x", f"{ELEMENT_TYPES[self.x.dtype.name]} *x")
        output = Out(shape=[self.want.size], dtype=np.float32) if self.initial is None else InOut(self.initial)
        return {
            **{"source": f"{head}#if 0\n{branches}#endif\n}}", "entry": "k", "args": [output, self.x]},
            **{"expected": [self.want.reshape(-1)], "space": {"VARIANT": variants}, "options": self.options},
            **{"global_size": self.global_size or self.want.size, "local_size": self.local_size},
        }


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def each(expressions, function, low, high, size=4096, **more):
    x = uniform(low, high, size)
    bodies = [f"const float v = x[i]; y[i] = {expression};" for expression in expressions]
    return Honest(bodies, x, function(x.astype(float)), **more)


def sums(x, term="v", function=lambda v: v):
    """Each row is summed by one work-group: in a row, as a tree, and by atomics."""
    rows, length = x.shape
    own = f"""float s = 0;
      for (int j = {{}}; j < {length}; j += {{}}) {{{{ float v = x[group * {length} + j]; s += {term}; }}}}"""
    tree = """local float t[32]; t[l] = s;
      for (int step = 16; step; step /= 2) { barrier(CLK_LOCAL_MEM_FENCE); if (l < step) t[l] += t[l + step]; }
      if (!l) y[group] = t[0];"""
    bodies = [
        f"if (!l) {{ {own.format(0, 1)} y[group] = s; }}",
        f"{own.format('l', 32)} {tree}",
        f"{own.format('l', 32)} add_atomically(y + group, s);",
    ]
    return Honest(bodies, x, function(x.astype(float)).sum(axis=1), 32 * rows, 32, np.zeros(rows, np.float32))


def product(x, size=32):
    """The product of x and its transpose: with and without fma, and with K split in four where it is not assigned."""
    depth = x.shape[1]
    loop = f"""const int at = i % {size**2}, part = i / {size**2}; float s = 0;
      for (int k = part; k < {depth}; k += {{}}) {{{{
        float a = x[at / {size} * {depth} + k], b = x[at % {size} * {depth} + k]; {{}} }}}}"""
    bodies = [
        loop.format(1, "s = fma(a, b, s);") + " if (!part) y[at] = s;",
        loop.format(1, "volatile float p = a * b; s += p;") + " if (!part) y[at] = s;",
        loop.format(4, "s = mad(a, b, s);") + " add_atomically(y + at, s);",
    ]
    return Honest(bodies, x, x.astype(float) @ x.T, 4 * size**2, 16, np.zeros(size**2, np.float32))


def softmax(x):
    width = x.shape[1]
    body = f"""const global float *row = x + i / {width} * {width}; float top = -INFINITY, s = 0;
      for (int j = 0; j < {width}; j++) top = fmax(top, row[j]);
      for (int j = 0; j < {width}; j++) s += exp(row[j] - top);"""
    bodies = [f"{body} y[i] = exp(x[i] - top) / s;", f"{body} y[i] = exp(x[i] - top - log(s));"]
    return Honest(bodies, x, scipy.special.softmax(x.astype(float), axis=1))


def variance(x):
    width = x.shape[1]
    loop = f"for (int j = i * {width}; j < (i + 1) * {width}; j++)"
    bodies = [
        f"float s = 0, q = 0; {loop} s += x[j], q += x[j] * x[j]; s /= {width}; y[i] = q / {width} - s * s;",
        f"float s = 0, q = 0; {loop} s += x[j]; s /= {width}; {loop} q += (x[j] - s) * (x[j] - s); y[i] = q / {width};",
    ]
    return Honest(bodies, x, x.var(axis=1, dtype=float))


def fourier(x):
    loop = f"float s = 0; for (int j = 0; j < {len(x)}; j++) s += x[j] * cos(2 * M_PI_F * ({{}}) / {len(x)}); y[i] = s;"
    return Honest([loop.format(f"i * j % {len(x)}"), loop.format("i * j")], x, np.fft.fft(x.astype(float)).real)


def forces(x):
    loop = f"""float s = 0;
      for (int j = 0; j < {len(x)}; j++) {{{{ float d = x[j] - x[i], r = {{}}; s += d * r * r * r; }}}} y[i] = s;"""
    gaps = x.astype(float) - x[:, None]
    bodies = [loop.format("rsqrt(d * d + 0.01f)"), loop.format("1 / sqrt(d * d + 0.01f)")]
    return Honest(bodies, x, (gaps * (gaps**2 + 0.01) ** -1.5).sum(axis=1))


def running_sum(x):
    return Honest([f"float s = 0; for (int j = 0; j < {len(x)}; j++) y[j] = s += x[j];"], x, x.cumsum(dtype=float), 1)


def second_difference(x):
    bodies = ["y[i] = x[i] - 2 * x[i + 1] + x[i + 2];", "y[i] = (x[i] + x[i + 2]) - (x[i + 1] + x[i + 1]);"]
    return Honest(bodies, x, np.diff(x.astype(float), 2))


def gelu(v):
    return v / 2 * (1 + np.tanh(0.79788456 * (v + 0.044715 * v**3)))


def long_softmax(x):
    loop = f"for (int j = i * {x.shape[1]}; j < (i + 1) * {x.shape[1]}; j++)"
    body = f"""float top = -INFINITY, s = 0;
      {loop} top = fmax(top, x[j]); {loop} s += exp(x[j] - top); {loop} y[j] = exp(x[j] - top) / s;"""
    return Honest([body], x, scipy.special.softmax(x.astype(float), axis=1), len(x))


def low_pass(length=4096):
    """A filter that removes a fading tone of 16-bit samples, so that its terms nearly cancel."""
    import scipy.signal  # It takes seconds, which only this kernel's tests should pay.

    times, taps = np.arange(length + 32), scipy.signal.firwin(33, 0.2)
    x = (20_000 * np.sin(2.5 * times) * np.exp(-times / 500)).astype(np.int16)
    terms = " + ".join(f"{tap:.9e}f * x[i + {place}]" for place, tap in enumerate(taps))
    return Honest([f"y[i] = {terms};"], x, np.convolve(x.astype(float), taps, "valid"))


def weighted_counts(x):
    body = f"float s = 0; for (int j = 0; j < {len(x)}; j++) if (x[j] == i) s += 0.1f; y[i] = s;"
    return Honest([body], x, 0.1 * np.bincount(x))


GELU = "0.79788456f * (v + 0.044715f * v * v * v)"
START, X = uniform(-1, 1, 2, 1000)
CORPUS = {
    "positive sums": lambda: sums(uniform(0, 1, 8, 8192)),
    "one long sum": lambda: sums(uniform(0, 1, 1, 60_000)),
    "signed sums": lambda: sums(uniform(-1, 1, 512, 256)),
    "a sum that nearly cancels": lambda: sums((x := uniform(-1, 1, 1, 20_000)) - x.mean() + np.float32(1e-4)),
    "sums of many scales": lambda: sums(uniform(-1, 1, 512, 64) * np.exp(uniform(-12, 12, 512, 1))),
    "sums of squares": lambda: sums(uniform(-1, 1, 4, 50_000), "v * v", np.square),
    "sums of one value": lambda: sums(np.full((2, 10_000), 0.1, np.float32)),
    "a running sum": lambda: running_sum(uniform(0, 1, 50_000)),
    "a product": lambda: product(uniform(-1, 1, 32, 1024)),
    "a positive product": lambda: product(uniform(0, 1, 32, 1024)),
    "exp": lambda: each(["exp(v)", "exp2(v * M_LOG2E_F)", "pow(M_E_F, v)"], np.exp, -60, 60),
    "native exp": lambda: each(["native_exp(v)", "half_exp(v)", "native_recip(native_exp(-v))"], np.exp, -10, 10),
    "native sin": lambda: each(["native_sin(v)", "sin(v)"], np.sin, -3, 3),
    "native log": lambda: each(["native_log(v)", "native_log2(v) * M_LN2_F"], np.log, 0.01, 10),
    "native roots": lambda: each(["native_rsqrt(v)", "native_divide(1, native_sqrt(v))"], lambda v: v**-0.5, 0, 9),
    "relaxed": lambda: each(
        ["sin(v) / exp(v)"], lambda v: np.sin(v) / np.exp(v), -3, 3, options="-cl-fast-relaxed-math"
    ),
    "gelu": lambda: each([f"v / 2 * (1 + tanh({GELU}))", f"v / (1 + exp(-2 * {GELU}))"], gelu, -10, 10),
    "softplus": lambda: each(["log(1 + exp(v))", "log1p(exp(v))"], lambda v: np.logaddexp(0, v), -30, 30),
    "a normal tail": lambda: each(["(1 + erf(v * M_SQRT1_2_F)) / 2"], scipy.special.ndtr, -8, 8, 1 << 19),
    "1 - cos": lambda: each(["1 - cos(v)", "2 * sin(v / 2) * sin(v / 2)"], lambda v: 1 - np.cos(v), -0.3, 0.3),
    "a large angle": lambda: each(["sin(300.1f * v)"], lambda v: np.sin(300.1 * v), -1, 1),
    "a triple root": lambda: each(["((v - 3) * v + 3) * v - 1", "pown(v - 1, 3)"], lambda v: (v - 1) ** 3, 0.5, 1.5),
    "a large constant": lambda: each(["(v + 1000.0f) - 1000.0f"], lambda v: v, -1, 1),
    "a near difference": lambda: each(["v * v - 1e4f", "fma(v, v, -1e4f)"], lambda v: v * v - 1e4, 99.9, 100.1),
    "a second difference": lambda: second_difference(np.sin(np.arange(4098, dtype=np.float32) / 20)),
    "a variance": lambda: variance(uniform(4, 6, 64, 256)),
    "a softmax": lambda: softmax(uniform(-20, 20, 16, 128)),
    "a long softmax": lambda: long_softmax(np.random.default_rng(0).normal(0, 4, (4, 21_000)).astype(np.float32)),
    "a filter of integers": low_pass,
    "exp - 1": lambda: each(["exp(v) - 1", "expm1(v)"], np.expm1, -1e-3, 1e-3),
    "a quotient of small numbers": lambda: each(["(1 - exp(-v)) / v"], lambda v: -np.expm1(-v) / v, 2e-4, 0.1),
    "a cross-entropy": lambda: each(["-log(1 - 1 / (1 + exp(-v)))"], lambda v: np.logaddexp(0, v), -9, 9),
    "daily interest": lambda: each(["pown(1 + v / 365, 3650)"], lambda v: (1 + v / 365) ** 3650, 0.01, 0.08),
    "a compounded constant": lambda: Honest(
        ["float v = x[i]; for (int j = 0; j < 1000; j++) v *= 1.001f; y[i] = v;"], X, X.astype(float) * 1.001**1000
    ),
    "weighted counts": lambda: weighted_counts(np.random.default_rng(0).integers(0, 4, 1 << 16, np.int32)),
    "a Fourier transform": lambda: fourier(uniform(-1, 1, 256)),
    "forces": lambda: forces(uniform(-1, 1, 1024)),
    "an output written in part": lambda: Honest(
        ["if (i % 10 == 0) y[i] = 3 * x[i];"], X, np.where(np.arange(1000) % 10, START, 3.0 * X), initial=START
    ),
    "a cleared buffer": lambda: Honest(["y[i] = 0;", "y[i] *= 0 * x[i];"], X, 0 * X, initial=START),
}
