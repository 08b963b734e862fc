"""Whatever the scale and distribution, a kernel that leaves out work is never ok, and a right one always is."""

import itertools

import numpy as np
import pytest

from tuner.checking.accuracy import Look
from tuner.checking.code_traits import CodeTraits
from tuner.checking.rounding_limit import nudged
from tuner.checking.user_references import user_reference
from tuner.core import Buffer, Tolerance

PLAIN = CodeTraits()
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


def passes(got, want, initial=None, kernel=None, code=PLAIN, **inputs):
    """`kernel` makes the output from the inputs, for a verdict that is in doubt."""
    buffer = Buffer("y", "output" if initial is None else "inout", got.shape, got.dtype.name)
    inputs |= {} if initial is None else {"y": initial}
    reference, rng = user_reference(buffer, want, Tolerance(), inputs, code), np.random.default_rng(0)
    if kernel and (reference.judge(got).complaint or {}).get("in_doubt"):
        outputs = [kernel(**{n: nudged(v, rng) for n, v in inputs.items()}) for _ in range(4)]
        reference = reference.looking_closer(Look(got, outputs))
    return reference.judge(got).complaint is None


def in_a_row(x, y=0):
    return np.column_stack([y + np.zeros(len(x), x.dtype), x]).cumsum(axis=1)[:, -1]


def draws(name):
    for seed, (scale, size) in enumerate(itertools.product((1e-12, 1e-3, 1, 1e5, 1e12), (160, 4000))):
        rng = np.random.default_rng([seed, *name.encode()])
        yield rng, scale, (scale * DISTRIBUTIONS[name](rng, size)).astype(np.float32)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("form", ["in-out", "from an input"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.full_only(precision=[np.float64])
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
        assert passes(got, want, kernel=in_a_row, x=terms)
        relu = lambda x, y: np.maximum(in_a_row(x), y)  # noqa: E731
        assert passes(np.maximum(got, 0), np.maximum(want, 0), np.zeros_like(got), relu, x=terms)
        for start in (rows * 1000, rows * 1e4):
            assert passes(in_a_row(terms, start), start + want, start, in_a_row, x=terms)


def test_right_kernels_with_noise_or_underflow_pass():
    x = np.linspace(-30, 30, 50_000).astype(np.float32)
    wide, one = x.astype(np.float64), np.float32(1)
    assert passes(x / 2 * (one + np.tanh(x)), wide / 2 * (1 + np.tanh(wide)), x=x)
    assert passes(np.log(one + np.exp(x)), np.logaddexp(0, wide), x=x)
    assert passes(np.exp(4 * (x - 30)), np.exp(4 * (wide - 30)), x=x)
    tone = np.cos(np.arange(4096) * np.pi / 8).astype(np.float32)
    for signal in (tone, np.ones(4095, np.float32)):
        transform = lambda x: np.fft.fft(x).real.copy()  # noqa: E731
        assert passes(transform(signal), transform(signal.astype(np.float64)), kernel=transform, x=signal)
    noise = np.random.default_rng(0).standard_normal(4096).astype(np.float32)
    assert passes(noise, np.fft.ifft(np.fft.fft(noise)).real, x=noise)
    sums = np.random.default_rng(0).random((64, 100_000), np.float32)
    assert passes(sums.cumsum(axis=1)[:, -1], sums.sum(axis=1, dtype=np.float64), x=sums)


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


@pytest.mark.parametrize("span", [(-10, 10), (-30, 30), (-40, 0), (0, 60)])
@pytest.mark.parametrize("share", [0.4, 0.1, 0.02])
@pytest.mark.parametrize("factor", [1.5, 1.02, 0])
def test_the_small_values_of_a_wide_range_are_judged_by_their_own_size(span, share, factor):
    x = np.random.default_rng(0).uniform(*span, 4096).astype(np.float32)
    want, limit = np.exp(x.astype(float)), np.quantile(x, share)

    def faulty(x):
        return np.exp(x) * np.where(x < limit, np.float32(factor), np.float32(1))

    assert passes(np.exp(x), want, x=x)
    assert not passes(faulty(x), want, kernel=faulty, x=x)


@pytest.mark.parametrize(
    ("rows", "length", "dropped"), [(1, 8192, 3), (256, 8192, 1), (64, 65536, 6), (1, 1 << 20, 512)]
)
@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("values", ["uniform", "ones"])
@pytest.mark.full_only(scale=[1e-9, 1e6], length=[65536, 1 << 20])
@pytest.mark.full_only(values=["ones"], length=[65536, 1 << 20])
def test_a_long_sum_may_round_but_not_drop_terms(rows, length, dropped, scale, values):
    x = np.random.default_rng(0).random((rows, length), np.float32) * np.float32(scale)
    x = np.full_like(x, 2.0 ** round(np.log2(scale))) if values == "ones" else x
    want, faulty = x.sum(axis=1, dtype=float), lambda x: x[:, :-dropped].sum(axis=1)
    assert passes(in_a_row(x), want, x=x)
    assert passes(in_a_row(x) / length, want / length, x=x)
    assert not passes(faulty(x), want, kernel=faulty, x=x)
    assert not passes(faulty(x) / length, want / length, kernel=lambda x: faulty(x) / length, x=x)


def test_sums_whose_roundings_lean_one_way_pass():
    x = np.random.default_rng(0).random((1, 1 << 24), np.float32)
    assert passes(in_a_row(x), x.sum(axis=1, dtype=float), x=x)
    x = x[:, : 1 << 20]
    assert passes(in_a_row(x * x), (x.astype(float) ** 2).sum(axis=1), x=x)
    for value, length in itertools.product((0.1, 0.3, 1 / 3, 7.7), (2000, 10_000, 50_000)):
        x = np.full((1, length), value, np.float32)
        assert passes(in_a_row(x), x.sum(axis=1, dtype=float), x=x)
        assert passes(x[0].cumsum(), x[0].cumsum(dtype=float), code=CodeTraits(largest_count=length), x=x)


def test_a_product_of_halves_may_be_expected_from_their_unrounded_values():
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 256, 256))
    product = lambda a, b: (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)  # noqa: E731
    halves = {"a": a.astype(np.float16), "b": b.astype(np.float16)}
    assert passes(product(**halves), a @ b, kernel=product, code=CodeTraits(arithmetic="float32"), **halves)


