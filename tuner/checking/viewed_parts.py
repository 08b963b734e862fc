"""Cutting an output that kernels get through views into parts, each of which is compared in a type of its own.

A buffer's own type may say little of what it holds. Small integers in a buffer of floats would all pass for zero, and
floats in a buffer of bytes could not be rounded.

    the buffer, of uint8     |------------------------------------------------|
    its views                |-- float32 --|       |------ float32 ------|
                                                           |- int32 -|
    its parts                |   float32   | uint8 |float32|  bits   |f32|uint8|
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.checking.accuracy import without_padding
from tuner.core import Array, Arrays, Buffer
from tuner.core.plan import has_padding_lane
from tuner.core.views import Region, gaps_between

_LANES_OF_A_PADDED_VECTOR = 4


class PartType(NamedTuple):
    """All of a buffer's description that decides how its values are compared."""

    dtype: str
    is_normalized: bool = False
    is_padded: bool = False

    @classmethod
    def of(cls, buffer: Buffer) -> "PartType":
        return cls(buffer.dtype, buffer.normalized, has_padding_lane(buffer))

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * (_LANES_OF_A_PADDED_VECTOR if self.is_padded else 1)


class Part(NamedTuple):
    """The bytes of a buffer from `start` up to `stop`, and the type that they are compared in."""

    start: int
    stop: int
    type: PartType

    def as_buffer(self, whole: Buffer) -> Buffer:
        """Describe the part as an output, whose name tells a user where it lies."""
        dtype, is_normalized, is_padded = self.type
        name = f"View({whole.name}, {self.start}, dtype={dtype})"
        count = (self.stop - self.start) // self.type.element_bytes
        if is_padded:
            return Buffer(name, whole.role, [count, _LANES_OF_A_PADDED_VECTOR], dtype, _lanes=3)
        if is_normalized:
            return Buffer(name, whole.role, [count], dtype, image=True, image_kind="buffer", normalized=True)
        return Buffer(name, whole.role, [count], dtype)

    def of(self, values: Array, whole: Buffer) -> Array:
        """Return the part of a whole buffer's values. Where its type is the buffer's, they keep their precision."""
        itemsize = np.dtype(whole.dtype).itemsize
        if self.type.dtype == whole.dtype:
            return values.reshape(-1)[self.start // itemsize : self.stop // itemsize]
        stored = np.ascontiguousarray(values, whole.dtype).reshape(-1).view(np.uint8)
        return stored[self.start : self.stop].view(self.type.dtype)

    def cut(self, values: Array, whole: Buffer) -> Array:
        """Return the same as it is compared: in the shape of `as_buffer`, and with zeros as the padding of vectors."""
        return self.as_compared(self.of(values, whole))

    def as_compared(self, part: Array) -> Array:
        return without_padding(part.reshape(-1, _LANES_OF_A_PADDED_VECTOR)) if self.type.is_padded else part

    def in_twin(self, doubled: Array) -> Array:
        """Return the part in a precise twin's bytes, where it starts twice as far in and its floats are doubles."""
        start = 2 * self.start
        if self.type.dtype == "float32":
            return doubled[start : 2 * self.stop].view(np.float64)
        return doubled[start : start + self.stop - self.start].view(self.type.dtype)


def parts_of(buffer: Buffer, regions: Sequence[Region], has_tolerance: bool) -> list[Part]:
    """Return a buffer's parts in order. What no view covers has the buffer's own type.

    Where views of several types overlap, nothing tells which was written last, so the bits must be equal. A tolerance
    that the user gave is the last word, and holds there in the buffer's own type.
    """
    own = PartType.of(buffer)
    in_doubt = own if has_tolerance else PartType(f"uint{8 * np.dtype(buffer.dtype).itemsize}")

    parts = [Part(gap.start, gap.stop, own) for gap in gaps_between(regions, buffer.nbytes)]
    for region in regions:
        parts += _parts_of_region(region, in_doubt)
    return sorted(map(_in_whole_elements, parts))


def has_other_types(regions: Sequence[Region], dtype: str) -> bool:
    """Say whether any view in some regions has another type than `dtype`."""
    return any(view.seen.dtype != dtype for region in regions for view in region.views)


def in_own_types(arrays: Arrays, regions: Mapping[str, Sequence[Region]]) -> dict[str, Array]:
    """Return buffers' values by name, with each buffer that is seen as other types replaced by its parts.

    The parts share the memory of the arrays, so a change of one is a change of its buffer.
    """
    typed = {}
    for name, values in arrays.items():
        own_regions = regions.get(name, ())
        if not has_other_types(own_regions, values.dtype.name):
            typed[name] = values
            continue

        whole = Buffer(name, "input", values.shape, values.dtype.name)
        for part in parts_of(whole, own_regions, has_tolerance=True):
            typed[part.as_buffer(whole).name] = part.of(values, whole)
    return typed


def _parts_of_region(region: Region, in_doubt: PartType) -> Iterator[Part]:
    def type_of(stretch: tuple[int, int]) -> PartType:
        start, _ = stretch
        types = {PartType.of(view.seen) for view in region.views if view.offset_bytes <= start < view.stop_bytes}
        return types.pop() if len(types) == 1 else in_doubt

    ends = sorted({end for view in region.views for end in (view.offset_bytes, view.stop_bytes)})
    for part_type, alike in itertools.groupby(itertools.pairwise(ends), key=type_of):
        starts, stops = zip(*alike, strict=True)
        yield Part(starts[0], stops[-1], part_type)


def _in_whole_elements(part: Part) -> Part:
    """Return a part as plain bytes where a view of another type ends in the middle of one of its elements."""
    is_whole = part.start % part.type.element_bytes == 0 and part.stop % part.type.element_bytes == 0
    return part if is_whole else part._replace(type=PartType("uint8"))
