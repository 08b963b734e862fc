"""Reading what a softmax is given as `scale · product + mask`, and what becomes of its result."""

import dataclasses
import functools
import operator
from typing import NamedTuple

import numpy as np

from tuner.model.lowering.builder import StepBuilder
from tuner.model.lowering.values import FLOATS, Call, Expression, Number, Value, number, where
from tuner.model.lowering.views import View

# Adding a number that is this low leaves nothing of a score in float32, just as if it had replaced the score.
_ABSORBING = -1e30
# GPT-2's mask. Beside a key that is not hidden, one with this score has no weight.
_HIDING = -1e4
_LOWEST = float(np.finfo(np.float32).min)


class Scores(NamedTuple):
    """The expression `scale * product + sum(masks)`, in which `product` shows the result of a product."""

    product: View
    scale: float = 1.0
    masks: tuple[Value, ...] = ()


def read_scores(builder: StepBuilder, x: Value) -> Scores | None:
    """Return the parts of a softmax's input, or None where it has another form."""
    x = _without_casts(x)
    return _scores(builder, _with_lowest_fill(builder, x) if _is_call(x, "where") else x)


def _with_lowest_fill(builder: StepBuilder, choice: Value) -> Value:
    """Return a last choice between scores and a low number with the lowest number instead, where that changes nothing.

    Where one number replaces all that is hidden, only a row that is wholly hidden depends on it: that is uniform.
    An earlier mask, though, may take the scores that are kept down to that number, or below it.
    """
    condition, *branches = _arguments(choice)
    if any(scores.masks for each in branches if (scores := _scores(builder, each))):
        return choice
    lowest = [number(_LOWEST, choice.dtype) if _ABSORBING < _number(each) <= _HIDING else each for each in branches]
    return where(condition, *lowest).broadcast(choice.shape)


def _scores(builder: StepBuilder, x: Value) -> Scores | None:
    x = _without_casts(x)
    if isinstance(x.expression, View):
        if x.expression.tensor in builder.products:
            return Scores(x.expression)
        source = builder.source_of(x)
        return _scores(builder, source) if source else None

    factor, scaled = without_factor(x)
    if scaled is not x:
        inner = _scores(builder, scaled)
        return inner and Scores(inner.product, inner.scale * factor, tuple(_times(m, factor) for m in inner.masks))

    if _is_call(x, "add") or _is_call(x, "sub"):
        left, right = _arguments(x)
        if inner := _scores(builder, left):
            return inner._replace(masks=(*inner.masks, right if _is_call(x, "add") else _times(right, -1)))
        if _is_call(x, "add") and (inner := _scores(builder, right)):
            return inner._replace(masks=(*inner.masks, left))
    return _chosen_scores(builder, x) if _is_call(x, "where") else None


def _chosen_scores(builder: StepBuilder, x: Value) -> Scores | None:
    """Read a choice between scores and a number that hides them."""
    condition, if_true, if_false = _arguments(x)
    hides_if_true = _number(if_true) <= _ABSORBING
    kept, fill = (if_false, if_true) if hides_if_true else (if_true, if_false)
    inner = _scores(builder, kept) if _number(fill) <= _ABSORBING else None
    if inner is None:
        return None

    added = functools.reduce(operator.add, inner.masks) if inner.masks else number(0, x.dtype)
    branches = (fill, added) if hides_if_true else (added, fill)
    return inner._replace(masks=(where(dataclasses.replace(condition, dtype="bool"), *branches),))


def read_weights(builder: StepBuilder, weights: Value) -> View | None:
    """Return the view of a softmax's result that a value is, or None. NaNs may have been replaced by zeros."""
    weights = _without_casts(weights)
    if isinstance(weights.expression, View):
        if weights.expression.tensor in builder.softmaxes:
            return weights.expression
        source = builder.source_of(weights)
        return read_weights(builder, source) if source else None

    if _is_call(weights, "where"):
        condition, zero, guarded = _arguments(weights)
        if condition.expression == Call("isnan", (guarded.expression,)) and _number(zero) == 0:
            return read_weights(builder, guarded)
    return None


def without_factor(x: Value) -> tuple[float, Value]:
    """Return the number by which a value's last step multiplies, and what it multiplies; or else 1 and the value."""
    if _is_call(x, "mul") or _is_call(x, "div"):
        left, right = _arguments(x)
        if 0 < _number(right) < np.inf:
            return (_number(right) if _is_call(x, "mul") else 1 / _number(right)), left
        if 0 < _number(left) < np.inf and _is_call(x, "mul"):
            return _number(left), right
    return 1.0, x


def _times(mask: Value, factor: float) -> Value:
    return mask if factor == 1 else mask * factor


def _without_casts(x: Value) -> Value:
    """Return a float without the casts that only round it."""
    while any(_is_call(x, dtype) for dtype in FLOATS) and _is_float(_arguments(x)[0].expression):
        (x,) = _arguments(x)
    return x


def _is_float(expression: Expression) -> bool:
    if isinstance(expression, Call):
        is_arithmetic = expression.function in ("add", "sub", "mul", "div", "where")
        return expression.function in FLOATS or (is_arithmetic and _is_float(expression.arguments[-1]))
    if isinstance(expression, View):
        return expression.tensor.dtype in FLOATS
    return isinstance(expression.value, float)


def _is_call(x: Value, function: str) -> bool:
    return isinstance(x.expression, Call) and x.expression.function == function


def _arguments(x: Value) -> list[Value]:
    assert isinstance(x.expression, Call)
    return [dataclasses.replace(x, expression=each) for each in x.expression.arguments]


def _number(x: Value) -> float:
    """Return the number that a value is, or NaN, which fails every comparison."""
    return x.expression.value if isinstance(x.expression, Number) else np.nan
