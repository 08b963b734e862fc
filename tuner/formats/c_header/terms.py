"""Expressions as the terms that arithmetic.h.jinja evaluates, with Python's meaning.

A term is an operator and the numbers of its operands' terms. What names no ranged size is worked out here, so a header
holds only numbers, and never an expression's text.
"""

import ast
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import parse
from tuner.errors import InputError

_MAX_WHOLE = 2**63 - 1  # of a long long

_BINARY = {
    **{ast.Add: "ADD", ast.Sub: "SUBTRACT", ast.Mult: "MULTIPLY", ast.Pow: "POWER"},
    **{ast.Div: "DIVIDE", ast.FloorDiv: "FLOOR_DIVIDE", ast.Mod: "MODULO"},
    **{ast.LShift: "SHIFT_LEFT", ast.RShift: "SHIFT_RIGHT"},
    **{ast.BitAnd: "BIT_AND", ast.BitOr: "BIT_OR", ast.BitXor: "BIT_XOR"},
}
_COMPARISONS = {
    **{ast.Eq: "EQUAL", ast.NotEq: "NOT_EQUAL", ast.Lt: "LESS", ast.LtE: "LESS_EQUAL"},
    **{ast.Gt: "GREATER", ast.GtE: "GREATER_EQUAL"},
}
_UNARY = {ast.USub: "NEGATE", ast.Not: "NOT", ast.Invert: "INVERT"}
_FUNCTIONS_OF_ONE = ("abs", "int", "float", "round", "ceil", "floor", "log2", "sqrt")

_GIVE_REALS = ("REAL", "DIVIDE", "FLOAT", "LOG2", "SQRT")
_GIVE_WHOLES = (*_COMPARISONS.values(), "NOT", "INT", "ROUND", "CEIL", "FLOOR")


class Term(NamedTuple):
    """A tuned_term. `value` is a constant's, as C writes it, or the number of a size."""

    operator: str
    operands: tuple[int, ...] = ()
    value: str = "0"


class Terms:
    """A header's terms. Each is written once, however many expressions have it."""

    def __init__(self) -> None:
        self._numbers: dict[Term, int] = {}
        self._reals: set[int] = set()  # The terms that may give a float.
        self.listed: list[Term] = []
        self.needs_math_library = False

    def add(self, text: str, sizes: Sequence[str], values: Mapping[str, Any]) -> int:
        """Return the number of an expression's term. Raise InputError where C cannot evaluate it."""
        expression = parse(text)
        expression.require([*sizes, *values])
        return _Translator(self, sizes, values).term(expression.tree)

    def all_of(self, numbers: Sequence[int]) -> int:
        """Return the term that holds where all of some terms do."""
        return self.joined("AND", numbers) if numbers else self.constant(1)

    def joined(self, operator: str, numbers: Sequence[int]) -> int:
        return functools.reduce(lambda left, right: self.apply(operator, left, right), numbers)

    def constant(self, value: Any) -> int:
        if isinstance(value, int) and abs(value) <= _MAX_WHOLE:
            return self.number_of(Term("WHOLE", value=str(int(value))))
        if isinstance(value, float) and math.isfinite(value):
            return self.number_of(Term("REAL", value=repr(float(value))))
        raise InputError(f"C cannot work with {value!r:.60}; it has 64-bit integers and doubles")

    def apply(self, operator: str, *operands: int) -> int:
        return self.number_of(Term(operator, operands))

    def number_of(self, term: Term) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.listed)
            self.listed.append(term)
            self._note_type(term)
        return self._numbers[term]

    def _note_type(self, term: Term) -> None:
        """Note whether a new term may give a float, and whether it takes a function of the math library."""
        has_real = not self._reals.isdisjoint(term.operands)
        is_real = term.operator in _GIVE_REALS or (has_real and term.operator not in _GIVE_WHOLES)
        self.needs_math_library |= term.operator in ("LOG2", "SQRT")

        if term.operator == "POWER":
            base, exponent = (self.listed[operand] for operand in term.operands)
            may_be_negative = exponent.operator != "WHOLE" or int(exponent.value) < 0
            is_halving = base == Term("WHOLE", value="2")  # That is exact without the library.
            is_real |= may_be_negative
            self.needs_math_library |= has_real or (may_be_negative and not is_halving)

        if is_real:
            self._reals.add(self._numbers[term])


