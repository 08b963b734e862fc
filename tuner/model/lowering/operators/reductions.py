"""Reductions over any axes, as the operation `reduce`."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.builder import StepBuilder, around, view_of
from tuner.model.lowering.node import Node, Operator, integers
from tuner.model.lowering.values import FLOATS, Value, apply, number
from tuner.model.lowering.views import View


def reduced(builder: StepBuilder, function: str, x: Value, axes: Sequence[int]) -> Value:
    """Return a reduction over some axes, which stay as axes of one element."""
    axes = sorted({axis % x.rank for axis in axes})
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if x.size == 0:
        return number(_of_nothing(function, x.dtype), x.dtype).broadcast(shape)

    order, first = _side_by_side(x, axes)
    outer, length, inner = around(x, order, first, len(axes))

    # What is computed for a reduction is often a square, which float16 may not hold.
    read_as = x.expression.tensor.dtype if isinstance(x.expression, View) else "float32"
    dtype = read_as if x.dtype in FLOATS else x.dtype
    if function.startswith("arg"):
        out_dtype = "int64"
    else:
        out_dtype = "float32" if dtype in FLOATS and function in ("sum", "l2") else dtype

    fields = {"function": function, "outer": outer, "length": length, "inner": inner}
    y = builder.run("reduce", fields | {"dtype": dtype, "out_dtype": out_dtype}, {"x": builder.store(x, order, dtype)})
    return view_of(y["y"], shape, "int64" if function.startswith("arg") else x.dtype, order)


def _side_by_side(x: Value, axes: Sequence[int]) -> tuple[list[int], int]:
    """Return an order in which some axes are neighbours, and where they start. It is x's own if that can be."""
    own = x.order
    places = [place for place, axis in enumerate(own) if axis in axes and x.shape[axis] > 1] or [len(own)]
    is_split = any(axis not in axes and x.shape[axis] > 1 for axis in own[places[0] : places[-1]])
    start = len(own) if is_split else places[0]

    outside = [axis for axis in own[:start] if axis not in axes]
    inside = [axis for axis in own[start:] if axis not in axes]
    return [*outside, *(axis for axis in own if axis in axes), *inside], len(outside)


def _of_nothing(function: str, dtype: str) -> float:
    """Return the reduction of no elements."""
    if function in ("sum", "l2"):
        return 0
    if function not in ("max", "min"):
        raise LeftOut("its input is empty")
    if dtype == "bool":
        return function == "min"
    least, most = (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if function == "max" else most


def _reduction(function: str) -> Operator:
    def lower(
        node: Node,
        x: Value,
        along: Value | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        axes = integers(along or axes, "axes")
        if not axes and noop_with_empty_axes:
            return apply("abs", x) if function == "l2" else x
        return node.builder.reshape(reduced(node.builder, function, x, axes or range(x.rank)), node.shape)

    return lower


def _global_pool(function: str) -> Operator:
    return lambda node, x: reduced(node.builder, function, x, range(2, x.rank))


def arg_max(node: Node, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    function = "argmax_last" if select_last_index else "argmax"
    return node.builder.reshape(reduced(node.builder, function, x, [axis]), node.shape)


OPERATORS: dict[str, Operator] = {
    **{f"Reduce{name}": _reduction(name.lower()) for name in ("Sum", "Mean", "Max", "Min", "L2")},
    "GlobalAveragePool": _global_pool("mean"),
    "GlobalMaxPool": _global_pool("max"),
    "ArgMax": arg_max,
}
