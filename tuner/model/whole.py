"""An ONNX file that is to run whole: what it declares, and its steps at any input shapes."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from tuner.core import Arrays
from tuner.core.fields import MATHS
from tuner.errors import InputError, unknown
from tuner.lookup import spell_word
from tuner.model.bundled import find_model
from tuner.model.constant_cache import keep_what_is_derived
from tuner.model.layers.finding import is_layer
from tuner.model.layers.nodes import UNREAD, name_of
from tuner.model.lowering.graphs import NO_KERNEL, TENSOR_TYPES, lower, refusal
from tuner.model.lowering.operators import OPERATORS
from tuner.model.lowering.values import FLOATS
from tuner.model.options import ModelOptions
from tuner.model.reading.dependence import deciding_tensors, nodes_on_data
from tuner.model.reading.graph import Graph
from tuner.model.reading.inputs import fix_inputs
from tuner.model.reading.loading import domain_of, normalized, overridable_weights, parse_model
from tuner.model.reading.weights import detach_weights, with_weights
from tuner.model.steps import ModelSteps

# An input that decides shapes is a number or a short list. Anything larger is data.
_MOST_DECIDING_ELEMENTS = 64


class Declared(NamedTuple):
    """An input or an output as the file declares it.

    A size is a number, a name or None, and `shape` is None where even the axes are unknown. `element` is ONNX's number
    for its type, or 0 where it is no tensor.
    """

    name: str
    element: int
    shape: list[int | str | None] | None

    @property
    def dtype(self) -> str | None:
        """The numpy name of its type, where there are kernels for that."""
        return TENSOR_TYPES.get(self.element)


class ModelFile:
    """A model that is loaded once, and lowered for each set of input shapes.

    Attributes:
        outline: The ModelProto without its weights' values. It must not be changed.
        inputs: The inputs that a run must give.
        optional_inputs: The weights that a run may replace. Where it does not, they are constants.
        outputs: The outputs, in order.
        deciding_inputs: The inputs whose values decide shapes, so that each set of values needs steps of its own.
    """

    def __init__(self, path: Path) -> None:
        """Load a file. Raises InputError, which names every operator on the inputs' data that has no kernel."""
        self.path = find_model(path)
        parsed = parse_model(self.path)
        self.outputs = list(map(_declared, parsed.graph.output))
        self.outline, self._weights = detach_weights(normalized(parsed))

        weights = {tensor.name for tensor in self.outline.graph.initializer}
        declared = list(map(_declared, self.outline.graph.input))
        self.inputs = [each for each in declared if each.name not in weights]
        self.optional_inputs = [each for each in declared if each.name in overridable_weights(self.outline)]

        direct, sources = deciding_tensors(self.outline)
        self.deciding_inputs = {each.name for each in declared if each.name in sources and _can_decide(each, direct)}
        self._require_kernels()
        if self.has_free_axes:
            keep_what_is_derived(self._weights.values())

    @property
    def has_free_axes(self) -> bool:
        return any(not isinstance(size, int) for each in self.inputs for size in each.shape or ())

    def steps(self, options: ModelOptions, math: str | None = None) -> ModelSteps:
        """Return the steps that compute the options' outputs at their sizes.

        The options' `inputs` have the values that decide shapes.
        """
        dtype, math = precision(options.dtype, math)
        model = onnx.ModelProto()
        model.CopyFrom(self.outline)
        keep_outputs(model, options.output_names)
        samples = fix_inputs(model, options, needs_every_sample=False)

        required = {each.name for each in self.inputs}
        if missing := sorted((self.deciding_inputs & required) - samples.keys()):
            flags = " ".join(f"--input {name}=FILE" for name in missing)
            raise InputError(f"the values of {', '.join(missing)} decide its shapes, so give {flags}")
        fixed = {name: samples[name] for name in self.deciding_inputs & samples.keys()}
        _make_weights(model, fixed)
        weights = {name: values for name, values in self._weights.items() if name not in fixed}
        return lower(Graph(model, self.path.parent, {}, fixed, weights), dtype, math)

    def whole_proto(self) -> Any:
        """Return a new ModelProto that has its weights."""
        return with_weights(self.outline, self._weights)

    def _require_kernels(self) -> None:
        faults: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node in nodes_on_data(self.outline, {each.name for each in self.inputs} - self.deciding_inputs):
            kind = domain_of(node), node.op_type
            if kind in (("", "ConstantOfShape"), ("", "Range"), ("", "NonZero")):
                faults[node.op_type, "its output's shape depends on the data of the model's inputs"].append(
                    name_of(node)
                )
            # An If is refused later, unless its condition turns out to follow from the shapes.
            elif kind not in OPERATORS and kind != ("", "If") and (not is_layer(node) or node.op_type in UNREAD):
                faults[node.op_type, NO_KERNEL].append(name_of(node))
        if faults:
            raise refusal(faults)


def keep_outputs(model: Any, names: Collection[str]) -> None:
    """Drop a ModelProto's other outputs, if any are named. Raises InputError for a name that is none of them."""
    known = [each.name for each in model.graph.output]
    if strangers := set(names).difference(known):
        raise unknown("output", min(strangers), known)

    for place in reversed(range(len(known))):
        if names and known[place] not in names:
            del model.graph.output[place]


def precision(dtype: Any, math: Any) -> tuple[str | None, str]:
    """Return a dtype and a math as problems spell them. Raises InputError for one that does not exist."""
    if dtype is not None and spell_word(dtype) not in FLOATS:
        raise InputError(f"dtype: {unknown('dtype', dtype, FLOATS)}")
    if math is not None and spell_word(math) not in MATHS:
        raise InputError(f"math: {unknown('math', math, MATHS)}")
    return None if dtype is None else spell_word(dtype), spell_word(math or MATHS[0])


def _declared(value: Any) -> Declared:
    tensor = value.type.tensor_type
    sizes = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]
    return Declared(value.name, tensor.elem_type, sizes if tensor.HasField("shape") else None)


def _can_decide(declared: Declared, direct: set[str]) -> bool:
    """Say whether an input is a shape's argument, and not data. No arithmetic on floats is ever done on the host."""
    sizes = declared.shape or []
    is_small = len(sizes) <= 1 and all(not isinstance(size, int) or size <= _MOST_DECIDING_ELEMENTS for size in sizes)
    return is_small and (declared.name in direct or declared.dtype not in FLOATS)


def _make_weights(model: Any, values: Arrays) -> None:
    """Turn some inputs into weights. No weight is an input afterwards."""
    graph = model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in values.items())
    constants = {tensor.name for tensor in graph.initializer}
    for place in reversed(range(len(graph.input))):
        if graph.input[place].name in constants:
            del graph.input[place]
