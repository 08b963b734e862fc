"""ONNX's 8-bit operators as layers, and the real inputs of any 8-bit layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from tuner.core import Array, Arrays
from tuner.core.problem import Problem
from tuner.model.layers.fusion import can_follow, only_reader, take, take_activation
from tuner.model.layers.nodes import Layer, LeftOut, read_fields
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph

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
    tensors = {role: name for role, name in zip(roles, node.input, strict=False) if name}
    if ("y_scale" in tensors) != ("y_zero" in tensors):
        raise LeftOut("its output has only one of a scale and a zero point")
    if attributes_of(node).get("alpha", 1) != 1 and tensors.get("w_scale") not in graph.constants:
        raise LeftOut("it scales by alpha, and its weights' scale is not constant, so it cannot take that in")
    return byte_layer(node, like, tensors, graph)


def fuse_operator(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Extend a layer with a float32 output over the cast and the scale of its sums, a bias and an activation."""
    if "y_scale" in layer.tensors:
        return
    for op_type in () if "x_scale" in layer.tensors else ("Cast", "Mul"):
        if not (place := only_reader(layer.output, graph, taken)) or (node := graph.nodes[place]).op_type != op_type:
            return
        factors = [name for name in node.input if name != layer.output]
        is_scale = len(factors) == (op_type == "Mul") and all(_is_per_channel(layer, each, graph) for each in factors)
        if (
            not is_scale
            or not can_follow(layer, node, graph)
            or graph.element(node.output[0]) != onnx.TensorProto.FLOAT
        ):
            return
        layer.tensors |= {"w_scale": factors[0]} if factors else {}
        take(layer, place, graph, taken)
    _take_float_bias(layer, graph, taken)
    take_activation(layer, graph, taken)


def _take_float_bias(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Extend a product over the addition of a constant for each column, as a dynamically quantized model has it."""
    place = only_reader(layer.output, graph, taken)
    if layer.fields["op"] != "qgemm" or not place or (node := graph.nodes[place]).op_type != "Add":
        return
    addends = [name for name in node.input if name != layer.output and name in graph.constants]
    is_bias = len(addends) == 1 and graph.size(addends[0]) > 1 and _is_per_channel(layer, addends[0], graph)
    if is_bias and can_follow(layer, node, graph):
        layer.fields["float_bias"] = True
        layer.tensors["float_bias"] = addends[0]
        take(layer, place, graph, taken)


def byte_layer(node: Any, like: str, tensors: dict[str, str], graph: Graph) -> Layer:
    """Return the 8-bit layer of a node that has the shapes of the float operator `like`, from its tensors by role."""
    biases = [tensors[role] for role in ("bias", "real_bias") if role in tensors]
    shapes = graph.known_shapes([tensors.get("x", ""), tensors.get("w", ""), *biases])
    dtype, weight_dtype = (_BYTES.get(graph.element(tensors[role])) for role in "xw")
    if dtype is None or weight_dtype is None:
        raise LeftOut("its operands are not int8 or uint8")
    if "y_zero" in tensors and graph.element(tensors["y_zero"]) != graph.element(tensors["x"]):
        raise LeftOut("its output has another type than its input; quantize all activations alike")

    if _is_channels_last(node):
        shapes[0] = (*shapes[0][:1], *shapes[0][-1:], *shapes[0][1:-1])
    fields = read_fields(node, shapes, like)
    fields |= {"op": f"q{fields['op']}", "dtype": dtype, "weight_dtype": weight_dtype}
    fields |= {"out_dtype": dtype if "y_scale" in tensors else "float32"}
    fields |= {"layout": "nhwc"} if _is_channels_last(node) else {}

    layer = Layer(node, fields, node.output[0], tensors=tensors)
    if fields.get("residual") or any(graph.size(name) != layer.channels for name in biases):
        raise LeftOut("what it adds is not one value for each column")
    for role in tensors.keys() - {"x", "w", "bias", "real_bias"}:
        size, shape = graph.size(tensors[role]), graph.shape(tensors[role]) or (1,)
        if size != 1 and not (role.startswith("w") and size == shape[-1] == layer.channels):
            raise LeftOut("it has a scale or zero point for each row; only the weights' output channels may differ")
    return layer


def _is_channels_last(node: Any) -> bool:
    """Say whether a convolution's input and output are nhwc. Its weights are in ONNX's order either way."""
    return bool(attributes_of(node).get("channels_last"))


def _is_per_channel(layer: Layer, name: str, graph: Graph) -> bool:
    shape, rank = graph.shape(name) or (), len(graph.shape(layer.output) or ())
    axis = -1 if layer.fields["op"] == "qgemm" else 1 - rank
    return graph.size(name) == 1 or (len(shape) >= -axis and graph.size(name) == shape[axis] == layer.channels)


def quantized_inputs(layer: Layer, problem: Problem, values: Mapping[str, Array]) -> Arrays:
    """Return an 8-bit layer's real inputs as its problem's buffers."""
    given, attributes = {role: values[name] for role, name in layer.tensors.items()}, attributes_of(layer.node)
    for owner in "xwy":
        # Scales may be float16, in which their product would underflow.
        given[f"{owner}_scale"] = np.asarray(given.get(f"{owner}_scale", 1), np.float64).reshape(-1)
        given[f"{owner}_zero"] = np.asarray(given.get(f"{owner}_zero", 0)).reshape(-1)
    given["w_scale"] = given["w_scale"] * attributes.get("alpha", 1.0)
    if "real_bias" in given:
        steps = np.rint(given["real_bias"].reshape(-1) / (given["x_scale"] * given["w_scale"]))
        given["bias"] = np.clip(steps, -(2**31), 2**31 - 1)

    if attributes.get("transA") and given["x"].ndim > 1:
        given["x"] = given["x"].swapaxes(-1, -2)
    if _is_channels_last(layer.node):
        given["x"] = np.moveaxis(given["x"], -1, 1)
    if getattr(problem.fields, "layout", "") == "nhwc":
        given |= {role: np.moveaxis(given[role], 1, -1) for role in "xw"}
    if problem.operation.name == "qgemm":
        given |= {{"x": "a", "w": "b"}[role[0]] + role[1:]: each for role, each in given.items() if role[0] in "xw"}

    # One scale or zero point stands for every channel's.
    flat = {b: np.broadcast_to(given[b.name].reshape(-1), b.size) for b in problem.buffers[:-1]}
    return {b.name: each.astype(b.dtype).reshape(b.shape) for b, each in flat.items()}
