"""Float layers between DequantizeLinear and QuantizeLinear nodes (QDQ), as the 8-bit layers that an engine runs.

A layer is rewritten only where the 8-bit one has the same value. Any other stays a float layer.
"""

import math
from typing import Any

import numpy as np
import onnx

from tuner.core import Array
from tuner.model.layers.float_layers import FLOAT_TYPES
from tuner.model.layers.fusion import is_only_reader, only_reader, take, take_activation
from tuner.model.layers.nodes import Layer, LeftOut
from tuner.model.layers.quantized import byte_layer
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph

_INT32_MAX = 2**31 - 1
# A byte is at most this far from its zero point.
_BYTE_SPAN = 255


def reads_dequantized(node: Any, graph: Graph) -> bool:
    return any(name in graph.makers and graph.makers[name].op_type == "DequantizeLinear" for name in node.input[:2])


def qdq_layer(node: Any, graph: Graph, taken: set[int]) -> tuple[Layer, set[int]]:
    """Return a float node as an 8-bit layer, and `taken` with the places of the nodes that it takes.

    Raises LeftOut where it must stay a float layer.
    """
    attributes = attributes_of(node)
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        raise LeftOut(f"there is no quantized {node.op_type}")
    if attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        raise LeftOut("it scales by alpha or beta")

    layer = byte_layer(node, node.op_type, _operands(node, graph), graph)
    _require_scales_by_channel(layer, graph)
    if "real_bias" in layer.tensors:
        _require_whole_bias(layer, graph)

    places = set(taken)
    take_activation(layer, graph, places)
    _take_quantizer(layer, graph, places)
    if "y_scale" not in layer.tensors and graph.element(layer.output) != onnx.TensorProto.FLOAT:
        raise LeftOut("its output is float16, and a quantized layer's is float32 or bytes")

    # A DequantizeLinear that anything else reads must still run.
    makers = [_dequantizer(name, graph) for name in dict.fromkeys(node.input) if is_only_reader(node, name, graph)]
    layer.fused[:0] = [maker for maker in makers if maker is not None]
    return layer, places


def _dequantizer(name: str, graph: Graph) -> Any:
    """Return the DequantizeLinear node that makes a tensor, or None."""
    maker = graph.makers.get(name)
    is_one = maker is not None and maker.op_type == "DequantizeLinear" and len(maker.input) > 1
    return maker if is_one and graph.understands(maker) else None


def _operands(node: Any, graph: Graph) -> dict[str, str]:
    """Return the tensors behind a node's inputs, by their roles in an 8-bit layer."""
    tensors = {"real_bias": node.input[2]} if any(node.input[2:3]) else {}
    for owner, name in zip("xw", node.input, strict=False):
        if (maker := _dequantizer(name, graph)) is None:
            raise LeftOut("only one of its operands is quantized")
        if attributes_of(maker).get("block_size"):
            raise LeftOut("it is quantized in blocks")
        if graph.element(maker.input[1]) not in FLOAT_TYPES:
            raise LeftOut("its scales are not float32 or float16")
        roles = (owner, f"{owner}_scale", f"{owner}_zero")
        tensors |= {role: each for role, each in zip(roles, maker.input, strict=False) if each}
    return tensors


def _channel_axis(layer: Layer, rank: int) -> int:
    return 0 if layer.node.op_type == "Conv" or layer.fields.get("transpose_b") else rank - 1


def _require_scales_by_channel(layer: Layer, graph: Graph) -> None:
    rank = len(graph.shape(layer.tensors["w"]) or (1,))
    axis = attributes_of(graph.makers[layer.node.input[1]]).get("axis", 1) % rank
    if graph.size(layer.tensors["w_scale"]) > 1 and axis != _channel_axis(layer, rank):
        raise LeftOut("its weights' scales are not along the output channels")


