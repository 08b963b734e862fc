"""The parser of an elementwise expression. It gives a list of typed nodes, and none of its text reaches a source."""

import ast
import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tuner.lookup import did_you_mean

MAX_CHARACTERS = 5000

Kind = Literal["float", "integer", "bool"]
KIND_OF_DTYPE: dict[str, Kind] = {
    "float32": "float",
    "float16": "float",
    "int8": "integer",
    "uint8": "integer",
    "int32": "integer",
    "int64": "integer",
    "bool": "bool",
}


class Node(NamedTuple):
    """One value of an expression.

    Attributes:
        function: The function's name, or "literal", "input" or "inside". A cast's name is its dtype.
        kind: The kind of the value.
        operands: The positions of earlier nodes.
        value: A literal's value, or the number of the input that "input" and "inside" name.
    """

    function: str
    kind: Kind
    operands: tuple[int, ...] = ()
    value: float = 0


class Signature(NamedTuple):
    """What a function takes and gives. Without a `result`, it gives its operands' kind."""

    operands: int
    kinds: tuple[Kind, ...]
    result: Kind | None = None


_NUMBERS: tuple[Kind, ...] = ("float", "integer")
_ANY: tuple[Kind, ...] = (*_NUMBERS, "bool")
_OF_ONE_FLOAT = ("sqrt", "exp", "log", "erf", "tanh", "sigmoid", "softplus", "floor", "ceil", "round", "sin", "cos")
SIGNATURES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "min", "max"), Signature(2, _NUMBERS)),
    **dict.fromkeys(("neg", "abs"), Signature(1, _NUMBERS)),
    **dict.fromkeys(("lt", "le"), Signature(2, _NUMBERS, "bool")),
    **dict.fromkeys(_OF_ONE_FLOAT, Signature(1, ("float",))),
    **dict.fromkeys(("logical_and", "logical_or"), Signature(2, ("bool",))),
    **{dtype: Signature(1, _ANY, kind) for dtype, kind in KIND_OF_DTYPE.items()},
    "eq": Signature(2, _ANY, "bool"),
    "isnan": Signature(1, ("float",), "bool"),
    "logical_not": Signature(1, ("bool",)),
    "where": Signature(3, _ANY),
    "inside": Signature(1, _ANY, "bool"),
}
_INFIX: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_NAMED_LITERALS = {"inf": math.inf, "nan": math.nan}


