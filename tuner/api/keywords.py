"""Sorting a function's many keywords into dataclasses, by the names of their fields."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


class Keywords:
    """A function's arguments by name, from which one dataclass after another takes its own."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._left = dict(arguments)

    def rename(self, **field_by_keyword: str) -> None:
        """Give some keywords the names of the fields that they fill."""
        self._left = {field_by_keyword.get(name, name): value for name, value in self._left.items()}

    def take(self, kind: type[Record], **others: Any) -> Record:
        """Make a dataclass from the keywords that are its fields, and from `others`. Those keywords are used up.

        Where a field holds a collection, None or an empty value stands for its default.
        """
        values = {}
        for field in dataclasses.fields(kind):
            if field.name not in self._left:
                continue
            value = self._left.pop(field.name)
            if not (_holds_a_collection(field) and _is_empty(value)):
                values[field.name] = value
        return kind(**values, **others)

    def rest(self) -> dict[str, Any]:
        """Return the keywords that nothing has taken."""
        return dict(self._left)


def _holds_a_collection(field: dataclasses.Field[Any]) -> bool:
    return field.default == () or field.default_factory is dict


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple) and not value)
