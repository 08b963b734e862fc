"""A model's tensors as expressions that have not been computed yet. The functions are those of `elementwise`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.core import Array
from tuner.model.lowering.views import Order, Shape, View
from tuner.model.steps import Tensor

FLOATS = ("float32", "float16")
_COMPARISONS = ("eq", "lt", "le", "isnan")
# The results of these can leave a narrow integer's range, and must then wrap.
_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "neg", "abs")


class Number(NamedTuple):
    """A literal, as its text, which tells 1 from 1.0 and from True."""

    text: str

    @property
    def value(self) -> float:
        if self.text in ("True", "False"):
            return self.text == "True"
        return int(self.text) if self.text.lstrip("-").isdigit() else float(self.text)


class Call(NamedTuple):
    function: str
    arguments: tuple["Expression", ...]


Expression = View | Number | Call


@dataclass(frozen=True)
class Value:
    """A tensor of the model, as an expression whose views all have its shape.

    `dtype` is the model's type for it, and not what it is stored as. `nodes` names those whose work is still in it.
    """

    expression: Expression
    shape: Shape
    dtype: str
    nodes: tuple[str, ...] = ()

    @classmethod
    def constant(cls, values: Array, name: str = "") -> "Value":
        if values.size == 1:
            return cls(Number(repr(values.item())), values.shape, values.dtype.name)
        tensor = Tensor(name, values.dtype.name, values.size, np.ascontiguousarray(values).reshape(-1))
        return cls(View.dense(tensor, values.shape), values.shape, tensor.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_computed(self) -> bool:
        """Whether reading it takes arithmetic, and not only strides."""
        return isinstance(self.expression, Call)

    @functools.cached_property
    def parts(self) -> list[Expression]:
        """Every part of the expression, each after its arguments, and as often as it is used."""
        return list(_parts(self.expression))

    @functools.cached_property
    def views(self) -> list[View]:
        return list(dict.fromkeys(part for part in self.parts if isinstance(part, View)))

    @property
    def array(self) -> Array | None:
        """A constant's values, which may not be written to; or else None."""
        if isinstance(self.expression, Number):
            return np.broadcast_to(np.array(self.expression.value, self.dtype), self.shape)
        if isinstance(self.expression, Call) or (values := self.expression.tensor.values) is None:
            return None
        strides = [step * values.itemsize for step in self.expression.strides]
        return np.lib.stride_tricks.as_strided(values[self.expression.offset :], self.shape, strides, writeable=False)

    @property
    def order(self) -> list[int]:
        """The order of axes in which it is cheapest to store: that of its largest view."""
        views = [view for view in self.views if view.tensor.values is None]
        largest = max(views, key=lambda view: view.distinct_elements, default=None)
        if largest is None or any(
            size > 1 and not step for size, step in zip(self.shape, largest.strides, strict=True)
        ):
            return list(range(self.rank))
        return sorted(range(self.rank), key=lambda axis: -abs(largest.strides[axis]))

    def with_views(self, shape: Sequence[int], change: Callable[[View], View]) -> "Value":
        if isinstance(self.expression, View):  # Most values are one view, which is quicker to change.
            return Value(change(self.expression), tuple(shape), self.dtype, self.nodes)
        changed = {view: change(view) for view in self.views}
        return Value(_replaced(self.expression, changed), tuple(shape), self.dtype, self.nodes)

    def with_expressions(self, replacements: Mapping[View, Expression]) -> "Value":
        """Return it with other expressions, of its shape, in the place of some views."""
        kept: dict[View, Expression] = {view: view for view in self.views}
        return dataclasses.replace(self, expression=_replaced(self.expression, {**kept, **replacements}))

    def varies_along(self, axis: int) -> bool:
        """Say whether its elements may differ along an axis, as they cannot where it is broadcast."""
        return any(view.varies_along(axis) for view in self.views)

    def first_along(self, axis: int) -> "Value":
        """Return it without an axis along which it does not vary."""
        return self.with_views(self.shape[:axis] + self.shape[axis + 1 :], lambda view: view.first_along(axis))

    def without_repeats(self) -> "Value":
        """Return it with its constants broadcast along the axes on which they only repeat."""
        return self.with_views(self.shape, View.without_repeats)

    def permuted(self, order: Order) -> "Value":
        if list(order) == list(range(self.rank)):
            return self
        return self.with_views([self.shape[axis] for axis in order], lambda view: view.permuted(order))

    def transposed(self) -> "Value":
        """Return it with its last two axes swapped."""
        return self.permuted([*range(self.rank - 2), self.rank - 1, self.rank - 2]) if self.rank > 1 else self

    def broadcast(self, shape: Sequence[int]) -> "Value":
        if self.shape == tuple(shape):
            return self
        if np.broadcast_shapes(self.shape, shape) != tuple(shape):
            raise ValueError(f"the shape {list(self.shape)} does not broadcast to {list(shape)}")
        return self.with_views(shape, lambda view: view.broadcast(tuple(shape)))

    def reshaped(self, shape: Sequence[int]) -> "Value | None":
        """Return it under another shape, or None where that takes a copy."""
        if math.prod(shape) != self.size:
            raise ValueError(f"the shape {list(self.shape)} cannot become {list(shape)}")
        views = {view: new for view in self.views if (new := view.reshaped(tuple(shape)))}
        return self.with_views(shape, views.__getitem__) if len(views) == len(self.views) else None

    def cast(self, dtype: str) -> "Value":
        if dtype == self.dtype or (self.dtype, dtype) == ("float16", "float32"):
            return dataclasses.replace(self, dtype=dtype)
        return dataclasses.replace(self, expression=Call(dtype, (self.expression,)), dtype=dtype)

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("div", self, other)

    def __lt__(self, other: "Operand") -> "Value":
        return apply("lt", self, other)


