"""A device buffer with a guard zone on each side."""

import random
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Buffer
from tuner.core.device import GUARD_BYTES
from tuner.runtime.backend import Backend, Reply, upload
from tuner.runtime.worker.harness import Ranges


class Noise:
    """It keeps guard values of one dtype on the device, so that they cross a link once and are compared there.

    They are finite, since NaN would hide `guard += x`, and never zero, which is the likeliest stray write.
    """

    def __init__(self, backend: Backend, dtype: str) -> None:
        rng, count = np.random.default_rng(), 2 * GUARD_BYTES // np.dtype(dtype).itemsize
        if np.dtype(dtype).kind == "f":
            self.values = np.asarray(rng.uniform(1, 2, count) * rng.choice([-1, 1], count), dtype)
        else:
            self.values = np.asarray(rng.integers(2, np.iinfo(dtype).max, count, np.dtype(dtype)))
        self.buffer = upload(backend, self.values)


class Guard(NamedTuple):
    side: str
    offset: int
    noise_offset: int


class GuardedBuffer:
    """`payload` has the values. Each guard has a stretch of the noise of its own, so that an overrun which copies
    one guard into another shows. With no noise the allocation has the exact size, as Oclgrind needs.

    An image cannot have guards. Kernels get `argument`, and the payload is its plain copy, which is loaded and read.
    """

    def __init__(self, backend: Backend, spec: Buffer, noise: Noise | None) -> None:
        self.spec, self._backend, self._noise, self._start = spec, backend, noise, GUARD_BYTES if noise else 0
        self._whole = backend.allocate(spec.nbytes + 2 * self._start)
        self.payload = backend.sub_buffer(self._whole, self._start, spec.nbytes) if noise else self._whole
        self.argument = backend.image(spec) if spec.image else self.payload
        self.guards: dict[Guard, Ranges] = {}
        if noise:
            for side, offset in (("before", 0), ("after", GUARD_BYTES + spec.nbytes)):
                guard = Guard(side, offset, random.SystemRandom().randrange(0, GUARD_BYTES, 8))
                self.guards[guard] = Ranges(self._whole, offset, noise.buffer, guard.noise_offset, GUARD_BYTES)
                backend.copy(noise.buffer, self._whole, GUARD_BYTES, guard.noise_offset, offset)

    def sync(self, is_to_image: bool) -> None:
        if self.spec.image:
            self._backend.copy_image(self.payload, self.argument, self.spec, is_to_image)

    def poison(self) -> None:
        """Fill it with poison. All ones is NaN in every float type. Integers get a value that no sum or count is likely
        to be.
        """
        dtype = np.dtype(self.spec.dtype)
        pattern = np.full(dtype.itemsize, 0xFF if dtype.kind == "f" else 0xA5, np.uint8)
        self._backend.fill(self._whole, pattern, self._start, self.spec.nbytes)

    def read(self, count: int | None = None) -> Reply[Array]:
        return self._backend.read(self.payload, self.spec.dtype, count or self.spec.size)

    def overrun(self, guard: Guard) -> dict[str, Any] | None:
        """Read a guard, and return the evidence of a write to it, or None."""
        assert self._noise
        itemsize = self._noise.values.itemsize
        values = self._noise.values[guard.noise_offset // itemsize :][: GUARD_BYTES // itemsize]
        found = self._backend.read(self._whole, values.dtype, len(values), guard.offset)()
        if not len(damaged := np.flatnonzero(bits(found) != bits(values))):
            return None
        name, size, side = self.spec.name, self.spec.size, guard.side
        index = int(damaged[-1]) - len(values) if side == "before" else size + int(damaged[0])
        message = f"{len(damaged)} element(s) written {side} {name}: index {index} of a buffer of {size}"
        return {"message": message, "buffer": name, "side": side, "index": [index]}


def bits(values: Array) -> Array:
    """Return a flat view in which equal means equal bit for bit."""
    return values.reshape(-1).view(f"u{values.itemsize}")
