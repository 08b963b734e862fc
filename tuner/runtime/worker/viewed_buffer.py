"""A buffer that kernels get through views, each region of which has guard zones of its own.

    the payload, which is loaded and read     |   a   |       |   b, c   |  d  |
                                                  |                |        |          `sync` copies both ways
    what kernels get                     |guard|  a  |guard|       |    |guard| d |guard|
                                                        |guard|  b, c  |guard|

Inside one allocation, a step past a sub-buffer's end would meet sound data, and Oclgrind would not report it. So each
region is allocated apart. Views that overlap stay sub-buffers of one allocation, and see each other's writes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tuner.core import Buffer, Device
from tuner.core.views import Region
from tuner.runtime.backends.interface import Backend
from tuner.runtime.protocol.fillers import Filler
from tuner.runtime.worker.guarded_buffer import GuardedBuffer, Noise


class ViewedBuffer(GuardedBuffer):
    """One buffer of a plan with its `regions`. `noise_for` gives the guard values for an allocation."""

    def __init__(
        self,
        backend: Backend,
        device: Device,
        spec: Buffer,
        regions: Sequence[Region],
        noise_for: Callable[[Buffer], Noise | None],
    ) -> None:
        def starts_bare(region: Region) -> bool:
            return not device.has_images_over_sub_buffers and any(view.seen.image for view in region.views)

        super().__init__(backend, spec, noise_for(spec), starts_bare(regions[0]))
        self.regions = regions

        # The regions that are allocated apart, by their offsets. One that is the whole buffer is the payload itself.
        self._apart: dict[int, GuardedBuffer] = {}
        for region in regions:
            holder: GuardedBuffer = self
            if region.nbytes < spec.nbytes:
                own_spec = _spec_of(region, spec)
                holder = GuardedBuffer(backend, own_spec, noise_for(own_spec), starts_bare(region))
                self._apart[region.start] = holder

            for view in region.views:
                memory = holder.stretch(view.offset_bytes - region.start, view.seen.nbytes)
                if view.seen.image:
                    memory = backend.image(view.seen, holder.whole if starts_bare(region) else memory)
                self.arguments[view] = memory

    @property
    def allocations(self) -> list[GuardedBuffer]:
        return [self, *self._apart.values()]

    def sync(self, is_to_kernel: bool) -> None:
        for offset, region in self._apart.items():
            if is_to_kernel:
                self._backend.copy(self.payload, region.payload, region.spec.nbytes, source_offset=offset)
            else:
                self._backend.copy(region.payload, self.payload, region.spec.nbytes, target_offset=offset)

    def fill(self, filler: Filler) -> None:
        """Fill each region in its own type: the poison of bytes, read as a float, is a harmless tiny number."""
        if not self._apart:
            self.fill_as(filler, _spec_of(self.regions[0], self.spec).dtype)
        for region in self._apart.values():
            region.fill(filler)


def _spec_of(region: Region, whole: Buffer) -> Buffer:
    """Describe a region as a flat buffer, named after its views. Floats are preferred, whose poison spreads."""
    dtypes = [np.dtype(view.seen.dtype) for view in region.views]
    fitting = [dtype for dtype in dtypes if region.nbytes % dtype.itemsize == 0]
    dtype = max(fitting, key=lambda dtype: dtype.kind == "f", default=np.dtype(np.uint8))

    name = " and ".join(dict.fromkeys(view.seen.name for view in region.views))
    return Buffer(name, whole.role, [region.nbytes // dtype.itemsize], dtype.name)
