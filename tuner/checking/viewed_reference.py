"""The reference of an output that kernels get through views."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tuner.checking.accuracy import Look, Reference, Verdict, WorstElement, without_padding, worst_verdict
from tuner.checking.code_traits import CodeTraits
from tuner.checking.viewed_parts import Part, PartType, has_other_types, in_own_types, parts_of
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.plan import has_padding_lane
from tuner.core.views import Region

MakeReference = Callable[[Buffer, Array, Tolerance, Arrays, CodeTraits], Reference]
"""A function of an output, its expected values, their tolerance, the inputs and the code, such as `user_reference`."""


def through_views(make: MakeReference, regions: Mapping[str, Sequence[Region]]) -> MakeReference:
    """Return a maker that applies `make` to each part of an output, with the inputs in their views' types.

    `regions` are those of the plan's buffers. An array of structs stays whole, since its members say what each byte is.
    """

    def make_by_parts(
        buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays, code: CodeTraits
    ) -> Reference:
        others = {name: own for name, own in regions.items() if name != buffer.name}
        inputs = in_own_types(inputs, others)

        own_regions = regions.get(buffer.name, ())
        parts = parts_of(buffer, own_regions, tolerance.is_given)
        if expected.dtype.names or [part.type for part in parts] == [PartType.of(buffer)]:
            return make(buffer, expected, tolerance, inputs, code)
        return ViewedReference(make, buffer, expected, tolerance, inputs, code, own_regions)

    return make_by_parts if regions else make


class ViewedReference(Reference):
    """A buffer that kernels get through views. Each of its parts is judged by itself, in its own type and scale."""

    def __init__(
        self,
        make: MakeReference,
        buffer: Buffer,
        expected: Array,
        tolerance: Tolerance,
        inputs: Arrays,
        code: CodeTraits,
        regions: Sequence[Region],
    ) -> None:
        self.name = buffer.name
        self.padded = has_padding_lane(buffer)
        self.expected = without_padding(expected) if self.padded else expected
        self.tolerance = tolerance
        self._buffer = buffer
        self._parts = parts_of(buffer, regions, tolerance.is_given)
        self._has_other_types = has_other_types(regions, buffer.dtype)

        # Each part's initial values are an input like any other.
        described = [part.as_buffer(buffer) for part in self._parts]
        own_inputs = {name: values for name, values in inputs.items() if name != buffer.name}
        if buffer.name in inputs:
            own_inputs |= zip((each.name for each in described), self._split(inputs[buffer.name]), strict=True)
        self._members = [
            make(each, values, tolerance, own_inputs, code)
            for each, values in zip(described, self._split(self.expected), strict=True)
        ]

    @property
    def is_usual(self) -> bool:
        return False

    def looking_closer(self, look: Look) -> Reference:
        def look_at(part: Part) -> Look:
            cut = functools.partial(part.cut, whole=self._buffer)

            def precise() -> Array | None:
                values = look.precise()
                if values is None:
                    return None
                return part.as_compared(part.in_twin(values)) if self._has_other_types else cut(values)

            return Look(cut(look.own), list(map(cut, look.nudged)), precise)

        closer = copy.copy(self)
        pairs = zip(self._members, self._parts, strict=True)
        closer._members = [member.looking_closer(look_at(part)) for member, part in pairs]
        return closer

    def judge(self, got: Array | WorstElement) -> Verdict:
        pairs = zip(self._members, self._split(np.asarray(got)), strict=True)
        return worst_verdict(member.judge(values) for member, values in pairs)

    def _split(self, values: Array) -> list[Array]:
        return [part.cut(values, self._buffer) for part in self._parts]
