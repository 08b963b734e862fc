"""The inputs and the tolerance of trials, for any expression.

A wrong kernel must fail, so the inputs are of the style under which the output varies most: positive under a logarithm,
small whole numbers under a test of equality. A right kernel must pass, so they are drawn again wherever a function's
last bits would decide the verdict, as they do next to a tie in round(exp(x0)).
"""

import functools
from typing import NamedTuple

import numpy as np

from tuner.core import Array, Arrays, Tolerance
from tuner.core.fields import stored_dtype
from tuner.kernels.elementwise.definition import Elementwise, buffers
from tuner.kernels.elementwise.expression import KIND_OF_DTYPE
from tuner.kernels.elementwise.precision import approximated
from tuner.kernels.elementwise.reference import INEXACT, Places, evaluate, locate, read


class _Style(NamedTuple):
    """The ranges that inputs are drawn from. Integers also keep to their type's."""

    floats: tuple[float, float]
    integers: tuple[int, int]
    is_whole: bool = False


_STYLES = (
    _Style((-4, 4), (-(2**40), 2**40)),
    _Style((-4, 4), (-100, 100)),
    _Style((0.1, 2), (0, 100)),
    _Style((-200, 200), (-1000, 1000)),
    _Style((-0.1, 0.1), (-5, 5)),
    _Style((-1, 2), (-1, 2), is_whole=True),
)
# Each style gets several tries, since much can hang on one scalar, such as a scale or a bound.
_TRIES = 3
# The values in each input's palette, and the outputs that judge a try. A prime shares no period with a shape.
_PALETTE_SIZE = 1021
# An input of up to this many elements takes its palette as it is, so that it has the values that were judged.
_FEW_ELEMENTS = 16
# A later try must score this much more. The first styles exercise more bits.
_CLEARLY_BETTER = 0.1

# The relative error of an approximated function: OpenCL's loosest limit, of 16 last bits.
_FUNCTION_ERROR = 16 * 2.0**-23
_MAX_REDRAWS = 30
# The limits on a float's relative error. Where a value passes through half, it is a few of half's steps.
_FLOAT_RTOL = 1e-4
_HALF_RTOL = 4e-3
# The share of integers that an approximated function may move across a tie, on inputs that are not ours.
_OFF_BY_ONE = 1e-2


class _Palettes(NamedTuple):
    """The values that each input is drawn from, and the median size of the outputs that they give."""

    values: Arrays
    typical_output: float


def tolerance(p: Elementwise) -> Tolerance:
    if KIND_OF_DTYPE[p.dtype] != "float":
        is_rounded = p.dtype != "bool" and approximated(p.nodes)
        return Tolerance(off_by_one=_OFF_BY_ONE) if is_rounded else Tolerance(max_error=0)

    functions = {node.function for node in p.nodes if node.kind == "float"}
    if functions.isdisjoint({"add", "sub", "mul", *INEXACT}):
        return Tolerance(max_error=0)
    if p.dtype == "float16" or "float16" in functions:
        subnormal_step = float(np.finfo(np.float16).smallest_subnormal)
        return Tolerance(rtol=_HALF_RTOL, atol=_HALF_RTOL * _palettes(p).typical_output + subnormal_step)
    least_normal = float(np.finfo(np.float32).tiny)  # A device may flush what is smaller.
    return Tolerance(rtol=_FLOAT_RTOL, atol=_FLOAT_RTOL * _palettes(p).typical_output + least_normal)


def trial_inputs(p: Elementwise, rng: np.random.Generator) -> Arrays:
    palettes = _palettes(p).values
    inputs = {}
    for buffer in buffers(p)[:-1]:
        palette = palettes[buffer.name]
        is_few = buffer.size <= _FEW_ELEMENTS
        inputs[buffer.name] = palette[: buffer.size].copy() if is_few else rng.choice(palette, buffer.size)

    if approximated(p.nodes):
        _redraw_fragile(p, inputs, rng)
    return inputs