class _Translator:
    """The translator of one expression's syntax tree."""

    def __init__(self, terms: Terms, sizes: Sequence[str], values: Mapping[str, Any]) -> None:
        self._terms = terms
        self._sizes = list(sizes)
        self._values = values

    def term(self, node: ast.expr) -> int:
        terms = self._terms
        if self._is_fixed(node):
            try:
                value = self._value(node)
            except (ZeroDivisionError, InputError):  # It may be in a branch that is never taken.
                return terms.apply("NO_VALUE")
            return terms.constant(value)

        match node:
            case ast.Name(name):
                return terms.number_of(Term("SIZE", value=str(self._sizes.index(name))))
            case ast.BinOp(left, operator, right) if type(operator) in _BINARY:
                return terms.apply(_BINARY[type(operator)], self.term(left), self.term(right))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.term(operand)
            case ast.UnaryOp(operator, operand):
                return terms.apply(_UNARY[type(operator)], self.term(operand))
            case ast.BoolOp(operator, operands):
                return terms.joined("AND" if isinstance(operator, ast.And) else "OR", list(map(self.term, operands)))
            case ast.IfExp(test, where_true, where_false) if self._is_fixed(test):
                return self._fixed_choice(test, where_true, where_false)
            case ast.IfExp(test, where_true, where_false):
                return terms.apply("IF", self.term(test), self.term(where_true), self.term(where_false))
            case ast.Compare(left, operators, others):
                links = zip([left, *others], operators, others, strict=False)
                return terms.all_of([self._comparison(*link) for link in links])
            case ast.Subscript(listed, index):
                return self._item(self._items(listed), self.term(index))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(node, name, arguments)
        raise _beyond_c(node)

    def _fixed_choice(self, test: ast.expr, where_true: ast.expr, where_false: ast.expr) -> int:
        """Return the term of the one branch that every size takes. The test may be text, which C has no term for."""
        try:
            is_true = self._value(test)
        except (ZeroDivisionError, InputError):
            return self._terms.apply("NO_VALUE")
        return self.term(where_true if is_true else where_false)

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> int:
        terms = self._terms
        if type(operator) in _COMPARISONS:
            return terms.apply(_COMPARISONS[type(operator)], self.term(left), self.term(right))
        if not isinstance(operator, ast.In | ast.NotIn):
            raise _beyond_c(ast.Compare(left, [operator], [right]))

        sought = self.term(left)
        is_absent = terms.all_of([terms.apply("NOT_EQUAL", sought, item) for item in self._items(right)])
        return is_absent if isinstance(operator, ast.NotIn) else terms.apply("NOT", is_absent)

    def _item(self, items: Sequence[int], index: int) -> int:
        """Return a chain of conditions that picks a list's item. A negative index counts from the end."""
        terms = self._terms
        chosen = terms.apply("NO_VALUE")
        for place in range(-len(items), len(items)):
            chosen = terms.apply("IF", terms.apply("EQUAL", index, terms.constant(place)), items[place], chosen)
        return chosen

    def _call(self, node: ast.expr, name: str, arguments: Sequence[ast.expr]) -> int:
        terms = self._terms
        match name, arguments:
            case "len", [listed]:
                return terms.constant(len(self._items(listed)))
            case "min" | "max", [listed]:
                return terms.joined(name.upper(), self._items(listed))
            case "min" | "max", _:
                return terms.joined(name.upper(), list(map(self.term, arguments)))
            case "gcd", _:
                return terms.joined("GCD", [terms.constant(0), *map(self.term, arguments)])
            case "pow", [base, exponent]:
                return terms.apply("POWER", self.term(base), self.term(exponent))
            case "ceil_div", [value, step]:
                return self._ceil_div(value, step)
            case "round_up", [value, step]:
                return terms.apply("MULTIPLY", self._ceil_div(value, step), self.term(step))
            case _, [operand] if name in _FUNCTIONS_OF_ONE:
                return terms.apply(name.upper(), self.term(operand))
        raise _beyond_c(node)

    def _ceil_div(self, value: ast.expr, step: ast.expr) -> int:
        apply = self._terms.apply
        return apply("NEGATE", apply("FLOOR_DIVIDE", apply("NEGATE", self.term(value)), self.term(step)))

    def _items(self, node: ast.expr) -> list[int]:
        """Return the terms of a list's items. Its length may not follow a size."""
        if isinstance(node, ast.List | ast.Tuple):
            return list(map(self.term, node.elts))
        if self._is_fixed(node) and isinstance(items := self._value(node), list | tuple):
            return list(map(self._terms.constant, items))
        raise _beyond_c(node)

    def _is_fixed(self, node: ast.expr) -> bool:
        return parse(ast.unparse(node)).names.isdisjoint(self._sizes)

    def _value(self, node: ast.expr) -> Any:
        return parse(ast.unparse(node))(self._values)


def _beyond_c(node: ast.expr) -> InputError:
    return InputError(f"C cannot work out {ast.unparse(node)!r}; use numbers, and lists of a fixed length")