def _require_whole_bias(layer: Layer, graph: Graph) -> None:
    """Raise LeftOut unless the bias is a whole number of the sums' steps, which int32 holds beside any sum."""
    name = layer.tensors["real_bias"]
    scales = [layer.tensors["x_scale"], layer.tensors["w_scale"]]
    if not graph.constants.issuperset([name, *scales]):
        raise LeftOut("its bias or its scales are not constant, so the bias cannot be made an int32")

    bias, x_scale, w_scale = _real_values(name, graph), *map(graph.constant, scales)
    if bias is None or x_scale is None or w_scale is None:
        # The weight file is missing. Quantizers store a bias as int32 only in the steps of the sums.
        if (maker := _dequantizer(name, graph)) is None or graph.element(maker.input[0]) != onnx.TensorProto.INT32:
            raise LeftOut("its bias cannot be read, so it cannot be made an int32")
        return

    # The bias's own scale is the product of the other two, rounded to the model's float type.
    rounding = 1.5 * float(np.finfo(FLOAT_TYPES[graph.element(layer.node.input[0])]).eps)
    with np.errstate(all="ignore"):
        steps = bias.reshape(-1) / (x_scale.astype(np.float64) * w_scale).reshape(-1)
        if not np.all(np.abs(steps - np.rint(steps)) <= rounding * np.abs(steps)):
            raise LeftOut("its bias is not a whole multiple of its input's scale times its weights'")
    if not _sums_stay_under(_INT32_MAX - np.abs(steps), layer, graph):
        raise LeftOut("its bias, in steps of its input's scale times its weights', can overflow int32")


def _real_values(name: str, graph: Graph) -> Array | None:
    """Return a constant bias in float64. One that is dequantized is worked out here, so that nothing is rounded."""
    maker = _dequantizer(name, graph)
    if maker is None or attributes_of(maker).get("block_size"):
        values = graph.constant(name)
        return None if values is None else values.astype(np.float64)

    parts = []
    for part in map(graph.constant, filter(None, maker.input)):
        if part is None:
            return None
        parts.append(part.astype(np.float64).reshape(-1))
    stored, scale, zero = [*parts, np.zeros(1)][:3]
    return np.asarray((stored - zero) * scale)


def _sums_stay_under(room: Array, layer: Layer, graph: Graph) -> bool:
    """Say whether no input can take a channel's sum past its `room`. The weights are read only in a close case."""
    shape = graph.shape(layer.tensors["w"]) or ()
    terms = layer.fields.get("k") or math.prod(shape[1:])
    if np.all(terms * _BYTE_SPAN**2 <= room):
        return True

    weights = graph.large_constant(layer.tensors["w"])
    zero = graph.constant(layer.tensors["w_zero"]) if "w_zero" in layer.tensors else np.zeros(1)
    if weights is None or zero is None:
        return False
    by_channel = np.moveaxis(weights, _channel_axis(layer, len(shape)), 0).reshape(layer.channels, -1)
    centred = by_channel.astype(np.int16) - zero.astype(np.int16).reshape(-1, 1)
    return bool(np.all(_BYTE_SPAN * np.abs(centred).sum(axis=1, dtype=np.int64) <= room))


def _take_quantizer(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Take the QuantizeLinear after a layer, where it has one scale and gives bytes of the input's type."""
    place = only_reader(layer.output, graph, taken)
    if place is None or (node := graph.nodes[place]).op_type != "QuantizeLinear" or not graph.understands(node):
        return
    if node.input[0] != layer.output or len(node.input) < 2 or graph.size(node.input[1]) != 1:
        return

    # The division may be asked for in a coarser type than the values have, which then rounds them.
    precision = attributes_of(node).get("precision") or graph.element(node.input[1])
    is_precise = precision in (onnx.TensorProto.FLOAT, graph.element(layer.output))
    if is_precise and graph.element(node.output[0]) == graph.element(layer.tensors["x"]):
        layer.tensors |= {role: name for role, name in zip(("y_scale", "y_zero"), node.input[1:], strict=False) if name}
        layer.fields["out_dtype"] = layer.fields["dtype"]
        take(layer, place, graph, taken)
