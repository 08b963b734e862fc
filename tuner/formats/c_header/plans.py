"""A plan's buffers and launches, as the values that entries.h.jinja writes into the structs of the same names."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core.image import FORMATS, KINDS, ImageSampler, sampler_codes
from tuner.core.plan import PREPARE, Buffer, BufferView, Launch, LocalMemory, Plan, image_format, program_text
from tuner.formats.c_header.literals import pieces_of


class Texts:
    """A header's sources and lists of macros. Each is written once, however many launches have it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.pieces: list[list[bytes]] = []

    def add(self, text: str) -> dict[str, int]:
        """Return a text's number in the header, and the count of its pieces."""
        if text not in self._numbers:
            self._numbers[text] = len(self.pieces)
            self.pieces.append(pieces_of(text))
        number = self._numbers[text]
        return {"number": number, "count": len(self.pieces[number])}


def plan_values(
    plan: Plan, texts: Texts, zeroed: Container[str], layouts: Mapping[str, str], bounds: Mapping[str, int]
) -> dict[str, Any]:
    """Return an entry's `buffers` and `launches`. The launches' text joins `texts`."""
    prepared = {name for launch in plan.launches if launch.stage == PREPARE for name in launch.buffer_names}
    places = {buffer.name: place for place, buffer in enumerate(plan.buffers)}
    return {
        "buffers": [_buffer(buffer, zeroed, prepared, layouts, bounds) for buffer in plan.buffers],
        "launches": [_launch(launch, places, plan.buffers, texts) for launch in plan.launches],
    }


def format_needed(values: Mapping[str, Any]) -> int:
    """Return the TUNED_FORMAT_VERSION that a program must support, to run a plan with these values."""
    kinds = {buffer["image_kind"] for buffer in values["buffers"]} - {0}
    has_views = any(each["kind"] == "VIEW" for launch in values["launches"] for each in launch["arguments"])
    has_offsets = any(any(launch["global_offset"]) for launch in values["launches"])
    if has_views or has_offsets or kinds - {KINDS["2d"].code}:
        return 3
    return 2 if kinds else 1


def _buffer(
    buffer: Buffer,
    zeroed: Container[str],
    prepared: Container[str],
    layouts: Mapping[str, str],
    bounds: Mapping[str, int],
) -> dict[str, Any]:
    if buffer.role in ("output", "scratch"):
        fill = "NONE"
    elif buffer.name in zeroed:
        fill = "ZERO"
    else:
        fill = "DATA"

    return {
        **vars(buffer),
        "layout": layouts.get(buffer.name, ""),
        "bound": bounds.get(buffer.name, 0),
        "fill": fill,
        "bytes": buffer.nbytes,
        "image": FORMATS[image_format(buffer)] if buffer.image else (0, 0),
        "image_kind": KINDS[buffer.image_kind].code if buffer.image else 0,
        "is_prepared": int(buffer.role == "scratch" and buffer.name in prepared),
    }


def _view(view: BufferView, place: int, whole: Buffer) -> dict[str, Any]:
    """Describe a view. One of all its buffer states no size, so that it follows the buffer's under a range."""
    seen = view.seen
    image = [0, 0, 0]
    if seen.image:
        pixel_bytes = seen.nbytes // seen.shape[0]
        image = [*FORMATS[image_format(seen)], pixel_bytes]
    nbytes = 0 if seen.nbytes == whole.nbytes else seen.nbytes
    return {"kind": "VIEW", "buffer": place, "bytes": nbytes, "view": [view.offset_bytes, *image]}


def _argument(argument: Any, places: Mapping[str, int], buffers: Sequence[Buffer]) -> dict[str, Any]:
    if isinstance(argument, BufferView):
        place = places[argument.buffer]
        return _view(argument, place, buffers[place])
    if isinstance(argument, str):
        return {"kind": "BUFFER", "buffer": places[argument], "bytes": 0}
    if argument is None:  # A null pointer.
        return {"kind": "VALUE", "buffer": 0, "bytes": "sizeof(void *)"}
    if isinstance(argument, ImageSampler):
        codes = np.array(sampler_codes(argument), "<u4")
        return {"kind": "SAMPLER", "buffer": 0, "bytes": codes.nbytes, "value": codes.tobytes()}
    if isinstance(argument, LocalMemory):
        return {"kind": "LOCAL", "buffer": 0, "bytes": argument.nbytes}
    return {"kind": "VALUE", "buffer": 0, "bytes": argument.nbytes, "value": argument.tobytes()}


def _launch(launch: Launch, places: Mapping[str, int], buffers: Sequence[Buffer], texts: Texts) -> dict[str, Any]:
    return {
        "entry": launch.entry,
        "stage": launch.stage,
        "when": "PREPARE" if launch.stage == PREPARE else "RUN",
        "macros": texts.add(program_text(launch).removesuffix(launch.source)),
        "source": texts.add(launch.source),
        "options": " ".join(launch.options),
        "dimensions": len(launch.global_size),
        "global_size": [*launch.global_size, 1, 1][:3],
        "local_size": [*launch.local_size, 1, 1][:3] if launch.local_size else [0, 0, 0],
        "global_offset": [*(launch.global_offset or ()), 0, 0, 0][:3],
        "arguments": [_argument(argument, places, buffers) for argument in launch.args],
    }
