"""A hash of arrays and plain data. Stored trials are found by it, so the bytes that it hashes must never change."""

import enum
import hashlib
import types
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from tuner.support.function_fingerprint import function_fingerprint

_Scalar = None | str | bytes | int | float | complex | np.generic | np.dtype | PurePath
_NO_RECORDS: Mapping[type, Sequence[str]] = types.MappingProxyType({})


def fingerprint(value: Any, records: Mapping[type, Sequence[str]] = _NO_RECORDS) -> str:
    """Hash numbers, text, arrays, and containers of them. Anything else counts by its `function_fingerprint`.

    `records` names classes that are plain data too, each with the fields that count.
    """
    hashed = hashlib.sha256()
    # By id, each container's number in the order of visits. The container is held, so that no other gets its id.
    visited: dict[int, tuple[int, Any]] = {}
    waiting = [value]

    while waiting:
        item = waiting.pop()
        hashed.update(f"<{type(item).__qualname__}>".encode())
        if isinstance(item, _Scalar):
            hashed.update(repr(item).encode())
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            hashed.update(f"{item.dtype}{item.shape}".encode())
            hashed.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        elif id(item) in visited:
            number, _ = visited[id(item)]
            hashed.update(str(number).encode())
        else:
            if not isinstance(item, tuple):  # Whether two equal tuples are one object is up to the interpreter.
                visited[id(item)] = len(visited), item
            parts = _parts(item, records)
            hashed.update(str(len(parts)).encode())
            waiting += parts

    return hashed.hexdigest()[:32]


def _parts(item: Any, records: Mapping[type, Sequence[str]]) -> list[Any]:
    if type(item) in records:
        return [type(item), {name: getattr(item, name) for name in records[type(item)]}, None]
    if isinstance(item, type) and item in records:
        return [item.__name__]
    if callable(item):
        return [function_fingerprint(item)]

    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, range | slice | types.EllipsisType | enum.Enum):
        return [repr(item)]
    return [function_fingerprint(item)]
