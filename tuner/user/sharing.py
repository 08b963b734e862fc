"""Reading a call's arguments together, so that those which stand for the same memory get the same slot."""

from collections.abc import Iterable, Sequence
from typing import Any

from tuner.errors import InputError
from tuner.user.arguments import Derived, Image, InOut, Out, Scratch, View
from tuner.user.derived import DerivedSlot
from tuner.user.slots import ArraySlot, Slot, image_form, read_argument


class ArgumentReader:
    """The reader of one call's arguments. An object that is given twice, bare or through views, is one buffer.

    Args:
        arguments: All the arguments of all steps.
        known: The names that expressions may use.
        apart: The forms of which each mention is a buffer of its own, unless a view or an image lies in it.
    """

    def __init__(self, arguments: Sequence[Any], known: Iterable[str], apart: tuple[type, ...]) -> None:
        self._known = known
        self._apart = apart
        self._wrapped = {id(inner) for each in arguments if (inner := _memory_under(each)) is not None}
        self._slots: dict[int, Slot | DerivedSlot] = {}

    def read(self, given: Any, name: str) -> Slot | DerivedSlot:
        """Return an argument's slot. A buffer is named after the first argument that uses it."""
        if isinstance(given, self._apart) and id(given) not in self._wrapped:
            return self._read_anew(given, name)

        # Image(out) and Out(Image(array)) are alike: the Out is what stands for the image's memory.
        image = given if _has_memory_of_its_own(given) and isinstance(given.array, Out | InOut | Scratch) else None
        key = id(image.array if image else given)
        if key not in self._slots:
            self._slots[key] = self._read_anew(given, name)

        slot = self._slots[key]
        is_bare = isinstance(given, Out | InOut | Scratch) and id(given) in self._wrapped
        if isinstance(slot, ArraySlot) and (image or is_bare) and slot.image != (image and image_form(image)):
            raise InputError(
                f"{name} and {slot.name} are one object, but not one form of buffer or image. Of images, only those "
                'with kind="buffer" can share their memory with a buffer, or with an image of another format'
            )
        return slot

    def _read_anew(self, given: Any, name: str) -> Slot | DerivedSlot:
        if isinstance(given, Derived):
            return DerivedSlot(given, name, self._known)
        return read_argument(given, name, self._known, self.read)


def _has_memory_of_its_own(given: Any) -> bool:
    return isinstance(given, Image) and given.kind != "buffer"


def _memory_under(given: Any) -> Any:
    """Return the object that a view or an image stands on, or None for another argument."""
    if isinstance(given, Image):
        return _memory_under(given.array) if isinstance(given.array, View) else given.array
    return given.buffer if isinstance(given, View) else None
