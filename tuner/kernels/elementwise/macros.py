"""The macros and arguments that make elementwise.cl compute one problem. That file explains each macro."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.core.fields import stored_dtype
from tuner.core.plan import ELEMENT_TYPES
from tuner.kernels.elementwise.axes import Axes, Axis, axes_of, can_join_rows
from tuner.kernels.elementwise.definition import Elementwise
from tuner.kernels.elementwise.expression import KIND_OF_DTYPE, Node
from tuner.kernels.elementwise.precision import correctly_rounded, value_types

# OpenCL 1.2 promises 1,024 bytes of arguments. These many of up to 8 bytes fit, beside the kernel's own.
_MAX_ARGUMENTS = 120
# A tile's rows are unrolled while that makes no more than this many nodes, which bounds the time of a build.
_MAX_UNROLLED_NODES = 128
_LITERAL_TYPES: dict[str, Any] = {"float": np.float32, "int": np.int32, "long": np.int64}


class Arguments:
    """A launch's buffers and numbers. Numbers are passed as arguments, so that problems share a program."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.declarations: list[str] = []

    def add_buffer(self, name: str, dtype: str, qualifier: str = "") -> None:
        self.values.append(name)
        self.declarations.append(f"{qualifier} global {ELEMENT_TYPES[stored_dtype(dtype)]} *restrict {name}".strip())

    def number(self, name: str, value: float, c_type: str = "int") -> str:
        """Return C for a number: a new argument, or a constant where there is no room for one."""
        typed = _LITERAL_TYPES[c_type](value)
        if len(self.values) < _MAX_ARGUMENTS and math.isfinite(value):
            self.values.append(typed)
            self.declarations.append(f"{c_type} {name}")
            return name
        bits = int(typed.view(f"u{typed.itemsize}"))
        return f"as_{c_type}({bits:#x}{'ul' if c_type == 'long' else 'u'})"


def macros_and_arguments(p: Elementwise, lanes: int, is_tiled: bool) -> tuple[dict[str, Any], list[Any]]:
    axes = axes_of(p)
    numbers = sorted({int(node.value) for node in p.nodes if node.function in ("input", "inside")})

    arguments = Arguments()
    for number in numbers:
        arguments.add_buffer(f"x{number}", p.dtypes[number], "const")
    arguments.add_buffer("y", p.dtype)

    macros = _output_macros(p, axes, lanes, is_tiled, arguments)
    for number in numbers:
        own = _index_macros(p, axes, number, lanes, is_tiled, arguments)
        own |= _window_macros(axes, number, lanes, bool(own["TRANSPOSED"]), arguments)
        macros |= {f"x{number}_{name}": value for name, value in own.items()}
    macros["EACH_INPUT(DO)"] = " ".join(f"DO(x{number})" for number in numbers)
    macros["EXPRESSION"] = _statements(p, arguments)
    macros["PARAMETERS"] = ", ".join(arguments.declarations)
    return macros, arguments.values


def _output_macros(p: Elementwise, axes: Axes, lanes: int, is_tiled: bool, arguments: Arguments) -> dict[str, Any]:
    # As a constant, a size below one vector makes its partial accesses quick.
    has_few_columns = axes.columns.size < lanes
    has_few_rows = is_tiled and axes.rows.size < lanes

    plane_sizes = [arguments.number(f"size{at}", axis.size) for at, axis in enumerate(axes.planes)]
    output_strides = [axis.output_stride for axis in axes.planes]
    is_unrolled = lanes <= 4 or lanes * len(p.nodes) <= _MAX_UNROLLED_NODES
    return {
        "VEC": lanes,
        "HALF": "float16" in (*p.dtypes, p.dtype),
        "TILE_ROWS": lanes if is_tiled else 1,
        "UNROLLED_ROWS": lanes if is_tiled and is_unrolled else 1,
        "COLUMNS": axes.columns.size if has_few_columns else arguments.number("columns", axes.columns.size),
        "ROWS": axes.rows.size if has_few_rows else arguments.number("rows", axes.rows.size),
        "FEW_COLUMNS": has_few_columns,
        "FEW_ROWS": has_few_rows,
        "JOINS_ROWS": is_tiled and can_join_rows(p, lanes),
        **{f"USES_{stored_dtype(dtype)}": True for dtype in sorted({*p.dtypes, p.dtype})},
        "RAGGED": axes.columns.size % lanes != 0,
        "PLANE_AXES": len(axes.planes),
        "PLANE_SIZES": ", ".join([*plane_sizes, "1"]),
        "y_TYPE": stored_dtype(p.dtype),
        "y_START": " + ".join(["0", *_plane_terms("y", output_strides, arguments)]),
        "y_ROW_STRIDE": arguments.number("y_row_stride", axes.rows.output_stride),
        **p.slice_macros,
    }


