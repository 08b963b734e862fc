"""A hash of a Python function, which differs wherever what the function computes may differ.

The hash covers everything that the function can reach:

    a function            its code, defaults, closure, attributes, and the globals that it names
    a class               its bases, its metaclass and its members
    one of our records    its class's source, so that a release which leaves that alone keeps users' trials
    an instance           its class and its whole state
    a module              those of its attributes that any code in reach names
    a library's function  its full name and the library's version, if `pure_libraries.py` lists that

Anything else makes the hash random: a file, the environment, a random generator, an extension's object, or a lookup by
a computed name. A needless change of hash only costs a measurement, while a missed one would keep a false verdict.
"""

import collections
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import operator
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tuner.support.pure_libraries import is_impure, may_be_pure, pure_name, pure_version

_MAX_OBJECTS = 500_000
# The attributes of a code object that only say where it was written.
_CODE_LOCATION = frozenset(
    {"co_filename", "co_firstlineno", "co_name", "co_qualname"}
    | {"co_lnotab", "co_linetable", "co_lines", "co_positions", "co_branches"}
)
_CODE_ATTRIBUTES = [name for name in dir(types.CodeType) if name.startswith("co_") and name not in _CODE_LOCATION]
_GLOBAL_READS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
# The members of a class that Python keeps for its own books. What they decide shows in the other members.
_CLASS_BOOKKEEPING = frozenset(
    {"__module__", "__doc__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"}
    | {"__annotations__", "__annotate_func__", "__annotations_cache__", "__orig_bases__", "__parameters__"}
    | {"__dataclass_fields__", "__dataclass_params__"}
)
# With these, code reaches attributes that it does not name.
_COMPUTED_LOOKUPS = (getattr, hasattr, vars, dir, operator.attrgetter, operator.methodcaller)
_COMPUTED_LOOKUP_ATTRIBUTES = frozenset({"__dict__", "__getattribute__"})
# These lead to the interpreter's state, to a file, or (`rvs`) to scipy's random numbers.
_IMPURE_ATTRIBUTES = frozenset({"__globals__", "__builtins__", "__subclasses__", "__loader__", "f_globals", "rvs"})
# Py_TPFLAGS_IMMUTABLETYPE and Py_TPFLAGS_HEAPTYPE, from CPython's object.h.
_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9

# For each class that is written in C and can be looked into, what an instance holds.
_NATIVE_STATE: dict[type, Callable[[Any], list[Any]]] = {
    object: lambda _: [],
    types.SimpleNamespace: lambda _: [],
    types.EllipsisType: lambda _: [],
    types.NotImplementedType: lambda _: [],
    int: lambda number: [int.__int__(number)],
    float: lambda number: [float.hex(number)],
    str: lambda text: [str.encode(text, errors="surrogatepass")],
    bytearray: lambda data: [bytearray.hex(data)],
    tuple: lambda items: list(tuple.__iter__(items)),
    list: lambda items: list(list.__iter__(items)),
    set: lambda items: sorted(set.__iter__(items), key=repr),
    frozenset: lambda items: sorted(frozenset.__iter__(items), key=repr),
    dict: lambda mapping: list(dict.items(mapping)),
    collections.OrderedDict: lambda mapping: list(collections.OrderedDict.items(mapping)),
    collections.defaultdict: lambda mapping: [mapping.default_factory, *dict.items(mapping)],
    collections.deque: lambda items: [items.maxlen, *collections.deque.__iter__(items)],
    range: lambda span: [span.start, span.stop, span.step],
    slice: lambda span: [span.start, span.stop, span.step],
    re.Pattern: lambda pattern: [pattern.pattern, pattern.flags],
    np.ndarray: lambda array: [np.asarray(array)],
    functools.partial: lambda partial: [partial.func, partial.args, partial.keywords],
    operator.itemgetter: lambda getter: [getter.__reduce__()],
    staticmethod: lambda method: [method.__func__],
    classmethod: lambda method: [method.__func__],
    property: lambda member: [member.fget, member.fset, member.fdel],
    types.MethodType: lambda method: [method.__func__, method.__self__],
    types.BuiltinMethodType: lambda method: [method.__qualname__, _owner_of(method)],
    types.MethodWrapperType: lambda method: [method.__qualname__, method.__self__],
    types.MethodDescriptorType: lambda method: [method.__name__, method.__objclass__],
    types.WrapperDescriptorType: lambda method: [method.__name__, method.__objclass__],
    types.MemberDescriptorType: lambda slot: [slot.__name__, slot.__objclass__],
    # These two have no public names: a second class of methods in C, and that of a named tuple's fields.
    type(re.compile("").match): lambda method: [method.__qualname__, _owner_of(method)],
    type(vars(collections.namedtuple("Pair", "first"))["first"]): lambda field: [field.__reduce__()[1]],
    types.CodeType: lambda code: [getattr(code, name) for name in _CODE_ATTRIBUTES],
}


