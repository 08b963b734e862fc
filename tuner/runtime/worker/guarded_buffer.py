"""A device buffer with a guard zone on each side."""

import random
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Buffer
from tuner.core.device import GUARD_BYTES
from tuner.runtime.backends.interface import Backend, Reply, upload
from tuner.runtime.protocol.fillers import Filler, filling, guard_values
from tuner.runtime.worker.harness import Ranges


class Noise:
    """Guard values of one dtype. They stay on the device, so that they cross a link once and are compared there."""

    def __init__(self, backend: Backend, dtype: str, filler: Filler) -> None:
        self.values = guard_values(filler, np.dtype(dtype), 2 * GUARD_BYTES // np.dtype(dtype).itemsize)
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
            self._write_guards(noise)

    def change_guards(self, noise: Noise) -> None:
        if noise is not self._noise:
            self._write_guards(noise)

    def _write_guards(self, noise: Noise) -> None:
        self._noise, self.guards = noise, {}
        for side, offset in (("before", 0), ("after", GUARD_BYTES + self.spec.nbytes)):
            guard = Guard(side, offset, random.SystemRandom().randrange(0, GUARD_BYTES, 8))
            self.guards[guard] = Ranges(self._whole, offset, noise.buffer, guard.noise_offset, GUARD_BYTES)
            self._backend.copy(noise.buffer, self._whole, GUARD_BYTES, guard.noise_offset, offset)

    def sync(self, is_to_image: bool) -> None:
        if self.spec.image:
            self._backend.copy_image(self.payload, self.argument, self.spec, is_to_image)

    def fill(self, filler: Filler) -> None:
        self._backend.fill(self._whole, filling(filler, np.dtype(self.spec.dtype)), self._start, self.spec.nbytes)
        self.sync(is_to_image=True)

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
