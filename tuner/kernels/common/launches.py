"""What the built-in kernels share: sources, value lists and launch geometry."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tuner.core import Array, Buffer, Launch, round_up
from tuner.support.source import load_source

# The kernels index with int, and the last work-group may reach a little past the end.
MAX_ELEMENTS = 2**31 - 2**24


@functools.cache
def source(name: str) -> str:
    """Return a built-in source with its includes, by its path under `kernels/`."""
    return load_source(Path(__file__).parents[1] / name)


def powers_of_two(most: int, needed: int | None = None) -> list[int]:
    """Return the powers of two up to `most`, stopping at the first that covers `needed`."""
    return covering([1 << power for power in range(most.bit_length())], most if needed is None else needed)


def covering(values: Iterable[int], needed: int) -> list[int]:
    """Return the ascending values up to the first that covers `needed`: larger ones would only add idle lanes."""
    kept = []
    for value in sorted(set(values)):
        kept.append(value)
        if value >= needed:
            break
    return kept


def cover(work_items: Sequence[int], local_size: Sequence[int]) -> tuple[list[int], Sequence[int]]:
    """Return global and local sizes for whole work-groups that cover `work_items`."""
    return [round_up(count, size) for count, size in zip(work_items, local_size, strict=True)], local_size


def check_indexable(buffers: Iterable[Buffer]) -> None:
    """Raise ValueError for a buffer that is too large for the kernels' int offsets."""
    for buffer in buffers:
        if buffer.size > MAX_ELEMENTS:
            raise ValueError(
                f"the buffer {buffer.name} of shape {list(buffer.shape)} is too large: {buffer.size:,} elements, "
                f"past the limit of {MAX_ELEMENTS:,}; reduce batch or the other sizes"
            )


def shrink(size: int, period: int, least: int = 1) -> int:
    """Return a small size with the same remainder by `period`, so that it meets the same tails and alignments."""
    least = max(least, period)
    return min(size, least + (size - least) % period)


def image_shape(layout: str, batch: int, height: int, width: int, channels: int) -> tuple[int, int, int, int]:
    return (batch, height, width, channels) if layout == "nhwc" else (batch, channels, height, width)


def channels_last(image: Array, layout: str) -> Array:
    """Return a view of an image in the layout, with its channels last."""
    return image if layout == "nhwc" else image.transpose(0, 2, 3, 1)


def in_layout(image: Array, layout: str) -> Array:
    """Turn an image whose channels are last into the layout."""
    return image if layout == "nhwc" else image.transpose(0, 3, 1, 2).copy()


def c_type(dtype: str) -> str:
    """Return OpenCL's name for a float dtype."""
    return "half" if dtype == "float16" else "float"


def in_stages(launches: Mapping[str, Launch]) -> list[Launch]:
    """Return a pipeline's launches, each marked with the stage that is its key."""
    return [dataclasses.replace(launch, stage=stage) for stage, launch in launches.items()]