@functools.lru_cache(maxsize=1024)
def parse(expression: str, dtypes: tuple[str, ...], dtype: str) -> tuple[Node, ...]:
    """Return the nodes that an expression needs, each after its operands. Raises ValueError.

    The last node is the result, in the kind of `dtype`. Storing it rounds it to half, or wraps it, as `dtype` needs.
    """
    if len(expression) > MAX_CHARACTERS:
        raise ValueError(f"expression: it is past the limit of {MAX_CHARACTERS:,} characters; split it")

    parser = _Parser(dtypes)
    try:
        result = parser.read_statements(ast.parse(expression.strip()).body)
    except SyntaxError as error:
        raise ValueError(f"expression: cannot read {expression!r:.80}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("expression: it is nested too deeply; name its parts, as in t0 = add(x0, x1); ...") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"expression: {error}") from None

    if parser.nodes[result].kind != KIND_OF_DTYPE[dtype]:
        result = parser.call(dtype, [result])
    return _only_needed(parser.nodes, result)


def needed_by(nodes: Sequence[Node], results: Sequence[int]) -> set[int]:
    """Return the positions of some nodes, and of all that they are computed from."""
    needed = set(results)
    for position in reversed(range(len(nodes))):
        if position in needed:
            needed.update(nodes[position].operands)
    return needed


def _only_needed(nodes: Sequence[Node], result: int) -> tuple[Node, ...]:
    moved = {old: new for new, old in enumerate(sorted(needed_by(nodes, [result])))}
    return tuple(nodes[old]._replace(operands=tuple(moved[each] for each in nodes[old].operands)) for old in moved)


class _Parser:
    """The nodes read so far. Each method returns a node's position, and equal nodes share one."""

    def __init__(self, dtypes: Sequence[str]) -> None:
        self.nodes: list[Node] = []
        self._positions: dict[str, int] = {}
        self._names = {name: self._literal(value) for name, value in _NAMED_LITERALS.items()}
        for number, dtype in enumerate(dtypes):
            self._names[f"x{number}"] = self._add(Node("input", KIND_OF_DTYPE[dtype], value=number))

    def read_statements(self, statements: Sequence[ast.stmt]) -> int:
        if not statements or not isinstance(statements[-1], ast.Expr):
            raise ValueError("it must end with the result, as in t0 = add(x0, x1); mul(t0, t0)")

        for statement in statements[:-1]:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name not in self._names:
                    self._names[name] = self._read(value)
                case _:
                    raise ValueError(f"{ast.unparse(statement)!r:.80} must give a value to a new name, as in t0 = x0")
        return self._read(statements[-1].value)

    def call(self, function: str, operands: list[int]) -> int:
        if function not in SIGNATURES:
            raise ValueError(f"unknown function {function!r}; {did_you_mean(function, SIGNATURES)}")
        signature = SIGNATURES[function]
        if len(operands) != signature.operands:
            raise ValueError(f"{function} takes {signature.operands} operands, not {len(operands)}")

        first = self.nodes[operands[0]]
        if function == "inside":
            if first.function != "input":
                raise ValueError("inside takes an input, as in inside(x0)")
            return self._add(Node("inside", "bool", value=first.value))
        if function == "where":
            if first.kind != "bool":
                raise ValueError("the condition of where must be a bool; compare it, or cast it with bool(...)")
            kind, choices = self._of_one_kind(function, operands[1:])
            return self._add(Node(function, kind, (operands[0], *choices)))

        kind, operands = self._of_one_kind(function, operands)
        last = self.nodes[operands[-1]]
        if function == "pow" and last.function == "literal" and last.value in (2, 3):  # Products are far quicker.
            square = self.call("mul", [operands[0], operands[0]])
            return square if last.value == 2 else self.call("mul", [square, operands[0]])
        return self._add(Node(function, signature.result or kind, tuple(operands)))

    def _read(self, tree: ast.expr) -> int:
        match tree:
            case ast.Constant(value=int() | float() as value):
                return self._literal(value)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
                return self._literal(-value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.call("neg", [self._read(operand)])
            case ast.Name(id=name):
                if name not in self._names:
                    raise ValueError(f"unknown name {name!r}; {did_you_mean(name, self._names)}")
                return self._names[name]
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _INFIX:
                return self.call(_INFIX[type(operator)], [self._read(left), self._read(right)])
            case ast.Call(func=ast.Name(id=function), args=operands, keywords=[]):
                return self.call(function, [self._read(operand) for operand in operands])
        raise ValueError(f"cannot use {ast.unparse(tree)!r:.80}; write calls, names, numbers and + - * /")

    def _of_one_kind(self, function: str, operands: list[int]) -> tuple[Kind, list[int]]:
        """Return the operands' kind, and the operands with integer literals made floats where those are needed."""
        accepted = SIGNATURES[function].kinds
        if accepted == ("float",) or any(self.nodes[each].kind == "float" for each in operands):
            operands = [self._as_float_if_literal(each) for each in operands]

        kinds = sorted({self.nodes[each].kind for each in operands})
        if len(kinds) > 1:
            raise ValueError(f"{function} cannot mix {kinds[0]}s and {kinds[1]}s; cast one, as in float32(x0)")
        if kinds[0] not in accepted:
            raise ValueError(f"{function} takes {'s or '.join(accepted)}s, not {kinds[0]}s; cast its operands")
        return kinds[0], operands

    def _as_float_if_literal(self, position: int) -> int:
        node = self.nodes[position]
        return self._literal(float(node.value)) if (node.function, node.kind) == ("literal", "integer") else position

    def _literal(self, value: float) -> int:
        if isinstance(value, bool):
            return self._add(Node("literal", "bool", value=value))
        if isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise ValueError("an integer does not fit in 64 bits; write it as a float")
            return self._add(Node("literal", "integer", value=value))
        with np.errstate(over="ignore"):
            return self._add(Node("literal", "float", value=float(np.float32(value))))

    def _add(self, node: Node) -> int:
        key = repr(node)  # The text tells -0.0 from 0.0.
        if key not in self._positions:
            self._positions[key] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[key]
