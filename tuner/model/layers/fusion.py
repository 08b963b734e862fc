"""Finding what an engine fuses into a layer: factors and shifts for each channel, a residual, then an activation.

A node is taken only where nothing else reads the values before it, so the model's results stay the same.
"""

import heapq
from typing import Any

import onnx

from tuner.model.layers.activations import expression_of, is_usable
from tuner.model.layers.folding import folding_fits
from tuner.model.layers.nodes import Layer
from tuner.model.reading.graph import Graph
from tuner.model.reading.loading import domain_of

# No exporter spells an activation in more nodes.
_MOST_NODES = 24
_PRODUCTS = ("gemm", "int4_gemm")
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)


def fuse(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Extend a layer over the nodes after it. `taken` has the places of those that other layers have, and grows."""
    if graph.element(layer.output) not in _FLOATS:
        return  # Arithmetic on integers rounds and wraps, whatever type the layer is tuned in.

    while layer.fields.get("activation", "none") == "none" and (place := only_reader(layer.output, graph, taken)):
        node = graph.nodes[place]
        if _regroups_rows(layer, node, graph):
            _fuse_past_reshape(layer, place, graph, taken)
            return
        if not can_follow(layer, node, graph):
            break
        if not (_does_nothing(layer, node, graph) or _fold(layer, node, graph) or _take_addend(layer, node, graph)):
            break
        take(layer, place, graph, taken)
    take_activation(layer, graph, taken)


def take(layer: Layer, place: int, graph: Graph, taken: set[int]) -> None:
    """Make a layer end in the node at a place."""
    taken.add(place)
    layer.fused.append(graph.nodes[place])
    layer.output = graph.nodes[place].output[0]


def only_reader(tensor: str, graph: Graph, taken: set[int]) -> int | None:
    readers = value_readers(tensor, graph)
    return readers[0] if len(readers) == 1 and readers[0] not in taken and tensor not in graph.outputs else None


def is_only_reader(node: Any, tensor: str, graph: Graph) -> bool:
    place = only_reader(tensor, graph, set())
    return place is not None and graph.nodes[place] is node


def value_readers(tensor: str, graph: Graph) -> list[int]:
    """Return the places of the nodes that need a tensor's values. Its shape is the same after the fused nodes."""
    nodes = {place: graph.nodes[place] for place in graph.readers[tensor]}
    return [place for place, node in nodes.items() if domain_of(node) or node.op_type not in ("Shape", "Size")]


def can_follow(layer: Layer, node: Any, graph: Graph) -> bool:
    """Say whether a node is understood, and has one result that is used, with the shape of the layer's output."""
    has_one_result = not any(graph.readers[name] or name in graph.outputs for name in node.output[1:] if name)
    shape = graph.shape(layer.output)
    return graph.understands(node) and has_one_result and shape is not None and graph.shape(node.output[0]) == shape


def _regroups_rows(layer: Layer, node: Any, graph: Graph) -> bool:
    """Say whether a node only gives a product's rows other axes, as GPT-2's do before their activation."""
    if (domain_of(node), node.op_type) != ("", "Reshape") or node.input[0] != layer.output:
        return False
    shape = graph.shape(node.output[0]) or ()
    return layer.fields["op"] in _PRODUCTS and not layer.residual and shape[-1:] == (layer.channels,)


def _fuse_past_reshape(layer: Layer, place: int, graph: Graph, taken: set[int]) -> None:
    """Extend a layer over a Reshape and the nodes after it, or leave it as it is where none of those can be taken."""
    reshaped = graph.nodes[place].output[0]
    unfused_output = layer.output
    take(layer, place, graph, taken)
    fuse(layer, graph, taken)

    if layer.output == reshaped:
        taken.remove(place)
        layer.fused.pop()
        layer.output = unfused_output


def _does_nothing(layer: Layer, node: Any, graph: Graph) -> bool:
    return node.op_type in ("Identity", "Dropout") and node.input[0] == layer.output and _is_inference(node, graph)


def _is_inference(node: Any, graph: Graph) -> bool:
    """Say whether a Dropout or a batch norm is outside training, which opsets say in three different ways."""
    attributes = graph.attributes(node)
    if not attributes.get("is_test", 1) or attributes.get("training_mode"):
        return False
    if node.op_type == "BatchNormalization":
        return not any(node.output[1:])
    if not any(node.input[2:3]):
        return True
    training = graph.constant(node.input[2])
    return training is not None and not training.any()


def _fold(layer: Layer, node: Any, graph: Graph) -> bool:
    """Fold a node into the weights and the bias, where those are constants that can hold the result."""
    others = [name for name in node.input if name != layer.output]
    if not _is_linear_by_channel(layer, node, others, graph):
        return False

    scales = node.op_type in ("BatchNormalization", "Mul", "Div")
    changed = [*filter(None, [layer.bias]), *([layer.scalable] if scales else [])]
    if not graph.constants.issuperset([*others, *changed]) or (scales and layer.residual):
        return False

    layer.folded.append((node, layer.output))
    if not folding_fits(layer, graph):
        layer.folded.pop()
        return False
    layer.fields["bias"] = layer.fields.get("bias", False) or node.op_type not in ("Mul", "Div")
    return True


def _is_linear_by_channel(layer: Layer, node: Any, others: list[str], graph: Graph) -> bool:
    """Say whether a node only scales and shifts each of the layer's channels, by its `others` inputs."""
    is_first = node.input[0] == layer.output
    if node.op_type == "BatchNormalization":
        has_channels = [graph.size(name) for name in others] == [layer.channels] * 4
        return is_first and has_channels and _channel_axis(layer, graph) == 1 and _is_inference(node, graph)

    is_arithmetic = node.op_type in ("Add", "Sum", "Mul") or (node.op_type in ("Sub", "Div") and is_first)
    if not is_arithmetic or len(node.input) != 2 or len(others) != 1:
        return False
    return graph.size(others[0]) == 1 or _is_along_channels(layer, others[0], graph)


def _channel_axis(layer: Layer, graph: Graph) -> int:
    return len(graph.shape(layer.output) or ()) - 1 if layer.fields["op"] in _PRODUCTS else 1


def _is_along_channels(layer: Layer, name: str, graph: Graph) -> bool:
    """Say whether a tensor, broadcast against the layer's output, has one value for each channel."""
    shape, rank = graph.shape(name) or (), len(graph.shape(layer.output) or ())
    aligned = (1,) * (max(rank, 1) - len(shape)) + shape
    return graph.size(name) == aligned[_channel_axis(layer, graph)] == layer.channels


def _take_addend(layer: Layer, node: Any, graph: Graph) -> bool:
    """Take a tensor that is added as it is: as the residual, or as the bias where it is a weight that can change."""
    others = [name for name in node.input if name != layer.output]
    if node.op_type not in ("Add", "Sum") or len(node.input) != 2 or len(others) != 1:
        return False

    (other,) = others
    is_bias_free = not layer.bias and not layer.folded and graph.attributes(layer.node).get("beta", 1) == 1
    if other in graph.overridable and is_bias_free and _is_along_channels(layer, other, graph):
        layer.fields["bias"], layer.bias = True, other
        return True
    if not layer.residual and graph.size(other) == graph.size(layer.output):
        layer.fields["residual"], layer.residual = True, other
        return True
    return False


def take_activation(layer: Layer, graph: Graph, taken: set[int]) -> None:
    """Take the longest run of elementwise nodes, on the layer's output and single numbers, that ends in one tensor."""
    expressions = {layer.output: layer.fields.get("activation", "none")}
    places: list[int] = []
    best_count, best_output = 0, layer.output

    # The readers are visited in the model's order, so that each finds its operands' expressions.
    waiting = sorted(value_readers(layer.output, graph))
    while waiting and len(places) < _MOST_NODES:
        place = heapq.heappop(waiting)
        node = graph.nodes[place]
        if place in places or place in taken or not can_follow(layer, node, graph):
            continue
        operands = [_operand(name, expressions, graph) for name in node.input]
        expression = None if "" in operands else expression_of(node.op_type, operands, graph.attributes(node))
        if expression is None:
            continue

        # The run may end here if nothing outside it needs a value on the way.
        places.append(place)
        readers = {reader for name in expressions for reader in value_readers(name, graph)}
        is_closed = readers <= set(places) and graph.outputs.isdisjoint(expressions)
        expressions[node.output[0]] = expression
        if is_closed and is_usable(expression):
            best_count, best_output = len(places), node.output[0]
        for reader in value_readers(node.output[0], graph):
            heapq.heappush(waiting, reader)

    layer.output = best_output
    layer.fields["activation"] = expressions[best_output]
    layer.fused += [graph.nodes[place] for place in places[:best_count]]
    taken.update(places[:best_count])


def _operand(name: str, expressions: dict[str, str], graph: Graph) -> str | None:
    """Return a tensor as an expression in x or a number; nothing where it is neither; None where it is left out."""
    if name in expressions:
        text = expressions[name]
        return f"{text}(x)" if text.isidentifier() else text
    if not name:
        return None
    value = graph.constant(name) if graph.size(name) == 1 else None
    return "" if value is None or value.dtype.kind not in "fiu" else repr(value.item())
