"""Removing the copies of a Concat, by having the steps that make its parts write them in place.

A Concat that is stored is an elementwise step, a *join*. Where it joins on the last axis in memory, each part is a
slice of every row of the result, which most operations can write (kernels/common/output_slice.py):

    conv --> a --.                         conv --> [ a |   ]
                  join --> [ a | b ]
    pool --> b --'                         pool --> [   | b ]

A part *moves* into the result where its steps can write it there, and all its other readers are elementwise steps,
which read through strides. One part that cannot is still written by an elementwise step, which takes the join's place.
With more, the join stays, since it is then the fewer launches. A result can move in its turn, as DenseNet's do.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tuner.core.problem import Problem
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.common.vector_runs import element_bytes
from tuner.kernels.elementwise.definition import MAX_RANK
from tuner.model.lowering.builder import as_elementwise
from tuner.model.lowering.values import Call, Value
from tuner.model.lowering.views import View
from tuner.model.steps import Step, Tensor

# A GPU's widest store. Where a slice would take its alignment away, the narrow stores can cost more than the copy.
_STORE_BYTES = 16


class _Part(NamedTuple):
    """One input of a join, and where it starts on the result's last axis."""

    value: Value
    start: int

    @property
    def length(self) -> int:
        return self.value.shape[-1]


class _Place(NamedTuple):
    """Where rows go in a wider tensor: `pitch` elements apart, from `offset` on."""

    tensor: Tensor
    pitch: int
    offset: int


def without_joins(
    steps: Sequence[Step], values: Mapping[Step, Value], outputs: Collection[Tensor | None]
) -> list[Step]:
    """Return a model's steps without the joins that it can do without.

    Args:
        values: What each elementwise step computes, with its axes in the order of memory.
        outputs: The tensors of the model's outputs, which stay dense.
    """
    return _JoinRemoval(steps, values, outputs).remove_all()


