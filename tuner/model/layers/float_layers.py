"""A float convolution or product as a layer, before any other node is fused into it."""

from collections.abc import Mapping
from typing import Any

import onnx

from tuner.model.layers.activations import expression_of
from tuner.model.layers.folding import folding_fits
from tuner.model.layers.nodes import Layer, LeftOut, read_fields
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph

FLOAT_TYPES: dict[int, str] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.FLOAT16: "float16"}


def float_layer(node: Any, graph: Graph, dtype: str | None, may_fold: bool) -> Layer:
    """Return a node's layer, in `dtype` or else in its own. Raises LeftOut where no operation computes the node."""
    attributes = attributes_of(node)
    x, w, added, residual = [*node.input, "", "", "", ""][:4]
    if attributes.get("beta", 1) == 0:
        added = ""  # It is not read, so it may hold anything.
    fields = read_fields(node, graph.known_shapes([x, w, *filter(None, [added])]))

    dtype = float_type(x, graph, dtype)
    if residual and (node.op_type != "FusedConv" or graph.shape(residual) != graph.shape(node.output[0])):
        raise LeftOut("its fourth input is not a tensor of its output's shape")

    layer = Layer(node, fields, node.output[0])
    layer.bias = added if fields.get("bias") else None
    layer.residual = added if fields.get("residual") else residual or None
    layer.fields |= {"dtype": dtype, "residual": layer.residual is not None}
    if attributes.get("activation"):
        layer.fields["activation"] = _own_activation(attributes)
    if node.op_type in ("Gemm", "FusedGemm"):
        _require_foldable(layer, graph, may_fold)
    return layer


def float_type(x: str, graph: Graph, dtype: str | None) -> str:
    """Return the `dtype` that was asked for, or else that of a layer's input. Raises LeftOut where that is no float."""
    element = graph.element(x)
    if dtype is None and element not in FLOAT_TYPES:
        raise LeftOut(f"it is {onnx.TensorProto.DataType.Name(element).lower()}; --dtype tunes it as another type")
    return dtype or FLOAT_TYPES[element]


def _own_activation(attributes: Mapping[str, Any]) -> str:
    """Return the activation of a FusedConv, which lists its numbers, or of a FusedGemm, which names them."""
    name = attributes["activation"].decode(errors="replace")
    listed = attributes.get("activation_params", [])
    numbers = dict(zip(("min", "max") if name == "Clip" else ("alpha", "beta"), listed, strict=False))
    numbers |= {key.removeprefix("activation_"): v for key, v in attributes.items() if key.startswith("activation_")}

    expression = expression_of(name, ["x"], numbers)
    if expression is None:
        raise LeftOut(f"there is no expression for its activation, {name}")
    return expression


def _require_foldable(layer: Layer, graph: Graph, may_fold: bool) -> None:
    """Raise LeftOut where a Gemm is more than a product and a bias, and its constants cannot take in the rest."""
    attributes, added = attributes_of(layer.node), layer.bias or layer.residual
    has_alpha = attributes.get("alpha", 1) != 1
    has_beta = added is not None and attributes.get("beta", 1) != 1
    is_spread = layer.bias is not None and graph.size(layer.bias) != layer.channels

    if has_alpha and layer.node.input[1] not in graph.constants:
        raise LeftOut("it scales by alpha, and its weights are not constant, so they cannot take that in")
    if has_beta and layer.bias not in graph.constants:
        raise LeftOut("it scales by beta, and what it adds is not a constant bias that could take that in")
    if (has_alpha or has_beta) and not folding_fits(layer, graph):
        raise LeftOut(f"scaled by alpha and beta, its weights or bias are outside the range of {layer.fields['dtype']}")

    if (has_alpha or has_beta) and not may_fold:
        raise LeftOut("it scales by alpha or beta; --fuse folds those into constant weights")
    if (is_spread or layer.residual) and not may_fold:
        raise LeftOut("what it adds is not one value for each column; --fuse takes one value, or a whole matrix")
