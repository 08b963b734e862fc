"""Arithmetic on named values, evaluated by simpleeval with bounds on time and memory."""

import ast
import functools
import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import simpleeval

from tuner.errors import InputError, unknown

MAX_CHARACTERS = 2000
MAX_BITS = 256
MAX_ITEMS = 100_000
# A rule or a size is evaluated for many configs, and a list of values once.
MAX_STEPS = 5000
MAX_LIST_STEPS = 1_000_000
_EVALUATING = threading.RLock()


def ceil_div(numerator: int, denominator: int) -> int:
    """Return `numerator` divided by `denominator`, rounded up. `ceil_div(10, 4)` is 3."""
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `value`. `round_up(10, 4)` is 12."""
    return ceil_div(value, multiple) * multiple


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError(f"a number has more than {MAX_BITS} bits")
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    return value


def _on_numbers(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Keep an operator from its other meanings: `"x" * n` and `"%9999999d" % 1` can fill memory."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError(f"arithmetic needs numbers, not {type(left).__name__} and {type(right).__name__}")
        if function in (operator.pow, operator.lshift) and right > MAX_BITS:
            raise OverflowError(f"an exponent or shift is above {MAX_BITS}")
        return _bounded(function(left, right))

    return apply


def _add(left: Any, right: Any) -> Any:
    return left + right if isinstance(left, list) and isinstance(right, list) else _plus(left, right)


def _range(*limits: int) -> list[int]:
    if len(values := range(*limits)) > MAX_ITEMS:
        raise OverflowError(f"a range has more than {MAX_ITEMS:,} items")
    return list(values)


_plus = _on_numbers(operator.add)
_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _add,
    ast.Mult: _on_numbers(operator.mul),
    ast.Mod: _on_numbers(operator.mod),
    ast.Pow: _on_numbers(operator.pow),
    ast.LShift: _on_numbers(operator.lshift),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": _on_numbers(ceil_div),
    "round_up": _on_numbers(round_up),
    "pow": _on_numbers(operator.pow),
    "int": lambda value: _bounded(int(value)),
    "round": lambda value: _bounded(round(value)),
    "list": lambda values: list(values),
    "range": _range,
    **{function.__name__: function for function in (min, max, abs, len, float)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "log2", "sqrt", "gcd")},
}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.List, ast.Tuple, ast.Subscript, ast.ListComp, ast.comprehension),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """An evaluator that charges for each node and item, so that no nesting can take unbounded time or memory."""

    steps_left = 0

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.steps_left -= 1
        if isinstance(value, str):
            self.steps_left -= len(value)
        elif isinstance(value, list | tuple):
            self.steps_left -= len(value)
            if any(isinstance(item, list | tuple) for item in value):
                raise TypeError("lists cannot be nested")
        if self.steps_left < 0:
            raise OverflowError("it takes too many steps")
        return value


class Expression:
    """A parsed expression. It can have no attributes, imports, lambdas or functions but those listed here."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"an expression of {len(text):,} characters is past the limit of {MAX_CHARACTERS:,}")
        self.text = " ".join(text.splitlines()).strip()
        try:
            self.tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            hint = "; write `and`, `or` and `not` as in Python" if {"&", "|", "!"} & set(text) else ""
            raise InputError(f"{self.text!r} is not an expression{hint}") from None
        self.names = self._free_names()
        self._evaluator = _Evaluator(operators=_OPERATORS, functions=dict(_FUNCTIONS))

    def _free_names(self) -> frozenset[str]:
        """Return the names that need values, after refusing any syntax or function that is not allowed."""
        nodes = list(ast.walk(self.tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if not isinstance(node, _SYNTAX):
                raise InputError(f"{self.text!r}: {type(node).__name__} syntax is not allowed in an expression")
        for function in called:
            if (name := ast.unparse(function)) not in _FUNCTIONS:
                raise InputError(f"{self.text!r}: {unknown('function', name, _FUNCTIONS)}")
        names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        return frozenset(node.id for node in names) - bound

    def require(self, known: Iterable[str]) -> None:
        """Refuse the expression if it uses any other name."""
        known = list(known)
        if strangers := self.names.difference(known):
            raise InputError(f"{self.text!r}: {unknown('name', min(strangers), known)}")

    def __call__(self, values: Mapping[str, Any], max_steps: int = MAX_STEPS) -> Any:
        """Evaluate it. ZeroDivisionError is raised as it is, since that may concern one config alone."""
        try:
            with _EVALUATING:  # Parsed expressions are shared, and an evaluator holds one call's values.
                self._evaluator.names, self._evaluator.steps_left = values, max_steps
                return self._evaluator.eval(self.text, previously_parsed=self.tree)
        except ZeroDivisionError:
            raise
        except (simpleeval.InvalidExpression, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as e:
            self.require(values)
            raise InputError(f"{self.text!r} cannot be evaluated: {e}") from None


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    return Expression(text)
