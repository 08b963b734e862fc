"""Finding operations: the built-in ones, those of installed packages, and those in users' files."""

import functools
import importlib.metadata
import sys
import traceback
import types
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tuner.core import Operation, origin_of, with_origin
from tuner.core.identity import digest
from tuner.errors import InputError
from tuner.kernels import built_in_operations
from tuner.support.files import read_text

ENTRY_POINT_GROUP = "opencl_tuner.operations"
# How the modules that are made from users' files are named, and so recognised in a traceback.
_MODULE_PREFIX = "tuner_kernels_"


def find_operations(files: Iterable[Path] = ()) -> dict[str, Operation]:
    """Return all operations by name: the built-in ones, the installed ones, and those of these files.

    A file's operation hides any other of its name, so that a later release cannot break the file.
    """
    own: dict[str, Operation] = {}
    for path in dict.fromkeys(file.resolve() for file in files):
        for operation in load_file(path):
            if operation.name in own:
                other = origin_of(own[operation.name])["path"]
                raise InputError(f"{path}: the operation {operation.name!r} is also in {other}; rename one of them")
            own[operation.name] = operation
    return {**built_in_operations(), **_installed(), **own}


def load_file(path: Path) -> list[Operation]:
    """Run a Python file, and take the operations that it names at its top level."""
    text = read_text(path)
    module = types.ModuleType(f"{_MODULE_PREFIX}{digest(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.

    sys.path.insert(0, str(path.parent))  # It may import its neighbours, as a script can.
    try:
        # From the text, because cached bytecode misses an edit within the same second.
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(explain_error(error, path) or f"{path}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))

    operations = _operations_in(module)
    if not operations:
        raise InputError(f"{path}: it defines no tuner.Operation; assign one to a name at the file's top level")
    return [with_origin(operation, "file", path=str(path)) for operation in operations]


def explain_error(error: BaseException, path: Path | None = None) -> str | None:
    """Return the file, line and cause of an exception that passed through a loaded file, or None where it did not."""
    if isinstance(error, SyntaxError) and path and error.filename == str(path):
        return f"{path}, line {error.lineno}: {error.msg}"

    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {error}" if places else None


@functools.cache
def _installed() -> Mapping[str, Operation]:
    """Return the operations that other packages offer through their entry points."""
    found: dict[str, Operation] = {}
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            found |= {operation.name: operation for operation in _operations_in(entry_point.load())}
        except Exception as error:  # Another package's fault must not stop runs that do not need it.
            warnings.warn(f"the operations of {entry_point.value} could not be loaded: {error!r}", stacklevel=2)
    return found


def _operations_in(holder: Any) -> list[Operation]:
    """Return the operations in a module or a list, those in its lists included. An operation holds itself."""
    if isinstance(holder, Operation):
        return [holder]
    values = list(vars(holder).values()) if isinstance(holder, types.ModuleType) else list(holder)
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    return list(dict.fromkeys(value for value in values if isinstance(value, Operation)))
