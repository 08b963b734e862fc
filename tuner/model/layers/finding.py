"""Finding a graph's layers, each with its problem."""

from collections.abc import Set
from typing import Any

from tuner.core.campaign import OmittedLayer
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.kernels import built_in_operations
from tuner.lookup import spell_word
from tuner.model.layers.float_layers import float_layer
from tuner.model.layers.fusion import fuse
from tuner.model.layers.int4_layers import INT4_OPERATOR, int4_layer
from tuner.model.layers.nodes import READERS, UNREAD, Layer, LeftOut, name_of
from tuner.model.layers.qdq import qdq_layer, reads_dequantized
from tuner.model.layers.quantized import OPERATORS, fuse_operator, operator_layer
from tuner.model.options import ModelOptions
from tuner.model.reading.attributes import why_not_understood
from tuner.model.reading.graph import Graph

_LAYER_OPERATORS = frozenset([*READERS, *OPERATORS, INT4_OPERATOR, *UNREAD])


class ModelLayers:
    """A graph's layers with their problems, and the layers that have none.

    The nodes that make the tensors in `apart` are neither, and are fused into no layer. They belong to attentions,
    or apply a mask.
    """

    def __init__(self, graph: Graph, options: ModelOptions, apart: Set[str] = frozenset()) -> None:
        self.graph = graph
        self._apart = apart
        self._options = options
        self._problems: dict[str, Problem] = {}

        self.layers: list[tuple[Layer, Problem]] = []
        self.omitted: list[OmittedLayer] = []
        # Why each QDQ layer that --fuse cannot make an 8-bit one stays a float one, by its node's output.
        self.kept_float: dict[str, str] = {}
        self.fusable = 0
        self._find_layers()

    def _find_layers(self) -> None:
        nodes = self.graph.nodes
        taken = {place for place, node in enumerate(nodes) if not self._apart.isdisjoint(node.output)}
        layer_nodes = [node for place, node in enumerate(nodes) if is_layer(node) and place not in taken]

        # Of two layers whose outputs are added, the later one takes the other's as its residual.
        for node in reversed(layer_nodes):
            try:
                layer = self._layer(node)
                problem, fused = self._problem(layer), self._fused(layer, taken)
                self.fusable += bool(fused.fused)
                self.layers.insert(0, (fused, self._problem(fused)) if self._options.fuse else (layer, problem))
            except LeftOut as reason:
                self.omitted.insert(0, OmittedLayer(name_of(node), node.op_type, str(reason)))

        nested = "it is inside an If, Loop or Scan; export that part as a model of its own"
        self.omitted += [OmittedLayer(name_of(n), n.op_type, nested) for n in self.graph.nested if is_layer(n)]

    def _fused(self, layer: Layer, taken: set[int]) -> Layer:
        if not layer.tensors and reads_dequantized(layer.node, self.graph):
            try:
                return self._in_bytes(layer, taken)
            except LeftOut as reason:
                self.kept_float[layer.node.output[0]] = f"in each, {reason}"
        fused = layer.copy()
        (fuse_operator if layer.tensors else fuse)(fused, self.graph, taken)
        return fused

    def _in_bytes(self, layer: Layer, taken: set[int]) -> Layer:
        """Return a QDQ layer as an 8-bit one. Raises LeftOut, and takes no node, where it cannot be."""
        if self._options.dtype is not None:
            raise LeftOut("the type is the one that --dtype gives")
        quantized, places = qdq_layer(layer.node, self.graph, taken)
        self._problem(quantized)  # The operation may refuse its sizes.
        taken |= places
        return quantized

    def _layer(self, node: Any) -> Layer:
        if reason := UNREAD.get(node.op_type) or why_not_understood(node, self.graph.opsets):
            raise LeftOut(reason)
        if node.op_type in OPERATORS:
            return operator_layer(node, self.graph)
        dtype = self._options.dtype and spell_word(self._options.dtype)
        if node.op_type == INT4_OPERATOR:
            return int4_layer(node, self.graph, dtype)
        return float_layer(node, self.graph, dtype, self._options.fuse)

    def _problem(self, layer: Layer) -> Problem:
        values = dict(layer.fields)
        if not values["op"].endswith("gemm"):
            values["layout"] = self._options.layout or values.get("layout", "nchw")
        if (key := repr(values)) not in self._problems:  # A model's layers repeat.
            try:
                self._problems[key] = Problem.parse(built_in_operations()[values["op"]], values)
            except InputError as error:
                raise LeftOut(str(error)) from None
        return self._problems[key]


def is_layer(node: Any) -> bool:
    """Say whether a node is a convolution or a product, whether or not an operation can compute it."""
    return node.op_type in _LAYER_OPERATORS
