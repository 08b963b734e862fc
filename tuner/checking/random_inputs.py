"""Drawing a buffer's random values. A large one is drawn on all cores, and gets the values that one core would draw."""

import numpy as np

from tuner.core import Array, Buffer
from tuner.support.host_threads import on_all_cores

# The floats that a thread draws at a time. The count is even, since two float32s come from one step of the generator.
_RUN = 1 << 18


def uniform(buffer: Buffer, rng: np.random.Generator, scale: float = 1.0) -> Array:
    """Draw a buffer's values: floats in [-scale, scale), and integers over their whole range."""
    dtype = np.dtype(buffer.dtype)
    if dtype.kind != "f":
        return np.frombuffer(rng.bytes(buffer.nbytes), dtype).reshape(buffer.shape)

    values = np.empty(buffer.size, dtype)
    drawn = 0
    if buffer.size > 2 * _RUN and isinstance(rng.bit_generator, np.random.PCG64):
        drawn = _fill_on_all_cores(values, rng.bit_generator, scale)
    _fill(values[drawn:], rng, scale)
    return values.reshape(buffer.shape)


def _fill_on_all_cores(values: Array, source: np.random.PCG64, scale: float) -> int:
    """Fill all the whole runs, each from a copy of the generator that has skipped to it. Return the count drawn."""
    per_step = 1 if values.itemsize == 8 else 2
    has_half_step = bool(source.state["has_uint32"])  # An odd count of float32s leaves one, which skipping discards.
    if has_half_step and per_step == 1:
        return 0
    first = int(has_half_step)
    _fill(values[:first], np.random.Generator(source), scale)
    state = source.state

    def fill_run(start: int) -> None:
        own = np.random.PCG64(0)
        own.state = state
        own.advance((start - first) // per_step)
        _fill(values[start : start + _RUN], np.random.Generator(own), scale)

    starts = range(first, len(values) - _RUN + 1, _RUN)
    on_all_cores(fill_run, starts)
    source.advance(len(starts) * _RUN // per_step)
    return first + len(starts) * _RUN


def _fill(values: Array, rng: np.random.Generator, scale: float) -> None:
    # Signed values, because all-positive ones hide a dropped tap in a long sum.
    drawn = rng.random(len(values), np.float64 if values.itemsize == 8 else np.float32)
    drawn *= 2
    drawn -= 1
    drawn *= scale
    values[:] = drawn
