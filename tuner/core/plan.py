"""A plan: the buffers and launches that compute one problem with one config. Plain data."""

import copy
import functools
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.core.image import CHANNEL_ORDERS, FORMATS, KINDS, NORMALIZED, USUAL_ORDERS, ImageSampler, format_name
from tuner.core.traced import Traced
from tuner.errors import InputError, unknown
from tuner.support.plurals import counted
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
    """A dense array on the device.

    Args:
        name: What launches' arguments call it.
        role: "input", "output", "scratch", or "inout", which starts from given values and is checked like an output.
        shape: Its sizes, in row-major order. A 2-D image's is (H, W), or (H, W, 2 or 4).
        dtype: The numpy name of its elements' type.
        image: Whether it is an image instead of a buffer.
        normalized: Whether an image of integers is read as floats up to 1.
        image_kind: "1d", "2d", "3d", "1d_array" or "2d_array". `tuner.Image` gives the shape of each.
        channel_order: An image's order of channels, such as "BGRA". Without one it is R, RG or RGBA.

    Example:
        >>> tuner.Buffer("y", "output", [480, 640], "float16")
    """

    name: str
    role: Role
    shape: Sequence[int]
    dtype: str = "float32"
    # 3 where the last axis is a vector of three with its padding, which kernels may leave or overwrite.
    _lanes: int = field(default=0, repr=False, kw_only=True)
    image: bool = field(default=False, repr=False, kw_only=True)
    normalized: bool = field(default=False, repr=False, kw_only=True)
    image_kind: str = field(default="2d", repr=False, kw_only=True)
    channel_order: str = field(default="", repr=False, kw_only=True)
    # The size of a struct whose bytes are the last axis, to compare with the compiler's.
    _struct_bytes: int = field(default=0, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _whole_numbers(f"the shape of {self.name}", self.shape))
        object.__setattr__(self, "dtype", _dtype_name(np.dtype(self.dtype)))
        if self.role not in ROLES:
            raise unknown("buffer role", self.role, ROLES)
        if self.dtype not in ELEMENT_TYPES:
            raise InputError(f"buffer {self.name}: OpenCL has no {self.dtype}; use {', '.join(ELEMENT_TYPES)}")
        if self.normalized and not (self.image and self.dtype in NORMALIZED):
            raise InputError(f"{self.name}: only an image of 8-bit or 16-bit integers can be normalized")
        if self.image:
            self._settle_image()
        elif self.image_kind != "2d" or self.channel_order:
            raise InputError(f"{self.name}: only an image has a kind and a channel order; give image=True")

    def _settle_image(self) -> None:
        """Refuse what no image can be. A usual channel order is left unnamed, so that equal images compare equal."""
        if not isinstance(self.image_kind, str) or self.image_kind not in KINDS:
            raise InputError(f"{self.name}: {unknown('kind of image', str(self.image_kind), KINDS)}")
        order = str(self.channel_order or "").upper()
        if order and order not in CHANNEL_ORDERS:
            raise InputError(f"{self.name}: {unknown('channel order', order, CHANNEL_ORDERS)}")
        object.__setattr__(self, "channel_order", "" if order in USUAL_ORDERS else order)

        axes = KINDS[self.image_kind].axes
        has_its_axes = len(self.shape) in (len(axes), len(axes) + 1)
        if order and has_its_axes and (channels := CHANNEL_ORDERS[order].channels) != _channels(self):
            raise InputError(f"{self.name}: {order} has {counted(channels, 'channel')}, and the shape is {self.shape}")
        if not has_its_axes or image_format(self) not in FORMATS:
            sizes = ", ".join(axes)
            advice = ". Add a fourth channel" if self.shape[len(axes) :] == (3,) else ""
            raise InputError(
                f'{self.name}: an image of the kind "{self.image_kind}" has the shape ({sizes}) or ({sizes}, 2 or 4), '
                f"and elements of up to 32 bits; this is {self.dtype} of shape {self.shape}{advice}"
            )

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of its bytes."""
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class LocalMemory:
    """A `__local` pointer argument of a `Launch`.

    Args:
        nbytes: The local memory that each work-group gets through it.

    Example:
        >>> tuner.LocalMemory(4 * config["TILE"])
    """

    nbytes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "nbytes", _whole_numbers("a local-memory size", [self.nbytes])[0])


@dataclass(frozen=True)
class BufferView:
    """An argument that is a stretch of a plan's buffer, as a sub-buffer or as an image that lies over that.

    Attributes:
        buffer: The name of the buffer that it lies in.
        offset_bytes: Where in that it starts.
        seen: What the kernel finds there. Its name is only for messages.
    """

    buffer: str
    offset_bytes: int
    seen: Buffer

    @property
    def stop_bytes(self) -> int:
        """The offset of the first byte after it."""
        return self.offset_bytes + self.seen.nbytes


Argument = str | BufferView | LocalMemory | ImageSampler | np.generic | Array | None


@dataclass(frozen=True, eq=False)
class Launch:
    """One launch of a kernel.

    Args:
        source: The program's text. `load_source` reads a file with its includes.
        entry: The name of the kernel function.
        args: Each is a buffer's name, a numpy value, `LocalMemory`, an `ImageSampler`, or None for a null pointer.
        global_size: The work-items on each of 1 to 3 dimensions.
        local_size: A work-group's work-items. None leaves the choice to the driver.
        global_offset: The first work-item's global id on each dimension. None stands for zeros.
        defines: Macros, by name, which are put in front of the source.
        options: The compiler's options.
        local_bytes: The local memory that the source declares, so that a config can be ruled out without a build.
        loop_steps: The most steps that a work-item's loops take between them, for drivers that end long loops.
        requires: The `Device.features` that it needs beyond its kernel's. Without them, its config is ruled out.
        stage: The `Stage` that it belongs to, or "prepare" for a launch that runs once for given weights.

    Example:
        >>> tuner.Launch(SOURCE, "scale", ["x", "y", np.int32(p.n)], [p.n], [64], defines={"VEC": 4})
    """

    source: str
    entry: str
    args: Sequence[Argument]
    global_size: Sequence[int]
    local_size: Sequence[int] | None = None
    global_offset: Sequence[int] | None = field(default=None, kw_only=True)
    defines: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    options: Sequence[str] = field(default=(), kw_only=True)
    local_bytes: int = field(default=0, kw_only=True)
    loop_steps: int = field(default=0, kw_only=True, repr=False)
    requires: Sequence[str] = field(default=(), kw_only=True)
    stage: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        self._settle_sizes()
        self._settle_build()
        for argument in self.args:
            is_value = isinstance(argument, np.generic | np.ndarray) and not argument.dtype.hasobject
            if not (is_value or isinstance(argument, str | BufferView | LocalMemory | ImageSampler | None)):
                raise InputError(f"{self.entry}: the argument {argument!r} has no fixed width; use np.int32(...), say")

    def _settle_sizes(self) -> None:
        object.__setattr__(self, "global_size", _whole_numbers("global_size", self.global_size))
        if self.local_size is not None:
            object.__setattr__(self, "local_size", _whole_numbers("local_size", self.local_size))
        if not 1 <= len(self.global_size) <= 3 or len(self.local_size or self.global_size) != len(self.global_size):
            raise InputError("global_size and local_size need the same number of dimensions, from 1 to 3")
        object.__setattr__(self, "local_bytes", int(self.local_bytes))

        if self.global_offset is not None:
            object.__setattr__(self, "global_offset", _whole_numbers("global_offset", self.global_offset))
            if len(self.global_offset) != len(self.global_size):
                raise InputError("global_offset and global_size need the same number of dimensions")

    def _settle_build(self) -> None:
        """Make the compiler's input plain values, since a worker process has none of the caller's classes."""
        if not isinstance(self.source, str):
            raise InputError(f"{self.entry}: a launch's source is text; read a file with tuner.load_source")
        if not isinstance(self.options, Iterable):
            raise InputError(f"{self.entry}: options is text or a list of it, not {self.options!r:.60}")
        options = (self.options,) if isinstance(self.options, str) else self.options
        object.__setattr__(self, "options", tuple(_plain_text("options", option) for option in options))
        object.__setattr__(self, "requires", (self.requires,) if isinstance(self.requires, str) else (*self.requires,))
        object.__setattr__(self, "defines", {f"{n}": _plain_macro(n, value) for n, value in self.defines.items()})

    @property
    def buffer_names(self) -> list[str]:
        """The names of the buffers among the arguments, and of those that views lie in."""
        memory = [argument for argument in self.args if isinstance(argument, str | BufferView)]
        return [each if isinstance(each, str) else each.buffer for each in memory]


def with_buffer_names(launch: Launch, names: Mapping[str, str], stage: str) -> Launch:
    """Return a launch in a stage, with some buffers renamed. It shares all else, which needs no second check."""
    renamed = copy.copy(launch)
    object.__setattr__(renamed, "args", [names.get(arg, arg) if isinstance(arg, str) else arg for arg in launch.args])
    object.__setattr__(renamed, "stage", stage)
    return renamed


class Misfit(InputError):
    """A config has no plan, and is passed over like an illegal one."""


@dataclass(frozen=True, eq=False)
class Plan:
    """The buffers and launches that compute one problem with one config.

    Args:
        buffers: The operation's inputs and outputs, and any scratch.
        launches: What runs, in order. Those with stage="prepare" come first, and run once for given weights.

    Example:
        >>> tuner.Plan(buffers(p), [tuner.Launch(SOURCE, "double_it", ["x", "y"], [p.n], defines=config)])
    """

    buffers: Sequence[Buffer]
    launches: Sequence[Launch]

    def __post_init__(self) -> None:
        names = [buffer.name for buffer in self.buffers]
        if len(set(names)) < len(names) or not self.launches:
            raise InputError("a plan needs at least one launch, and buffers with distinct names")
        if any(buffer.image_kind == "buffer" for buffer in self.buffers):
            raise InputError('a plan has no image of the kind "buffer"; only tune_kernel and run_kernel take those')
        is_run = [launch.stage != PREPARE for launch in self.launches]
        if is_run != sorted(is_run):
            raise InputError(f'launches with stage="{PREPARE}" must come before all others')
        for launch in self.launches:
            for name in launch.buffer_names:
                if name not in names:
                    raise InputError(f"{launch.entry}: {unknown('buffer', name, names)}")


def scratch_bytes(plan: Plan) -> tuple[int, int]:
    """Return the scratch that a run works in, and that which holds what was prepared."""
    prepared = {name for launch in plan.launches if launch.stage == PREPARE for name in launch.buffer_names}
    scratch = [buffer for buffer in plan.buffers if buffer.role == "scratch"]
    kept = sum(buffer.nbytes for buffer in scratch if buffer.name in prepared)
    return sum(buffer.nbytes for buffer in scratch) - kept, kept


class MemoryLimits(NamedTuple):
    """Bounds, in bytes, on the two figures of `scratch_bytes`. None is no bound."""

    max_scratch: int | None = None
    max_prepared: int | None = None

    def objection(self, plan: Plan) -> str | None:
        if self == NO_LIMITS:
            return None
        scratch, prepared = scratch_bytes(plan)
        if self.max_scratch is not None and scratch > self.max_scratch:
            return f"it needs {format_bytes(scratch)} of scratch, past max_scratch"
        if self.max_prepared is not None and prepared > self.max_prepared:
            return f"it needs {format_bytes(prepared)} of prepared weights, past max_prepared"
        return None


NO_LIMITS = MemoryLimits()


def program_text(launch: Launch) -> str:
    """Return the compiler's input. Macros go into the text, where a value's spaces and quotes need no escaping."""
    return "".join(_definition(name, macro_text(value)) for name, value in launch.defines.items()) + launch.source


def image_format(buffer: Buffer) -> str:
    """Return an image's name in FORMATS, such as "float32x4"."""
    channel_type = NORMALIZED[buffer.dtype] if buffer.normalized else buffer.dtype
    return format_name(channel_type, _channels(buffer), buffer.channel_order)


