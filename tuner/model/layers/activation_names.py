"""Recognising a named activation behind another spelling, by algebra.

Exporters spell hard_swish, say, as `x * clip(x + 3, 0, 6) / 6` and in several other ways. Each spelling is multiplied
out into a sum of terms, and gets a name only where its terms are the named activation's. No values are sampled, so a
bound of 1e-10 or of 1e30 is as visible as any other.
"""

import functools
import itertools
import math
from typing import Any

from tuner.lookup import ACTIVATIONS, parse_activation

# A term is its factors and a coefficient. A factor is ("x",), or a function's name, a sum, and any bounds.
Term = tuple[tuple[Any, ...], float]
Terms = tuple[Term, ...]

# No named activation has more terms, nor a coefficient that is further from 1 than this factor. Past that, float32
# may overflow or underflow on the way, so that algebra no longer says what is computed.
_MOST_TERMS, _WIDEST_COEFFICIENT = 4, 1e3
# The activations with constants such as 1/6 and 1/sqrt(2), which exporters round to six or seven digits.
_ROUNDED = ("hard_swish", "gelu", "gelu_tanh")
_ROUNDED_RTOL, _EXACT_RTOL = 1e-6, 1e-12


class _NoName(Exception):
    """The expression has a part that no named activation has."""


def with_name(expression: str) -> str:
    """Return the name of the activation that an expression spells, or else the expression."""
    try:
        terms = _terms_of(expression)
    except _NoName:
        return expression

    for name in ("none", "tanh", *ACTIVATIONS):
        if _is_same(terms, _terms_of(name), _ROUNDED_RTOL if name in _ROUNDED else _EXACT_RTOL):
            return name
    return expression


@functools.lru_cache(maxsize=256)
def _terms_of(expression: str) -> Terms:
    return _expand(parse_activation(expression), _single("x"))


def _expand(tree: Any, x: Terms) -> Terms:
    """Multiply out an activation's tree, whose argument is `x`."""
    if not isinstance(tree, tuple):
        return x if tree == "x" else _sum([((), float(tree))])

    name, first = tree[0], _expand(tree[1], x)
    if name in ACTIVATIONS:
        return _expand(parse_activation(ACTIVATIONS[name], finds_names=False), first)
    if name in ("max", "min", "clip"):
        return _clamped(first, *_bounds(name, tree[2:]))
    if name == "**":
        return functools.reduce(_product, [first] * int(tree[2]))
    if len(tree) == 2:
        return _scaled(first, -1) if name == "-" else _single(name, first)

    second = _expand(tree[2], x)
    if name == "/":
        return _scaled(first, 1 / tree[2]) if isinstance(tree[2], float) else _product(first, _single("1/", second))
    if name == "*":
        return _product(first, second)
    if name in ("+", "-"):
        return _sum([*first, *_scaled(second, 1 if name == "+" else -1)])
    raise _NoName


def _single(*factor: Any) -> Terms:
    return (((factor,), 1.0),)


def _sum(terms: list[Term]) -> Terms:
    """Put terms in one order. Like terms are never merged: in floats, (x + c) - c is a way to round x."""
    terms = [(factors, coefficient) for factors, coefficient in terms if factors or coefficient]
    is_moderate = all(1 / _WIDEST_COEFFICIENT < abs(coefficient) < _WIDEST_COEFFICIENT for _, coefficient in terms)
    if not is_moderate or len(terms) > _MOST_TERMS or len(dict(terms)) < len(terms):
        raise _NoName
    return tuple(sorted(terms, key=lambda term: repr(term[0])))


def _scaled(terms: Terms, factor: float) -> Terms:
    return _sum([(factors, coefficient * factor) for factors, coefficient in terms])


def _product(left: Terms, right: Terms) -> Terms:
    pairs = itertools.product(left, right)
    return _sum([(tuple(sorted(one[0] + other[0], key=repr)), one[1] * other[1]) for one, other in pairs])


def _bounds(name: str, limits: tuple[Any, ...]) -> tuple[float, float]:
    if not all(isinstance(limit, float) for limit in limits):
        raise _NoName
    low = -math.inf if name == "min" else limits[0]
    high = math.inf if name == "max" else limits[-1]
    return min(low, high), high


def _clamped(terms: Terms, low: float, high: float) -> Terms:
    """Clamp a sum. Its leading coefficient moves outside, and a clamp of a clamp becomes one."""
    leading = next((coefficient for factors, coefficient in terms if factors), None)
    if leading is None:
        raise _NoName
    terms = _sum([(factors, coefficient / leading) for factors, coefficient in terms])
    low, high = sorted((low / leading, high / leading))

    match terms:
        case (((("clamp", inner, inner_low, inner_high),), _),):
            terms = inner
            low, high = (min(max(bound, low), high) for bound in (inner_low, inner_high))
    return _scaled(_single("clamp", terms, low, high), leading)


def _is_same(one: Any, other: Any, rtol: float) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(_is_same(a, b, rtol) for a, b in zip(one, other, strict=True))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=rtol)
    return bool(one == other)
