"""Whatever the scale and distribution, a kernel that leaves out work is never ok, and a right one always is."""

import itertools

import numpy as np
import pytest

from tuner.checking.accuracy import Reference
from tuner.core import Buffer, Tolerance

DISTRIBUTIONS = {
    "uniform": lambda rng, n: rng.uniform(-1, 1, n),
    "normal": lambda rng, n: rng.standard_normal(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 5, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "offset": lambda rng, n: 1 + 1e-3 * rng.standard_normal(n),
    "two scales": lambda rng, n: rng.uniform(1, 2, n) * np.where(np.arange(n) < n // 2, 1e4, 1e-4),
    "falling": lambda rng, n: np.exp(np.linspace(15, -15, n)),
    "one spike": lambda rng, n: np.where(np.arange(n) == 3, 1e9, rng.uniform(-1, 1, n)),
    "sparse": lambda rng, n: rng.uniform(1, 2, n) * (np.arange(n) % 7 == 1),
}
PARTS = {
    "all": lambda n: np.arange(n) >= 0,
    "all but a sixteenth": lambda n: np.arange(n) >= n // 16,
    "the last sixteenth": lambda n: np.arange(n) >= n - n // 16,
    "every other": lambda n: np.arange(n) % 2 == 1,
}


def passes(got, want, initial=None, **inputs):
    buffer = Buffer("y", "output" if initial is None else "inout", got.shape, got.dtype.name)
    reference = Reference.of_users(buffer, want, Tolerance(), inputs | ({} if initial is None else {"y": initial}))
    return reference.judge(got).complaint is None


def draws(name):
    for seed, (scale, size) in enumerate(itertools.product((1e-12, 1e-3, 1, 1e5, 1e12), (160, 4000))):
        rng = np.random.default_rng([seed, *name.encode()])
        yield rng, scale, (scale * DISTRIBUTIONS[name](rng, size)).astype(np.float32)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("form", ["in-out", "from an input"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_small_update_is_seen(name, form, precision):
    for (rng, _, w), rate in itertools.product(draws(name), (1e-4, 1e-2, 3)):
        g = (np.abs(w) * rng.uniform(0.5, 1, len(w)) * rng.choice([-1, 1], len(w))).astype(np.float32)
        want, right = w.astype(precision) - precision(rate) * g, w - np.float32(rate) * g
        given = {"initial": w} if form == "in-out" else {"w": w}
        assert passes(right, want, g=g, **given)
        for part, left_out in PARTS.items() if rate < 1 or form == "in-out" else ():
            assert not passes(np.where(left_out(len(w)), w, right), want, g=g, **given), (part, rate, w[:2])


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_values_that_stay_zero_are_seen(name):
    for _, _, x in draws(name):
        want, right = 1.1 * x.astype(np.float64), np.float32(1.1) * x
        assert passes(right, want)
        for part, left_out in PARTS.items():
            assert not passes(np.where(left_out(len(x)), np.float32(0), right), want), (part, x[:2])


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_sums_that_cancel_still_pass(name):
    for rng, _, rows in draws(name):
        terms = (rows[:, None] * rng.standard_normal((len(rows), 64))).astype(np.float32)
        want, got = terms.astype(np.float64).sum(axis=1), terms.cumsum(axis=1)[:, -1]
        assert passes(got, want)
        assert passes(np.maximum(got, 0), np.maximum(want, 0), initial=np.zeros_like(got))
        for start in (rows * 1000, rows * 1e4):
            stepwise = np.column_stack([start, terms]).cumsum(axis=1)[:, -1]
            assert passes(stepwise, start + want, initial=start)


def test_right_kernels_with_noise_or_underflow_pass():
    x = np.linspace(-30, 30, 50_000).astype(np.float32)
    wide, one = x.astype(np.float64), np.float32(1)
    assert passes(x / 2 * (one + np.tanh(x)), wide / 2 * (1 + np.tanh(wide)), x=x)
    assert passes(np.log(one + np.exp(x)), np.logaddexp(0, wide), x=x)
    assert passes(np.exp(4 * (x - 30)), np.exp(4 * (wide - 30)), x=x)
    tone = np.cos(np.arange(4096) * np.pi / 8).astype(np.float32)
    for signal in (tone, np.ones(4095, np.float32)):
        assert passes(np.fft.fft(signal).real.copy(), np.fft.fft(signal.astype(np.float64)).real, x=signal)
    noise = np.random.default_rng(0).standard_normal(4096).astype(np.float32)
    assert passes(noise, np.fft.ifft(np.fft.fft(noise)).real, x=noise)
    sums = np.random.default_rng(0).random((64, 100_000), np.float32)
    assert passes(sums.cumsum(axis=1)[:, -1], sums.sum(axis=1, dtype=np.float64))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_rounded_spike_passes_and_a_marker_hides_nothing(dtype):
    want = np.where(np.arange(100_000) == 5, 30_001.3, 0.5)
    assert passes(want.astype(dtype), want)
    if dtype != "float16":
        want = np.where(np.arange(100) == 5, np.finfo(np.float32).max, np.linspace(1, 2, 100))
        assert passes(want.astype(dtype), want)
        assert not passes(np.where(np.arange(100) == 6, 1.5, want).astype(dtype), want)


def test_variation_around_a_large_mean_is_seen():
    want = 1000 + np.random.default_rng(0).uniform(-0.1, 0.1, 1000)
    assert passes(want.astype(np.float32), want)
    assert not passes(np.full(1000, 1000, np.float32), want)
