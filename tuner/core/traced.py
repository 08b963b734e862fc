"""A number that records its arithmetic, so that ordinary code which works with sizes yields their formulas."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Trace:
    """What some code did with traced numbers, as expressions. Each dict is an ordered set.

    Attributes:
        conditions: The comparisons that it made, each written so that it held. Wherever they all hold, the code takes
            the same path.
        conversions: The numbers that it turned into plain ones, as `np.int32(n)` does.
        has_leaked: Whether it hashed a number or wrote it as text, and so may have decided by it without a comparison.
    """

    conditions: dict[str, None] = field(default_factory=dict)
    conversions: dict[str, None] = field(default_factory=dict)
    has_leaked: bool = False

    def decide(self, holds: bool, condition: str) -> bool:
        """Note how a condition came out, and return that."""
        self.conditions[condition if holds else f"not ({condition})"] = None
        return holds


def _operand(value: Any) -> tuple[Any, str] | None:
    """Return a number's plain value and its expression, or None for what is no number."""
    if isinstance(value, Traced):
        return value.value, value.text
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, int | float) and math.isfinite(plain):
        return plain, f"({plain!r})" if plain < 0 else repr(plain)
    return None


def _arithmetic(function: Callable[[Any, Any], Any], sign: str) -> tuple[Any, Any]:
    """Return an operator's method, and its reflected one."""

    def apply(trace: Trace, left: Any, right: Any) -> Any:
        one, other = _operand(left), _operand(right)
        if one is None or other is None:
            return NotImplemented
        return Traced(function(one[0], other[0]), f"({one[1]} {sign} {other[1]})", trace)

    return lambda self, other: apply(self.trace, self, other), lambda self, other: apply(self.trace, other, self)


def _comparison(function: Callable[[Any, Any], bool], sign: str) -> Any:
    def compare(self: "Traced", given: Any) -> Any:
        if isinstance(given, float) and not math.isfinite(given):
            return function(self.value, given)
        if (other := _operand(given)) is None:
            return NotImplemented
        return self.trace.decide(function(self.value, other[0]), f"{self.text} {sign} {other[1]}")

    return compare


def _unary(function: Callable[[Any], Any], form: str) -> Any:
    return lambda self: Traced(function(self.value), form.format(self.text), self.trace)


class Traced:
    """A number with the expression that gives it. Comparisons give plain truth values, and are noted in `trace`.

    It is no subclass of int, so that code can only get at its value by a conversion, which is noted too.
    """

    __array_ufunc__ = None  # numpy's numbers then leave arithmetic to this class.

    def __init__(self, value: float, text: str, trace: Trace) -> None:
        self.value = value
        self.text = text
        self.trace = trace

    __add__, __radd__ = _arithmetic(operator.add, "+")
    __sub__, __rsub__ = _arithmetic(operator.sub, "-")
    __mul__, __rmul__ = _arithmetic(operator.mul, "*")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, "/")
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, "//")
    __mod__, __rmod__ = _arithmetic(operator.mod, "%")
    __pow__, __rpow__ = _arithmetic(operator.pow, "**")
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, "<<")
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, ">>")
    __and__, __rand__ = _arithmetic(operator.and_, "&")
    __or__, __ror__ = _arithmetic(operator.or_, "|")
    __xor__, __rxor__ = _arithmetic(operator.xor, "^")

    __neg__ = _unary(operator.neg, "(-{})")
    __pos__ = _unary(operator.pos, "{}")
    __invert__ = _unary(operator.invert, "(~{})")
    __abs__ = _unary(abs, "abs({})")
    __ceil__ = _unary(math.ceil, "ceil({})")
    __floor__ = _unary(math.floor, "floor({})")
    __trunc__ = _unary(math.trunc, "int({})")
    __round__ = _unary(round, "round({})")

    __eq__ = _comparison(operator.eq, "==")
    __ne__ = _comparison(operator.ne, "!=")
    __lt__ = _comparison(operator.lt, "<")
    __le__ = _comparison(operator.le, "<=")
    __gt__ = _comparison(operator.gt, ">")
    __ge__ = _comparison(operator.ge, ">=")

    def __hash__(self) -> int:
        """Hash by identity, so that a cache neither answers with plain numbers nor hands traced ones to others."""
        self.trace.has_leaked = True
        return object.__hash__(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self.trace.decide(self.value != 0, f"{self.text} != 0")

    def bit_length(self) -> int:
        """Return the number of its bits, by comparisons that are noted."""
        bits = operator.index(self.value).bit_length()  # type: ignore[arg-type]
        self.trace.decide(True, f"{(1 << bits) // 2} <= abs({self.text}) < {1 << bits}")
        return bits

    def __index__(self) -> int:
        self.trace.conversions[self.text] = None
        return operator.index(self.value)  # type: ignore[arg-type]

    def __int__(self) -> int:
        self.trace.conversions[self.text if isinstance(self.value, int) else f"int({self.text})"] = None
        return int(self.value)

    def __float__(self) -> float:
        self.trace.conversions[self.text] = None
        return float(self.value)

    def __format__(self, form: str) -> str:
        self.trace.has_leaked = True
        return format(self.value, form)

    def __repr__(self) -> str:
        self.trace.has_leaked = True
        return repr(self.value)
