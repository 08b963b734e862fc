"""A device buffer with a guard zone on each side.

    one allocation    | guard "before" | payload, as a sub-buffer | guard "after" |
                      0           GUARD_BYTES            GUARD_BYTES + spec.nbytes

Each guard is a copy of its own random stretch of a `Noise`, so that an overrun which copies one guard into another
shows too.
"""

import random
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Buffer
from tuner.core.device import GUARD_BYTES
from tuner.runtime.backends.interface import Backend, Reply, upload
from tuner.runtime.protocol.fillers import Filler, filling, guard_values
from tuner.runtime.worker.harness import Ranges

_WIDEST_ELEMENT_BYTES = 8


class Noise:
    """Guard values of one dtype. They stay on the device, so that they cross a link once and are compared there."""

    def __init__(self, backend: Backend, dtype: str, filler: Filler) -> None:
        self.values = guard_values(filler, np.dtype(dtype), 2 * GUARD_BYTES // np.dtype(dtype).itemsize)
        self.buffer = upload(backend, self.values)


class Guard(NamedTuple):
    """Where a guard lies in its allocation, and where its values lie in the noise, in bytes."""

    side: str
    offset: int
    noise_offset: int


class GuardedBuffer:
    """One buffer of a plan, on the device. With no noise it has no guards and its exact size, as Oclgrind needs.

    Attributes:
        payload: The values, which are loaded and read.
        argument: What kernels get: the payload, or an image that `sync` copies it to and from. An image has no guards.
        guards: For each guard, the two stretches that are equal while it is whole.
    """

    def __init__(self, backend: Backend, spec: Buffer, noise: Noise | None) -> None:
        self.spec = spec
        self._backend = backend
        self._noise = noise
        self._start = GUARD_BYTES if noise else 0

        self._whole = backend.allocate(spec.nbytes + 2 * self._start)
        self.payload = backend.sub_buffer(self._whole, self._start, spec.nbytes) if noise else self._whole
        self.argument = backend.image(spec) if spec.image else self.payload

        self.guards: dict[Guard, Ranges] = {}
        if noise:
            self._write_guards(noise)

    def change_guards(self, noise: Noise) -> None:
        if noise is not self._noise:
            self._write_guards(noise)

    def sync(self, is_to_image: bool) -> None:
        """Copy between the payload and its image, if it has one."""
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
        first = guard.noise_offset // itemsize
        written = self._noise.values[first : first + GUARD_BYTES // itemsize]
        found = self._backend.read(self._whole, written.dtype, len(written), guard.offset)()

        damaged = np.flatnonzero(bits(found) != bits(written))
        if not len(damaged):
            return None

        # The damage nearest to the payload is named, by the index that a kernel would have used.
        name, size = self.spec.name, self.spec.size
        index = int(damaged[-1]) - len(written) if guard.side == "before" else size + int(damaged[0])
        message = f"{len(damaged)} element(s) written {guard.side} {name}: index {index} of a buffer of {size}"
        return {"message": message, "buffer": name, "side": guard.side, "index": [index]}

    def _write_guards(self, noise: Noise) -> None:
        self._noise = noise
        self.guards = {}
        for side, offset in (("before", 0), ("after", GUARD_BYTES + self.spec.nbytes)):
            noise_offset = random.SystemRandom().randrange(0, GUARD_BYTES, _WIDEST_ELEMENT_BYTES)
            guard = Guard(side, offset, noise_offset)
            self.guards[guard] = Ranges(self._whole, offset, noise.buffer, noise_offset, GUARD_BYTES)
            self._backend.copy(noise.buffer, self._whole, GUARD_BYTES, noise_offset, offset)


def bits(values: Array) -> Array:
    """Return a flat view in which equal means equal bit for bit."""
    return values.reshape(-1).view(f"u{values.itemsize}")
