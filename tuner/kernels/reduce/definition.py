"""The mathematics of reduce, and the inputs of its trials."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.description import Traits
from tuner.core.fields import Size, TensorType, stored_dtype
from tuner.kernels.common.launches import check_indexable
from tuner.lookup import DEFAULT_MAX_ERROR, spell_word

FLOATS = ("float32", "float16")
SUMS = ("sum", "mean", "l2")
ARGMAXES = ("argmax", "argmax_last")

Function = Annotated[
    Literal["sum", "mean", "max", "min", "l2", "argmax", "argmax_last"],
    BeforeValidator(spell_word),
    Traits(spelling="word"),
]
ResultType = Annotated[
    TensorType | None,
    Traits(
        spelling="word",
        default_from="dtype",
        canonical="'int64' if function == 'argmax' or function == 'argmax_last' else out_dtype",
        limits=DEFAULT_MAX_ERROR,
    ),
]

# Terms can cancel, so the error of a mean is measured against at least this.
_LEAST_MEAN = 1e-3
# A trial's floats are multiples of this. Their sums are then exact in any order, however much they cancel.
_TRIAL_STEP = 2.0**-8


@dataclass(frozen=True, kw_only=True)
class Reduce:
    """The fields of a reduce problem: a function along the middle axis of [outer, length, inner]."""

    function: Function
    outer: Size = 1
    length: Size
    inner: Size = 1
    dtype: TensorType = "float32"
    out_dtype: ResultType = None

    def __post_init__(self) -> None:
        if self.dtype == "bool" and self.function in SUMS:
            raise ValueError(f"dtype: bools have no {self.function}; use max or min, or cast them to integers first")

        usual = "int64" if self.function in ARGMAXES else self.dtype
        allowed = FLOATS if usual in FLOATS else (usual,)
        if self.out_dtype is None:
            object.__setattr__(self, "out_dtype", usual)
        elif self.out_dtype not in allowed:
            choices = " or ".join(allowed)
            raise ValueError(f"out_dtype: the {self.function} of {self.dtype} is {choices}, not {self.out_dtype}")
        check_indexable(buffers(self))


def buffers(p: Reduce) -> list[Buffer]:
    return [
        Buffer("x", "input", (p.outer, p.length, p.inner), stored_dtype(p.dtype)),
        Buffer("y", "output", (p.outer, p.inner), stored_dtype(str(p.out_dtype))),
    ]


def reference(p: Reduce, inputs: Arrays) -> Arrays:
    x = inputs["x"]
    with np.errstate(all="ignore"):
        if p.function == "argmax":
            y = x.argmax(axis=1).astype(np.int64)
        elif p.function == "argmax_last":
            y = p.length - 1 - x[:, ::-1].argmax(axis=1).astype(np.int64)
        elif p.function in SUMS:
            y = _float_sums(p, x) if p.dtype in FLOATS else _integer_sums(p, x).astype(x.dtype)
        else:
            y = x.max(axis=1) if p.function == "max" else x.min(axis=1)
    return {"y": y.astype(np.float64) if p.out_dtype in FLOATS else y}


def _float_sums(p: Reduce, x: Array) -> Array:
    if p.function == "l2":
        return np.asarray(np.sqrt(np.square(x, dtype=np.float64).sum(axis=1)))
    sums: Array = x.sum(axis=1, dtype=np.float64)
    return sums / p.length if p.function == "mean" else sums


def _integer_sums(p: Reduce, x: Array) -> Array:
    """Return the results in 64 bits, in which their sums wrap."""
    if p.function == "l2":
        squares = np.square(x.astype(np.uint64)).sum(axis=1)
        return np.asarray(np.frompyfunc(math.isqrt, 1, 1)(squares), np.int64)

    sums: Array = x.sum(axis=1, dtype=np.int64)
    if p.function == "mean":
        return np.asarray((sums - np.fmod(sums, p.length)) // p.length)
    return sums


def trial_inputs(p: Reduce, rng: np.random.Generator) -> Arrays:
    """Return values of which single ones decide each result, however long the axis is."""
    if p.function not in SUMS:
        return {"x": _planted_extremes(p, rng).astype(stored_dtype(p.dtype), copy=False)}
    if p.dtype not in FLOATS:
        return {}  # Integers compare exactly, so any will do.

    steps = round(1 / _TRIAL_STEP)
    x = rng.integers(-steps, steps + 1, (p.outer, p.length, p.inner), np.int16) * np.float32(_TRIAL_STEP)
    x[:, -1] *= min(math.isqrt(p.length), 1024)  # The tail weighs as much as all the rest.
    return {"x": x.astype(p.dtype, copy=False)}


def _planted_extremes(p: Reduce, rng: np.random.Generator) -> Array:
    """Return a background in which each result has its own extreme, at one place or, as a tie, at two."""
    shape, results = (p.outer, p.length, p.inner), (p.outer, 1, p.inner)
    if p.dtype == "bool":
        x = np.zeros(shape, np.int8)
        extremes = (rng.random(results) < 0.7).astype(np.int8)
    else:
        # Some extremes are negative, which a kernel that starts from zero would miss.
        x = rng.integers(-127, -64, shape, np.int8)
        extremes = rng.integers(-64, 64, results, np.int8)

    places = rng.integers(p.length, size=(2, *results))
    places.reshape(2, -1)[0, ::3] = p.length - 1  # Tails are where kernels go wrong.
    for each in places if p.function in ARGMAXES else places[:1]:
        np.put_along_axis(x, each, extremes, axis=1)

    if p.function == "min":
        x = 1 - x if p.dtype == "bool" else -x
    return _spread(x, p.dtype)


def _spread(small: Array, dtype: str) -> Array:
    """Map int8 values onto a type's range, keeping their order."""
    if dtype in FLOATS:
        return small / np.float32(7)
    if dtype == "uint8":
        return small.astype(np.int16) + 128
    if dtype == "bool":
        return small
    return np.asarray(small.astype(dtype) * (np.iinfo(dtype).max // 127))


def tolerance(p: Reduce) -> Tolerance:
    if p.out_dtype not in FLOATS:
        return Tolerance(max_error=0)
    if p.function in SUMS:
        return Tolerance(floor=_LEAST_MEAN * p.length if p.function == "sum" else _LEAST_MEAN)
    is_rounded = (p.dtype, p.out_dtype) == ("float32", "float16")
    return Tolerance(rtol=2.0**-11, atol=2.0**-25) if is_rounded else Tolerance(max_error=0)


def flops(p: Reduce) -> int:
    return p.outer * p.length * p.inner * (2 if p.function == "l2" else 1)