@functools.lru_cache(maxsize=64)
def _palettes(p: Elementwise) -> _Palettes:
    """Return the palettes under which a sample of the output varies most."""
    rng = np.random.default_rng(0)
    places = [rng.integers(size, size=_PALETTE_SIZE) for size in p.shape]

    best = _Palettes({}, 0.0)
    best_score = -1.0
    for style in _STYLES * _TRIES:
        values = {f"x{number}": _draw(dtype, style, rng) for number, dtype in enumerate(p.dtypes)}
        outputs = evaluate(p, values, places).astype(np.float64)
        is_finite = np.isfinite(outputs)
        outputs[~is_finite] = 0

        # The score is the outputs' entropy, in nats, plus the share that are finite.
        shares = np.unique(outputs, return_counts=True)[1] / len(outputs)
        score = float(is_finite.mean() - np.sum(shares * np.log(shares)))
        if score > best_score + _CLEARLY_BETTER:
            sizes = np.abs(outputs[outputs != 0])
            best = _Palettes(values, float(np.median(sizes)) if len(sizes) else 0.0)
            best_score = score
    return best


def _draw(dtype: str, style: _Style, rng: np.random.Generator) -> Array:
    if KIND_OF_DTYPE[dtype] == "float":
        floats = rng.uniform(*style.floats, _PALETTE_SIZE)
        return (np.floor(floats) if style.is_whole else floats).astype(dtype)
    if dtype == "bool":
        return rng.integers(2, size=_PALETTE_SIZE).astype(stored_dtype(dtype))

    limits = np.iinfo(np.dtype(dtype))
    low, high = max(style.integers[0], limits.min), min(style.integers[1], limits.max)
    return rng.integers(low, high, _PALETTE_SIZE, endpoint=True).astype(dtype)


def _redraw_fragile(p: Elementwise, inputs: Arrays, rng: np.random.Generator) -> None:
    """Change the inputs of the outputs that a right kernel could get wrong, until there are none."""
    palettes = _palettes(p).values
    everywhere = np.indices(p.shape, sparse=True)
    used = {f"x{node.value}": p.inputs[int(node.value)] for node in p.nodes if node.function == "input"}
    longest = max((len(inputs[name]) for name in used), default=0)

    fragile: Places = np.nonzero(_is_fragile(p, inputs, everywhere))
    for attempt in range(_MAX_REDRAWS):
        if not len(fragile[0]):
            return

        # A broadcast input feeds many outputs, so it changes only where changing the longest ones has not helped.
        is_changed = np.zeros(p.shape, bool)
        is_changed[tuple(fragile)] = True
        for name, tensor in used.items():
            if len(inputs[name]) < longest and attempt % 10 != 9:
                continue
            index, is_inside, _ = np.broadcast_arrays(*locate(tensor, p.shape, fragile), fragile[0])
            is_redrawn = np.zeros(len(inputs[name]), bool)
            is_redrawn[index[is_inside]] = True
            inputs[name][is_redrawn] = rng.choice(palettes[name], np.count_nonzero(is_redrawn))
            is_changed |= read(tensor, is_redrawn, p.shape, everywhere)

        changed = np.nonzero(is_changed)
        is_fragile = _is_fragile(p, inputs, changed)
        fragile = [each[is_fragile] for each in changed]


def _is_fragile(p: Elementwise, inputs: Arrays, places: Places) -> Array:
    """Say at which places the functions' errors could use up half of the tolerance."""
    limit = tolerance(p)
    inexact = approximated(p.nodes)
    exact = evaluate(p, inputs, places)

    # Errors of one sign add up in a sum, and those of alternate signs in a difference.
    patterns = [np.ones(len(inexact))]
    if len(inexact) > 1:
        patterns.append(np.resize([1, -1], len(inexact)))

    is_fragile = np.zeros(exact.shape, bool)
    for signs in [*patterns, *np.negative(patterns)]:
        nudged = evaluate(p, inputs, places, dict(zip(inexact, signs * _FUNCTION_ERROR, strict=True)))
        if limit.rtol and limit.atol:
            wide = nudged.astype(np.float32), exact.astype(np.float32)
            is_fragile |= ~np.isclose(*wide, rtol=limit.rtol / 2, atol=limit.atol / 2, equal_nan=True)
        else:
            is_fragile |= nudged != exact
    return is_fragile
