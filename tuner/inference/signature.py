"""A model's inputs and outputs as ONNX Runtime describes them, and the check of a call against those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tuner.errors import InputError, unknown
from tuner.model.whole import Declared, ModelFile
from tuner.runtime.in_process.arrays import is_device_array


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is such as "tensor(float)", and a size in `shape` is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, declared: Declared) -> "NodeArg":
        element = onnx.TensorProto.DataType.Name(declared.element).lower()
        return cls(declared.name, f"tensor({element})", list(declared.shape or []))


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def of(cls, proto: Any) -> "ModelMetadata":
        return cls(
            producer_name=proto.producer_name,
            graph_name=proto.graph.name,
            domain=proto.domain,
            description=proto.doc_string,
            graph_description=proto.graph.doc_string,
            version=proto.model_version,
            custom_metadata_map={each.key: each.value for each in proto.metadata_props},
        )


def checked_outputs(file: ModelFile, names: Sequence[str] | None) -> list[str]:
    """Return the names of the outputs that a call asks for. None, or none, is all of them."""
    known = [each.name for each in file.outputs]
    if isinstance(names, str):
        raise InputError(f"give the outputs' names as a list, such as [{names!r}], or None for all")
    for name in names or ():
        if name not in known:
            raise unknown("output", name, known)
    return list(names or known)


def checked_inputs(file: ModelFile, feed: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's inputs as arrays. Raises InputError for one that is missing, misnamed or misshapen."""
    if not isinstance(feed, Mapping):
        raise InputError(
            f"give the inputs as a dict by name, such as {{{file.inputs[0].name if file.inputs else 'x'!r}: array}}"
        )
    declared = {each.name: each for each in (*file.inputs, *file.optional_inputs)}
    for name in feed:
        if name not in declared:
            raise unknown("input", name, declared)
    if missing := [each.name for each in file.inputs if each.name not in feed]:
        raise InputError(
            f"the input {' and '.join(missing)} is missing; the model takes {[each.name for each in file.inputs]}"
        )
    return {name: _checked(each, feed[name]) for name, each in declared.items() if name in feed}


def _checked(declared: Declared, given: Any) -> Any:
    array = given if is_device_array(given) or isinstance(given, np.ndarray) else _as_array(declared, given)
    # A dtype's name is slow to get, and is needed only for the other byte order.
    if declared.dtype and array.dtype != declared.dtype and array.dtype.name != declared.dtype:
        raise InputError(f"the input {declared.name} must be {declared.dtype}, not {array.dtype}")

    shape = declared.shape
    if shape is not None and (
        len(shape) != len(array.shape)
        or any(
            isinstance(size, int) and size != given_size for size, given_size in zip(shape, array.shape, strict=True)
        )
    ):
        wanted = [size or "?" for size in shape]
        raise InputError(f"the input {declared.name} must have the shape {wanted}, not {list(array.shape)}")
    return array


def _as_array(declared: Declared, given: Any) -> Any:
    """Return a number, or lists of numbers, in the input's type, as ONNX Runtime takes them."""
    try:
        array = np.asarray(given)
        if hasattr(given, "dtype") or not declared.dtype:
            return array
        if array.dtype.kind not in ("biuf" if declared.dtype.startswith("float") else "biu") and array.size:
            raise TypeError(f"it holds {array.dtype}")
        return np.asarray(given, declared.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the input {declared.name} must be an array of {declared.dtype}: {error}") from None
