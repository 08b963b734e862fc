"""A device buffer with a guard zone on each side.

    one allocation    | guard "before" | payload, as a sub-buffer | guard "after" |
                      0           GUARD_BYTES            GUARD_BYTES + spec.nbytes

Each guard is a copy of its own random stretch of a `Noise`, so that an overrun which copies one guard into another
shows too.
"""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Buffer
from tuner.core.device import GUARD_BYTES
from tuner.core.plan import BufferView
from tuner.core.views import Region
from tuner.runtime.backends.interface import Backend, Reply, upload
from tuner.runtime.protocol.fillers import Filler, filling, guard_values
from tuner.runtime.worker.harness import Ranges
from tuner.support.plurals import counted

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

    One that `starts_bare` has only the guard after it, so that an image can lie over the allocation itself.

    Attributes:
        whole: The allocation.
        payload: The values, which are loaded and read.
        arguments: What kernels get, by the buffer's name: the payload, or an image that `sync` copies it to and from.
            An image has no guards.
        regions: Where its views lie. Only a `ViewedBuffer` has any.
        guards: For each guard, the two stretches that are equal while it is whole.
    """

    def __init__(self, backend: Backend, spec: Buffer, noise: Noise | None, starts_bare: bool = False) -> None:
        self.spec = spec
        self._backend = backend
        self._noise = noise
        self._start = GUARD_BYTES if noise and not starts_bare else 0

        self.whole = backend.allocate(self._start + spec.nbytes + (GUARD_BYTES if noise else 0))
        self.payload = backend.sub_buffer(self.whole, self._start, spec.nbytes) if noise else self.whole
        self.arguments: dict[str | BufferView, Any] = {spec.name: backend.image(spec) if spec.image else self.payload}
        self.regions: Sequence[Region] = ()
        self._stretches = {(0, spec.nbytes): self.payload}

        self.guards: dict[Guard, Ranges] = {}
        if noise:
            self._write_guards(noise)

    @property
    def allocations(self) -> list["GuardedBuffer"]:
        """All that has guards and belongs to this buffer."""
        return [self]

    def stretch(self, offset: int, nbytes: int) -> Any:
        """Return some bytes of the payload as a sub-buffer. The same bytes are always the same object."""
        if (offset, nbytes) not in self._stretches:
            self._stretches[offset, nbytes] = self._backend.sub_buffer(self.whole, self._start + offset, nbytes)
        return self._stretches[offset, nbytes]

    def change_guards(self, noise: Noise) -> None:
        if noise is not self._noise:
            self._write_guards(noise)

    def sync(self, is_to_kernel: bool) -> None:
        """Copy between the payload and what kernels get, where that is other memory."""
        if self.spec.image:
            self._backend.copy_image(self.payload, self.arguments[self.spec.name], self.spec, is_to_kernel)

    def fill(self, filler: Filler) -> None:
        self.fill_as(filler, self.spec.dtype)
        self.sync(is_to_kernel=True)

    def fill_as(self, filler: Filler, dtype: str) -> None:
        """Fill the payload with a filler's values of some type."""
        self._backend.fill(self.whole, filling(filler, np.dtype(dtype)), self._start, self.spec.nbytes)

    def read(self, count: int | None = None) -> Reply[Array]:
        return self._backend.read(self.payload, self.spec.dtype, count or self.spec.size)

    def overrun(self, guard: Guard) -> dict[str, Any] | None:
        """Read a guard, and return the evidence of a write to it, or None."""
        assert self._noise
        itemsize = self._noise.values.itemsize
        first = guard.noise_offset // itemsize
        written = self._noise.values[first : first + GUARD_BYTES // itemsize]
        found = self._backend.read(self.whole, written.dtype, len(written), guard.offset)()

        damaged = np.flatnonzero(bits(found) != bits(written))
        if not len(damaged):
            return None

        # The damage nearest to the payload is named, by the index that a kernel would have used.
        name, size = self.spec.name, self.spec.size
        index = int(damaged[-1]) - len(written) if guard.side == "before" else size + int(damaged[0])
        message = f"{counted(len(damaged), 'element')} written {guard.side} {name}: index {index} of a buffer of {size}"
        return {"message": message, "buffer": name, "side": guard.side, "index": [index]}

    def _write_guards(self, noise: Noise) -> None:
        self._noise = noise
        self.guards = {}
        offsets = {"before": 0} if self._start else {}
        offsets["after"] = self._start + self.spec.nbytes
        for side, offset in offsets.items():
            noise_offset = random.SystemRandom().randrange(0, GUARD_BYTES, _WIDEST_ELEMENT_BYTES)
            guard = Guard(side, offset, noise_offset)
            self.guards[guard] = Ranges(self.whole, offset, noise.buffer, noise_offset, GUARD_BYTES)
            self._backend.copy(noise.buffer, self.whole, GUARD_BYTES, noise_offset, offset)


def bits(values: Array) -> Array:
    """Return a flat view in which equal means equal bit for bit."""
    return values.reshape(-1).view(f"u{values.itemsize}")