class _JoinRemoval:
    """A model's steps while they are rewritten. Each is known by its number in the list that was given."""

    def __init__(self, steps: Sequence[Step], values: Mapping[Step, Value], outputs: Collection[Tensor | None]) -> None:
        self._steps = dict(enumerate(steps))
        self._values = {number: values[step] for number, step in self._steps.items() if step in values}
        self._outputs = outputs

    def remove_all(self) -> list[Step]:
        for number in list(self._values):
            if parts := _parts_of(self._values[number]):
                self._remove(number, parts)
        return list(self._steps.values())

    def _remove(self, join: int, parts: Sequence[_Part]) -> None:
        result = self._steps[join].writes["y"]
        pitch = sum(part.length for part in parts)
        places = {part: _Place(result, pitch, part.start) for part in parts}

        moving = [part for part in parts if self._can_move(part, places[part], join, parts)]
        staying = [part for part in parts if part not in moving]
        if len(staying) > 1:
            return

        if staying:
            self._values[join] = staying[0].value
            self._rewrite(join, places[staying[0]])
        else:
            del self._steps[join], self._values[join]
        for part in moving:
            self._move(part, places[part])

    def _can_move(self, part: _Part, place: _Place, join: int, parts: Sequence[_Part]) -> bool:
        tensor = _whole_tensor(part.value)
        if tensor is None or tensor in self._outputs or tensor.dtype != place.tensor.dtype:
            return False

        lanes = math.gcd(part.length, _STORE_BYTES // element_bytes(tensor.dtype))
        if place.pitch % lanes or place.offset % lanes:
            return False
        writers = self._writers(tensor)
        if not writers or any(self._row_length(writer) != part.length for writer in writers):
            return False

        # No step may read the result while it writes there, as one would that makes another part from this one.
        others = {view.tensor for other in parts if other is not part for view in other.value.views}
        readers = [reader for reader in self._readers(tensor) if reader != join]
        if tensor in others or any(not others.isdisjoint(self._steps[each].writes.values()) for each in readers):
            return False
        return all(self._reading_from(reader, tensor, part.length, place) for reader in readers)

    def _move(self, part: _Part, place: _Place) -> None:
        tensor = part.value.views[0].tensor
        for writer in self._writers(tensor):
            step = self._steps[writer]
            if not step.problem.fields.is_sliced:
                self._steps[writer] = dataclasses.replace(step, part=tensor)
            self._rewrite(writer, place._replace(offset=place.offset + step.problem.fields.out_offset))

        for reader in self._readers(tensor):
            value = self._reading_from(reader, tensor, part.length, place)
            assert value
            self._values[reader] = value
            step = self._steps[reader]
            self._rewrite(
                reader, _Place(step.writes["y"], step.problem.fields.out_pitch, step.problem.fields.out_offset)
            )

    def _writers(self, tensor: Tensor) -> list[int]:
        return [number for number, step in self._steps.items() if tensor in step.writes.values()]

    def _readers(self, tensor: Tensor) -> list[int]:
        return [number for number, step in self._steps.items() if tensor in step.reads.values()]

    def _row_length(self, writer: int) -> int | None:
        """Return the length of the rows of the tensor that a step writes; or None, where it can write no slice."""
        fields = self._steps[writer].problem.fields
        if not isinstance(fields, OutputSlice) or getattr(fields, "layout", "nhwc") != "nhwc":
            return None
        if fields.is_sliced:
            return fields.out_pitch
        if value := self._values.get(writer):  # Its problem has its axes merged.
            return value.shape[-1] if 1 <= value.rank <= MAX_RANK else None
        return fields.out_length

    def _reading_from(self, reader: int, tensor: Tensor, length: int, place: _Place) -> Value | None:
        """Return what a step computes once a tensor's rows have moved; or None, where it needs them dense."""
        value = self._values.get(reader)
        if value is None or value.rank > MAX_RANK:
            return None

        moved = {}
        for view in value.views:
            new = view.in_wider_rows(length, *place) if view.tensor is tensor else view
            if new is None:
                return None
            moved[view] = new
        return value.with_views(value.shape, moved.__getitem__)

    def _rewrite(self, number: int, place: _Place) -> None:
        """Have a step write to a place, which is dense where its pitch is 0. An elementwise one follows its value."""
        step = self._steps[number]
        fields, reads = step.problem.as_dict(), step.reads
        if value := self._values.get(number):
            fields, reads = as_elementwise(value, place.tensor.dtype, keeps_last_axis=place.pitch > 0)

        problem = Problem.parse(step.problem.operation, fields | {"out_pitch": place.pitch, "out_offset": place.offset})
        writes = dict.fromkeys(step.writes, place.tensor)
        self._steps[number] = dataclasses.replace(step, problem=problem, reads=reads, writes=writes)


def _parts_of(value: Value) -> list[_Part]:
    """Return the parts of a value that is a Concat on its last axis, and nothing more. Any other has none.

    Such a value is where(inside(c), c, where(inside(b), b, a)), whose views have windows that lie side by side.
    """
    squeezed = value.reshaped([size for size in value.shape if size > 1])
    if squeezed is None or not 1 <= squeezed.rank <= MAX_RANK:
        return []

    # Each part's expression, with the view whose window chooses it. The first part is what no condition chooses.
    pieces = []
    rest = squeezed.expression
    while isinstance(rest, Call) and rest.function == "where":
        condition, chosen, otherwise = rest.arguments
        if not (isinstance(condition, Call) and condition.function == "inside"):
            break
        pieces.append((chosen, [each for each in condition.arguments if isinstance(each, View)]))
        rest = otherwise
    if not pieces:
        return []
    pieces.append((rest, []))

    parts = []
    start = 0
    whole_rows = tuple((0, size) for size in squeezed.shape[:-1])
    for expression, choosers in reversed(pieces):
        placed = dataclasses.replace(squeezed, expression=expression)
        windows = {view.bounds for view in (*placed.views, *choosers)}
        if not placed.views or len(windows) > 1:
            return []
        (window,) = windows
        if window[:-1] != whole_rows or window[-1][0] != start:
            return []
        parts.append(_Part(placed.with_views([stop - first for first, stop in window], View.cropped), start))
        start = window[-1][1]
    return parts if start == squeezed.shape[-1] else []


def _whole_tensor(value: Value) -> Tensor | None:
    """Return the tensor that holds exactly a value, in row-major order, if there is one."""
    view = value.expression
    if isinstance(view, View) and view.is_dense(range(value.rank)) and view.tensor.size == value.size:
        return view.tensor
    return None
