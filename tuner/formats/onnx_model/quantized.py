"""ONNX's 8-bit layers: its quantized operators, and float ones between DequantizeLinear and QuantizeLinear nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from tuner.core import Array, Arrays
from tuner.core.problem import Problem
from tuner.formats.onnx_model.fusion import Layer, only_reader, take_activation
from tuner.formats.onnx_model.graph import Graph
from tuner.formats.onnx_model.layers import LeftOut, attributes_of, read_fields

_BYTES: dict[int, str] = {onnx.TensorProto.INT8: "int8", onnx.TensorProto.UINT8: "uint8"}
_OPERANDS = ("x", "x_scale", "x_zero", "w", "w_scale", "w_zero")
_INTEGER = ("x", "w", "x_zero", "w_zero")
# Each operator has the float one of the same shapes, and its inputs.
OPERATORS = {
    "QLinearConv": ("Conv", (*_OPERANDS, "y_scale", "y_zero", "bias")),
    "QLinearMatMul": ("MatMul", (*_OPERANDS, "y_scale", "y_zero")),
    "QGemm": ("Gemm", (*_OPERANDS, "bias", "y_scale", "y_zero")),
    **{"ConvInteger": ("Conv", _INTEGER), "MatMulInteger": ("MatMul", _INTEGER)},
}


def operator_layer(node: Any, graph: Graph) -> Layer:
    """Return a quantized operator's layer. One that gives int32 sums has the float32 output, with scales of 1."""
    like, roles = OPERATORS[node.op_type]
    plain = onnx.helper.make_node(like, [], [])
    plain.attribute.extend(each for each in node.attribute if each.name != "alpha")  # It is one more scale.
    return _layer(node, plain, {role: name for role, name in zip(roles, node.input, strict=False) if name}, graph)


def fuse_operator(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Extend a layer with a float32 output over the cast and the scale of its sums, and then an activation."""
    if "y_scale" in layer.tensors:
        return
    for op_type in () if "x_scale" in layer.tensors else ("Cast", "Mul"):
        if not (place := only_reader(layer.output, graph, taken)) or (node := graph.nodes[place]).op_type != op_type:
            return
        factors = [name for name in node.input if name != layer.output]
        is_scale = len(factors) == (op_type == "Mul") and all(_is_per_channel(layer, each, graph) for each in factors)
        if not is_scale or graph.element(node.output[0]) != onnx.TensorProto.FLOAT:
            return
        layer.tensors |= {"w_scale": factors[0]} if factors else {}
        _take(layer, place, graph, taken)
    take_activation(layer, graph, taken)


def qdq_layer(node: Any, graph: Graph, taken: set[int]) -> Layer | None:
    """Return a float node as the 8-bit layer that an engine runs, or None where it runs in floats."""
    attributes, tensors = attributes_of(node), dict[str, str]()
    makers = [graph.makers.get(name) for name in node.input[:3] if name]
    is_scaled = attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1
    if node.op_type not in ("Conv", "Gemm", "MatMul") or is_scaled or len(makers) < 2:
        return None
    for owner, maker in zip("xw", makers, strict=False):
        if maker is None or maker.op_type != "DequantizeLinear" or attributes_of(maker).get("block_size"):
            return None
        tensors |= {f"{owner}{part}": n for part, n in zip(("", "_scale", "_zero"), maker.input, strict=False) if n}
    rank = len(graph.shape(tensors["w"]) or (1,))
    channel_axis = 0 if node.op_type == "Conv" or attributes.get("transB") else rank - 1
    if graph.size(tensors["w_scale"]) > 1 and attributes_of(makers[1]).get("axis", 1) % rank != channel_axis:
        return None
    try:
        layer = _layer(node, node, tensors | ({"real_bias": node.input[2]} if len(makers) > 2 else {}), graph)
    except LeftOut:
        return None
    take_activation(layer, graph, taken)
    if (place := only_reader(layer.output, graph, taken)) and (last := graph.nodes[place]).op_type == "QuantizeLinear":
        is_alike = graph.element(last.output[0]) == graph.element(tensors["x"])
        if is_alike and last.input[0] == layer.output and graph.size(last.input[1]) == 1:
            layer.tensors |= {
                role: name for role, name in zip(("y_scale", "y_zero"), last.input[1:], strict=False) if name
            }
            layer.fields["out_dtype"] = layer.fields["dtype"]
            _take(layer, place, graph, taken)
    layer.fused[:0] = [each for each in makers if each is not None and each.op_type == "DequantizeLinear"]
    return layer


def _layer(node: Any, plain: Any, tensors: dict[str, str], graph: Graph) -> Layer:
    shapes = graph.known_shapes([tensors.get("x", ""), tensors.get("w", "")])
    shapes += graph.known_shapes([tensors[role] for role in ("bias", "real_bias") if role in tensors])
    fields, dtypes = read_fields(plain, shapes), [_BYTES.get(graph.element(tensors[role])) for role in "xw"]
    if None in dtypes:
        raise LeftOut("its operands are not int8 or uint8")
    if "y_zero" in tensors and graph.element(tensors["y_zero"]) != graph.element(tensors["x"]):
        raise LeftOut("its output has another type than its input; quantize all activations alike")
    out_dtype = dtypes[0] if "y_scale" in tensors else "float32"
    fields |= {"op": f"q{fields['op']}", "dtype": dtypes[0], "weight_dtype": dtypes[1], "out_dtype": out_dtype}
    layer = Layer(node, fields, node.output[0], tensors=tensors)
    for role in tensors.keys() - {"x", "w", "bias", "real_bias"}:
        if graph.size(tensors[role]) not in (1, *[_channels(layer)] * role.startswith("w")):
            raise LeftOut("it has a scale or zero point for each row; only the weights' output channels may differ")
    return layer


def _channels(layer: Layer) -> int:
    return int(layer.fields.get("n") or layer.fields["out_channels"])


def _is_per_channel(layer: Layer, name: str, graph: Graph) -> bool:
    shape, rank = graph.shape(name) or (), len(graph.shape(layer.output) or ())
    axis = -1 if layer.fields["op"] == "qgemm" else 1 - rank
    return graph.size(name) == 1 or (len(shape) >= -axis and graph.size(name) == shape[axis] == _channels(layer))


def _take(layer: Layer, place: int, graph: Graph, taken: set[int]) -> None:
    taken.add(place)
    layer.fused.append(graph.nodes[place])
    layer.output = graph.nodes[place].output[0]


def quantized_inputs(layer: Layer, problem: Problem, values: Mapping[str, Array]) -> Arrays:
    """Return an 8-bit layer's real inputs as its problem's buffers."""
    given, p = {role: values[name] for role, name in layer.tensors.items()}, problem.fields
    given = {f"{owner}_{part}": np.array(part == "scale") for owner in "xwy" for part in ("scale", "zero")} | given
    given["w_scale"] = given["w_scale"].reshape(-1) * attributes_of(layer.node).get("alpha", 1.0)
    if "real_bias" in given:
        given["bias"] = np.rint(given["real_bias"].reshape(-1) / (given["x_scale"].reshape(-1) * given["w_scale"]))
    if attributes_of(layer.node).get("transA"):
        given["x"] = given["x"].T
    if getattr(p, "layout", "") == "nhwc":
        given |= {role: np.moveaxis(given[role], 1, -1) for role in "xw"}
    if problem.operation.name == "qgemm":
        given |= {{"x": "a", "w": "b"}[role[0]] + role[1:]: each for role, each in given.items() if role[0] in "xw"}
    return {b.name: np.resize(given[b.name], b.shape).astype(b.dtype) for b in problem.buffers[:-1]}
