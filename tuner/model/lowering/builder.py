"""Making steps: putting values into memory, and running operations on what is there."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core import Array, Buffer
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.kernels import built_in_operations
from tuner.kernels.common.arithmetic import with_math
from tuner.model.constant_cache import derived
from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.masks import as_halves, with_half_masks
from tuner.model.lowering.values import FLOATS, Call, Expression, Value, as_text, where
from tuner.model.lowering.views import Order, View, merged_shape, reshape_groups
from tuner.model.steps import Guard, Step, Tensor

# An expression that is put together from several steps' stays within the limits of `elementwise`.
_MOST_SOURCE_PARTS = 60


class StepBuilder:
    """The steps of one model, as they are made.

    Args:
        dtype: The type in which every float is stored, or None for each tensor's own.
        math: The arithmetic that convolutions and products of its dtype may use.
    """

    def __init__(self, dtype: str | None, math: str) -> None:
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        # Each expression that a step has computed, with the view that holds it.
        self.computed: list[tuple[Expression, View]] = []
        # The value of each elementwise step, with its axes in the order of memory.
        self.elementwise_values: dict[Step, Value] = {}
        # The two matrices of each product that has no epilogue, and the input of each softmax, by what it writes.
        self.products: dict[Tensor, tuple[Value, Value]] = {}
        self.softmaxes: dict[Tensor, Value] = {}
        # The node that is being lowered, after which its steps are named.
        self.node = ""
        # The nodes that an attention would stand for, if that node ends one.
        self.attention_nodes: Sequence[str] = ()

        self._dtype = dtype
        self._math = math
        self._problems: dict[tuple[str, str], tuple[Problem, list[Buffer]]] = {}
        self._stored: dict[Any, Tensor] = {}
        self._contents: dict[Tensor, Value] = {}
        self._reshape_copies: set[Tensor] = set()

    def stored_type(self, value: Value) -> str:
        """Return the type in which a value is kept in memory."""
        return self._dtype if self._dtype and value.dtype in FLOATS else value.dtype

    @contextlib.contextmanager
    def keeping_float32(self, is_wanted: bool) -> Iterator[None]:
        """Store every float as float32 for a while, where that is wanted."""
        usual = self._dtype
        self._dtype = "float32" if is_wanted else usual
        try:
            yield
        finally:
            self._dtype = usual

    def run(
        self, op: str, fields: Mapping[str, Any], reads: Mapping[str, Tensor], nodes: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        """Add a step, and return the tensors that it writes, by buffer name. It is named after the first of `nodes`."""
        problem, outputs = self._problem(op, fields)
        name, *fused = nodes or [self.node]
        writes = {buffer.name: Tensor(name, _element_type(buffer, fields), buffer.size) for buffer in outputs}
        self.steps.append(Step(name, problem, reads, writes, fused))
        return writes

    def _problem(self, op: str, fields: Mapping[str, Any]) -> tuple[Problem, list[Buffer]]:
        """Return a step's problem and its outputs. A model's layers repeat, so most have been worked out before."""
        key = op, repr(fields)
        if key not in self._problems:
            try:
                problem = with_math(Problem.parse(built_in_operations()[op], fields), self._math)
            except InputError as error:
                raise LeftOut(str(error)) from None
            outputs = [buffer for buffer in problem.buffers if buffer.role == "output"]
            self._problems[key] = dataclasses.replace(problem, is_step=True), outputs
        return self._problems[key]

    def store(self, value: Value, order: Order | None = None, dtype: str | None = None) -> Tensor:
        """Return a tensor that starts with a value, with its axes in an order, which is row-major by default."""
        if value.size == 0:
            raise LeftOut("an input is empty")
        dtype = dtype or self.stored_type(value)
        given = value
        value = value if order is None else value.permuted(order)

        view = value.expression
        if isinstance(view, View) and view.is_dense(range(value.rank)) and view.tensor.dtype == dtype:
            return view.tensor

        key = value.expression, value.shape, dtype
        if key not in self._stored:
            if (array := value.array) is not None:
                self._stored[key] = _constant(value, array, dtype)
            else:
                self._stored[key] = self.compute(value, dtype)
                self.computed.append((given.expression, View.dense(self._stored[key], given.shape, order)))
        return self._stored[key]

    def compute(self, value: Value, dtype: str) -> Tensor:
        """Add a step that writes a value to a new tensor, in row-major order."""
        content = value
        if not value.views:  # `elementwise` needs an input, even where it reads none.
            unread = Value.constant(np.zeros(2, "bool")).with_views((), lambda view: View(view.tensor, (), ()))
            value = where(unread, value, value)
        if (value.dtype, dtype) == ("float32", "float16"):
            value = with_half_masks(value)

        nodes = value.nodes[::-1] or [f"{self.node} (input)"]
        written = self.run("elementwise", *as_elementwise(value, dtype), nodes)
        self.elementwise_values[self.steps[-1]] = value
        self._contents[written["y"]] = content
        return written["y"]

    def source_of(self, value: Value) -> Value | None:
        """Return a value in terms of what its elementwise steps read, or None where it reads the result of none."""
        sources = {}
        for view in value.views:
            if (content := self._contents.get(view.tensor)) is None or not content.views:
                continue
            moved = {copied: new for copied in content.views if (new := view.through(copied))}
            if len(moved) == len(content.views):
                sources[view] = content.with_views(view.shape, moved.__getitem__).expression

        source = value.with_expressions(sources)
        return source if sources and len(source.parts) <= _MOST_SOURCE_PARTS else None

    def is_elementwise_result(self, view: View) -> bool:
        return view.tensor in self._contents

    def copied_value(self, value: Value) -> Value | None:
        """Return what a reshape had to copy, where a value is all of that copy in its order; or else None."""
        view = value.expression
        if isinstance(view, View) and view.tensor in self._reshape_copies and view.tensor.size == value.size:
            return self._contents[view.tensor] if view.is_dense(range(value.rank)) else None
        return None

    def placed(self, x: Value, shape: Sequence[int], starts: Sequence[int]) -> tuple[Value, Value]:
        """Return a value as a window of a larger shape, and the condition that an element is inside that window."""
        x = self.without_windows(x) if x.views else self.settle(x, x.order)
        placed = x.with_views(shape, lambda view: view.placed(tuple(shape), starts))
        return placed, Value(Call("inside", (placed.views[0],)), placed.shape, "bool")

    def without_windows(self, x: Value) -> Value:
        return self.settle(x) if any(view.window for view in x.views) else x

    def settle(self, value: Value, order: Order | None = None) -> Value:
        """Return a value as a view of a tensor that holds it, so that it is computed only once."""
        if order is None and not value.is_computed:
            return value
        order = value.order if order is None else order
        # A single number, such as a scale, costs nothing to keep exactly.
        tensor = self.store(value, order, value.dtype if value.size == 1 else None)
        return view_of(tensor, value.shape, value.dtype, order)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """Return a value under another shape. Where that takes a copy, only the axes that merge change their order."""
        if reshaped := value.reshaped(shape):
            # A reshape may undo an earlier one, whose copy is then not needed.
            is_copy = isinstance(reshaped.expression, View) and reshaped.expression.tensor in self._reshape_copies
            return (self.source_of(reshaped) if is_copy else None) or reshaped

        place = value.order.index
        runs = sorted((run for run, _ in reshape_groups(value.shape, tuple(shape))), key=lambda run: place(run[-1]))
        order = [axis for axis, size in enumerate(value.shape) if size == 1] + [axis for run in runs for axis in run]
        reshaped = self.settle(value, order).reshaped(shape)
        assert reshaped is not None
        if not value.is_computed:
            self._reshape_copies.update(view.tensor for view in reshaped.views if view.tensor in self._contents)
        return reshaped


def view_of(tensor: Tensor, shape: Sequence[int], dtype: str, order: Order | None = None) -> Value:
    """Return what a step wrote as a value of the model's `dtype`."""
    return Value(View.dense(tensor, shape, order), tuple(shape), dtype)


