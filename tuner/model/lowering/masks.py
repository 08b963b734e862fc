"""Storing float32 values as float16, so that masks still mask.

A mask such as -3.4e38 would become -inf, and a softmax of a wholly masked row NaN. So it is stored as a value that
still masks, and of which float16 can hold two and a score. -inf itself stays as it is.
"""

import numpy as np

from tuner.core import Array
from tuner.kernels.attention.definition import ABSORBING_FROM
from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.values import Number, Value, apply, where

_HALF_MASK = ABSORBING_FROM
_LARGEST_HALF = float(np.finfo(np.float16).max)
# Any value that is this far below zero is taken for a mask.
_SURE_MASK = 1e9


def with_half_masks(value: Value) -> Value:
    """Return a float32 value that is about to be stored as float16, with any masks in it raised to fit."""
    sizes = [abs(part.value) for part in value.parts if isinstance(part, Number) and isinstance(part.value, float)]
    for tensor in (view.tensor for view in value.views if view.tensor.dtype == "float32"):
        sizes.append(_SURE_MASK if tensor.values is None else float(np.abs(tensor.values).max()))

    # A mask may be made from a number of either sign, as in (m - 1) * 1e9, and a score may have been added to it.
    mask_sizes = [size for size in sizes if size > _LARGEST_HALF]
    if not mask_sizes:
        return value
    threshold = max(min(*mask_sizes, _SURE_MASK) / 2, _LARGEST_HALF)
    is_finite_mask = apply("logical_and", value < -threshold, apply("lt", -np.inf, value))
    return where(is_finite_mask, _HALF_MASK, value)


def as_halves(array: Array, name: str) -> Array:
    """Return a float32 constant as float16. Raises LeftOut for a value that is too large, and is no mask."""
    with np.errstate(over="ignore"):
        halves = np.array(array, np.float16, order="C")
    if not np.isinf(halves).any():
        return halves

    has_two_levels = np.all((array == array.min()) | (array == 0))
    halves[np.isneginf(halves) & np.isfinite(array) & (has_two_levels | (array <= -_SURE_MASK))] = _HALF_MASK
    if (lost := array[np.isinf(halves) & np.isfinite(array)]).size:
        raise _too_large(name, lost[0])
    return halves


def require_no_masks(weights: Array, name: str) -> None:
    """Raise LeftOut where a layer's weights hold a value that `as_halves` could take for a mask."""
    if (lowest := float(weights.min())) < -_LARGEST_HALF:
        raise _too_large(name, lowest)


def _too_large(name: str, value: float) -> LeftOut:
    return LeftOut(f"its constant {name} holds {value:g}, which float16 cannot; run the model in float32")
