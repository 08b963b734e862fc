"""The sizes and sample values of a model's inputs, from --dim, --shape and --input."""

import os
import re
import zipfile
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import onnx

from tuner.core import Array
from tuner.core.fields import MAX_SIZE
from tuner.errors import InputError, located, unknown
from tuner.lookup import spell_integer
from tuner.model.options import ModelOptions, shape_parts
from tuner.model.reading.loading import overridable_weights

# Exporters write these where a size has no name, so two of them need not be equal.
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|dynamic", re.IGNORECASE)
# A value this low is a mask. It still masks as minus infinity, where the model's type cannot hold it.
_MASKING = -1e9


def fix_inputs(model: Any, options: ModelOptions, needs_every_sample: bool = True) -> dict[str, Array]:
    """Give each of the model's inputs its whole shape, and return the samples."""
    graph = model.graph
    # A weight that is given a sample or a shape is an input like any other.
    overridden = overridable_weights(model) & {*options.shapes, *options.inputs}
    for place in reversed([i for i, tensor in enumerate(graph.initializer) if tensor.name in overridden]):
        del graph.initializer[place]

    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    for flag, given in (("--shape", options.shapes), ("--input", options.inputs)):
        if strangers := given.keys() - inputs.keys():
            raise InputError(f"{flag}: {unknown('input', min(strangers), inputs)}")

    samples = {name: _sample(name, given, inputs[name].elem_type) for name, given in options.inputs.items()}
    if samples and needs_every_sample and (missing := [name for name in inputs if name not in samples]):
        raise InputError(f"a sample is run through the model, so give {' '.join(f'--input {n}=FILE' for n in missing)}")

    shapes = {name: _shape(name, given) for name, given in options.shapes.items()}
    for name, sample in samples.items():
        if shapes.setdefault(name, sample.shape) != sample.shape:
            raise InputError(f"--input {name} has the shape {list(sample.shape)}, and --shape gives another")

    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        _fix_shape(name, inputs[name], shape, sizes)
    dims = {name: _size(f"--dim {name}", size) for name, size in options.dims.items()}
    _fix_sizes(inputs, shapes.keys(), dims, sizes)
    return samples


def _size(flag: str, given: Any) -> int:
    """Read one of an input's sizes. It may be 0, as an empty cache's is."""
    if isinstance(given, str) and ".." in given:
        raise InputError(f"{flag}: a range is for `tuner run`; give one size here")
    try:
        size = spell_integer(given)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if not 0 <= size <= MAX_SIZE:
        raise InputError(f"{flag}: {size} is out of range; give a whole number from 0 to {MAX_SIZE:,}")
    return size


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


def _fix_sizes(
    inputs: Mapping[str, Any], shaped: Container[str], dims: Mapping[str, int], sizes: dict[str, int]
) -> None:
    """Set the open sizes of the inputs that are not yet `shaped`.

    An unnamed size is called "<input>.<axis>", and "batch" also stands for any open first axis. Some exporters write
    0 for an open size, so a size that the model declares as 0 may be given, and otherwise stays 0.
    """
    axes = [(dim, name, axis) for name, tensor in inputs.items() for axis, dim in enumerate(tensor.shape.dim)]
    open_axes = [(dim, name, axis) for dim, name, axis in axes if dim.dim_value <= 0 and name not in shaped]
    open_sizes = [(dim, _size_name(name, axis, dim), axis) for dim, name, axis in open_axes]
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

    for dim, name, _ in open_sizes:
        if dim.HasField("dim_value") and dim.dim_value == 0:
            sizes.setdefault(name, 0)
    if missing := [name for name in names if name not in sizes]:
        first = next(name for dim, name, axis in open_axes if _size_name(name, axis, dim) in missing)
        whole = "x".join(str(dim.dim_value) if dim.dim_value > 0 else "N" for dim in inputs[first].shape.dim)
        flags = " ".join(f"--dim {name}=N" for name in missing)
        raise InputError(f"its inputs have symbolic sizes; give {flags}, or whole shapes as --shape {first}={whole}")
    for dim, name, _ in open_sizes:
        dim.dim_value = sizes[name]


def _shape(name: str, given: Any) -> tuple[int, ...]:
    return tuple(_size(f"--shape {name}", part) for part in shape_parts(name, given))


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
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise InputError("it holds NaN")
        return _converted(values, dtype)


def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return a sample in the model's type. Raises InputError for a value that would overflow or wrap."""
    with np.errstate(over="ignore"):
        converted = np.array(values, dtype, order="C")

    if dtype.kind == "f" and values.dtype != dtype:
        lost = values[np.isinf(converted) & np.isfinite(values)]
        lost = lost[lost.astype(np.float64) > _MASKING]
    elif dtype.kind in "iu":
        lost = values[converted != values]
    else:
        return converted
    if lost.size:
        raise InputError(f"it holds {lost[0]}, which the model's {dtype} cannot")
    return converted