CANCELLING = {
    "1 - cos": (lambda x: 1 - np.cos(x), [(-0.1, 0.1), (0.05, 0.1), (-3, 3)]),
    "exp - 1": (lambda x: np.exp(x) - 1, [(-0.02, 0.02), (-1, 1), (-20, 5)]),
    "softplus": (lambda x: np.log(1 + np.exp(x)), [(-30, 30), (-12, 0), (-5, 5)]),
    "gelu": (lambda x: x / 2 * (1 + np.tanh(x)), [(-30, 30), (-8, 0), (-4, 4)]),
    "1 - sigmoid": (lambda x: 1 - 1 / (1 + np.exp(-x)), [(-20, 20), (0, 12)]),
    "roots": (lambda x: np.sqrt(x + 1) - np.sqrt(x), [(0, 1000)]),
    "cubic": (lambda x: ((x - 3) * x + 3) * x - 1, [(0, 2), (0.8, 1.2), (-10, 10)]),
    "less its mean": (lambda x: x - x.mean(), [(999, 1001)]),
    "variance": (lambda x: (x * x).reshape(4, -1).mean(1) - x.reshape(4, -1).mean(1) ** 2, [(8, 12), (0, 1)]),
    "second difference": (lambda x: np.diff(np.sort(x), 2), [(0, 1)]),
}


@pytest.mark.parametrize("name", CANCELLING)
@pytest.mark.parametrize("size", [64, 1000, 200_000])
@pytest.mark.full_only(size=[200_000])
def test_values_that_cancel_pass(name, size):
    function, spans = CANCELLING[name]
    for seed, span in itertools.product(range(3), spans):
        x = np.random.default_rng(seed).uniform(*span, size).astype(np.float32)
        assert passes(function(x), function(x.astype(float)), kernel=function, x=x), (seed, span)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_lost_precision_a_rough_constant_and_a_small_missing_term_are_seen(scale):
    x, z = (scale * np.random.default_rng(0).uniform(-1, 1, (2, 4096))).astype(np.float32)
    want = np.pi * x.astype(float) + 3e-4 * z
    faults = [
        lambda x, z: ((np.float32(np.pi) * x + np.float32(3e-4) * z) / scale).astype(np.float16) * np.float32(scale),
        lambda x, z: np.float32(3.141) * x + np.float32(3e-4) * z,
        lambda x, z: np.float32(np.pi) * x,
    ]
    assert passes(np.float32(np.pi) * x + np.float32(3e-4) * z, want, x=x, z=z)
    assert [passes(fault(x, z), want, kernel=fault, x=x, z=z) for fault in faults] == [False] * 3
