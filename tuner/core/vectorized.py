"""Evaluating an expression for many values at once, with numpy. It gives Python's results, or declines."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.core.expression import parse
from tuner.core.plan import Array

# Below this, float64 holds every whole number, so that its arithmetic is that of Python's integers.
_EXACT = 2.0**53


class _Declined(Exception):
    """The expression must be evaluated one config at a time."""


def evaluate_all(text: str, values: Mapping[str, Any]) -> Array | None:
    """Return an expression's value for arrays of its names' values, with NaN where it divides by zero.

    Return None where it uses text, a list or a huge number, or could fail in another way.
    """
    try:
        with np.errstate(all="ignore"):
            return _value(parse(text).tree, values)
    except _Declined:
        return None


def may_hold(text: str, ranges: Mapping[str, tuple[Any, Any]]) -> Array:
    """Say where a rule could still hold, given each name's least and greatest value, as numbers or arrays.

    It follows comparisons of sums and products, joined by `and`. Of anything else it says that it could.
    """
    with np.errstate(all="ignore"):
        return np.asarray(_may_hold(parse(text).tree, ranges))


def _may_hold(node: ast.expr, ranges: Mapping[str, tuple[Any, Any]]) -> Any:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return functools.reduce(np.logical_and, (_may_hold(each, ranges) for each in node.values))
    possible: Any = True
    if isinstance(node, ast.Compare):
        sides = [_range(each, ranges) for each in (node.left, *node.comparators)]
        for operator, left, right in zip(node.ops, sides, sides[1:], strict=False):
            if left and right and isinstance(operator, ast.Eq | ast.Lt | ast.LtE):
                possible = possible & (left[0] <= right[1])
            if left and right and isinstance(operator, ast.Eq | ast.Gt | ast.GtE):
                possible = possible & (left[1] >= right[0])
    return possible


def _range(node: ast.expr, ranges: Mapping[str, tuple[Any, Any]]) -> tuple[Any, Any] | None:
    """Return an expression's least and greatest value, by interval arithmetic; or None where that cannot tell."""
    match node:
        case ast.Constant(int(value) | float(value)) if abs(value) < _EXACT:
            return value, value
        case ast.Name(name):
            return ranges.get(name)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
            if (one := _range(left, ranges)) and (other := _range(right, ranges)):
                ends = [_BINARY[type(operator)](np.float64(1) * a, b) for a in one for b in other]
                low, high = functools.reduce(np.minimum, ends), functools.reduce(np.maximum, ends)
                return (low, high) if np.all(np.maximum(-low, high) < _EXACT) else None
    return None


def _dividing(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda left, right: np.where(right == 0, np.nan, function(left, right))


def _ceil_div(left: Array, right: Array) -> Array:
    return -_dividing(np.floor_divide)(-left, right)


def _power(left: Array, right: Array) -> Array:
    if (right % 1 != 0).any() or (right < 0).any() or (right > 256).any() or np.isnan(left).any():
        raise _Declined
    return np.asarray(left**right)


def _on_positive(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def apply(values: Array) -> Array:
        if (values <= 0).any():
            raise _Declined
        return function(values)

    return apply


_BINARY: dict[type, Callable[[Array, Array], Array]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Pow: _power},
    **{ast.Div: _dividing(np.divide), ast.FloorDiv: _dividing(np.floor_divide), ast.Mod: _dividing(np.mod)},
}
_COMPARISONS: dict[type, Callable[[Array, Array], Array]] = {
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_FUNCTIONS: dict[tuple[str, int], Callable[..., Array]] = {
    **{("abs", 1): np.abs, ("int", 1): np.trunc, ("float", 1): np.positive, ("round", 1): np.rint},
    **{("ceil", 1): np.ceil, ("floor", 1): np.floor, ("sqrt", 1): _on_positive(np.sqrt), ("pow", 2): _power},
    **{("ceil_div", 2): _ceil_div, ("round_up", 2): lambda value, step: _ceil_div(value, step) * step},
}


def _choose(test: Array, where_true: Any, where_false: Any) -> Array:
    """Evaluate a condition. A division by zero in the branch that is not taken does not count."""
    return np.where(np.isnan(test), np.nan, np.where(test != 0, where_true, where_false))


def _value(node: ast.expr, values: Mapping[str, Any]) -> Array:
    """Return an expression's values as float64, or decline where that would not hold them exactly."""
    found = np.asarray(_unchecked(node, values))
    if found.dtype.kind not in "biuf" or (np.abs(found := found.astype(np.float64)) >= _EXACT).any():
        raise _Declined
    return found


def _unchecked(node: ast.expr, values: Mapping[str, Any]) -> Any:
    of = functools.partial(_value, values=values)
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if isinstance(values.get(name), int | float | np.ndarray):
            return values[name]
        case ast.BinOp(left, operator, right) if type(operator) in _BINARY:
            return _BINARY[type(operator)](of(left), of(right))
        case ast.UnaryOp(ast.USub(), operand):
            return -of(operand)
        case ast.UnaryOp(ast.Not(), operand):
            return _choose(of(operand), 0, 1)
        case ast.IfExp(test, where_true, where_false):
            return _choose(of(test), of(where_true), of(where_false))
        case ast.BoolOp(operator, [first, *rest]):
            one, other = of(first), of(ast.BoolOp(operator, rest) if rest[1:] else rest[0])
            return _choose(one, other, one) if isinstance(operator, ast.And) else _choose(one, one, other)
        case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.Tuple(items) | ast.List(items)]):
            one = of(left)
            if not all(isinstance(item, ast.Constant) for item in items):
                raise _Declined
            is_among = np.isin(one, [of(item) for item in items], invert=isinstance(operator, ast.NotIn))
            return np.where(np.isnan(one), np.nan, is_among)
        case ast.Compare(left, [operator, *more], [right, *rest]) if type(operator) in _COMPARISONS:
            one, other = of(left), of(right)
            holds = np.where(np.isnan(one + other), np.nan, _COMPARISONS[type(operator)](one, other))
            return _choose(holds, of(ast.Compare(right, more, rest)), 0) if more else holds
        case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments, []):
            return functools.reduce(np.minimum if name == "min" else np.maximum, map(of, arguments))
        case ast.Call(ast.Name(name), arguments, []) if (name, len(arguments)) in _FUNCTIONS:
            return _FUNCTIONS[name, len(arguments)](*map(of, arguments))
    raise _Declined
