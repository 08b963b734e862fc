"""What depends on the data of a model's inputs, and which inputs decide its shapes. It needs no shapes itself."""

from collections.abc import Collection
from typing import Any

from tuner.model.reading.loading import all_nodes, domain_of, subgraphs

# For each operator, the place from which its inputs must be known when the model is planned.
_FIRST_DECIDING_INPUT = {
    **dict.fromkeys(("ConstantOfShape", "Range", "If"), 0),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Split", "Pad"), 1),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"), 1),
    **dict.fromkeys(("Resize", "Upsample", "Dropout"), 1),
}
_PAD_VALUE = "Pad", 2
# The operators that read only shapes and bounds. They have no kernels, and are made when the model is planned.
SHAPE_MADE = ("ConstantOfShape", "Range")


def deciding_places(node: Any) -> list[int]:
    """Return the places of a node's inputs that are shapes, axes or scales, and not data."""
    first = len(node.input) if domain_of(node) else _FIRST_DECIDING_INPUT.get(node.op_type, len(node.input))
    return [place for place in range(first, len(node.input)) if (node.op_type, place) != _PAD_VALUE]


def deciding_tensors(model: Any) -> tuple[set[str], set[str]]:
    """Return the tensors that are shapes, axes or scales themselves; and those with all that they are computed from."""
    nodes = list(all_nodes(model.graph))
    direct = {node.input[place] for node in nodes for place in deciding_places(node)}

    sources = set(direct)
    for node in reversed(nodes):
        if not sources.isdisjoint(node.output):
            sources.update(_data_inputs(node))
    return direct - {""}, sources - {""}


def nodes_on_data(model: Any, inputs: Collection[str]) -> list[Any]:
    """Return the nodes outside subgraphs that an output needs, and that depend on some inputs' data."""
    on_data = set(inputs)
    found = []
    for node in model.graph.node:
        if not on_data.isdisjoint(_data_inputs(node)):
            on_data.update(filter(None, node.output))
            found.append(node)

    needed = {value.name for value in model.graph.output}
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(_data_inputs(node))
    return [node for node in found if not needed.isdisjoint(node.output)]


def _data_inputs(node: Any) -> list[str]:
    """Return the tensors whose values a node reads, in its subgraphs too."""
    if not domain_of(node) and node.op_type in ("Shape", "Size"):
        return []
    inner = [name for graph in subgraphs(node) for each in graph.node for name in _data_inputs(each)]
    results = [value.name for graph in subgraphs(node) for value in graph.output]
    return list(filter(None, [*node.input, *inner, *results]))
