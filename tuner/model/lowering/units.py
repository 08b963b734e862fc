"""Dividing a graph into the units that are lowered one at a time, and choosing the tensors that must be stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuner.core.problem import Problem
from tuner.model.layers.finding import ModelLayers
from tuner.model.layers.nodes import Layer
from tuner.model.lowering.operators import POINTWISE
from tuner.model.lowering.spelt_out import as_one_node
from tuner.model.reading.dependence import deciding_places
from tuner.model.reading.graph import Graph
from tuner.model.reading.loading import domain_of
from tuner.model.reading.samples import needed_tensors


@dataclass(frozen=True, eq=False)
class Unit:
    """A single node, or a layer with its problem.

    It `reads` and `writes` tensors of the model, by name. Shapes and axes that planning settles are not among those.
    """

    node: Any
    reads: Sequence[str]
    writes: Sequence[str]
    layer: tuple[Layer, Problem] | None = None
    # Whether its node is not the model's own, and stands for several.
    is_spelt_out: bool = False

    @property
    def kind(self) -> tuple[str, str]:
        return domain_of(self.node), self.node.op_type


def units_of(graph: Graph, layers: ModelLayers) -> list[Unit]:
    """Return the units that the model's outputs need, in order. Constants need none."""
    # A layer runs where its last node stood, since its residual may be made after its first.
    by_output = {layer.output: (layer, problem) for layer, problem in layers.layers}

    needed = {name for name in graph.outputs if not graph.is_given(name)}
    units = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.output):
            continue
        if node.output[0] in by_output:
            layer, problem = by_output[node.output[0]]
            _separate_scales(layer, graph)
            unit = Unit(layer.node, sorted(needed_tensors(layer)), [layer.output], (layer, problem))
        else:
            single = as_one_node(node, graph)
            planned = planned_places(single, graph)
            reads = [name for place, name in enumerate(single.input) if name and place not in planned]
            unit = Unit(single, reads, list(single.output), is_spelt_out=single is not node)
        units.append(unit)
        needed.update(name for name in unit.reads if not graph.is_given(name))
    return units[::-1]


def planned_places(node: Any, graph: Graph) -> list[int]:
    """Return the places of a node's shapes, axes and scales that follow from the inputs which decide shapes."""
    names = node.input
    return [
        place
        for place in deciding_places(node)
        if graph.is_planned(names[place]) and names[place] not in graph.constants
    ]


def _separate_scales(layer: Layer, graph: Graph) -> None:
    """Give a dynamically quantized layer its input's and its weights' scales, in place of their product."""
    maker = graph.makers.get(layer.tensors.get("w_scale", ""))
    if maker is None or maker.op_type != "Mul" or "x_scale" in layer.tensors:
        return
    for x_scale, w_scale in (maker.input, maker.input[::-1]):
        if graph.size(x_scale) == 1 and w_scale in graph.constants:
            layer.tensors |= {"x_scale": x_scale, "w_scale": w_scale}


def shared_tensors(units: Sequence[Unit], graph: Graph) -> set[str]:
    """Return the tensors that several launches would otherwise each compute.

    A tensor with several readers is not among them where all those are pointwise and meet again in one result, as in
    x * sigmoid(x): one launch then holds them all.
    """
    readers: dict[str, set[Unit]] = defaultdict(set)
    for unit in units:
        for name in unit.reads:
            readers[name].add(unit)

    # The last unit of the chain that each pointwise unit belongs to.
    chain_end: dict[Unit, Unit] = {}
    shared = set()
    for unit in reversed(units):
        for name in unit.writes:
            ends = {chain_end.get(reader) for reader in readers[name]}
            end = ends.pop() if len(ends) == 1 and name not in graph.outputs else None
            if end is None and len(readers[name]) + (name in graph.outputs) > 1:
                shared.add(name)
            if unit.layer is None and unit.kind in POINTWISE:
                chain_end[unit] = end or unit
    return shared