class _Uncertain(Exception):
    """Something in reach cannot be looked into."""


def function_fingerprint(function: Any) -> str:
    """Hash a function, or any other object, with all that it can reach. The hash is random where that is uncertain."""
    try:
        return _Walk().hash(function)
    except Exception:  # Besides _Uncertain, a user's object may raise anything when it is looked at.
        return uuid.uuid4().hex


class _Walk:
    """One walk over everything in reach of a function."""

    def __init__(self) -> None:
        self._hashed = hashlib.sha256()
        # By id, each object's number in the order of visits. The object is held, so that no other gets its id.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._objects = 0
        self._modules: list[types.ModuleType] = []
        self._attribute_names: set[str] = set()
        self._followed: set[tuple[int, str]] = set()
        self._computes_names = False

    def hash(self, function: Any) -> str:
        # A module's attributes may be functions that name more attributes, so those are followed in rounds.
        waiting = [sys.implementation.name, tuple(sys.version_info), np.__version__, function]
        while waiting:
            self._visit_all(waiting)
            waiting = list(self._newly_named_attributes())

        computes_names = self._computes_names or self._attribute_names & _COMPUTED_LOOKUP_ATTRIBUTES
        if (computes_names and self._modules) or self._attribute_names & _IMPURE_ATTRIBUTES:
            raise _Uncertain
        return self._hashed.hexdigest()[:32]

    def _visit_all(self, waiting: list[Any]) -> None:
        while waiting:
            item = waiting.pop()
            if (text := _scalar_text(item)) is not None:
                self._write(text)
            elif id(item) in self._visited:
                number, _ = self._visited[id(item)]
                self._write(f"again {number}")
            else:
                waiting += self._visit(item)

    def _visit(self, item: Any) -> list[Any]:
        """Hash what an object is, and return its parts."""
        self._objects += 1
        if self._objects > _MAX_OBJECTS:
            raise _Uncertain
        # Whether two equal constants are one object is up to the interpreter.
        if type(item) not in (tuple, frozenset, types.CodeType):
            self._visited[id(item)] = len(self._visited), item
        self._computes_names |= any(item is lookup for lookup in _COMPUTED_LOOKUPS)

        if type(item) in (np.ndarray, np.memmap) and not item.dtype.hasobject:
            self._write(f"array {item.dtype!r} {item.shape} {item.flags.f_contiguous}")
            self._hashed.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
            return []

        kind, parts = self._kind_and_parts(item)
        self._write(f"{kind} {len(parts)}")
        return parts

    def _kind_and_parts(self, item: Any) -> tuple[str, list[Any]]:
        if type(item) is np.ndarray:
            return "array of objects", [item.dtype, item.shape, item.tolist()]
        if isinstance(item, types.ModuleType):
            return "module", self._module_parts(item)
        if callable(item) and (name := pure_name(item)):
            return "library", [name]
        if isinstance(item, types.FunctionType):
            return "function", self._function_parts(item)
        if isinstance(item, type):
            return "class", _class_parts(item)
        return "instance", _instance_parts(item)

    def _module_parts(self, module: types.ModuleType) -> list[Any]:
        self._modules.append(module)
        if version := pure_version(module.__name__):
            return [module.__name__, version]
        if is_impure(module.__name__, "") or type(module) is not types.ModuleType or "__getattr__" in vars(module):
            raise _Uncertain
        return []

    def _newly_named_attributes(self) -> Iterator[tuple[int, str, Any]]:
        """Yield the modules' attributes that the code seen so far names, each once, with its module's number."""
        for number, module in enumerate(self._modules):
            is_library = pure_version(module.__name__) is not None
            # Only `dir` shows the submodules that a library imports on first use.
            offered = {*vars(module), *(dir(module) if is_library else ())}
            for name in sorted(self._attribute_names & offered):
                if (number, name) not in self._followed:
                    self._followed.add((number, name))
                    yield number, name, getattr(module, name)

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        code = function.__code__
        cells = [[] if _is_empty(cell) else [cell.cell_contents] for cell in function.__closure__ or ()]
        parts = [function.__name__, code, function.__defaults__, function.__kwdefaults__, cells, vars(function)]

        home = function.__globals__.get("__name__", "")
        if is_impure(home, function.__name__):
            raise _Uncertain
        if version := pure_version(home):  # A library made it, as a decorator does, so its globals are the library's.
            return [*parts, home, version]

        for instructions in _instruction_lists(code):
            parts += self._named_values(instructions, function)
        return parts

    def _named_values(self, instructions: list[dis.Instruction], function: Any) -> Iterator[Any]:
        """Yield the globals that code reads and the modules that it imports, and note the attributes that it names."""
        for place, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname in _GLOBAL_READS:
                scopes = function.__globals__, function.__builtins__
                yield name, [scope[name] for scope in scopes if name in scope][:1]
            elif instruction.opname == "IMPORT_NAME":
                # The two instructions before an import load its count of leading dots, and the names that it takes.
                is_relative = instructions[place - 2].argval != 0
                if is_relative or not may_be_pure(name):
                    raise _Uncertain  # Only running a user's module would show what is in it.
                yield importlib.import_module(name)
                yield importlib.import_module(name.partition(".")[0])
            elif instruction.opcode in dis.hasname:
                self._attribute_names.add(name)

    def _write(self, text: str) -> None:
        self._hashed.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))