def around(value: Value, order: Order, first: int, count: int = 1) -> tuple[int, int, int]:
    """Return the elements outside, within and inside `count` axes that start at a place of an order."""
    sizes = [value.shape[axis] for axis in order]
    return math.prod(sizes[:first]), math.prod(sizes[first : first + count]), math.prod(sizes[first + count :])


def as_elementwise(value: Value, dtype: str, keeps_last_axis: bool = False) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the fields of the problem that computes a value on the fewest axes, and the tensors that it reads."""
    shape = merged_shape(value.views)
    if keeps_last_axis and shape[-1] != value.shape[-1]:
        shape = (*shape[:-1], shape[-1] // value.shape[-1], value.shape[-1])
    merged = value.reshaped(shape)
    assert merged is not None

    reads = {f"x{place}": view.tensor for place, view in enumerate(merged.views)}
    return _elementwise_fields(merged, dtype), reads


def _element_type(buffer: Buffer, fields: Mapping[str, Any]) -> str:
    """Return the type of what a step writes to a buffer, which holds bools as bytes."""
    return "bool" if buffer.dtype == "uint8" and fields.get("dtype") == "bool" else buffer.dtype


def _elementwise_fields(value: Value, dtype: str) -> dict[str, Any]:
    """Return the problem that computes a value. Fields that say nothing are left out, so that its label stays short."""
    views = value.views
    fields = {
        "expression": as_text(value),
        "shape": value.shape,
        "dtypes": [view.tensor.dtype for view in views],
        "dtype": dtype,
    }
    if any(view.strides != View.dense(view.tensor, view.shape).strides for view in views) and value.size > 1:
        fields["strides"] = [view.strides for view in views]
    if any(view.offset for view in views):
        fields["offsets"] = [view.offset for view in views]
    if any(view.window for view in views):
        fields["windows"] = [[end for bounds in view.window or () for end in bounds] for view in views]
    return fields


def _constant(value: Value, array: Array, dtype: str) -> Tensor:
    """Return a constant in another order or type. Raises LeftOut where float16 cannot hold it."""
    name = value.views[0].tensor.name if value.views else "number"
    if (array.dtype.name, dtype) == ("float32", "float16"):
        values = derived(dtype, [array], lambda: as_halves(array, name))
    else:
        values = derived(dtype, [array], lambda: np.array(array, dtype, order="C"))
    return Tensor(name, dtype, values.size, values.reshape(-1))
