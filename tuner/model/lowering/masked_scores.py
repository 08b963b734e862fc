"""Finding the tensors on the way from a mask to a softmax, which stay float32 where all else is float16.

A half cannot hold a mask of -3.4e38. Beside one of -10,000 it keeps a score only to the nearest 8, and a row that is
wholly masked is decided by just those scores. So these tensors are marked *:

    keep -> 1 - keep -> times -1e4 * ---v
    q, k -> product --> times scale --> add * -> softmax -> product with v
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from tuner.model.layers.finding import is_layer
from tuner.model.lowering.spelt_out import as_one_node
from tuner.model.reading.graph import Graph

_SOFTMAXES = ("Softmax", "LogSoftmax")
_MASK_PLACE = 3  # among the inputs of ONNX's Attention
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
# The operators in which a whole number may be a mask's value. In others it is an index or a size.
_ARITHMETIC = ("Add", "Sub", "Mul", "Where")
# A finite constant of this size may be a mask. Beside it, a half's step is 1/16.
_LEAST_MASK = 64


def masked_scores(graph: Graph) -> set[str]:
    """Return the tensors that follow from a mask, and lead to a softmax with no product or norm between.

    A mask is a large constant, or a float input of the model, whose values are unknown.
    """
    before_softmax = _before_softmaxes(graph)
    masked = {name for name in graph.inputs if name in before_softmax and graph.element(name) in _FLOATS}

    for node in graph.nodes:
        if before_softmax.isdisjoint(node.output) or not _passes_masks(node, graph):
            continue
        if any(name in masked or _is_large_constant(name, node, graph) for name in node.input if name):
            masked.update(filter(None, node.output))
    return masked


def is_on_masked_scores(node: Any, masked: set[str]) -> bool:
    """Say whether a node makes such a tensor, or is the softmax of one."""
    return not masked.isdisjoint(node.input if node.op_type in _SOFTMAXES else node.output)


def _before_softmaxes(graph: Graph) -> set[str]:
    found: set[str] = set()
    waiting = list(_softmax_inputs(graph))
    while waiting:
        name = waiting.pop()
        if name and name not in found:
            found.add(name)
            if name in graph.makers and _passes_masks(graph.makers[name], graph):
                waiting += graph.makers[name].input
    return found


def _softmax_inputs(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        if node.op_type == "Attention":
            yield from node.input[_MASK_PLACE : _MASK_PLACE + 1]
        elif node.op_type in _SOFTMAXES:
            yield from node.input[:1]
        elif node.op_type == "Div" and (single := as_one_node(node, graph)).op_type == "Softmax":
            yield single.input[0]


def _passes_masks(node: Any, graph: Graph) -> bool:
    if is_layer(node) or not any(node.output) or graph.is_given(node.output[0]):
        return False
    op_type = as_one_node(node, graph).op_type
    return op_type not in (*_SOFTMAXES, "Attention", "Shape", "Size") and not op_type.endswith("Normalization")


def _is_large_constant(name: str, reader: Any, graph: Graph) -> bool:
    """Say whether a node's input is a constant that has a mask's values, or whose values cannot be seen."""
    if not graph.is_given(name) or not (graph.element(name) in _FLOATS or reader.op_type in _ARITHMETIC):
        return False
    values = graph.large_constant(name)
    if values is None:
        return True
    return values.dtype.kind in "fi" and bool((np.abs(values[np.isfinite(values)]) >= _LEAST_MASK).any())