def _scalar_text(item: Any) -> str | None:
    """Return text that identifies a value without parts, or None for any other."""
    if type(item) in (types.NoneType, bool, float, complex, str, bytes):
        return repr(item)
    if type(item) is int:
        return hex(item)  # repr refuses very long numbers.
    if isinstance(item, np.dtype):
        return f"dtype {item!r} {item.metadata}"
    if isinstance(item, np.generic) and not _is_written_in_python(type(item)) and not item.dtype.hasobject:
        return f"scalar {item.dtype!r} {item.tobytes().hex()}"
    return None


def _instruction_lists(code: types.CodeType) -> Iterator[list[dis.Instruction]]:
    """Yield the instructions of a function, and those of each function or class that it defines."""
    yield [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instruction_lists(constant)


def _is_empty(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return True
    return False


def _owner_of(method: types.BuiltinMethodType) -> Any:
    """Return the object that a method in C is bound to. A module's function has no state to identify it."""
    if isinstance(method.__self__, types.ModuleType | None):
        raise _Uncertain
    return method.__self__


def _class_parts(cls: type) -> list[Any]:
    if _is_our_record(cls):
        return [cls.__module__, cls.__qualname__, _record_source(cls)]
    if cls in _NATIVE_STATE or cls is types.NoneType:
        return [cls.__module__, cls.__qualname__]
    # Our other classes hold devices, stores and the like.
    if not _is_written_in_python(cls) or _is_ours(cls) or is_impure(cls.__module__, cls.__name__):
        raise _Uncertain

    members = [(name, member) for name, member in vars(cls).items() if name not in _CLASS_BOOKKEEPING]
    field_names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return [cls.__name__, type(cls), cls.__bases__, field_names, *members]


def _instance_parts(item: Any) -> list[Any]:
    cls = type(item)
    if _is_our_record(cls) and dataclasses.is_dataclass(cls):  # Its other attributes are caches.
        return [cls, *((field.name, getattr(item, field.name)) for field in dataclasses.fields(cls))]

    native, *its_bases = [base for base in cls.__mro__ if not _is_written_in_python(base)]
    if native not in _NATIVE_STATE or not all(issubclass(native, base) for base in its_bases):
        raise _Uncertain
    attributes = object.__getattribute__(item, "__dict__") if cls.__dictoffset__ else None
    return [cls, attributes, *_slot_values(item), *_NATIVE_STATE[native](item)]


def _slot_values(item: Any) -> Iterator[tuple[str, Any]]:
    for base in filter(_is_written_in_python, type(item).__mro__):
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType):
                try:
                    yield name, member.__get__(item)
                except AttributeError:  # The slot is not set.
                    continue


def _is_written_in_python(cls: type) -> bool:
    """Say whether a class adds no state to its instances beyond their attributes."""
    is_made_at_run_time = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    constructor = vars(cls).get("__new__")
    return is_made_at_run_time and getattr(constructor, "__self__", None) is not cls


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("tuner.")


def _is_our_record(cls: type) -> bool:
    return _is_ours(cls) and (dataclasses.is_dataclass(cls) or issubclass(cls, tuple))


@functools.cache
def _record_source(cls: type) -> str:
    return "".join(inspect.getsource(base) for base in cls.__mro__ if _is_ours(base))
