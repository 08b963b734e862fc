"""What memory holds that a kernel has no reason to read: guard zones, outputs, scratch and local memory.

Every trial has poison there. A sum that takes in NaN shows it, but a maximum or a comparison passes over it. So a
winner also runs among other values, and among its own leftovers, as it will in a program.
"""

from typing import Any, Literal

import numpy as np

from tuner.core import Array

Filler = Literal["poison", "zeros", "high values", "low values", "leftovers"]
FILLERS: tuple[Filler, ...] = ("poison", "zeros", "high values", "low values", "leftovers")


def filling(filler: Filler, dtype: np.dtype[Any]) -> Array:
    """Return one element of a filler."""
    if filler == "poison":
        # All ones is NaN in every float type. No sum or count is likely to be the integer.
        return np.full(dtype.itemsize, 0xFF if dtype.kind == "f" else 0xA5, np.uint8).view(dtype)
    if filler == "zeros":
        return np.zeros(1, dtype)
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([limits.max if filler == "high values" else limits.min], dtype)


def guard_values(filler: Filler, dtype: np.dtype[Any], count: int) -> Array:
    """Return values for guard zones.

    Poison is random here, so that a copy from one guard into another shows. Its floats are signalling NaNs, whose bits
    change under any arithmetic, so that `guard += x` shows too. Its integers are never zero, the likeliest stray write.
    """
    if filler != "poison":
        return np.repeat(filling(filler, dtype), count)
    rng = np.random.default_rng()
    if dtype.kind != "f":
        return np.asarray(rng.integers(2, np.iinfo(dtype).max, count, dtype))

    # A signalling NaN is an infinity with some bits of the fraction set, but not the highest.
    words = np.dtype(f"u{dtype.itemsize}")
    infinities = rng.choice([-np.inf, np.inf], count).astype(dtype).view(words)
    quiet_bit = 1 << (np.finfo(dtype).nmant - 1)
    return np.asarray((infinities | rng.integers(1, quiet_bit, count, words)).view(dtype))
