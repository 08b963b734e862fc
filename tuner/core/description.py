"""How an operation describes its fields to tables, labels and the C header. docs/formats.md explains each trait."""

import dataclasses
import functools
import json
import typing
from collections.abc import Mapping
from typing import Any


class Traits:
    """Part of a field's description, as in `Annotated[int, Traits(size=True)]`."""

    def __init__(self, **traits: Any) -> None:
        self.traits = traits


class OmittedAtDefault:
    """The mark of a field that a stored problem leaves out where it has its default.

    A field that is added to an operation needs it, or the keys of all that operation's stored trials would change.
    """


def describe_fields(fields: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of a built-in operation, with its fields in the order of a problem's `values`."""
    described = _traits_of(fields)
    return {"built_in": True, "fields": {name: dict(described[name]) for name in values if name in described}}


def without_omitted(fields: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a problem's values without those that are marked OmittedAtDefault and have their defaults."""
    omitted = _omitted_defaults(fields)
    return {name: value for name, value in values.items() if name not in omitted or value != omitted[name]}


@functools.cache
def _traits_of(fields: type) -> dict[str, dict[str, Any]]:
    described = {}
    for field in dataclasses.fields(fields):
        traits = {} if field.default in (dataclasses.MISSING, None) else {"default": field.default}
        for annotation in _annotations(fields)[field.name]:
            if isinstance(annotation, Traits):
                traits |= annotation.traits
        described[field.name] = json.loads(json.dumps(traits))  # A table holds lists where the fields have tuples.
    return described


@functools.cache
def _omitted_defaults(fields: type) -> dict[str, Any]:
    annotations = _annotations(fields)
    return {
        each.name: each.default for each in dataclasses.fields(fields) if OmittedAtDefault in annotations[each.name]
    }


@functools.cache
def _annotations(fields: type) -> dict[str, tuple[Any, ...]]:
    """Return what `Annotated` adds to each field's type."""
    hints = typing.get_type_hints(fields, include_extras=True)
    return {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}
