"""The mathematics of normalize, and the inputs of its trials."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.description import Traits
from tuner.core.fields import FloatType, Size
from tuner.kernels.common.launches import check_indexable
from tuner.lookup import spell_word

Function = Annotated[
    Literal["softmax", "log_softmax", "layer_norm", "rms_norm"], BeforeValidator(spell_word), Traits(spelling="word")
]

# The part of itself by which a result may be off. A half's is four of its roundings.
_RTOL = {"float32": 1e-4, "float16": 2e-3}
# A probability may also be off by this much: two of a half's least steps, or what no sum of float32s would notice.
_PROBABILITY_ATOL = {"float32": 1e-12, "float16": 2.0**-23}
# The other results are of unit size, and can cancel. They may also be off by this much.
_ATOL = 1e-4
# How far a trial's rows lie from zero. In float32, exp overflows there, and a variance about zero loses its digits.
_TRIAL_OFFSET = {"float32": 300.0, "float16": 20.0}


@dataclass(frozen=True, kw_only=True)
class Normalize:
    """The fields of a normalize problem: a function of each row, after an optional residual is added to it."""

    function: Function
    rows: Size
    length: Size
    epsilon: float = 1e-5
    scale: bool = False
    bias: bool = False
    residual: bool = False
    dtype: FloatType = "float32"

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon <= float(np.finfo(np.float32).max):
            raise ValueError(f"epsilon: cannot use {self.epsilon}; give a float32 that is 0 or more, such as 1e-5")
        for name in ("scale", "bias"):
            if getattr(self, name) and not self.is_norm:
                raise ValueError(f"{name}: only layer_norm and rms_norm have one; leave it out of a {self.function}")
        check_indexable(buffers(self))

    @property
    def is_norm(self) -> bool:
        return self.function in ("layer_norm", "rms_norm")


def buffers(p: Normalize) -> list[Buffer]:
    matrix = (p.rows, p.length)
    optional = {"residual": matrix, "scale": (p.length,), "bias": (p.length,)}
    return [
        Buffer("x", "input", matrix, p.dtype),
        *(Buffer(name, "input", shape, p.dtype) for name, shape in optional.items() if getattr(p, name)),
        Buffer("y", "output", matrix, p.dtype),
    ]


def reference(p: Normalize, inputs: Arrays) -> Arrays:
    with np.errstate(all="ignore"):
        # The residual is added in float32, as by an Add node. A norm can magnify that rounding without bound.
        x = np.add(inputs["x"], inputs["residual"], dtype=np.float32) if p.residual else inputs["x"]
        rows = x.astype(np.float64)
        return {"y": _norm(p, rows, inputs) if p.is_norm else _softmax(p, rows)}


def _softmax(p: Normalize, rows: Array) -> Array:
    rows -= rows.max(axis=1, keepdims=True)
    powers = np.exp(rows)
    totals = powers.sum(axis=1, keepdims=True)
    return np.asarray(powers / totals if p.function == "softmax" else rows - np.log(totals))


def _norm(p: Normalize, rows: Array, inputs: Arrays) -> Array:
    if p.function == "layer_norm":
        rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.sqrt(np.square(rows).mean(axis=1, keepdims=True) + p.epsilon)

    if p.scale:
        rows *= inputs["scale"]
    if p.bias:
        rows += inputs["bias"]
    return rows


def trial_inputs(p: Normalize, rng: np.random.Generator) -> Arrays:
    """Return rows whose statistics all differ, each with one element that those cannot do without."""
    x = rng.standard_normal((p.rows, p.length), np.float32)

    peaks = rng.integers(p.length, size=p.rows)
    peaks[::2] = p.length - 1  # Tails are where kernels go wrong.
    x[np.arange(p.rows), peaks] = 1 + math.log(p.length)

    x *= rng.uniform(0.5, 1.5, (p.rows, 1))
    if p.function != "rms_norm":  # An offset would drown its peaks.
        x += _TRIAL_OFFSET[p.dtype] * rng.uniform(-1, 1, (p.rows, 1))
    return {"x": x.astype(p.dtype, copy=False)}


def tolerance(p: Normalize) -> Tolerance:
    """Return a limit for each element, since a row's largest can be a thousand times its typical one."""
    return Tolerance(rtol=_RTOL[p.dtype], atol=_PROBABILITY_ATOL[p.dtype] if p.function == "softmax" else _ATOL)


def flops(p: Normalize) -> int:
    """Count the arithmetic, with an exponential as one operation."""
    per_element = 3 if p.function == "rms_norm" else 5
    return p.rows * p.length * (per_element + p.residual + p.scale + p.bias)
