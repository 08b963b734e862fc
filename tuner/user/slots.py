"""Slots: a user's arguments once they are checked, ready to give each config's buffers and launch arguments."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from tuner.core.image import KINDS, ImageSampler
from tuner.core.plan import Argument, Array, Buffer, BufferView, LocalMemory, Misfit, Role
from tuner.errors import InputError, unknown
from tuner.user.amounts import Amount, as_amounts, evaluate, require_names, whole_number
from tuner.user.arguments import Allocated, Image, InOut, Local, Out, Scalar, View
from tuner.user.elements import Element


class ImageForm(NamedTuple):
    """All that an `Image` says beside its pixels."""

    kind: str = "2d"
    normalized: bool = False
    channel_order: str = ""


@dataclass(frozen=True, eq=False)
class ArraySlot:
    """An argument that is a buffer or an image. Its shape may depend on the config."""

    name: str
    role: Role
    element: Element
    shape: Sequence[Amount]
    values: Array | None = None
    image: ImageForm | None = None
    # The caller's own array, of which `values` may be a converted copy.
    given: Any = None

    def buffer(self, names: Mapping[str, Any]) -> Buffer:
        """Return the buffer for the config and the sizes in `names`."""
        element = self.element
        shape = [whole_number(size, names) for size in self.shape]
        form = self.image or ImageForm()
        return Buffer(
            self.name,
            self.role,
            [*shape, *element.trailing],
            element.base,
            image=self.image is not None,
            normalized=form.normalized,
            image_kind=form.kind,
            channel_order=form.channel_order,
            _lanes=3 if element.is_padded else 0,
            _struct_bytes=element.width if element.is_opaque else 0,
        )


@dataclass(frozen=True, eq=False)
class ViewSlot:
    """An argument that is a stretch of the buffer `whole`, or an image over one. Without a shape it runs to the end."""

    name: str
    whole: ArraySlot
    element: Element
    offset_bytes: Amount = 0
    shape: Sequence[Amount] | None = None
    image: ImageForm | None = None

    def argument(self, names: Mapping[str, Any]) -> BufferView | str:
        """Return the view under a config, or the buffer's name where it is no other. Raise Misfit where it has none."""
        whole = self.whole.buffer(names)
        offset = whole_number(self.offset_bytes, names)
        if not 0 <= offset < whole.nbytes:
            raise Misfit(f"{self.name}: offset_bytes is {offset}, and its buffer has {whole.nbytes} bytes")
        if offset % (element_bytes := np.dtype(self.element.base).itemsize):
            raise Misfit(f"{self.name}: offset_bytes is {offset}, and a {self.element.base} has {element_bytes} bytes")

        shape = self._shape_up_to_the_end(offset, whole) if self.shape is None else self.shape
        seen = ArraySlot(self.name, whole.role, self.element, shape, image=self.image).buffer(names)
        if min(seen.shape, default=1) < 1:
            raise Misfit(f"{self.name} has the shape {list(seen.shape)}, and OpenCL has no empty sub-buffers")
        view = BufferView(whole.name, offset, seen)
        if view.stop_bytes > whole.nbytes:
            raise Misfit(f"{self.name} ends at byte {view.stop_bytes}, and its buffer has {whole.nbytes} bytes")

        is_the_buffer = seen.nbytes == whole.nbytes and self.element == self.whole.element and not self.image
        return whole.name if is_the_buffer else view

    def _shape_up_to_the_end(self, offset: int, whole: Buffer) -> Sequence[Amount]:
        if offset == 0 and self.element == self.whole.element:
            return self.whole.shape
        count, rest = divmod(whole.nbytes - offset, self.element.dtype.itemsize)
        if rest:
            left = f"the {whole.nbytes - offset} bytes up to its buffer's end"
            raise Misfit(f"{self.name}: {left} are no whole number of {self.element.dtype}; give shape=")
        return [count]


Slot = ArraySlot | ViewSlot | Scalar | Local | ImageSampler | np.generic | Array | None
"""A checked argument. An `Array` here is a vector or a struct that is passed by value."""
ReadShared = Callable[[Any, str], object]
"""A function of an object and a name, which gives that object's slot: the same one to each argument that asks."""


