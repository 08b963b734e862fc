"""Storing float32 values as float16, so that masks still mask.

Masks that lead to a softmax stay float32; see masked_scores.py. Any other, as before a maximum or a sigmoid, would
become infinite, and its product with 0 NaN. So it is stored as a value that still masks, and of which float16 can hold
two and a score. An infinity itself stays as it is.
"""

import numpy as np

from tuner.core import Array
from tuner.model.constant_cache import derived
from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.values import Number, Value, apply, clip, where

_HALF_MASK = -30000.0
_LARGEST_HALF = float(np.finfo(np.float16).max)
# Any value that is this far below zero is taken for a mask.
_SURE_MASK = 1e9


def with_half_masks(value: Value) -> Value:
    """Return a float32 value that is about to be stored as float16, with any masks in it shrunk to fit."""
    sizes = [abs(part.value) for part in value.parts if isinstance(part, Number) and isinstance(part.value, float)]
    tensors = [view.tensor for view in value.views if view.tensor.dtype == "float32"]
    sizes += [float(np.abs(tensor.values).max()) for tensor in tensors if tensor.values is not None]
    has_sure_mask = any(_SURE_MASK <= size < np.inf for size in sizes)
    if any(tensor.values is None for tensor in tensors):
        sizes.append(_SURE_MASK)

    # A mask may be made from a number of either sign, as in (m - 1) * 1e9, and a score may have been added to it.
    mask_sizes = [size for size in sizes if size > _LARGEST_HALF]
    if not mask_sizes:
        return value
    threshold = max(min(*mask_sizes, _SURE_MASK) / 2, _LARGEST_HALF)
    if not has_sure_mask:
        is_finite_mask = apply("logical_and", value < -threshold, apply("lt", -np.inf, value))
        return where(is_finite_mask, _HALF_MASK, value)

    # What a sure mask's number makes high will be negated or subtracted. Any other high value overflows.
    size = apply("abs", value)
    is_finite_mask = apply("logical_and", apply("lt", threshold, size), size < np.inf)
    return where(is_finite_mask, clip(value, _HALF_MASK, -_HALF_MASK), value)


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
    lowest = float(derived("lowest", [weights], lambda: np.asarray(weights.min())))
    if lowest < -_LARGEST_HALF:
        raise _too_large(name, lowest)


def _too_large(name: str, value: float) -> LeftOut:
    return LeftOut(f"its constant {name} holds {value:g}, which float16 cannot; run the model in float32")
