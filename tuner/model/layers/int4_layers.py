"""ONNX Runtime's MatMulNBits as a layer, before any other node is fused into it."""

import math
from typing import Any

import onnx

from tuner.core import ceil_div
from tuner.kernels.int4_gemm.definition import BLOCK_SIZES
from tuner.model.layers.float_layers import float_type
from tuner.model.layers.nodes import Layer, LeftOut
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph

INT4_OPERATOR = "MatMulNBits"
# Its inputs, as ONNX Runtime names them.
_INPUTS = ("A", "B", "scales", "zero_points", "g_idx", "bias")


def int4_layer(node: Any, graph: Graph, dtype: str | None) -> Layer:
    """Return a node's layer, in `dtype` or else in its own. Raises LeftOut where int4_gemm does not compute it."""
    attributes = attributes_of(node)
    inputs: dict[str, str] = {role: name for role, name in zip(_INPUTS, node.input, strict=False) if name}
    _require_supported(node, inputs, attributes)

    a, *_ = graph.known_shapes(list(inputs.values()))
    _require_types(inputs, graph)
    _require_sizes(inputs, attributes, graph)

    fields = {
        "op": "int4_gemm",
        "m": math.prod(a[:-1]),
        "n": attributes["N"],
        "k": attributes["K"],
        "block": attributes["block_size"],
        "zero_points": "zero_points" in inputs,
        "bias": "bias" in inputs,
        "dtype": float_type(inputs["A"], graph, dtype),
    }
    constants = {role: name for role, name in inputs.items() if role in ("scales", "zero_points")}
    return Layer(node, fields, node.output[0], bias=inputs.get("bias"), block_constants=constants)


def _require_supported(node: Any, inputs: dict[str, str], attributes: dict[str, Any]) -> None:
    if len(node.input) > len(_INPUTS):
        raise LeftOut(f"it has more inputs than a {INT4_OPERATOR} takes")
    for name in ("A", "B", "scales"):
        if name not in inputs:
            raise LeftOut(f"its input {name} is missing")
    for name in ("K", "N", "block_size"):
        if name not in attributes:
            raise LeftOut(f"its attribute {name} is missing")

    if (bits := attributes.get("bits", 4)) != 4:
        raise LeftOut(f"its weights have {bits} bits, and only 4 are supported")
    if attributes["block_size"] not in BLOCK_SIZES:
        raise LeftOut(f"its block_size is {attributes['block_size']}; quantize it in blocks of 32, 64 or 128")
    if "g_idx" in inputs:
        raise LeftOut("its input g_idx is not supported; quantize it without reordering its channels (act-order)")


def _require_types(inputs: dict[str, str], graph: Graph) -> None:
    for role, name in inputs.items():
        wanted = onnx.TensorProto.UINT8 if role in ("B", "zero_points") else graph.element(inputs["A"])
        if graph.element(name) != wanted:
            found, supported = (onnx.TensorProto.DataType.Name(each).lower() for each in (graph.element(name), wanted))
            raise LeftOut(f"its input {role} is {found}, and only {supported} is supported")


def _require_sizes(inputs: dict[str, str], attributes: dict[str, Any], graph: Graph) -> None:
    """Raise LeftOut unless the inputs agree with the attributes. Quantizers write the constants flat, or by column."""
    n, k, block = attributes["N"], attributes["K"], attributes["block_size"]
    if (graph.shape(inputs["A"]) or ())[-1:] != (k,):
        raise LeftOut(f"the last axis of its input A is not its attribute K, which is {k}")

    blocks = ceil_div(k, block)
    sizes = {"B": n * blocks * block // 2, "scales": n * blocks, "zero_points": n * ceil_div(blocks, 2), "bias": n}
    for role, size in sizes.items():
        if role in inputs and (found := graph.size(inputs[role])) != size:
            raise LeftOut(f"its input {role} has {found} elements, and its attributes ask for {size}")