Operand = Value | float


def apply(function: str, *operands: Operand) -> Value:
    """Apply a function to operands that broadcast against each other. A number takes the type of the last value."""
    dtype = [each for each in operands if isinstance(each, Value)][-1].dtype
    values = [each if isinstance(each, Value) else number(each, dtype) for each in operands]
    shape = np.broadcast_shapes(*(each.shape for each in values))

    expression = Call(function, tuple(each.broadcast(shape).expression for each in values))
    if function in _ARITHMETIC and dtype in ("int8", "uint8", "int32"):
        expression = Call(dtype, (expression,))
    nodes = tuple(dict.fromkeys(node for each in values for node in each.nodes))
    return Value(expression, shape, "bool" if function in _COMPARISONS else dtype, nodes)


def number(value: float, dtype: str) -> Value:
    """Return a number as a value. A float keeps float32's precision, in which expressions are computed."""
    exact = np.array(value, "float32" if dtype in FLOATS else dtype).item()
    return Value(Number(repr(exact)), (), dtype)


def where(condition: Value, if_true: Operand, if_false: Value) -> Value:
    return apply("where", condition, if_true, if_false)


def clip(value: Value, low: Operand, high: Operand) -> Value:
    return apply("min", apply("max", value, low), high)


def as_text(value: Value) -> str:
    """Return the expression as `elementwise` reads it. Its `views` are x0, x1 and so on."""
    texts: dict[Expression, str] = {view: f"x{place}" for place, view in enumerate(value.views)}
    calls = list(dict.fromkeys(part for part in value.parts if isinstance(part, Call)))
    arguments = [each for call in calls for each in call.arguments]

    def text_of(part: Expression) -> str:
        return part.text if isinstance(part, Number) else texts[part]

    # A result that is used twice gets a statement of its own.
    statements: list[str] = []
    for call in calls:
        texts[call] = f"{call.function}({', '.join(map(text_of, call.arguments))})"
        if arguments.count(call) > 1:
            statements.append(f"t{len(statements)} = {texts[call]}")
            texts[call] = f"t{len(statements) - 1}"
    return "; ".join([*statements, text_of(value.expression)])


def _parts(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from _parts(argument)
    yield expression


def _replaced(expression: Expression, views: Mapping[View, Expression]) -> Expression:
    if isinstance(expression, Call):
        return Call(expression.function, tuple(_replaced(each, views) for each in expression.arguments))
    return views[expression] if isinstance(expression, View) else expression
