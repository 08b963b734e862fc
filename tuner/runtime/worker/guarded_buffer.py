"""A device buffer with a guard zone on each side."""

from typing import Any

import numpy as np
import pyopencl as cl

from tuner.core import Array, Buffer


class GuardedBuffer:
    """`payload` is what kernels get. Each guard has random values of its own, so that an overrun which copies one
    buffer's guard into another's shows. With no guards the allocation has the exact size, as Oclgrind needs.
    """

    def __init__(self, queue: Any, spec: Buffer, guard_bytes: int) -> None:
        self.spec, self._queue, self._start = spec, queue, guard_bytes
        self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, spec.nbytes + 2 * guard_bytes)
        self.payload = self._whole.get_sub_region(guard_bytes, spec.nbytes) if guard_bytes else self._whole
        offsets = {"before": 0, "after": guard_bytes + spec.nbytes} if guard_bytes else {}
        self._guards = [(side, offset, _noise(spec.dtype, guard_bytes)) for side, offset in offsets.items()]
        for _, offset, values in self._guards:
            cl.enqueue_copy(queue, self._whole, values, dst_offset=offset)

    def write(self, values: Array) -> None:
        cl.enqueue_copy(self._queue, self.payload, values)

    def copy_from(self, source: Any) -> None:
        cl.enqueue_copy(self._queue, self.payload, source, byte_count=self.spec.nbytes)

    def poison(self) -> None:
        """Fill it with poison. All ones is NaN in every float type. Integers get a value that no sum or count is likely
        to be.
        """
        dtype = np.dtype(self.spec.dtype)
        pattern = np.full(dtype.itemsize, 0xFF if dtype.kind == "f" else 0xA5, np.uint8)
        cl.enqueue_fill_buffer(self._queue, self._whole, pattern, self._start, self.spec.nbytes)

    def read(self, first: int = 0, count: int | None = None) -> Array:
        values = np.empty(self.spec.size if count is None else count, self.spec.dtype)
        cl.enqueue_copy(self._queue, values, self.payload, src_offset=first * values.itemsize)
        return values

    def overrun(self) -> dict[str, Any] | None:
        """Return the evidence of a write to either guard, or None."""
        for side, offset, values in self._guards:
            found = np.empty_like(values)
            cl.enqueue_copy(self._queue, found, self._whole, src_offset=offset)
            damaged = np.flatnonzero(bits(found) != bits(values))
            if len(damaged):
                index = int(damaged[-1]) - len(values) if side == "before" else self.spec.size + int(damaged[0])
                name, size = self.spec.name, self.spec.size
                message = f"{len(damaged)} element(s) written {side} {name}: index {index} of a buffer of {size}"
                return {"message": message, "buffer": name, "side": side, "index": [index]}
        return None


def bits(values: Array) -> Array:
    """Return a flat view in which equal means equal bit for bit."""
    return values.reshape(-1).view(f"u{values.itemsize}")


def _noise(dtype: str, nbytes: int) -> Array:
    """Return guard values: finite, since NaN would hide `guard += x`, and never zero, the likeliest stray write."""
    rng, count = np.random.default_rng(), nbytes // np.dtype(dtype).itemsize
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.uniform(1, 2, count) * rng.choice([-1, 1], count), dtype)
    return np.asarray(rng.integers(2, np.iinfo(dtype).max, count, np.dtype(dtype)))