def image_region(buffer: Buffer) -> tuple[int, ...]:
    """Return an image's width, and then its height, depth or layers, as far as its kind has those."""
    axes = len(KINDS[buffer.image_kind].axes)
    return tuple(reversed(buffer.shape[:axes]))


def _channels(image: Buffer) -> int:
    return math.prod(image.shape[len(KINDS[image.image_kind].axes) :])


def has_padding_lane(buffer: Buffer) -> bool:
    return buffer._lanes == 3


def macro_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _plain_macro(name: str, value: Any) -> Any:
    if type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return value
    return _plain_text(f"the macro {name}", value)


def _plain_text(what: str, value: Any) -> str:
    """Return a value's text as a str and no subclass of it. Refuse an object that has no text of its own."""
    kind: Any = type(value)
    if callable(value) or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
        raise InputError(f"{what}: cannot use {value!r:.60}; give a number or text")
    return "".join(str(value))


@functools.lru_cache(maxsize=4096)
def _definition(name: str, text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name, re.ASCII):
        raise InputError(f"{name!r} cannot be a macro's name; use letters, digits and underscores")
    if re.search(r"[\r\n\0]|\\\s*$|/\*", text):
        raise InputError(f"{name}={text!r}: a macro's value is one line, with no comment and no final backslash")
    return f"#define {name} {text}\n"


def _whole_number(value: Any) -> Any:
    """Return a plain int. A traced number stays as it is, so that an export can read its formula."""
    return value if type(value) is Traced else operator.index(value)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """numpy works a name out anew each time, which takes longer than all else that makes a Buffer."""
    return dtype.name


def _whole_numbers(what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(_whole_number, values))
    except TypeError:
        raise InputError(f"{what} must be a list of whole numbers, not {values!r}") from None