def array_under(slot: object) -> ArraySlot | None:
    """Return the buffer or image whose memory a slot uses, if any."""
    if isinstance(slot, ViewSlot):
        return slot.whole
    return slot if isinstance(slot, ArraySlot) else None


def image_form(image: Image) -> ImageForm:
    return ImageForm(image.kind, bool(image.normalized), str(image.channel_order or "").upper())


def read_argument(given: Any, name: str, known: Iterable[str], read_shared: ReadShared | None = None) -> Slot:
    """Check one argument and return its slot. `name` is for messages, and `known` has what expressions may use.

    Without `read_shared`, the argument's memory is its own.
    """
    if isinstance(given, ImageSampler | None):
        return given
    if isinstance(given, View):
        return _read_view(given, name, known, read_shared)
    if isinstance(_contents(given), View):
        form = type(given).__name__
        raise InputError(f"{name}: {form} takes a whole buffer, so put it inside: tuner.View(tuner.{form}(array), ...)")
    if isinstance(_contents(given), Image):
        return _read_image(given, name, known, read_shared)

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
    if isinstance(slot, ViewSlot):
        return slot.argument(names)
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
                "both = tuner.InOut(x), and args=[both, both]; or parts of it, as tuner.View(both, offset_bytes)"
            )


def _contents(given: Any) -> Any:
    """Return what an Out, InOut or Scratch wraps, and any other argument as it is."""
    if isinstance(given, InOut):
        return given.initial
    if isinstance(given, Allocated):
        return given.array
    return given


def _read_view(view: View, name: str, known: Iterable[str], read_shared: ReadShared | None) -> ViewSlot:
    if read_shared is None:
        raise InputError(f"{name}: Derived cannot give a View; let the View's offset_bytes and shape follow the config")
    whole = _read_memory(view.buffer, name, known, read_shared, "View")

    shape = None if view.shape is None else as_amounts(view.shape)
    require_names([view.offset_bytes, *(shape or [])], known, name)
    element = whole.element if view.dtype is None else Element.of(view.dtype, name)
    return ViewSlot(name, whole, element, view.offset_bytes, shape)


def _read_memory(given: Any, name: str, known: Iterable[str], read_shared: ReadShared | None, form: str) -> ArraySlot:
    """Read the plain buffer that a View or an Image is made of. `form` names which."""
    contents = _contents(given)
    is_array = isinstance(given, np.ndarray) and given.ndim > 0
    if isinstance(contents, Image | View) or not (is_array or isinstance(given, Allocated | InOut)):
        what = type(contents).__name__
        raise InputError(f"{name}: {form} takes a numpy array, or an Out, InOut or Scratch of one, not {what}")
    return cast(ArraySlot, read_shared(given, name) if read_shared else read_argument(given, name, known))


def _read_image(given: Any, name: str, known: Iterable[str], read_shared: ReadShared | None) -> ArraySlot | ViewSlot:
    """Read an Image, bare or wrapped, as the same form of buffer. Then mark that as an image, or lay one over it."""
    image: Image = _contents(given)
    if not isinstance(image.kind, str) or image.kind not in KINDS:
        raise InputError(f"{name}: {unknown('kind of image', str(image.kind), KINDS)}")
    form = image_form(image)

    pixels = image.array
    if image is not given:
        if not isinstance(pixels, np.ndarray) or pixels.ndim < 1:
            wrapper = type(given).__name__
            raise InputError(f"{name}: in {wrapper}, Image takes a numpy array, not {type(pixels).__name__}")
        pixels = type(given)(pixels)
        read_shared = None

    if image.kind == "buffer":
        if isinstance(pixels, View):
            return dataclasses.replace(_read_view(pixels, name, known, read_shared), image=form)
        whole = _read_memory(pixels, name, known, read_shared, "Image")
        return ViewSlot(name, whole, whole.element, image=form)

    if isinstance(pixels, View):
        raise InputError(f'{name}: only an image with kind="buffer" can lie over a View')
    return dataclasses.replace(_read_memory(pixels, name, known, None, "Image"), image=form)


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
