"""The libraries whose results follow from their arguments, so that a name and a version identify each function."""

import sys
import sysconfig
import types
from typing import Any

import numpy as np

_STANDARD = frozenset(
    {
        *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum"),
        *("fractions", "functools", "heapq", "itertools", "math", "numbers", "operator", "re", "reprlib"),
        *("statistics", "string", "struct", "types", "typing", "warnings"),
    }
)
_INSTALLED = frozenset({"numpy", "scipy"})
_IMPURE_MODULES = ("numpy.random", "numpy.ctypeslib", "numpy.f2py", "scipy.io", "scipy.datasets")
# Functions of those libraries that read a file, the terminal or the interpreter's state, or that run text as code.
_IMPURE_FUNCTIONS = frozenset(
    {
        *("open", "input", "breakpoint", "eval", "exec", "compile", "globals", "__import__", "id"),
        *("load", "loadtxt", "load_npz", "genfromtxt", "fromfile", "fromregex", "fromtextfile", "read_array"),
        *("memmap", "open_memmap", "DataSource", "NpzFile"),
    }
)
# A ufunc may not say which module it is from.
_UFUNC_MODULES = ("numpy", "scipy.special")
_STANDARD_FOLDERS = sysconfig.get_path("stdlib"), sys.base_prefix, sys.base_exec_prefix


def may_be_pure(module_name: str) -> bool:
    """Say whether a module has the name of a pure one. It need not have been imported."""
    package = _package_of(module_name)
    return (package in _STANDARD or package in _INSTALLED) and not module_name.startswith(_IMPURE_MODULES)


def pure_version(module_name: str) -> str | None:
    """Return the version of the pure library that an imported module is part of, or None where it is not."""
    if not may_be_pure(module_name):
        return None
    package = sys.modules.get(module_name.partition(".")[0])
    if _package_of(module_name) in _INSTALLED:
        return getattr(package, "__version__", None)
    return "standard" if is_standard(module_name) else None


def is_standard(module_name: str) -> bool:
    """Say whether an imported module is Python's own, and not a user's file of the same name."""
    package = module_name.partition(".")[0]
    if package not in sys.stdlib_module_names or package not in sys.modules:
        return False
    file = getattr(sys.modules[package], "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDERS)


def is_impure(module_name: str, name: str) -> bool:
    """Say whether a function or class is known to depend on more than its arguments."""
    if pure_version(module_name) is None:
        return is_standard(module_name) or module_name.startswith(_IMPURE_MODULES)
    return name in _IMPURE_FUNCTIONS and module_name != "re"  # re.compile runs no code.


def pure_name(item: Any) -> str | None:
    """Return the full name and version under which a pure library offers this very object, or None."""
    if isinstance(item, np.ufunc):
        places = [(module_name, item.__name__) for module_name in _UFUNC_MODULES]
    else:
        places = [(getattr(item, "__module__", None) or "", getattr(item, "__qualname__", ""))]

    # `functools.wraps` gives a user's function the names of a library's, but not its globals.
    if isinstance(item, types.FunctionType) and pure_version(item.__globals__.get("__name__", "")) is None:
        return None

    for module_name, name in places:
        version = pure_version(module_name)
        if version and _find(module_name, name) is item and not is_impure(module_name, name):
            return f"{module_name}.{name} {version}"
    return None


def _find(module_name: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module_name)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _package_of(module_name: str) -> str:
    """Return the top-level package. The C half of a standard module, such as `_operator`, counts as that module."""
    return module_name.partition(".")[0].removeprefix("_")
