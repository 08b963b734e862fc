"""Recognising a norm or a softmax that an exporter has spelt out, from its last node backwards.

    layer norm   d = x - mean(x);  d / sqrt(mean(d²) + epsilon)      then, if they follow, * scale and + bias
    RMS norm     x / sqrt(mean(x²) + epsilon)                        or x times the reciprocal; then * scale
    softmax      e = exp(x - max(x));  e / sum(e)

The nodes on the way need not be free of other readers: they stay in the model for as long as anything reads them.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from tuner.model.reading.graph import Graph
from tuner.model.reading.loading import domain_of

_OF_ONE_INPUT = ("Sqrt", "Exp", "Reciprocal")


class _Norm(NamedTuple):
    """A norm over all axes from `axis` on. Its scale and bias are tensors' names, or empty."""

    op_type: str
    x: str
    axis: int
    epsilon: float
    scale: str = ""
    bias: str = ""


def as_one_node(node: Any, graph: Graph) -> Any:
    """Return the one node that computes a node's output from further back, or else the node itself."""
    if node.op_type not in ("Add", "Mul", "Div"):
        return node
    output = node.output[0]
    matcher = _Matcher(graph)
    if norm := matcher.shifted_norm(output) or matcher.scaled_norm(output) or matcher.norm(output):
        inputs = [norm.x, norm.scale, *filter(None, [norm.bias])]
        return helper.make_node(norm.op_type, inputs, [output], node.name, axis=norm.axis, epsilon=norm.epsilon)
    if softmax := matcher.softmax(output):
        return helper.make_node("Softmax", [softmax], [output], node.name, axis=-1)
    return node


class _Matcher:
    """Each method takes a tensor's name, and gives what it is made from, or something false."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def shifted_norm(self, name: str) -> _Norm | None:
        for one, other in self._either_way(name, "Add"):
            norm = self.scaled_norm(one) or self.norm(one)
            if norm and norm.op_type == "LayerNormalization" and self._is_weight(other, name, norm):
                return norm._replace(bias=other)
        return None

    def scaled_norm(self, name: str) -> _Norm | None:
        for one, other in self._either_way(name, "Mul"):
            if (norm := self.norm(one)) and self._is_weight(other, name, norm):
                return norm._replace(scale=other)
        return None

    def norm(self, name: str) -> _Norm | None:
        for centred, deviation in self._quotients(name):
            for variance, epsilon in self._either_way(self._only_input(deviation, "Sqrt"), "Add"):
                squares, axis = self._reduced(variance, "ReduceMean")
                number = self._number(epsilon)
                if self._squared(squares) != centred or number is None or number <= 0 or not self._alike(name, centred):
                    continue
                x, mean = self._inputs(centred, "Sub") or ("", "")
                if x and self._reduced(mean, "ReduceMean") == (x, axis):
                    return _Norm("LayerNormalization", x, axis, number)
                return _Norm("RMSNormalization", centred, axis, number)
        return None

    def softmax(self, name: str) -> str:
        for powers, total in self._quotients(name):
            x, peak = self._inputs(self._only_input(powers, "Exp"), "Sub") or ("", "")
            if x and self._reduced(total, "ReduceSum") == (powers, -1) and self._reduced(peak, "ReduceMax") == (x, -1):
                return x if self._alike(name, x) else ""
        return ""

    def _inputs(self, name: str, op_type: str) -> list[str]:
        maker = self._graph.makers.get(name)
        if maker is None or maker.op_type != op_type or domain_of(maker) or maker.attribute:
            return []
        return list(maker.input) if len(maker.input) == (1 if op_type in _OF_ONE_INPUT else 2) else []

    def _only_input(self, name: str, op_type: str) -> str:
        return next(iter(self._inputs(name, op_type)), "")

    def _either_way(self, name: str, op_type: str) -> list[list[str]]:
        inputs = self._inputs(name, op_type)
        return [inputs, inputs[::-1]] if inputs else []

    def _quotients(self, name: str) -> list[list[str]]:
        """Return the ways in which a tensor is one divided by another."""
        found = self._either_way(name, "Div")[:1]
        for one, other in self._either_way(name, "Mul"):
            numerator, divisor = self._inputs(other, "Div") or ("", "")
            if inverted := self._only_input(other, "Reciprocal") or (self._number(numerator) == 1 and divisor):
                found.append([one, inverted])
        return found

    def _squared(self, name: str) -> str | None:
        for base, other in self._either_way(name, "Pow")[:1]:
            if self._number(other) == 2 and self._alike(name, base):
                return base
        return next((one for one, other in self._either_way(name, "Mul") if one == other), None)

    def _reduced(self, name: str, op_type: str) -> tuple[str, int]:
        """Return the input of a reduction that keeps its axes, and the first of those, which must be the last ones."""
        maker = self._graph.makers.get(name)
        if maker is None or maker.op_type != op_type or domain_of(maker) or not maker.input:
            return "", 0
        attributes = self._graph.attributes(maker)
        axes = self._graph.constant(maker.input[1]) if any(maker.input[1:]) else attributes.get("axes")
        rank = len(self._graph.shape(maker.input[0]) or ())
        if axes is None or np.ndim(axes) != 1 or not len(axes) or not rank or not attributes.get("keepdims"):
            return "", 0
        are_last = sorted(int(axis) % rank for axis in axes) == list(range(rank - len(axes), rank))
        return (maker.input[0], -len(axes)) if are_last else ("", 0)

    def _number(self, name: str) -> float | None:
        value = self._graph.constant(name) if self._graph.size(name) == 1 else None
        return None if value is None else float(value.item())

    def _alike(self, name: str, other: str) -> bool:
        """Say whether two tensors have one shape, so that no broadcast lies between them."""
        return self._graph.shape(name) is not None and self._graph.shape(name) == self._graph.shape(other)

    def _is_weight(self, name: str, result: str, norm: _Norm) -> bool:
        return name in self._graph.constants and self._alike(result, norm.x)
