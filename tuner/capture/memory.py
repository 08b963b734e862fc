"""A launch's memory as blocks: each is a buffer or an image, or several that overlap."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tuner.capture.parameter_types import Layout, Parameter
from tuner.capture.recording import CannotReplay, ImageFacts, Launch, Memory, read_memory
from tuner.core import Array, round_up
from tuner.core.image import CHANNEL_ORDERS, CHANNEL_TYPES, KINDS, NORMALIZED, USUAL_ORDERS

_BYTES = np.dtype(np.uint8)


class Form(NamedTuple):
    """How a kernel sees a memory object. `image` has the keywords of `tuner.Image` that are not at their defaults."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    image: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """A stretch of memory that one or more arguments use.

    Attributes:
        users: The places of those arguments.
        offsets: Where each of them starts in it, in bytes.
        forms: How each of them sees it.
        after: Its values after the launch. This is `before` itself where nothing changed.
        is_rewritten: Whether the launch writes it, though only with the values that it held already.
    """

    users: list[int]
    offsets: list[int]
    forms: list[Form]
    before: Array
    after: Array
    is_rewritten: bool = False

    @property
    def has_changed(self) -> bool:
        return self.after is not self.before

    @property
    def is_seen_one_way(self) -> bool:
        """Whether every argument that uses it is all of it, in one form."""
        return not any(self.offsets) and all(form == self.forms[0] for form in self.forms)


def blocks_of(launch: Launch, folder: Path, parameters: Sequence[Parameter]) -> list[Block]:
    """Return the memory that a launch's pointers and images use, in the order of its first use."""
    used: dict[int, int] = {}
    for position, (argument, parameter) in enumerate(zip(launch.arguments, parameters, strict=True)):
        is_memory = parameter.described.space in ("global", "constant") or parameter.described.is_opaque
        if is_memory and argument.memory is not None:
            used[position] = argument.memory

    contents = {place: read_memory(folder, place, launch.memory[place]) for place in set(used.values())}
    for (one, one_place), (other, other_place) in itertools.combinations(used.items(), 2):
        has_changed = contents[one_place][1] is not None or contents[other_place][1] is not None
        if has_changed and _share_only_host_memory(launch.memory[one_place], launch.memory[other_place]):
            raise CannotReplay(
                f"its arguments {parameters[one].described.name} and {parameters[other].described.name} were made "
                "over the same host memory with CL_MEM_USE_HOST_PTR, and it writes one, which OpenCL leaves undefined; "
                "pass one buffer twice, or sub-buffers of one"
            )

    blocks = []
    for group in _overlapping({place: launch.memory[place] for place in contents}):
        # That objects share their memory matters only where the launch writes it.
        is_written = any(contents[place][1] is not None for place in group)
        for places in [group] if is_written else [[place] for place in group]:
            users = [position for position, place in used.items() if place in places]
            memories = [launch.memory[used[position]] for position in users]
            layouts = [parameters[position].layout for position in users]
            blocks.append(_block(users, memories, layouts, [contents[used[position]] for position in users]))
    return sorted(blocks, key=lambda block: block.users[0])


def _share_only_host_memory(one: Memory, other: Memory) -> bool:
    """Say whether two objects overlap on the host, unknown to the driver, which may or may not keep copies of them."""
    if one.root == other.root or one.host_address is None or other.host_address is None:
        return False
    return one.host_address < other.host_address + other.size and other.host_address < one.host_address + one.size


def _overlapping(memories: Mapping[int, Memory]) -> list[list[int]]:
    """Group memory objects, by their places, so that those of different groups share no byte."""
    groups: list[list[int]] = []
    root = None
    end = 0
    for place, memory in sorted(memories.items(), key=lambda item: (item[1].root, item[1].offset)):
        if memory.root != root or memory.offset >= end:
            groups.append([])
            root = memory.root
            end = 0
        groups[-1].append(place)
        end = max(end, memory.offset + memory.size)
    return groups


def _block(
    users: list[int],
    memories: Sequence[Memory],
    layouts: Sequence[Layout | None],
    contents: Sequence[tuple[bytes, bytes | None]],
) -> Block:
    forms = [_form(memory, layout) for memory, layout in zip(memories, layouts, strict=True)]
    has_own_layout = any(form.image is not None and form.image.get("kind") != "buffer" for form in forms)
    if has_own_layout and any(form != forms[0] for form in forms):
        raise CannotReplay("it writes memory that a 2-D image shares with another argument")

    start = min(memory.offset for memory in memories)
    offsets = [memory.offset - start for memory in memories]
    dtype = forms[0].dtype if all(form.dtype == forms[0].dtype for form in forms) else _BYTES
    ends = [
        offset + form.dtype.itemsize * int(np.prod(form.shape)) for offset, form in zip(offsets, forms, strict=True)
    ]

    def assembled(pieces: Sequence[bytes]) -> Array:
        whole = np.zeros(round_up(max(ends), dtype.itemsize), _BYTES)
        for offset, piece in zip(offsets, pieces, strict=True):
            whole[offset : offset + len(piece)] = np.frombuffer(piece, _BYTES)
        is_one_form = not any(offsets) and all(form == forms[0] for form in forms)
        return whole.view(dtype).reshape(forms[0].shape if is_one_form else -1)

    before = assembled([first for first, _ in contents])
    is_written = any(last is not None for _, last in contents)
    after = assembled([last or first for first, last in contents]) if is_written else before
    return Block(users, offsets, forms, before, after)


def _form(memory: Memory, layout: Layout | None) -> Form:
    """Return a memory object's form. A buffer that ends within an element is filled up to that element's end."""
    if memory.image:
        return _image_form(memory.image)

    dtype = _BYTES if layout is None else layout.base
    if layout and layout.lanes == 3:
        dtype = np.dtype([(lane, layout.base) for lane in ("x", "y", "z", "padding0")])
    return Form(dtype, (round_up(memory.size, dtype.itemsize) // dtype.itemsize,))


def _image_form(image: ImageFacts) -> Form:
    kind = next((name for name, each in KINDS.items() if each.code == image.type), None)
    order = next((name for name, each in CHANNEL_ORDERS.items() if each.code == image.order), None)
    channel_type = next((name for name, code in CHANNEL_TYPES.items() if code == image.channel_type), None)
    if kind is None or order is None or channel_type is None:
        codes = f"channel order {image.order:#x}, channel type {image.channel_type:#x}"
        raise CannotReplay(f"it takes an image of a format that tuner.Image lacks ({codes})")

    shape = tuple(reversed(image.region[: len(KINDS[kind].axes)]))
    channels = CHANNEL_ORDERS[order].channels
    integers = next((dtype for dtype, name in NORMALIZED.items() if name == channel_type), None)

    keywords: dict[str, Any] = {}
    if integers:
        keywords["normalized"] = True
    if kind != "2d":
        keywords["kind"] = kind
    if order not in USUAL_ORDERS:
        keywords["channel_order"] = order
    return Form(np.dtype(integers or channel_type), (*shape, channels) if channels > 1 else shape, keywords)
