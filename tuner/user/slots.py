"""Slots: a user's arguments once they are checked, ready to give each config's buffers and launch arguments."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tuner.core.image import ImageSampler
from tuner.core.plan import Argument, Array, Buffer, LocalMemory, Misfit, Role
from tuner.errors import InputError
from tuner.user.amounts import Amount, as_amounts, evaluate, require_names, whole_number
from tuner.user.arguments import Allocated, Image, InOut, Local, Out, Scalar
from tuner.user.elements import Element


@dataclass(frozen=True, eq=False)
class ArraySlot:
    """An argument that is a buffer or an image. Its shape may depend on the config."""

    name: str
    role: Role
    element: Element
    shape: Sequence[Amount]
    values: Array | None = None
    image: bool = False
    normalized: bool = False
    # The caller's own array, of which `values` may be a converted copy.
    given: Any = None

    def buffer(self, names: Mapping[str, Any]) -> Buffer:
        """Return the buffer for the config and the sizes in `names`."""
        element = self.element
        shape = [whole_number(size, names) for size in self.shape]
        return Buffer(
            self.name,
            self.role,
            [*shape, *element.trailing],
            element.base,
            image=self.image,
            normalized=self.normalized,
            _lanes=3 if element.is_padded else 0,
            _struct_bytes=element.width if element.is_opaque else 0,
        )


Slot = ArraySlot | Scalar | Local | ImageSampler | np.generic | Array | None
"""A checked argument. An `Array` here is a vector or a struct that is passed by value."""


def read_argument(given: Any, name: str, known: Iterable[str]) -> Slot:
    """Check one argument and return its slot. `name` is for messages, and `known` has what expressions may use."""
    if isinstance(given, ImageSampler | None):
        return given
    if isinstance(_contents(given), Image):
        return _read_image(given, name, known)

    if isinstance(given, Scalar):
        Element.of(given.dtype, name)  # Refuses a type that OpenCL lacks.
        require_names([given.expr], known, name)
        return given
    if isinstance(given, Local):
        require_names([given.bytes_expr], known, name)
        return given
    if isinstance(given, Allocated):
        return _read_allocated(given, name, known)

    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        return Element.of(given.dtype, name).unpack(given)
    if isinstance(given, int | float):
        dtype = "float32" if isinstance(given, float) else "int32"
        raise InputError(f"{name}: a Python {type(given).__name__} has no fixed width; give np.{dtype}({given}), say")
    return _read_array(given, name)


def launch_argument(slot: Slot, names: Mapping[str, Any]) -> Argument:
    """Return what a launch passes for a slot, under the config and the sizes in `names`."""
    if isinstance(slot, ArraySlot):
        return slot.name
    if isinstance(slot, Local):
        return LocalMemory(whole_number(slot.bytes_expr, names))
    if not isinstance(slot, Scalar):
        return slot

    element = Element.of(slot.dtype, "Scalar")
    is_integer = element.dtype.kind in "iu"
    value = whole_number(slot.expr, names) if is_integer else evaluate(slot.expr, names)
    try:
        return element.unpack(value)
    except OverflowError:
        raise Misfit(f"{slot.expr!r} is {value}, which {element.dtype} cannot hold") from None


def refuse_aliases(slots: Sequence[ArraySlot]) -> None:
    """Raise InputError where an InOut shares its memory with another argument.

    In the caller's program those may be one buffer, and a kernel that is right on two can be wrong on one.
    """
    arrays = [slot for slot in slots if slot.given is not None and not slot.image]
    for one, other in itertools.combinations(arrays, 2):
        if "inout" in (one.role, other.role) and np.shares_memory(one.given, other.given):
            raise InputError(
                f"{one.name} and {other.name} share their memory, and the kernel writes one of them. If they are two "
                "buffers in your program, give one as a copy: x.copy(). If they are one, pass one InOut twice: "
                "both = tuner.InOut(x), and args=[both, both]"
            )


def _contents(given: Any) -> Any:
    """Return what an Out, InOut or Scratch wraps, and any other argument as it is."""
    if isinstance(given, InOut):
        return given.initial
    if isinstance(given, Allocated):
        return given.array
    return given


def _read_image(given: Any, name: str, known: Iterable[str]) -> ArraySlot:
    """Read an Image, bare or wrapped, as the same form of buffer, and then mark it as an image."""
    image: Image = _contents(given)
    if not isinstance(image.array, np.ndarray) or image.array.ndim < 1:
        raise InputError(f"{name}: Image takes a numpy array, not {type(image.array).__name__}")

    as_buffer = image.array if image is given else type(given)(image.array)
    slot = cast(ArraySlot, read_argument(as_buffer, name, known))
    slot = dataclasses.replace(slot, image=True, normalized=bool(image.normalized))
    slot.buffer({})  # Refuses a shape or a type that no image can have.
    return slot


def _read_allocated(given: Allocated, name: str, known: Iterable[str]) -> ArraySlot:
    role: Role = "output" if isinstance(given, Out) else "scratch"
    if isinstance(given.array, np.ndarray) and given.shape is None:
        dtype = given.array.dtype if given.dtype is None else given.dtype
        return ArraySlot(name, role, Element.of(dtype, name), np.atleast_1d(given.array).shape)

    if given.array is not None or given.shape is None or given.dtype is None:
        raise InputError(f"{name}: {type(given).__name__} takes a numpy array, or shape= and dtype=")
    shape = as_amounts(given.shape)
    require_names(shape, known, name)
    return ArraySlot(name, role, Element.of(given.dtype, name), shape)


def _read_array(given: Any, name: str) -> ArraySlot:
    """Read an input array or an InOut."""
    values = _contents(given)
    if not isinstance(values, np.ndarray | np.generic):
        raise InputError(f"{name}: give a numpy array or scalar, not {type(values).__name__}")
    if not values.size:
        raise InputError(f"{name}: the array is empty, and OpenCL has no empty buffers")

    role: Role = "inout" if isinstance(given, InOut) else "input"
    element = Element.of(values.dtype, name)
    array = np.atleast_1d(values)
    return ArraySlot(name, role, element, array.shape, element.unpack(array), given=values)
