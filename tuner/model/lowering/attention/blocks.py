"""Finding the runs of nodes that may be an attention."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tuner.model.layers.fusion import value_readers
from tuner.model.layers.qdq import reads_dequantized
from tuner.model.reading.graph import Graph

_PRODUCTS = ("MatMul", "FusedMatMul")
# A softmax that is spelt out is known by its Exp.
_SOFTMAXES = ("Softmax", "Exp")
_BETWEEN = (
    *("Add", "Sub", "Mul", "Div", "Where", "IsNaN", "Cast", "CastLike", "Identity", "Dropout"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "ReduceMax", "ReduceSum"),
)
# No exporter spells the way from the scores to the weights in more nodes.
_MOST_NODES = 24


class Block(NamedTuple):
    """Two products, and the nodes between them, whose results nothing else reads."""

    first: Any
    between: list[Any]
    second: Any

    @property
    def nodes(self) -> list[Any]:
        """All of its nodes. The softmax comes first, since the attention is named after it."""
        return sorted([self.first, *self.between, self.second], key=lambda node: node.op_type not in _SOFTMAXES)


def blocks_of(graph: Graph) -> Iterator[Block]:
    for node in graph.nodes:
        if _multiplies_data(node, graph) and (block := _block_from(node, graph)):
            yield block


def _multiplies_data(node: Any, graph: Graph) -> bool:
    """Say whether a node is a product of floats whose second matrix is no weight."""
    if node.op_type not in _PRODUCTS or len(node.input) != 2 or not graph.understands(node):
        return False
    return not graph.is_given(node.input[1]) and not reads_dequantized(node, graph)


def _block_from(first: Any, graph: Graph) -> Block | None:
    """Follow a product's result until all of it has come to one other product."""
    inner = {first.output[0]}
    between: list[Any] = []
    waiting = set(value_readers(first.output[0], graph))
    while waiting and len(between) < _MOST_NODES and graph.outputs.isdisjoint(inner):
        place = min(waiting)
        waiting.remove(place)
        node = graph.nodes[place]

        if _multiplies_data(node, graph):
            has_softmax = any(each.op_type in _SOFTMAXES for each in between)
            is_closed = not waiting and node.input[1] not in inner
            return Block(first, between, node) if has_softmax and is_closed else None
        if node.op_type not in (*_SOFTMAXES, *_BETWEEN):
            return None

        between.append(node)
        for name in filter(None, node.output):
            inner.add(name)
            waiting.update(value_readers(name, graph))
    return None
