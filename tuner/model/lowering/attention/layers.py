"""A model's attentions as layers of their own, for a campaign that tunes them for another engine.

They are found by lowering the model without its weighted layers, so its weights may be missing, and it may have
operators that cannot run.
"""

import contextlib
from collections.abc import Iterator

from tuner.core.fields import MATHS
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.model.layers.nodes import Layer, LeftOut
from tuner.model.lowering.attention.blocks import Block, blocks_of
from tuner.model.lowering.graphs import GraphLowering
from tuner.model.lowering.units import Unit
from tuner.model.lowering.values import Value
from tuner.model.reading.graph import Graph

# A larger constant is a weight, and is not read. A causal mask of 4,096 tokens has this many elements.
_MOST_ELEMENTS = 1 << 24


def attention_layers(graph: Graph, dtype: str | None) -> list[tuple[Layer, Problem]]:
    """Return the attentions that the operation computes as they are, without padding their heads."""
    if not any(blocks_of(graph)) and not any(node.op_type == "Attention" for node in graph.nodes):
        return []
    return list(_Sketch(graph, dtype, MATHS[0]).attentions())


class _Sketch(GraphLowering):
    """A lowering in which a tensor of unknown values stands in for each layer's output, and for all that fails."""

    def attentions(self) -> Iterator[tuple[Layer, Problem]]:
        for name in self._graph.inputs:
            self._input(name)

        for unit in self._units:
            self._builder.steps.clear()
            if unit.layer is None:
                with contextlib.suppress(LeftOut, ValueError, IndexError, ZeroDivisionError):
                    self._lower_unit(unit)
            for name in set(unit.writes) - self._values.keys():
                self._stand_in(name)

            for step in self._builder.steps:
                if step.problem.operation.name == "attention" and not self._is_padded(unit, step.problem):
                    problem = Problem.parse(step.problem.operation, step.problem.as_dict() | {"packed": False})
                    yield _layer(unit, self._blocks.get(unit.writes[0]), problem), problem

    def _is_padded(self, unit: Unit, problem: Problem) -> bool:
        block = self._blocks.get(unit.writes[0])
        q = (block.first if block else unit.node).input[0]
        return not self._graph.size(q) == self._graph.size(unit.writes[0]) == problem.buffers[-1].size

    def _value_of(self, name: str) -> Value:
        if self._graph.size(name) <= _MOST_ELEMENTS:
            with contextlib.suppress(InputError):  # Its file is missing.
                return super()._value_of(name)
        if name not in self._values:
            self._stand_in(name)
        if name not in self._values:
            raise LeftOut(f"the shape of {name} is unknown")
        return self._values[name]


def _layer(unit: Unit, block: Block | None, problem: Problem) -> Layer:
    node, *fused = block.nodes if block else [unit.node]
    return Layer(node, problem.as_dict(every_field=True), unit.writes[0], fused=fused)
