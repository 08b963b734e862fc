"""Finding what an engine fuses into a layer: factors and shifts for each channel, a residual, then an activation.

A node is taken only where nothing else reads the values before it, so the model's results stay the same.
"""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

from tuner.formats.onnx_model.activations import expression_of, is_usable
from tuner.formats.onnx_model.graph import Graph
from tuner.formats.onnx_model.layers import attributes_of

# No exporter spells an activation in more nodes.
_MOST_NODES = 24


@dataclass
class Layer:
    """This is a convolution or product with what is fused into it. `output` is the tensor that it ends in, and
    `folded` has the nodes that its weights and bias take in, each with the tensor that comes into it. An 8-bit layer
    has its `tensors` by role.
    """

    node: Any
    fields: dict[str, Any]
    output: str
    residual: str | None = None
    folded: list[tuple[Any, str]] = field(default_factory=list)
    fused: list[Any] = field(default_factory=list)
    tensors: dict[str, str] = field(default_factory=dict)


def name_of(node: Any) -> str:
    return str(node.name or next(iter(node.output), node.op_type))


def fuse(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Extend a layer over the nodes after it. `taken` has the places of those that other layers have, and grows."""
    while layer.fields.get("activation", "none") == "none" and (place := only_reader(layer.output, graph, taken)):
        node = graph.nodes[place]
        if not _has_shape_of(layer, node, graph) or not _take_linear(layer, node, graph):
            break
        taken.add(place)
        layer.fused.append(node)
        layer.output = node.output[0]
    take_activation(layer, graph, taken)


def only_reader(tensor: str, graph: Graph, taken: set[int]) -> int | None:
    readers = _readers(tensor, graph)
    return readers[0] if len(readers) == 1 and readers[0] not in taken and tensor not in graph.outputs else None


def _readers(tensor: str, graph: Graph) -> list[int]:
    """Return the places of the nodes that need a tensor's values. Its shape is the same after the fused nodes."""
    return [place for place in graph.readers[tensor] if graph.nodes[place].op_type not in ("Shape", "Size")]


def _has_shape_of(layer: Layer, node: Any, graph: Graph) -> bool:
    is_plain = node.domain in ("", "ai.onnx", "com.microsoft")
    has_one_result = not any(graph.readers[name] or name in graph.outputs for name in node.output[1:] if name)
    shape = graph.shape(layer.output)
    return is_plain and has_one_result and shape is not None and graph.shape(node.output[0]) == shape


def _take_linear(layer: Layer, node: Any, graph: Graph) -> bool:
    others, shape = [name for name in node.input if name and name != layer.output], graph.shape(layer.output) or ()
    is_first, is_product = node.input[0] == layer.output, layer.fields["op"] == "gemm"
    axis = len(shape) - 1 if is_product else 1
    channels = layer.fields["n" if is_product else "out_channels"]
    can_shift = graph.constants.issuperset(filter(None, [*layer.node.input[2:3], *others])) or not layer.fields.get(
        "bias"
    )
    can_scale = graph.constants.issuperset(filter(None, [*layer.node.input[1:3], *others])) and not layer.residual
    if node.op_type in ("Identity", "Dropout"):
        training = graph.value(node.input[2]) if len(node.input) > 2 and node.input[2] else False
        return is_first and training is not None and not training
    if node.op_type == "BatchNormalization":
        is_taken = is_first and can_scale and axis == 1 and shape[1] == channels and graph.size(others[0]) == channels
        is_taken &= not attributes_of(node).get("training_mode") and len(list(filter(None, node.output))) == 1
    elif node.op_type in ("Add", "Sum", "Sub", "Mul", "Div") and len(others) == 1 and len(node.input) == 2:
        other = graph.shape(others[0])
        padded = () if other is None else (1,) * (len(shape) - len(other)) + other
        is_per_channel = other is not None and (math.prod(other) == 1 or math.prod(other) == padded[axis] == channels)
        is_constant = others[0] in graph.constants
        if node.op_type in ("Add", "Sum") and other is not None and not (is_per_channel and is_constant):
            if math.prod(other) != math.prod(shape) or layer.residual:
                return False
            layer.fields["residual"], layer.residual = True, others[0]
            return True
        is_allowed = can_scale if node.op_type in ("Mul", "Div") else can_shift
        is_taken = is_per_channel and is_constant and is_allowed and (is_first or node.op_type not in ("Sub", "Div"))
    else:
        return False
    if is_taken:
        layer.fields["bias"] = layer.fields.get("bias", False) or node.op_type not in ("Mul", "Div")
        layer.folded.append((node, layer.output))
    return is_taken


def take_activation(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Take the longest run of elementwise nodes, on the layer's output and single numbers, that ends in one tensor."""
    first = layer.fields.get("activation", "none")
    expressions, places, best = {layer.output: first}, list[int](), (0, layer.output)
    waiting = sorted(_readers(layer.output, graph))
    while waiting and len(places) < _MOST_NODES:
        node = graph.nodes[place := heapq.heappop(waiting)]
        if place in places:
            continue
        operands = [_operand(name, expressions, graph) for name in node.input]
        is_elementwise = place not in taken and _has_shape_of(layer, node, graph) and "" not in operands
        expression = expression_of(node.op_type, operands, attributes_of(node)) if is_elementwise else None
        if expression is None:
            continue
        places.append(place)
        is_closed = all(set(_readers(name, graph)) <= set(places) and name not in graph.outputs for name in expressions)
        expressions[node.output[0]] = expression
        if is_closed and is_usable(expression):
            best = len(places), node.output[0]
        for reader in _readers(node.output[0], graph):
            heapq.heappush(waiting, reader)
    count, layer.output = best
    layer.fields["activation"] = expressions[layer.output]
    layer.fused += [graph.nodes[place] for place in places[:count]]
    taken.update(places[:count])


def _operand(name: str, expressions: dict[str, str], graph: Graph) -> str | None:
    """Return a tensor as an expression in x or a number; nothing where it is neither; None where it is left out."""
    if name in expressions:
        text = expressions[name]
        return f"{text}(x)" if text.isidentifier() else text
    value = graph.value(name) if graph.size(name) == 1 else None
    return None if not name else "" if value is None or value.dtype.kind not in "fiu" else repr(value.item())
