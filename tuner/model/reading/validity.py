"""Checking one node against ONNX's definition of its operator, so that what runs or lowers it can rely on that."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx

from tuner.model.reading.attributes import schema_of


def why_invalid(node: Any, opsets: Mapping[str, int], element_of: Callable[[str], int]) -> str | None:
    """Return how a node breaks its operator's definition, or None. One that has no definition passes.

    `element_of` gives ONNX's number for a tensor's type, or 0 where that is unknown.
    """
    # ONNX Runtime runs a few operators in opsets before their first.
    schema = schema_of(node, opsets) or schema_of(node, {"": onnx.defs.onnx_opset_version()})
    if schema is None:
        return None
    return _wrong_attribute(node, schema) or _missing_input(node, schema) or _wrong_type(node, schema, element_of)


def _wrong_attribute(node: Any, schema: Any) -> str | None:
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, defined in schema.attributes.items():
        if name not in given and defined.required:
            return f"its attribute {name} is missing"
        if name in given and given[name] != int(defined.type):
            return f"its attribute {name} must be of the type {defined.type.name.lower()}"
    return None


def _missing_input(node: Any, schema: Any) -> str | None:
    if len(node.input) > schema.max_input:
        return f"it has more inputs than a {node.op_type} takes"
    names = [*node.input, *[""] * (schema.min_input - len(node.input))]
    for name, defined in zip(names, _parameters(schema, len(names)), strict=True):
        if not name and defined.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            return f"its input {defined.name} is missing"
    return None


def _wrong_type(node: Any, schema: Any, element_of: Callable[[str], int]) -> str | None:
    # The type that each of the definition's type variables, such as T, has been given.
    bound: dict[str, str] = {}
    for name, defined in zip(node.input, _parameters(schema, len(node.input)), strict=True):
        if not (element := element_of(name)):
            continue
        dtype = onnx.TensorProto.DataType.Name(element).lower()
        if f"tensor({dtype})" not in defined.types:
            return f"its input {defined.name} cannot be {dtype} in the model's opset"
        if bound.setdefault(defined.type_str, dtype) != dtype:
            return f"its inputs mix {bound[defined.type_str]} and {dtype}"
    return None


def _parameters(schema: Any, count: int) -> list[Any]:
    """Return the definitions of a node's inputs. The last one stands for any number of them."""
    defined = schema.inputs
    return [defined[min(place, len(defined) - 1)] for place in range(count)]