def _index_macros(
    p: Elementwise, axes: Axes, number: int, lanes: int, is_tiled: bool, arguments: Arguments
) -> dict[str, Any]:
    def stride(name: str, value: int) -> str | int:
        # As a constant, a short stride lets the compiler read whole vectors and shuffle them.
        return value if abs(value) <= 4 else arguments.number(f"x{number}_{name}", value)

    offset = p.inputs[number].offset
    plane_strides = [axis.strides[number] for axis in axes.planes]
    start = [arguments.number(f"x{number}_offset", offset), *_plane_terms(f"x{number}", plane_strides, arguments)]

    is_transposed = is_tiled and number in axes.transposed
    along, across = (axes.rows, axes.columns) if is_transposed else (axes.columns, axes.rows)
    if along.strides[number] == 1:
        is_aligned = all(each % lanes == 0 for each in (offset, across.strides[number], *plane_strides))
        access = "ALIGNED" if is_aligned else "CONTIGUOUS"
    else:
        access = "STRIDED" if along.strides[number] else "BROADCAST"

    return {
        "TYPE": stored_dtype(p.dtypes[number]),
        "START": " + ".join(start),
        "ROW_STRIDE": stride("row_stride", axes.rows.strides[number]),
        "COLUMN_STRIDE": stride("column_stride", axes.columns.strides[number]),
        "TRANSPOSED": is_transposed,
        "ACCESS": access,
    }


def _plane_terms(name: str, strides: Sequence[int], arguments: Arguments) -> list[str]:
    return [f"at[{at}] * {arguments.number(f'{name}_stride{at}', each)}" for at, each in enumerate(strides) if each]


def _window_macros(axes: Axes, number: int, lanes: int, is_transposed: bool, arguments: Arguments) -> dict[str, Any]:
    def ends(name: str, axis: Axis) -> tuple[str, str]:
        window = axis.windows[number]
        start = arguments.number(f"x{number}_{name}_start", window.start)
        return start, arguments.number(f"x{number}_{name}_stop", window.stop)

    in_planes = ["true"]
    for at, axis in enumerate(axes.planes):
        if axis.cuts(number):
            start, stop = ends(f"axis{at}", axis)
            in_planes.append(f"at[{at}] >= {start} && at[{at}] < {stop}")

    top, bottom = ends("row", axes.rows) if axes.rows.cuts(number) else ("0", "ROWS")
    left, right = ends("column", axes.columns) if axes.columns.cuts(number) else ("0", "COLUMNS")

    along = axes.rows if is_transposed else axes.columns
    window = along.windows[number]
    is_safe_past_the_end = along.strides[number] == 0 and not along.cuts(number)
    return {
        "WINDOWED": any(axis.cuts(number) for axis in (axes.columns, axes.rows, *axes.planes)),
        "IN_PLANE": f"({' && '.join(in_planes)})",
        "TOP": top,
        "BOTTOM": bottom,
        "LEFT": left,
        "RIGHT": right,
        "SPLITS": bool(window.start % lanes or window.stop % lanes) and not is_safe_past_the_end,
    }


def _statements(p: Elementwise, arguments: Arguments) -> str:
    """Return a statement for each node, and one that names the last `result`, in the type that the output stores."""
    types = value_types(p.nodes, p.dtypes)
    exact = correctly_rounded(p.nodes)

    statements = []
    for position, node in enumerate(p.nodes):
        if node.function == "literal":
            value = _literal(node, f"literal{position}", types[position], arguments)
        elif node.function == "input" and node.kind == "bool":
            value = f"int_to_bool(INPUT(x{node.value}))"
        elif node.function in ("input", "inside"):
            value = f"{node.function.upper()}(x{node.value})"
        else:
            value = _call(node, types[position], types, position in exact)
        statements.append(f"const {types[position]}s t{position} = {value};")

    last = len(types) - 1
    result_type = {"float32": "float", "float16": "float", "int64": "long"}.get(p.dtype, "int")
    result = f"bool_to_uint8(t{last})" if p.dtype == "bool" else _converted(last, result_type, types)
    statements.append(f"const {result_type}s result = {result};")
    return " ".join(statements)


def _literal(node: Node, name: str, c_type: str, arguments: Arguments) -> str:
    if c_type == "bool":
        return f"(bools)({-int(node.value)})"
    return f"({c_type}s)({arguments.number(name, node.value, c_type)})"


def _call(node: Node, result_type: str, types: Sequence[str], is_exact: bool) -> str:
    """Return the call of one of the functions in functions.cl, whose names start with their operands' type."""
    conditions = [f"t{node.operands[0]}"] if node.function == "where" else []
    operands = node.operands[len(conditions) :]

    operand_type = types[operands[0]]
    is_cast = node.function in KIND_OF_DTYPE
    if not is_cast and "long" in (result_type, *(types[each] for each in operands)):
        operand_type = "long"

    name = f"to_{node.function}" if is_cast else node.function
    texts = [*conditions, *(_converted(each, operand_type, types) for each in operands)]
    return f"{operand_type}_{name}{'_exactly' if is_exact else ''}({', '.join(texts)})"


def _converted(position: int, c_type: str, types: Sequence[str]) -> str:
    """Return C for a node's value in a type, which differs from its own at most in an integer's width."""
    return f"t{position}" if types[position] == c_type else f"WIDE(convert_{c_type})(t{position})"
