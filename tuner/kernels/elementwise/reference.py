"""An elementwise problem in numpy.

Each float function is computed in float64 and then rounded, since an expression's values are float32. A quotient
therefore falls on the same side of a tie here as in a kernel.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core import Array, Arrays
from tuner.core.fields import stored_dtype
from tuner.kernels.elementwise.definition import Elementwise, Input
from tuner.kernels.elementwise.expression import KIND_OF_DTYPE, Node

# Positions in the output: an array for each axis, and all broadcast together.
Places = Sequence[Array]

_VALUE_TYPES = {"float": np.float32, "integer": np.int64, "bool": np.bool_}


def _erf(values: Array) -> Any:
    import scipy.special  # It takes a fifth of a second to import.

    return scipy.special.erf(values)


def _divide_integers(a: Array, b: Array) -> Array:
    divisor = np.where(b == 0, 1, b)
    return np.where(b == 0, 0, (a - np.fmod(a, divisor)) // divisor)


def _power_of_integers(base: Array, exponent: Array) -> Array:
    of_unit = np.where(exponent % 2 == 1, base, 1)
    truncated = np.where(np.abs(base) == 1, of_unit, 0)
    return np.where(exponent < 0, truncated, base ** np.maximum(exponent, 0))


# The float functions that a kernel only approximates.
INEXACT: dict[str, Callable[..., Any]] = {
    "div": np.divide,
    "sqrt": np.sqrt,
    "pow": np.power,
    "exp": np.exp,
    "log": np.log,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "sin": np.sin,
    "cos": np.cos,
}
# In float32, these give the rounded float64 result by themselves.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide_integers,
    "pow": _power_of_integers,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "isnan": np.isnan,
    "logical_not": np.logical_not,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "where": np.where,
}


def reference(p: Elementwise, inputs: Arrays) -> Arrays:
    y = evaluate(p, inputs, np.indices(p.shape, sparse=True))
    return {"y": y.astype(np.float64) if y.dtype.kind == "f" else y.copy()}


def evaluate(p: Elementwise, inputs: Arrays, places: Places, errors: Mapping[int, float] | None = None) -> Array:
    """Return the output at some places. `errors` gives inexact nodes, by position, a relative error.

    An input that is shorter than its buffer repeats.
    """
    nodes, tensors = p.nodes, p.inputs
    last_uses = {operand: position for position, node in enumerate(nodes) for operand in node.operands}

    values: dict[int, Array] = {}
    with np.errstate(all="ignore"):
        for position, node in enumerate(nodes):
            if node.function == "literal":
                value = node.value
            elif node.function == "inside":
                value = locate(tensors[int(node.value)], p.shape, places)[1]
            elif node.function == "input":
                value = read(tensors[int(node.value)], inputs[f"x{node.value}"], p.shape, places)
            else:
                value = _apply(node, [values[each] for each in node.operands], (errors or {}).get(position, 0.0))
            values[position] = np.asarray(value, _VALUE_TYPES[node.kind])

            for operand in set(node.operands):
                if last_uses[operand] == position:
                    del values[operand]
        result = values[len(nodes) - 1].astype(stored_dtype(p.dtype))
    return np.broadcast_to(result, np.broadcast_shapes(*(each.shape for each in places)))


def locate(tensor: Input, shape: Sequence[int], places: Places) -> tuple[Any, Any]:
    """Return an input's index at some places, and whether each is inside its window."""
    index: Any = np.int64(tensor.offset)
    is_inside: Any = np.True_
    for at, size, stride, span in zip(places, shape, tensor.strides, tensor.window, strict=True):
        if stride:
            index = index + at * stride
        if len(span) < size:
            is_inside = is_inside & (at >= span.start) & (at < span.stop)
    return index, is_inside


def read(tensor: Input, values: Array, shape: Sequence[int], places: Places) -> Any:
    """Return an input's values at some places, with zeros outside its window."""
    index, is_inside = locate(tensor, shape, places)
    if is_inside.all():
        return values.take(index % len(values) if tensor.reach[1] >= len(values) else index)
    return np.where(is_inside, values.take(index % len(values)), values.dtype.type(0))


def _apply(node: Node, operands: Sequence[Array], error: float) -> Any:
    if node.function in KIND_OF_DTYPE:
        return _cast(operands[0], node.function)
    if node.kind == "float" and node.function in INEXACT:
        return INEXACT[node.function](*(each.astype(np.float64) for each in operands)) * (1 + error)
    return _EXACT[node.function](*operands)


def _cast(values: Array, dtype: str) -> Array:
    if dtype == "float16":
        values = values.astype(np.float32)
    if values.dtype.kind == "f" and KIND_OF_DTYPE[dtype] == "integer":
        values = _truncate(values, np.iinfo(np.int64 if dtype == "int64" else np.int32))
    return values.astype(dtype)


def _truncate(values: Array, limits: "np.iinfo[Any]") -> Array:
    """Turn floats into integers, which stop at their limits. NaN gives 0."""
    bound = -float(limits.min)
    within = np.where(np.abs(values) < bound, values, 0).astype(np.int64)
    return np.where(values >= bound, limits.max, np.where(values <= -bound, limits.min, within))
