"""Copies of a model's graph in another precision, for ONNX Runtime to run."""

from collections.abc import Set
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tuner.model.reading.dependence import nodes_on_data
from tuner.model.reading.loading import all_nodes, domain_of, subgraphs

_FLOAT, _HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
# The attributes whose value is an element type.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision")
# The operators whose constant operands are weights, and so are stored in the model's float type.
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "Gather")
_OPSET_OF_WHERE = 9
# The accuracy_level of a MatMulNBits that must compute in float32.
_FLOAT32_ACCURACY = 1


def widened_to_float32(model: Any) -> Any:
    """Change every float16 of a model into float32, and return the model."""
    nodes = list(all_nodes(model.graph))
    attributes = [attribute for node in nodes for attribute in node.attribute]
    tensors = [attribute.t for attribute in attributes if attribute.HasField("t")]

    for graph in (model.graph, *(inner for node in nodes for inner in subgraphs(node))):
        tensors += graph.initializer
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == _HALF:
                value.type.tensor_type.elem_type = _FLOAT

    for tensor in tensors:
        if tensor.data_type == _HALF:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == _HALF:
            attribute.i = _FLOAT
    return model


def in_float_arithmetic(model: Any) -> Any:
    """Withdraw each MatMulNBits's leave to round its input to 8 bits, and return the model."""
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = _FLOAT32_ACCURACY
    return model


def rounded_to_float16(model: Any, data: Set[str]) -> Any:
    """Return a float32 model that rounds its weights, and all that follows from the `data` inputs, to float16."""
    # onnx does not know a MatMulNBits, and would find no type for what follows one.
    typed = onnx.ModelProto()
    typed.CopyFrom(model)
    products = [node.output[0] for node in model.graph.node if node.op_type == "MatMulNBits"]
    typed.graph.value_info.extend(helper.make_tensor_value_info(name, _FLOAT, None) for name in products)

    rounded = onnx.shape_inference.infer_shapes(typed)
    graph = rounded.graph
    floats = {each.name for each in (*graph.input, *graph.value_info) if each.type.tensor_type.elem_type == _FLOAT}
    floats |= {tensor.name for tensor in graph.initializer if tensor.data_type == _FLOAT}
    on_data = {name for node in nodes_on_data(rounded, set(data)) for name in node.output} | set(data)
    has_where = any(not domain_of(each) and each.version >= _OPSET_OF_WHERE for each in model.opset_import)

    nodes = []
    done = set()
    for node in graph.node:
        for place, name in enumerate(node.input):
            if name in floats and (name in on_data or node.op_type in _WEIGHTED):
                if name not in done:
                    nodes += _rounding_nodes(name, has_where)
                    done.add(name)
                node.input[place] = f"{name}:rounded"
        nodes.append(node)

    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return rounded


def _rounding_nodes(name: str, keeps_large: bool) -> list[Any]:
    """Return the nodes that make "<name>:rounded". With `keeps_large`, what float16 cannot hold stays as it is."""
    half, back, size, limit, fits, rounded = (
        f"{name}:{part}" for part in ("half", "back", "size", "limit", "fits", "rounded")
    )
    casts = [helper.make_node("Cast", [name], [half], to=_HALF), helper.make_node("Cast", [half], [back], to=_FLOAT)]
    if not keeps_large:
        return [*casts, helper.make_node("Identity", [back], [rounded])]

    largest = numpy_helper.from_array(np.array(np.finfo(np.float16).max, np.float32))
    return [
        *casts,
        helper.make_node("Constant", [], [limit], value=largest),
        helper.make_node("Abs", [name], [size]),
        helper.make_node("Less", [size, limit], [fits]),
        helper.make_node("Where", [fits, back, name], [rounded]),
    ]
