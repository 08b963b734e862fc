"""A plan: the buffers and launches that compute one problem with one config. Plain data."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.image import FORMATS, NORMALIZED, ImageSampler
from tuner.errors import InputError, unknown
from tuner.support.units import format_bytes

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Role = Literal["input", "output", "inout", "scratch"]

# The stage of launches that run once for given weights. They come first, and are timed apart.
PREPARE = "prepare"
ROLES = ("input", "output", "inout", "scratch")
ELEMENT_TYPES = {
    **{"int8": "char", "int16": "short", "int32": "int", "int64": "long"},
    **{"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong"},
    **{"float16": "half", "float32": "float", "float64": "double"},
}


@dataclass(frozen=True)
class Buffer:
    """This is a dense array on the device. An `inout` starts from given values and is checked like an output.

    An `image` has the shape (H, W), or (H, W, 2 or 4). One of integers that is `normalized` is read as floats up to 1.
    """

    name: str
    role: Role
    shape: Sequence[int]
    dtype: str = "float32"
    # 3 where the last axis is a vector of three with its padding, which kernels may leave or overwrite.
    _lanes: int = field(default=0, repr=False, kw_only=True)
    image: bool = field(default=False, repr=False, kw_only=True)
    normalized: bool = field(default=False, repr=False, kw_only=True)
    # This is the size of a struct whose bytes are the last axis, to compare with the compiler's.
    _struct_bytes: int = field(default=0, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _whole_numbers(f"the shape of {self.name}", self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if self.role not in ROLES:
            raise unknown("buffer role", self.role, ROLES)
        if self.dtype not in ELEMENT_TYPES:
            raise InputError(f"buffer {self.name}: OpenCL has no {self.dtype}; use {', '.join(ELEMENT_TYPES)}")
        if self.normalized and not (self.image and self.dtype in NORMALIZED):
            raise InputError(f"{self.name}: only an image of 8-bit or 16-bit integers can be normalized")
        if self.image and (len(self.shape) not in (2, 3) or image_format(self) not in FORMATS):
            raise InputError(
                f"{self.name}: an image has the shape (H, W) or (H, W, 2 or 4), and elements of up to 32 bits; this is "
                f"{self.dtype} of shape {self.shape}" + (". Add a fourth channel" if self.shape[2:] == (3,) else "")
            )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class LocalMemory:
    """This is a `__local` pointer argument."""

    nbytes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "nbytes", _whole_numbers("a local-memory size", [self.nbytes])[0])


Argument = str | LocalMemory | ImageSampler | np.generic | Array | None


@dataclass(frozen=True, eq=False)
class Launch:
    """This is one kernel launch. An argument is a buffer's name, a numpy value, LocalMemory, an ImageSampler, or None
    for a null pointer.

    `global_size` counts work-items. A `local_size` of None leaves the choice to the driver. `local_bytes` is the
    local memory that the source declares, so that a config can be ruled out without a build.
    """

    source: str
    entry: str
    args: Sequence[Argument]
    global_size: Sequence[int]
    local_size: Sequence[int] | None = None
    defines: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    options: Sequence[str] = field(default=(), kw_only=True)
    local_bytes: int = field(default=0, kw_only=True)
    stage: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "global_size", _whole_numbers("global_size", self.global_size))
        if not isinstance(self.options, Iterable):
            raise InputError(f"{self.entry}: options is text or a list of it, not {self.options!r:.60}")
        # Only plain values can reach a worker process, which has none of the caller's classes.
        options = (self.options,) if isinstance(self.options, str) else self.options
        object.__setattr__(self, "options", tuple(_plain_text("options", option) for option in options))
        object.__setattr__(self, "defines", {f"{n}": _plain_macro(n, value) for n, value in self.defines.items()})
        object.__setattr__(self, "local_bytes", int(self.local_bytes))
        if not isinstance(self.source, str):
            raise InputError(f"{self.entry}: a launch's source is text; read a file with tuner.load_source")
        if self.local_size is not None:
            object.__setattr__(self, "local_size", _whole_numbers("local_size", self.local_size))
        if not 1 <= len(self.global_size) <= 3 or len(self.local_size or self.global_size) != len(self.global_size):
            raise InputError("global_size and local_size need the same number of dimensions, from 1 to 3")
        for argument in self.args:
            is_value = isinstance(argument, np.generic | np.ndarray) and not argument.dtype.hasobject
            if not (is_value or isinstance(argument, str | LocalMemory | ImageSampler | None)):
                raise InputError(f"{self.entry}: the argument {argument!r} has no fixed width; use np.int32(...), say")

    @property
    def buffer_names(self) -> list[str]:
        """The names of the buffers among the arguments."""
        return [argument for argument in self.args if isinstance(argument, str)]


class Misfit(InputError):
    """This is raised where a config has no plan, and the config is then passed over like an illegal one."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A plan is the buffers and launches that compute one problem with one config."""

    buffers: Sequence[Buffer]
    launches: Sequence[Launch]

    def __post_init__(self) -> None:
        names = [buffer.name for buffer in self.buffers]
        if len(set(names)) < len(names) or not self.launches:
            raise InputError("a plan needs at least one launch, and buffers with distinct names")
        is_run = [launch.stage != PREPARE for launch in self.launches]
        if is_run != sorted(is_run):
            raise InputError(f'launches with stage="{PREPARE}" must come before all others')
        for launch in self.launches:
            for argument in launch.args:
                if isinstance(argument, str) and argument not in names:
                    raise InputError(f"{launch.entry}: {unknown('buffer', argument, names)}")


