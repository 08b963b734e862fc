"""Lowering a whole graph, one unit after another."""

import dataclasses
import functools
import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tuner.errors import InputError
from tuner.kernels.common.launches import MAX_ELEMENTS
from tuner.model.layers.finding import ModelLayers, is_layer
from tuner.model.layers.nodes import LeftOut, name_of
from tuner.model.lowering.attention.blocks import blocks_of
from tuner.model.lowering.attention.projections import with_joined_projections
from tuner.model.lowering.builder import StepBuilder, view_of
from tuner.model.lowering.joins import without_joins
from tuner.model.lowering.layers import LayerLowering
from tuner.model.lowering.masked_scores import is_on_masked_scores, masked_scores
from tuner.model.lowering.node import Node, Operator
from tuner.model.lowering.operators import OPERATORS, POINTWISE
from tuner.model.lowering.residuals import with_late_residuals
from tuner.model.lowering.units import Unit, planned_places, shared_tensors, units_of
from tuner.model.lowering.values import FLOATS, Value
from tuner.model.lowering.views import Shape, View
from tuner.model.options import ModelOptions
from tuner.model.reading.attributes import attributes_of, default_attributes
from tuner.model.reading.graph import Graph
from tuner.model.reading.validity import why_invalid
from tuner.model.steps import ModelSteps, Original, Port, Step, Tensor

_ELEMENT = onnx.TensorProto
TENSOR_TYPES: dict[int, str] = {
    **{_ELEMENT.FLOAT: "float32", _ELEMENT.FLOAT16: "float16", _ELEMENT.BOOL: "bool"},
    **{_ELEMENT.INT8: "int8", _ELEMENT.UINT8: "uint8", _ELEMENT.INT32: "int32", _ELEMENT.INT64: "int64"},
}
NO_KERNEL = "there is no kernel for this operator"
# A node's input is stored first where its expression has more views or parts than this. A node has up to three large
# inputs and may use each several times, and the result must stay within the limits of `elementwise`.
_MOST_VIEWS = 5
_MOST_PARTS = 40
# A refusal names up to this many nodes for each reason.
_NAMED = 3
# It spells out this many reasons, and names only the operators of the others.
_MOST_REASONS = 8


def lower(graph: Graph, dtype: str | None, math: str) -> ModelSteps:
    """Return a graph's steps. Raises InputError, which names every operator that cannot run."""
    if dtype == "float16" and _quantizes_dynamically(graph):
        dtype = None
    return GraphLowering(graph, dtype, math).lower()


def _quantizes_dynamically(graph: Graph) -> bool:
    """Say whether a model rounds activations to bytes by their own range, and so must keep its own float types.

    Rounding such an activation to float16 moves its range, and with that every one of its steps. Many bytes then fall
    the other way, and each later quantization magnifies that. ONNX Runtime is as far off where it rounds so.
    """
    return any(
        node.op_type == "DynamicQuantizeLinear" and not graph.is_given(node.input[0])
        for node in graph.nodes
        if node.input
    )


def _has_halves(graph: Graph, dtype: str | None) -> bool:
    return dtype == "float16" if dtype else any(graph.element(name) == _ELEMENT.FLOAT16 for name in graph.types)


def refusal(faults: Mapping[tuple[str, str], Sequence[str]]) -> InputError:
    """Return the error for some nodes' names, which are listed by their operator and the reason."""
    lines = []
    for (op_type, reason), names in list(faults.items())[:_MOST_REASONS]:
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        lines.append(f"{op_type} ({', '.join(names[:_NAMED])}{more}): {reason}")

    if others := list(faults)[_MOST_REASONS:]:
        op_types = dict.fromkeys(op_type for op_type, _ in others)
        lines.append(f"and {len(others)} more, in {', '.join(op_types)}")
    return InputError("\n  ".join(["the model cannot run, because of:", *lines]))


