"""A hash of data and of Python functions, which changes whenever what they compute may have."""

import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

_MAX_OBJECTS = 100_000
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def fingerprint(value: Any, own: Mapping[str, str] = types.MappingProxyType({})) -> str:
    """Hash a value. A function counts with its code, defaults, closure and the globals that it names, and installed
    libraries count by name. Whatever cannot be looked into makes the hash random, so nothing is wrongly reused.

    `own` has, by dotted path, the name and then the fields under which this package's classes and functions count.
    """
    hashed = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # It holds each object, so that no id is used twice.
    waiting = [value]
    while waiting:
        item = waiting.pop()
        label, *fields = own.get(_path(type(item)), type(item).__qualname__).partition("|")[0].split()
        hashed.update(f"<{label}>".encode())
        if item is None or isinstance(item, str | bytes | int | float | complex | np.generic | np.dtype | PurePath):
            hashed.update(repr(item).encode())
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            hashed.update(f"{item.dtype}{item.shape}".encode())
            hashed.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        elif id(item) in seen:
            hashed.update(str(seen[id(item)][0]).encode())
        elif len(seen) > _MAX_OBJECTS:
            return uuid.uuid4().hex
        else:
            if not isinstance(item, tuple):
                seen[id(item)] = len(seen), item
            parts: list[Any]
            if fields:
                values = {name: getattr(item, name) for name in fields}
                parts = list(values.values()) if isinstance(item, tuple) else [type(item), values, None]
            else:
                is_own = isinstance(item, type | types.FunctionType) and _path(item) in own
                parts = own[_path(item)].split()[:1] if is_own else _parts(item)
            hashed.update(str(len(parts)).encode())
            waiting += parts
    return hashed.hexdigest()[:32]


def _path(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def _parts(item: Any) -> list[Any]:
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, range | slice | types.EllipsisType | enum.Enum):
        return [repr(item)]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, types.CodeType):
        return [item.co_code, item.co_consts, item.co_names]
    if isinstance(item, types.ModuleType):
        return [item.__name__]
    if hasattr(item, "__name__") and _is_installed(getattr(item, "__module__", "builtins")) and not _closure(item):
        return [item.__name__]
    if isinstance(item, types.FunctionType):
        return [item.__code__, item.__defaults__, item.__kwdefaults__, _closure(item), *_named_values(item)]
    if isinstance(item, type):
        return [item.__bases__, *(pair for pair in vars(item).items() if pair[0] == "__call__" or pair[0][:2] != "__")]
    is_record = dataclasses.is_dataclass(item) and not _path(type(item)).startswith("tuner.")
    if hasattr(item, "__dict__") and (is_record or not _is_installed(type(item).__module__)):
        return [type(item), vars(item), getattr(item, "__wrapped__", None)]
    return [uuid.uuid4().hex]


def _closure(function: Any) -> list[Any]:
    cells = getattr(function, "__closure__", None) or ()
    return [cell.cell_contents for cell in cells if cell != types.CellType()]


def _named_values(function: types.FunctionType) -> Iterator[Any]:
    """Yield the globals that a function names, and what it names in modules that are the user's own."""
    names = sorted(set(_names(function.__code__)))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    modules, seen = [*values, *_closure(function)], set()
    for module in modules:
        if isinstance(module, types.ModuleType) and module not in seen and not _is_installed(module.__name__):
            seen.add(module)
            reached = [vars(module)[name] for name in names if name in vars(module)]
            values += reached
            modules += reached
    yield from values
    if not all(map(_is_installed, _imports(function.__code__))):
        yield object()  # What it imports when it runs is not loaded yet, so it cannot be looked into.


def _imports(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _imports(constant)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_installed(module_name: str | None) -> bool:
    if module_name == "__main__":
        return False
    if module_name and module_name.startswith("tuner."):
        return True
    top = (module_name or "").partition(".")[0]
    path = getattr(sys.modules.get(module_name or "") or sys.modules.get(top), "__file__", None)
    if path is None and top and top not in sys.modules and (spec := importlib.util.find_spec(top)):
        path = spec.origin
    return top in sys.stdlib_module_names or bool(path and path.startswith(_LIBRARIES))