def scratch_bytes(plan: Plan) -> tuple[int, int]:
    """Return the scratch that a run works in, and that which holds what was prepared."""
    prepared = {
        arg for launch in plan.launches if launch.stage == PREPARE for arg in launch.args if isinstance(arg, str)
    }
    scratch = [buffer for buffer in plan.buffers if buffer.role == "scratch"]
    kept = sum(buffer.nbytes for buffer in scratch if buffer.name in prepared)
    return sum(buffer.nbytes for buffer in scratch) - kept, kept


class MemoryLimits(NamedTuple):
    """These bound the two figures of `scratch_bytes`, where they are not None."""

    max_scratch: int | None = None
    max_prepared: int | None = None

    def objection(self, plan: Plan) -> str | None:
        if self == NO_LIMITS:
            return None
        kinds = zip(("scratch", "prepared weights"), scratch_bytes(plan), self, self._fields, strict=True)
        past = [(kind, needed, name) for kind, needed, most, name in kinds if most is not None and needed > most]
        return next((f"it needs {format_bytes(needed)} of {kind}, past {name}" for kind, needed, name in past), None)


NO_LIMITS = MemoryLimits()


def program_text(launch: Launch) -> str:
    """Return the compiler's input. Macros go into the text, where a value's spaces and quotes need no escaping."""
    return "".join(_definition(name, value) for name, value in launch.defines.items()) + launch.source


def image_format(buffer: Buffer) -> str:
    return f"{NORMALIZED[buffer.dtype] if buffer.normalized else buffer.dtype}x{math.prod(buffer.shape[2:])}"


def has_padding_lane(buffer: Buffer) -> bool:
    return buffer._lanes == 3


def macro_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _plain_macro(name: str, value: Any) -> Any:
    if type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return value
    return _plain_text(f"the macro {name}", value)


def _plain_text(what: str, value: Any) -> str:
    kind: Any = type(value)
    if callable(value) or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        raise InputError(f"{what}: cannot use {value!r:.60}; give a number or text")
    return "".join(str(value))


def _definition(name: str, value: Any) -> str:
    text = macro_text(value)
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name, re.ASCII):
        raise InputError(f"{name!r} cannot be a macro's name; use letters, digits and underscores")
    if re.search(r"[\r\n\0]|\\\s*$|/\*", text):
        raise InputError(f"{name}={text!r}: a macro's value is one line, with no comment and no final backslash")
    return f"#define {name} {text}\n"


def _whole_numbers(what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"{what} must be a list of whole numbers, not {values!r}") from None
