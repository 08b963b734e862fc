"""Each tensor's shape, in one pass over the nodes.

onnx infers a node's shapes, and ONNX Runtime computes the small constants that later shapes depend on. Large constants
are never made, so the memory is bounded whatever a model would fold to.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tuner.core import Array, Arrays
from tuner.errors import InputError
from tuner.model.layers.nodes import LeftOut, transposed_output
from tuner.model.reading.attributes import RUNTIME_DOMAIN, attributes_of, default_attributes, why_not_understood
from tuner.model.reading.dependence import SHAPE_MADE, deciding_tensors
from tuner.model.reading.loading import all_nodes, domain_of, overridable_weights, subgraphs
from tuner.model.reading.validity import why_invalid
from tuner.support.host import available_host_bytes

Shape = tuple[int, ...]

# A constant of up to this many elements is worked out, until all of them together take this many bytes.
_MAX_ELEMENTS = 1 << 16
_MAX_FOLDED_BYTES = 64 << 20
# An operator that onnx does not know is run for its shapes, on zeros of up to this many bytes.
_MAX_PROBE_BYTES = 256 << 20
# Weights of up to this many elements are read for a moment, where their range decides a rewrite.
_MAX_WEIGHT_ELEMENTS = 1 << 26
# Shape inference is shown the constants of up to this many elements.
_SHOWN_ELEMENTS = 1024
# Floats that decide a shape are one or two for each axis. More are a bias, which would tell like nodes apart.
_SHOWN_FLOATS = 64
_IR_VERSION = 10
_RANDOM = ("Random", "Bernoulli", "Multinomial")
# Operators that have a standard one's shapes. So do pools, whose latest inference has ONNX Runtime's ceil_mode, and
# the layer norm that ONNX Runtime runs in opsets before 17.
_STANDARD = {
    **{(RUNTIME_DOMAIN, f"Fused{name}"): name for name in ("Conv", "Gemm")},
    **{(RUNTIME_DOMAIN, name): name for name in ("QuantizeLinear", "DequantizeLinear")},
    **{("", name): name for name in ("MaxPool", "AveragePool", "LpPool", "LayerNormalization")},
}
# Exporters gave these negative axes before the opset that allows them. onnx's older inference misreads those.
_NEGATIVE_AXES_OPSET = 11
_WITH_AXES = ("Squeeze", "Unsqueeze", "Flatten", "Concat", "Split", "Gather", "Softmax", "LogSoftmax", "Arg", "Reduce")
# onnx infers no shape for a scalar's Transpose, for some Slices of old opsets, or for a Pad whose axes are int32. It
# finds a Slice empty that steps backwards to the largest integer, which ONNX Runtime reads as "to the start".
_SOMETIMES_NOT_INFERRED = ("Transpose", "Slice", "Pad")


class Graph:
    """A model's nodes, and what is known of its tensors at fixed input shapes.

    `nodes` has those that run, with the taken branch of each If whose condition is constant, and `nested` those in
    other subgraphs. `measured` has shapes that a sample run gave.

    `constants` are the same in every run at these input shapes. `overridable` has the weights that are inputs too:
    their stored values give shapes, but they are not constants, and neither is what is computed from them.

    `fixed` has the inputs whose values decide shapes, which the model holds as weights, and any Range or
    ConstantOfShape of those. They are no constants either: of the nodes that read them, only those that lead to shapes
    are worked out.

    `detached` has the values of the weights that the model itself lacks, as `weights.detach_weights` leaves them.
    """

    def __init__(
        self,
        model: Any,
        folder: Path,
        measured: Mapping[str, Shape],
        fixed: Collection[str] = (),
        detached: Arrays | None = None,
    ) -> None:
        self._detached = detached or {}
        self._folder = folder
        self._measured = measured
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.types: dict[str, Any] = {value.name: value.type for value in model.graph.input}
        weights = {tensor.name for tensor in model.graph.initializer}
        self.inputs = [name for name in self.types if name not in weights]
        self.nodes: list[Any] = []
        self.nested: list[Any] = []
        self.constants: set[str] = set()
        self.overridable = overridable_weights(model)
        self.fixed = set(fixed)
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.makers: dict[str, Any] = {}
        self.output_names = [value.name for value in model.graph.output]
        self.outputs = set(self.output_names)

        # The tensors that planning can work out: the constants, what overridable weights give, and `_from_fixed`.
        self._known: set[str] = set()
        # The fixed tensors, and what follows from them on the way to a shape.
        self._from_fixed = set(fixed)
        self._shape_sources = deciding_tensors(model)[1] if fixed else set()
        self._stored: dict[str, Any] = {}
        self._values: dict[str, Array] = {}
        self._folded_bytes = 0

        # Reading a shape from its type is slow. A model's layers repeat, so many nodes are inferred and run alike.
        self._shapes: dict[int, tuple[Any, Shape | None]] = {}
        self._inferred: dict[Hashable, list[Any]] = {}
        self._folded: dict[Hashable, list[Array | None]] = {}
        self._walk(model.graph)

    def shape(self, name: str) -> Shape | None:
        if (kind := self.types.get(name)) is None:
            return None
        if id(kind) not in self._shapes:  # Like tensors share their type.
            self._shapes[id(kind)] = kind, _shape_of(kind.tensor_type)
        return self._shapes[id(kind)][1]

    def known_shapes(self, names: Sequence[str]) -> list[Shape]:
        """Return the shapes of a layer's inputs. Raises LeftOut where one is unknown or empty."""
        shapes = [self.shape(name) if name else (0,) for name in names]
        if None in shapes:
            advice = "where it depends on data, give a sample as --input"
            raise LeftOut(f"shape inference did not find the shape of an input; {advice}")
        if any(0 in (shape or ()) for shape in shapes):
            raise LeftOut("an input is missing or empty")
        return [shape or () for shape in shapes]

    def element(self, name: str) -> int:
        return int(self.types[name].tensor_type.elem_type) if name in self.types else 0

    def size(self, name: str) -> float:
        return math.inf if (shape := self.shape(name)) is None else math.prod(shape)

    def understands(self, node: Any) -> bool:
        return why_not_understood(node, self.opsets) is None

    def attributes(self, node: Any) -> dict[str, Any]:
        """Return a node's attributes, with the defaults of the model's opset."""
        return default_attributes(node, self.opsets) | attributes_of(node)

    def constant(self, name: str) -> Array | None:
        """Return a small constant's values. They are None where they are in a file that is missing."""
        return self._value(name) if name in self.constants else None

    def is_planned(self, name: str) -> bool:
        """Say whether a tensor is settled once the model is planned, so that it can be a shape, an axis or a scale."""
        return name in self.constants or name in self._from_fixed

    def is_given(self, name: str) -> bool:
        """Say whether a tensor needs no step, even where it is read as data."""
        return name in self.constants or name in self.fixed

    def large_constant(self, name: str) -> Array | None:
        """Do as `constant` does, also for a layer's stored weights."""
        return self._value(name, _MAX_WEIGHT_ELEMENTS) if name in self.constants else None

    def whole_constant(self, name: str) -> Array:
        """Return a constant of any size. Raises InputError for a missing file, and LeftOut for a failed node."""
        # The nodes that make it are run from a list, since their chain may be longer than Python's stack.
        waiting = [name]
        while waiting:
            wanted = waiting[-1]
            if wanted in self._stored and wanted not in self._values:
                self._values[wanted] = self._read(wanted)
            if wanted in self._values:
                waiting.pop()
            elif unknown := [each for each in self.makers[wanted].input if each and each not in self._values]:
                waiting += unknown
            else:
                self._compute(wanted)
        return self._values[name]

    def _read(self, name: str) -> Array:
        if name in self._detached:
            return self._detached[name]
        try:
            return numpy_helper.to_array(self._stored[name], str(self._folder))
        except (OSError, ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
            raise InputError(f"its weight {name} cannot be read: {error}. Put its external weights beside it") from None

    def _compute(self, name: str) -> None:
        node = self.makers[name]
        if self.shape(name) is not None and 16 * self.size(name) > available_host_bytes():
            raise LeftOut(f"its constant {name}, of shape {list(self.shape(name) or ())}, is too large for the host")
        self._values |= dict(self._run(node, {each: self._values[each] for each in node.input if each}))
        if name not in self._values:
            raise LeftOut(f"ONNX Runtime cannot compute its constant {name}, which a {node.op_type} makes")

    def _value(self, name: str, most_elements: int = _MAX_ELEMENTS) -> Array | None:
        if name in self._stored and self.size(name) <= most_elements:
            if name in self._detached:
                return self._detached[name]
            if name in self._values:
                return self._values[name]
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, onnx.checker.ValidationError):
                copy = onnx.TensorProto.FromString(self._stored[name].SerializeToString())
                values = numpy_helper.to_array(copy, str(self._folder))
                if values.size <= _SHOWN_ELEMENTS:
                    self._values[name] = values
                return values
        return self._values.get(name)

    def _planned_value(self, name: str) -> Array | None:
        return self._value(name) if self.is_planned(name) else None

    def _walk(self, graph: Any) -> None:
        for tensor in graph.initializer:
            self._store(tensor.name, tensor)
        for node in graph.node:
            kind = domain_of(node), node.op_type
            condition = self._planned_value(node.input[0]) if kind == ("", "If") and node.input else None
            if kind == ("", "Constant") and node.attribute and node.attribute[0].HasField("t"):
                self._store(node.output[0], node.attribute[0].t)
            elif condition is not None:
                wanted = "then_branch" if condition.all() else "else_branch"
                for branch in [attribute.g for attribute in node.attribute if attribute.name == wanted]:
                    self._walk(branch)
                    for inner, outer in zip(branch.output, node.output, strict=False):
                        self._add(helper.make_node("Identity", [inner.name], [outer]))
            else:
                self._add(node)

    def _store(self, name: str, tensor: Any) -> None:
        self._stored[name], self.types[name] = tensor, _tensor_type(tensor.data_type, tuple(tensor.dims))
        self._known.add(name)
        if name not in self.overridable and name not in self.fixed:
            self.constants.add(name)

    def _add(self, node: Any) -> None:
        """Append a node, and find its outputs' types, their shapes, and their values where those are constant."""
        inner_nodes = [each for graph in subgraphs(node) for each in all_nodes(graph)]
        reads = self._reads(node, inner_nodes)
        for name in reads:
            self.readers[name].append(len(self.nodes))
        self.nodes.append(node)
        self.makers |= dict.fromkeys(node.output, node)
        self.nested += inner_nodes

        self._infer(node, reads)
        outputs = list(filter(None, node.output))
        if any(self.size(name) in (0, math.inf) for name in outputs) and self._is_shaped_by_constants(node):
            self._probe(node, reads)
        for name in self._measured.keys() & outputs:
            element = self.element(name) or self.element(reads[0] if reads else "")
            self.types[name] = helper.make_tensor_type_proto(element, self._measured[name])

        reads_shape = not domain_of(node) and node.op_type in ("Shape", "Size")
        if reads_shape and reads and (shape := self.shape(reads[0])) is not None:
            self._fold_shape(node, shape)
        elif self._known.issuperset(reads) and not inner_nodes and not self._is_random(node):
            self._fold(node, reads, outputs)
        elif domain_of(node) and any(self.shape(name) is None for name in outputs):
            self._probe(node, reads)

    def _reads(self, node: Any, inner_nodes: Sequence[Any]) -> list[str]:
        """Return the tensors that a node reads: its inputs, and those of ours that its subgraphs name."""
        named_inside = [name for each in inner_nodes for name in each.input]
        named_inside += [value.name for graph in subgraphs(node) for value in graph.output]
        captured = [name for name in named_inside if name in self.types]
        return list(dict.fromkeys([*filter(None, node.input), *captured]))

    def _is_shaped_by_constants(self, node: Any) -> bool:
        """Say whether a run on zeros may stand in for a standard operator's inference."""
        arguments = filter(None, node.input[1:])
        return node.op_type in _SOMETIMES_NOT_INFERRED and all(
            self._planned_value(name) is not None for name in arguments
        )

    def _fold_shape(self, node: Any, shape: Shape) -> None:
        """Make the output of a Shape or a Size a constant."""
        ends = {attribute.name: attribute.i for attribute in node.attribute}
        sizes = shape[ends.get("start") : ends.get("end")] if node.op_type == "Shape" else math.prod(shape) % 2**63
        self._values[node.output[0]] = np.array(sizes, np.int64)
        self._known.add(node.output[0])
        self.constants.add(node.output[0])

    def _fold(self, node: Any, reads: Sequence[str], outputs: Sequence[str]) -> None:
        """Mark the outputs of a node whose inputs are known as known too, and compute them where they are small."""
        if not self._from_fixed.isdisjoint(reads):
            if not domain_of(node) and node.op_type in SHAPE_MADE:
                self.fixed.update(outputs)
            elif self._shape_sources.isdisjoint(outputs):
                return  # It reads an input as data, so it is the device's to compute.
            self._from_fixed.update(outputs)

        self._known.update(outputs)
        if self.constants.issuperset(reads):
            self.constants.update(outputs)

        is_small = all(self.size(name) <= _MAX_ELEMENTS for name in outputs) or node.op_type == "NonZero"
        if not is_small or self._folded_bytes >= _MAX_FOLDED_BYTES:
            return
        values = {name: self._value(name) for name in reads}
        if all(each is not None for each in values.values()):
            for name, result in self._run_once(node, values).items():
                self._values[name] = result
                self._folded_bytes += result.nbytes

    def _run_once(self, node: Any, values: Mapping[str, Any]) -> Arrays:
        """Do as `_run` does, unless a node like this one has run on the same few values."""
        if any(each.size > _SHOWN_ELEMENTS or each.dtype.hasobject for each in values.values()):
            return dict(self._run(node, values))

        likeness = self._likeness(node, list(values), values)
        if likeness not in self._folded:
            results = dict(self._run(node, values))
            self._folded[likeness] = [results.get(name) for name in node.output]

        pairs = zip(node.output, self._folded[likeness], strict=True)
        results = {name: result for name, result in pairs if result is not None}
        self.types |= {name: _type_of(result) for name, result in results.items()}
        return results

    def _likeness(self, node: Any, reads: Sequence[str], values: Mapping[str, Any]) -> Hashable:
        """Return all that decides a node's outputs, which is without its tensors' names."""
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        wiring = tuple(reads.index(name) if name else None for name in node.input), tuple(map(bool, node.output))
        types = tuple(self.types[name].SerializeToString() for name in reads)
        contents = tuple(values[name].tobytes() if name in values else None for name in reads)
        return node.domain, node.op_type, attributes, wiring, types, contents

    def _is_random(self, node: Any) -> bool:
        if node.op_type == "Dropout" and any(node.input[2:3]):
            training = self._value(node.input[2])
            return training is None or bool(training.any())
        return bool(node.op_type.startswith(_RANDOM))

    def _infer(self, node: Any, reads: Sequence[str]) -> None:
        """Find a node's output types and shapes, by onnx's inference on a model of that node alone."""
        if not all(name in self.types for name in reads):
            return
        opsets = self.opsets
        if like := _STANDARD.get((domain_of(node), node.op_type)):
            standard = helper.make_node(like, node.input[:3], node.output)
            standard.attribute.extend(each for each in node.attribute if not each.name.startswith("activation"))
            node, opsets = standard, {"": onnx.defs.onnx_opset_version()}
        elif node.op_type.startswith(_WITH_AXES):
            opsets = opsets | {"": max(opsets.get("", 0), _NEGATIVE_AXES_OPSET)}

        shown = self._shown_values(reads)
        likeness = self._likeness(node, reads, shown), opsets.get("")
        if likeness not in self._inferred:
            self._inferred[likeness] = self._output_types(node, reads, opsets, shown)
        pairs = zip(node.output, self._inferred[likeness], strict=True)
        self.types |= {name: kind for name, kind in pairs if kind is not None}

        if node.op_type in ("Resize", "Upsample") and not domain_of(node):
            self._scale_in_float32(node)
        if node.op_type == "GroupNormalization" and reads:  # onnx has no inference for it before opset 21.
            self.types |= dict.fromkeys(node.output[:1], self.types[reads[0]])
        if (domain_of(node), node.op_type) == (RUNTIME_DOMAIN, "MatMulNBits"):
            self._infer_block_product(node)

        if (domain_of(node), node.op_type) == ("", "ConvTranspose"):
            self._infer_transposed_convolution(node)

    def _infer_transposed_convolution(self, node: Any) -> None:
        shapes = [self.shape(name) for name in node.input[:2]]
        if None not in shapes and self.understands(node):
            with contextlib.suppress(LeftOut):  # Under SAME, onnx adds output_padding, and ONNX Runtime does not.
                sizes = transposed_output(node, [shape or () for shape in shapes])
                self.types[node.output[0]] = helper.make_tensor_type_proto(self.element(node.input[0]), sizes)

    def _shown_values(self, reads: Sequence[str]) -> Arrays:
        """Return the values of those inputs that are known, and few enough to be a shape's arguments."""
        shown = {}
        for name in reads:
            values = self._value(name) if self.size(name) <= _SHOWN_ELEMENTS else None
            if values is not None and (values.dtype.kind != "f" or values.size <= _SHOWN_FLOATS):
                shown[name] = values
        return shown

    def _output_types(self, node: Any, reads: Sequence[str], opsets: Mapping[str, int], shown: Arrays) -> list[Any]:
        """Return the type of each of a node's outputs, or None where onnx infers none."""
        initializers = [numpy_helper.from_array(each, name) for name, each in shown.items()]
        types = {}
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
            inferred = onnx.shape_inference.infer_shapes(self._alone(node, reads, opsets, initializers)).graph
            types = {value.name: value.type for value in inferred.output if value.HasField("type")}
        return [types.get(name) for name in node.output]

    def _infer_block_product(self, node: Any) -> None:
        """Give a MatMulNBits its output's shape, since its weights may be too large for a run on zeros."""
        shape = self.shape(node.input[0]) if node.input else None
        columns = attributes_of(node).get("N")
        if shape and isinstance(columns, int) and columns > 0:
            output = helper.make_tensor_type_proto(self.element(node.input[0]), [*shape[:-1], columns])
            self.types |= dict.fromkeys(node.output[:1], output)

    def _scale_in_float32(self, node: Any) -> None:
        """Give a Resize by scales the sizes that ONNX Runtime does. 3 × 1.6666666 is 5 there, and 4 to onnx."""
        given, inferred = (self.shape(names[0]) if names else None for names in (node.input, node.output))
        if given is None or inferred is None:
            return

        attributes = attributes_of(node)
        place = 1 if self.opsets[""] <= 10 else 2
        scales = self._value(node.input[place]) if len(node.input) > place else attributes.get("scales")
        axes = attributes.get("axes", range(len(given)))
        if scales is None or np.shape(scales) != (np.size(axes),) or not np.isfinite(scales).all():
            return

        sizes = list(inferred)
        for axis, scale in zip(axes, scales, strict=True):
            sizes[axis] = int(np.float32(given[axis]) * np.float32(scale))
        self.types[node.output[0]] = helper.make_tensor_type_proto(self.element(node.output[0]), sizes)

    def _probe(self, node: Any, reads: Sequence[str]) -> None:
        """Run a node on zeros for its outputs' shapes, as where it is one of ONNX Runtime's own operators."""
        if any(size < 0 for name in reads for size in self.shape(name) or ()):
            return  # onnx infers such sizes for a window that is larger than its input.
        if 8 * sum(map(self.size, reads)) <= _MAX_PROBE_BYTES and all(map(self.element, reads)):
            values = {name: self._value(name) for name in reads}
            for name in [name for name in reads if values[name] is None]:
                values[name] = np.zeros(self.shape(name) or (), helper.tensor_dtype_to_np_dtype(self.element(name)))
            list(self._run(node, values))

    def _run(self, node: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
        """Run one node through ONNX Runtime, and yield its outputs. Yield nothing where it cannot run."""
        if why_invalid(node, self.opsets, self.element):
            return  # A missing input can crash ONNX Runtime.

        opsets, results = dict(self.opsets), []
        with contextlib.suppress(Exception):  # ONNX Runtime's errors have no other common class.
            if not domain_of(node):  # It may not have the newest opset yet, while it has this operator's.
                opsets = {"": max(7, onnx.defs.get_schema(node.op_type, opsets[""]).since_version)}
            results = session(self._alone(node, list(values), opsets, [])).run(None, dict(values))
        for name, result in zip(filter(None, node.output), results, strict=False):
            if isinstance(result, np.ndarray):
                self.types[name] = _type_of(result)
                yield name, result

    def _alone(self, node: Any, reads: Sequence[str], opsets: Mapping[str, int], initializers: list[Any]) -> Any:
        inputs = [helper.make_value_info(name, self.types[name]) for name in reads]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        graph = helper.make_graph([node], "node", inputs, outputs, initializers)
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=imports)


def _shape_of(tensor: Any) -> Shape | None:
    is_known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    return tuple(dim.dim_value for dim in tensor.shape.dim) if is_known else None


@functools.lru_cache(maxsize=256)
def _tensor_type(element: int, shape: Shape) -> Any:
    """Return a TypeProto, which is shared, and must not be changed."""
    return helper.make_tensor_type_proto(element, shape)


def _type_of(values: Array) -> Any:
    return _tensor_type(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)


def session(model: Any) -> Any:
    """Open a model as it is written. Optimising would rename tensors, and fold constants of any size."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
