"""The sizes and sample values of a model's inputs, from --dim, --shape and --input."""

import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from tuner.core import Array
from tuner.core.fields import read_size
from tuner.errors import InputError, located, unknown
from tuner.formats.onnx_model import ModelOptions

# Exporters write these where a size has no name, so two of them need not be equal.
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|dynamic", re.IGNORECASE)


def fix_inputs(graph: Any, options: ModelOptions) -> dict[str, Array]:
    """Give each of the graph's inputs its whole shape, and return the samples."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    for flag, given in (("--shape", options.shapes), ("--input", options.inputs)):
        for name in given.keys() - inputs.keys():
            raise InputError(f"{flag}: {unknown('input', name, inputs)}")
    samples = {name: _sample(name, given, inputs[name].elem_type) for name, given in options.inputs.items()}
    if samples and (missing := [name for name in inputs if name not in samples]):
        raise InputError(f"a sample is run through the model, so give {' '.join(f'--input {n}=FILE' for n in missing)}")
    shapes = {name: _shape(name, given) for name, given in options.shapes.items()}
    for name, sample in samples.items():
        if shapes.setdefault(name, sample.shape) != sample.shape:
            raise InputError(f"--input {name} has the shape {list(sample.shape)}, and --shape gives another")
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        _fix_shape(name, inputs[name], shape, sizes)
    _fix_sizes(inputs, {name: read_size(f"--dim {name}", size) for name, size in options.dims.items()}, sizes)
    return samples


def _size_name(name: str, axis: int, dim: Any) -> str:
    return f"{name}.{axis}" if _PLACEHOLDER.fullmatch(dim.dim_param) else str(dim.dim_param)


def _fix_shape(name: str, tensor: Any, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    """Set a whole shape, and note its named sizes for the other inputs. Its own axes need not agree on a name."""
    declared = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim]
    pairs = list(zip(declared, shape, strict=False))
    if tensor.HasField("shape") and (len(declared) != len(shape) or any(type(a) is int and a != b for a, b in pairs)):
        raise InputError(f"the input {name} is {declared}, so it cannot be {list(shape)}; a fixed size cannot change")
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.dim_value <= 0:
            sizes.setdefault(_size_name(name, axis, dim), shape[axis])
    tensor.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.elem_type, shape).tensor_type)


def _fix_sizes(inputs: Mapping[str, Any], dims: Mapping[str, int], sizes: dict[str, int]) -> None:
    """An unnamed size is called "<input>.<axis>", and "batch" also stands for any open first axis."""
    axes = [(dim, name, axis) for name, tensor in inputs.items() for axis, dim in enumerate(tensor.shape.dim)]
    open_sizes = [(dim, _size_name(name, axis, dim), axis) for dim, name, axis in axes if dim.dim_value <= 0]
    names = list(dict.fromkeys(name for _, name, _ in open_sizes))
    for given, size in dims.items():
        meant = {name for _, name, axis in open_sizes if name == given or (given == "batch" and axis == 0)}
        if given == "batch" and len(meant - dims.keys()) > 0:
            meant -= dims.keys() - {given}  # Another --dim may set one input's first axis apart.
        if given in sizes and not meant:
            raise InputError(f"--dim {given} is not used, since --shape or --input sets that size")
        if given == "batch" and not meant and size not in [dim.dim_value for dim, _, axis in axes if axis == 0]:
            raise InputError(f"--dim batch={size}: the model's batch is fixed; export it with that or a dynamic one")
        if given != "batch" and not meant:
            raise InputError(f"--dim: {unknown('symbolic size', given, names)}")
        for name in meant:
            if sizes.setdefault(name, size) != size:
                raise InputError(f"--dim {given}={size}: another flag makes that size {sizes[name]}")
    if missing := [name for name in names if name not in sizes]:
        first = next(name for dim, name, _ in axes if dim.dim_value <= 0)
        whole = "x".join(str(dim.dim_value) if dim.dim_value > 0 else "N" for dim in inputs[first].shape.dim)
        flags = " ".join(f"--dim {name}=N" for name in missing)
        raise InputError(f"its inputs have symbolic sizes; give {flags}, or whole shapes as --shape {first}={whole}")
    for dim, name, _ in open_sizes:
        dim.dim_value = sizes[name]


def _shape(name: str, given: Any) -> tuple[int, ...]:
    parts = re.split(r"\s*[x×,]\s*|\s+", given.lower().strip("[](), ")) if isinstance(given, str) else given
    if not isinstance(parts, list | tuple):
        raise InputError(f"--shape {name}: give its sizes, such as 1x3x48x192")
    return tuple(read_size(f"--shape {name}", part) for part in parts)


def _sample(name: str, given: Any, element: int) -> Array:
    with located(f"--input {name}"):
        try:
            values = np.load(given, "r", allow_pickle=False) if isinstance(given, str | os.PathLike) else given
        except OSError as error:
            raise InputError(f"{given} cannot be read ({error.strerror}); check the path") from None
        except (ValueError, EOFError, zipfile.BadZipFile):
            values = None
        if not isinstance(values, np.ndarray):
            raise InputError("give an array, or a .npy file that numpy.save wrote")
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element or onnx.TensorProto.FLOAT))
        if not np.can_cast(values.dtype, dtype, "same_kind") and values.dtype.kind + dtype.kind != "iu":
            raise InputError(f"it is {values.dtype}, and the model takes {dtype}")
        if dtype.kind == "f" and not np.isfinite(values).all():
            raise InputError("it holds NaN or infinity")
        return np.array(values, dtype, order="C")
