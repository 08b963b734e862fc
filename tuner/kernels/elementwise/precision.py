"""What each node of an expression needs of a kernel: how many bits, and how exact a rounding."""

from collections.abc import Sequence

import numpy as np

from tuner.kernels.elementwise.expression import Node, needed_by
from tuner.kernels.elementwise.reference import INEXACT

# The functions that can turn a float's last bit into a whole step.
_STEPS = ("floor", "ceil", "round", "eq", "lt", "le", "bool", "int8", "uint8", "int32", "int64")
# Integer literals below this count as equally large, so that their values do not change the program.
_SMALL_LITERAL = 2**12
_BEYOND_INT64 = 2**63


def correctly_rounded(nodes: Sequence[Node]) -> set[int]:
    """Return the quotients and roots that lead to a step. OpenCL lets the others be off by up to 3 last bits."""
    steps = [position for position, node in enumerate(nodes) if node.function in _STEPS]
    before_steps = needed_by(nodes, steps)
    return {at for at in before_steps if nodes[at].kind == "float" and nodes[at].function in ("div", "sqrt")}


def approximated(nodes: Sequence[Node]) -> list[int]:
    """Return the nodes whose last bits may differ between devices."""
    exact = correctly_rounded(nodes)
    return [
        at for at, node in enumerate(nodes) if node.kind == "float" and node.function in INEXACT and at not in exact
    ]


def value_types(nodes: Sequence[Node], dtypes: Sequence[str]) -> list[str]:
    """Return the C type of each node: float, bool, long, or int for an integer that is certain to fit."""
    bounds: list[int] = []
    types = []
    for node in nodes:
        bound = _bound(node, [bounds[each] for each in node.operands], dtypes) if node.kind == "integer" else 1
        bounds.append(min(bound, _BEYOND_INT64))

        if node.kind != "integer":
            types.append(str(node.kind))
        elif node.function == "input":
            types.append("long" if dtypes[int(node.value)] == "int64" else "int")
        elif node.function in ("int8", "uint8", "int32"):
            types.append("int")
        elif node.function in ("min", "max", "where"):
            types.append("long" if any(types[each] == "long" for each in node.operands) else "int")
        else:
            types.append("int" if bound < 2**31 else "long")
    return types


def _bound(node: Node, operands: Sequence[int], dtypes: Sequence[str]) -> int:
    """Return the largest absolute value that an integer node can have, given its operands'."""
    match node.function:
        case "literal":
            return max(_SMALL_LITERAL, abs(int(node.value)))
        case "input":
            return _largest(dtypes[int(node.value)])
        case "int8" | "uint8" | "int32" | "int64":
            return _largest(node.function)
        case "add" | "sub":
            return operands[0] + operands[1]
        case "mul":
            return operands[0] * operands[1]
        case "pow":
            return _BEYOND_INT64
    return max(operands)


def _largest(dtype: str) -> int:
    limits = np.iinfo(np.dtype(dtype))
    return int(max(-limits.min, limits.max))