class GraphLowering:
    """One graph's way to its steps."""

    def __init__(self, graph: Graph, dtype: str | None, math: str) -> None:
        self._graph = graph
        self._builder = StepBuilder(dtype, math)
        self._blocks = {block.second.output[0]: block for block in blocks_of(graph)}
        in_blocks = {node.output[0] for block in self._blocks.values() for node in block.nodes}
        self._masked = masked_scores(graph) if _has_halves(graph, dtype) else set()
        options = ModelOptions(layout="nhwc", dtype=dtype, fuse=True)
        self._layers = ModelLayers(graph, options, apart=in_blocks | self._masked)
        self._units = units_of(graph, self._layers)
        self._shared = shared_tensors(self._units, graph)
        self._wanted = {name for unit in self._units for name in unit.reads} | graph.outputs

        self._values: dict[str, Value] = {}
        self._faults: dict[tuple[str, str], list[str]] = defaultdict(list)

    def lower(self) -> ModelSteps:
        inputs = {name: port for name in self._graph.inputs if (port := self._input(name))}
        for unit in self._units:
            try:
                self._lower_unit(unit)
            except LeftOut as reason:
                self._refuse(unit, str(reason))
            except (ValueError, IndexError, ZeroDivisionError) as error:
                self._refuse(unit, f"its inputs and attributes do not fit together ({error})")

        outputs: dict[str, Port] = {}
        for name in dict.fromkeys(self._graph.output_names) if not self._faults else ():
            try:
                outputs[name] = self._output(name, [*inputs.values(), *outputs.values()])
            except LeftOut as reason:
                self._faults["an output", str(reason)].append(name)
        if self._faults:
            raise refusal(self._faults)

        results = [port.tensor for port in outputs.values()]
        steps = with_joined_projections(_needed_steps(self._builder.steps, results), results)
        steps = with_late_residuals(steps, self._builder.elementwise_values, results)
        steps = without_joins(steps, self._builder.elementwise_values, results)
        written = {tensor for step in steps for tensor in step.writes.values()}
        guards = [each for each in self._builder.guards if each.tensor in written]
        return ModelSteps(_numbered(steps), inputs, outputs, guards, self._originals())

    def _originals(self) -> dict[Tensor, Original]:
        """Return the first of the model's tensors that each of ours holds."""
        copies = defaultdict(list)
        for expression, view in self._builder.computed:
            copies[expression, view.shape].append(view)

        originals: dict[Tensor, Original] = {}
        for name, value in self._values.items():
            own = [value.expression] if isinstance(value.expression, View) else []
            for view in (*own, *copies[value.expression, value.shape]):
                if not view.window:
                    originals.setdefault(view.tensor, Original(name, view.shape, view.strides, view.offset))
        return originals

    def _input(self, name: str) -> Port | None:
        try:
            shape, dtype = self._shape(name), self._dtype(name)
        except LeftOut as reason:
            self._faults["an input", str(reason)].append(name)
            return None
        tensor = Tensor(name, dtype, math.prod(shape)) if all(shape) else None
        self._values[name] = view_of(tensor, shape, dtype) if tensor else Value.constant(np.empty(shape, dtype))
        return Port(shape, dtype, tensor)

    def _output(self, name: str, others: Sequence[Port]) -> Port:
        """Store an output, in a tensor that a step writes and that is nothing else of the model's."""
        value = self._value_of(name)
        if value.size == 0:
            return Port(value.shape, value.dtype, None)
        self._builder.node = name
        value = dataclasses.replace(value, nodes=value.nodes or (f"{name} (output)",))
        tensor = self._builder.store(value, dtype=value.dtype)
        if tensor.values is not None or tensor.size != value.size or any(tensor is port.tensor for port in others):
            tensor = self._builder.compute(view_of(tensor, value.shape, value.dtype), value.dtype)
        return Port(value.shape, value.dtype, tensor)

    def _lower_unit(self, unit: Unit) -> None:
        with self._builder.keeping_float32(is_on_masked_scores(unit.node, self._masked)):
            self._define_outputs(unit)

    def _define_outputs(self, unit: Unit) -> None:
        block = self._blocks.get(unit.writes[0])
        self._builder.node = name_of(unit.node)
        self._builder.attention_nodes = list(map(name_of, block.nodes)) if block else ()

        # An empty result needs no kernel, as where a decoder's first step projects no earlier tokens.
        is_empty_layer = is_layer(unit.node) and all(0 in (self._graph.shape(name) or ()) for name in unit.writes)
        if unit.layer is None and unit.kind not in OPERATORS and not is_empty_layer:
            reasons = (each.reason for each in self._layers.omitted if each.node == name_of(unit.node))
            raise LeftOut(next(reasons, NO_KERNEL))
        if not unit.is_spelt_out and (reason := why_invalid(unit.node, self._graph.opsets, self._graph.element)):
            raise LeftOut(reason)
        if not all(name in self._values or self._graph.is_given(name) for name in unit.reads):
            return  # It follows a node that was refused, and whose outputs' shapes are unknown.

        # Where a constant has no shape, the node that makes it is at fault, and reading it says so.
        for name in unit.reads:
            if self._graph.shape(name) is None:
                self._value_of(name)

        wanted = [name for name in unit.writes if name in self._wanted]
        if all(0 in self._shape(name) for name in wanted):
            self._values |= {name: Value.constant(np.empty(self._shape(name), self._dtype(name))) for name in wanted}
            return

        if unit.layer:
            shape, dtype = self._shape(wanted[0]), self._dtype(wanted[0])
            results: Sequence[Value | None] = [
                LayerLowering(self._builder, *unit.layer, self._value_of, shape, dtype).lower()
            ]
        else:
            results = self._lower_node(unit)
        for name, value in zip(unit.writes, results, strict=False):
            if name in self._wanted and value:
                self._define(name, value)

    def _lower_node(self, unit: Unit) -> Sequence[Value | None]:
        operator = OPERATORS[unit.kind]
        attributes = self._attributes(unit, operator)
        shapes = [self._graph.shape(name) or () for name in unit.writes]
        first_type = self._dtype(unit.writes[0]) if unit.writes[0] else ""
        is_wanted = [name in self._wanted for name in unit.writes]
        node = Node(self._builder, self._graph.opsets.get("", 0), shapes, first_type, is_wanted)

        # A pointwise node would compute a broadcast input again for each copy.
        least_size = math.prod(node.shape) if unit.kind in POINTWISE else 0
        inputs = self._operands(unit, least_size)
        try:
            _signature(operator).bind(node, *inputs, **attributes)
        except TypeError as error:
            raise LeftOut(f"its inputs and attributes do not fit together ({error})") from None
        results = operator(node, *inputs, **attributes)
        return [results] if isinstance(results, Value) else results

    def _attributes(self, unit: Unit, operator: Operator) -> dict[str, Any]:
        """Return the attributes that an operator's function takes. Any other must be at its default."""
        defaults = default_attributes(unit.node, self._graph.opsets)
        attributes = defaults | attributes_of(unit.node)
        for name, value in attributes.items():
            if name not in _keywords(operator) and (name not in defaults or value != defaults[name]):
                raise LeftOut(f"its attribute {name} is not supported")
        return {name: value for name, value in attributes.items() if name in _keywords(operator)}

    def _operands(self, unit: Unit, least_size: int) -> list[Value | None]:
        planned = planned_places(unit.node, self._graph)
        operands: list[Value | None] = []
        for place, name in enumerate(unit.node.input):
            if place in planned:
                operands.append(Value.constant(self._graph.whole_constant(name), name))
            else:
                operands.append(self._operand(name, least_size) if name else None)
        return operands

    def _operand(self, name: str, least_size: int) -> Value:
        value = self._value_of(name)
        if value.size < least_size or len(value.views) > _MOST_VIEWS or len(value.parts) > _MOST_PARTS:
            self._values[name] = value = self._builder.settle(value)
        return value

    def _define(self, name: str, value: Value) -> None:
        if value.shape != self._shape(name):
            raise LeftOut(f"engines disagree on its output's shape: {list(value.shape)} or {list(self._shape(name))}")

        # Floats are computed in float32, so between two float types only a Cast rounds.
        dtype = self._dtype(name)
        value = dataclasses.replace(value, dtype=dtype) if {dtype, value.dtype} <= {*FLOATS} else value.cast(dtype)
        if value.is_computed:
            value = dataclasses.replace(value, nodes=(*value.nodes, self._builder.node))
        self._values[name] = self._builder.settle(value) if name in self._shared else value

    def _refuse(self, unit: Unit, reason: str) -> None:
        """Note a fault, and stand something in for the unit's outputs, so that the faults after it are found too."""
        self._faults[unit.node.op_type, reason].append(name_of(unit.node))
        for name in unit.writes:
            self._stand_in(name)

    def _stand_in(self, name: str) -> None:
        """Define a tensor as one of unknown values, if its shape and its type are known."""
        shape, dtype = self._graph.shape(name), TENSOR_TYPES.get(self._graph.element(name))
        if shape is not None and dtype:
            self._values[name] = view_of(Tensor(name, dtype, math.prod(shape)), shape, dtype)

    def _value_of(self, name: str) -> Value:
        if name not in self._values:
            if not self._graph.is_given(name):
                raise LeftOut(f"nothing makes the tensor {name}")
            values = self._graph.whole_constant(name)
            self._dtype(name)
            self._values[name] = Value.constant(values, name)
        return self._values[name]

    def _shape(self, name: str) -> Shape:
        shape = self._graph.shape(name)
        if shape is None:
            raise LeftOut(
                "its output's shape depends on the data of the model's inputs, or its inputs do not fit together"
            )
        if math.prod(shape) > MAX_ELEMENTS:
            raise LeftOut(f"a tensor of shape {list(shape)} is too large, past {MAX_ELEMENTS:,} elements")
        return shape

    def _dtype(self, name: str) -> str:
        element = self._graph.element(name)
        if element not in TENSOR_TYPES:
            kind = _ELEMENT.DataType.Name(element).lower() if element else "no tensor"
            raise LeftOut(f"there is no kernel for the type {kind}")
        return TENSOR_TYPES[element]


@functools.cache
def _signature(operator: Operator) -> inspect.Signature:
    return inspect.signature(operator)


@functools.cache
def _keywords(operator: Operator) -> frozenset[str]:
    parameters = _signature(operator).parameters.values()
    return frozenset(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)


def _numbered(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with a number after each name that an earlier one has too."""
    counts: Counter[str] = Counter()
    named = []
    for step in steps:
        counts[step.name] += 1
        is_first = counts[step.name] == 1
        named.append(step if is_first else dataclasses.replace(step, name=f"{step.name} ({counts[step.name]})"))
    return named


def _needed_steps(steps: Sequence[Step], outputs: Sequence[Tensor | None]) -> list[Step]:
    """Return the steps without those whose results nothing reads."""
    needed = set(outputs)
    kept = []
    for step in reversed(steps):
        if not needed.isdisjoint(step.writes.values()):
            kept.append(step)
            needed.update(step.reads.values())
    return kept[::-1]
