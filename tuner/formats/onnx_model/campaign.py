"""Loading a model, fixing its symbolic sizes, and walking its nodes."""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google.protobuf.message
import onnx
import onnx.inliner

from tuner.core.campaign import Campaign, Settings
from tuner.core.problem import Problem
from tuner.errors import InputError, unknown
from tuner.formats.campaign_file import MAX_PROBLEMS
from tuner.formats.onnx_model.layers import READERS, LeftOut
from tuner.kernels import built_in_operations
from tuner.lookup import spell_word

_MAX_MODEL_BYTES = 2 << 30  # Protobuf's own limit.
_DTYPES = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.FLOAT16: "float16"}
# A weight this large is no shape or index, so shape inference does not need its values.
_MAX_KEPT_BYTES = 4096


def campaign_of_model(path: Path, dims: Mapping[str, int], layout: str | None, dtype: str | None) -> Campaign:
    for name, value, allowed in (("layout", layout, ("nchw", "nhwc")), ("dtype", dtype, tuple(_DTYPES.values()))):
        if value is not None and spell_word(name, value) not in allowed:
            raise InputError(f"--{name}: {unknown(name, value, allowed)}")
    graph = _inferred_graph(path, dims)
    tensors = _tensors(graph)
    problems: dict[str, Problem] = {}
    left_out: dict[str, list[str]] = {}
    others: Counter[str] = Counter()
    for node, is_nested in _nodes(graph):
        name = node.name or next(iter(node.output), node.op_type)
        if node.op_type not in READERS or node.domain not in ("", "ai.onnx"):
            others[node.op_type] += 1
            continue
        try:
            if is_nested:
                raise LeftOut("it is inside an If, Loop or Scan")
            problem = _problem(node, tensors, layout or "nchw", dtype, f"{path}: node {name}")
        except LeftOut as reason:
            left_out.setdefault(str(reason), []).append(name)
            continue
        key = json.dumps(problem.as_dict())
        first = problems.get(key, problem)
        problems[key] = dataclasses.replace(first, nodes=(*first.nodes, name))
    notes = [f"{', '.join(names)}: {reason}" for reason, names in left_out.items()]
    if others:
        counts = ", ".join(f"{count} {op_type}" for op_type, count in others.most_common())
        notes.append(f"{counts}: there is no operation for these")
    if not problems:
        raise InputError("\n  ".join(["it has no Conv, ConvTranspose, Gemm or MatMul that can be tuned", *notes]))
    if len(problems) > MAX_PROBLEMS:
        raise InputError(f"it has {len(problems):,} distinct layers, past the limit of {MAX_PROBLEMS:,}; split it")
    return Campaign(path.stem, list(problems.values()), Settings(), left_out=notes)


def _problem(node: Any, tensors: Mapping[str, Any], layout: str, dtype: str | None, where: str) -> Problem:
    shapes = []
    for name in filter(None, node.input):
        shape = tensors.get(name, (None, None))[1]
        if shape is None or None in shape:
            raise LeftOut("shape inference did not find the shape of an input")
        shapes.append(shape)
    if len(shapes) < 2 or any(0 in shape for shape in shapes):
        raise LeftOut("an input is missing or empty")
    element = tensors[node.input[0]][0]
    if dtype is None and element not in _DTYPES:
        raise LeftOut(f"it is {onnx.TensorProto.DataType.Name(element).lower()}; --dtype tunes it as another type")
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    try:
        values = READERS[node.op_type](shapes, attributes)
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
        raise LeftOut("its shapes and attributes do not fit together") from None
    values |= {"dtype": dtype or _DTYPES[element], **({} if values["op"] == "gemm" else {"layout": layout})}
    try:
        return dataclasses.replace(Problem.parse(built_in_operations()[values["op"]], values), where=where)
    except InputError as error:
        raise LeftOut(str(error)) from None


def _inferred_graph(path: Path, dims: Mapping[str, int]) -> Any:
    try:
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise InputError("it is past ONNX's limit of 2 GiB; save it with external data")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); check the path") from None
    except google.protobuf.message.DecodeError:
        raise InputError("not an ONNX model, or a damaged one; a Git LFS pointer needs `git lfs pull`") from None
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > _MAX_KEPT_BYTES:
            tensor.ClearField("raw_data")
    _fix_sizes(model.graph, dims)
    try:
        inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
        return onnx.shape_inference.infer_shapes(inlined, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise InputError(f"shape inference failed: {error}") from None


def _fix_sizes(graph: Any, dims: Mapping[str, int]) -> None:
    """An input's unnamed size is called "<input>.<axis>", and "batch" also stands for any open first axis."""
    weights = {tensor.name for tensor in graph.initializer}
    open_sizes = [
        (dim, dim.dim_param or f"{value.name}.{axis}", axis)
        for value in graph.input
        if value.name not in weights
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_value <= 0
    ]
    sizes = {name: dims["batch"] for _, name, axis in open_sizes if axis == 0 and "batch" in dims} | dict(dims)
    names = list(dict.fromkeys(name for _, name, _ in open_sizes))
    fixed_batches = {
        dim.dim_value for v in graph.input if v.name not in weights for dim in v.type.tensor_type.shape.dim[:1]
    }
    for name in dims.keys() - set(names):
        if name == "batch" and fixed_batches & {dims[name], 0, -1}:
            continue
        if name == "batch":
            raise InputError(
                f"--dim batch={dims[name]}: the model's batch is fixed; export it with that or a dynamic one"
            )
        raise InputError(f"--dim: {unknown('symbolic size', name, names)}")
    if missing := [name for name in names if name not in sizes]:
        raise InputError(f"its inputs have symbolic sizes; give {' '.join(f'--dim {name}=N' for name in missing)}")
    for dim, name, _ in open_sizes:
        dim.dim_value = sizes[name]
    for value in (*graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
            elif dim.dim_value < 0:
                dim.ClearField("dim_value")


def _tensors(graph: Any) -> dict[str, tuple[int, list[int | None] | None]]:
    """Return each tensor's element type and shape."""
    found: dict[str, tuple[int, list[int | None] | None]] = {}
    for value in itertools.chain(graph.input, graph.value_info, graph.output):
        tensor = value.type.tensor_type
        sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
        found[value.name] = tensor.elem_type, sizes if tensor.HasField("shape") else None
    return found | {tensor.name: (tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}


def _nodes(graph: Any, is_nested: bool = False) -> Iterator[tuple[Any, bool]]:
    for node in graph.node:
        yield node, is_nested
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g, is_nested=True)
