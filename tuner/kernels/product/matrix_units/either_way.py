"""Arithmetic on one config's numbers, or on arrays of many configs' numbers, alike.

A plan needs the tiling of one config, as plain numbers. Choosing the default needs the estimates of tens of thousands,
which only numpy makes quickly. With these functions the same formulas serve both.
"""

import math
from typing import Any

import numpy as np


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def minimum(one: Any, other: Any) -> Any:
    return np.minimum(one, other) if _has_array(one, other) else min(one, other)


def maximum(one: Any, other: Any) -> Any:
    return np.maximum(one, other) if _has_array(one, other) else max(one, other)


def gcd(one: Any, other: Any) -> Any:
    return np.gcd(one, other) if _has_array(one, other) else math.gcd(one, other)


def smooth_maximum(*times: Any, sharpness: float = 2) -> Any:
    """Return the largest of some times, and more where others are close. With a `sharpness` of 1 it is their sum."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)


def _has_array(one: Any, other: Any) -> bool:
    return isinstance(one, np.ndarray) or isinstance(other, np.ndarray)
