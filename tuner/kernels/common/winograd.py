"""What Winograd's three transforms share: tiles, generated constants, and the layout of transformed tensors."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np

from tuner.core import Array, Config, Device, Space, ceil_div
from tuner.core.description import Traits
from tuner.core.fields import FloatType, Layout, Pad, Pair, Size
from tuner.kernels.common.cook_toom import MAX_SPAN, product_macro, transforms
from tuner.kernels.common.launches import c_type, cover, powers_of_two, shrink, source

_TILE = Traits(canonical="[1 if filter[0] == 1 else tile[0], 1 if filter[1] == 1 else tile[1]]")


def winograd_tile(filter: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    """Return the tile that is used: an axis with one tap is not transformed, so its tile is 1 whatever was asked."""
    return tuple(1 if taps == 1 else size for taps, size in zip(filter, tile, strict=True))


@dataclass(frozen=True, kw_only=True)
class Variant:
    """Winograd's F(tile, filter) on each axis."""

    max_span: ClassVar[int] = MAX_SPAN

    filter: Pair
    tile: Annotated[Pair, _TILE]
    layout: Layout = "nhwc"
    dtype: FloatType = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile", winograd_tile(self.filter, self.tile))
        for tile, taps in zip(self.tile, self.filter, strict=True):
            if tile + taps - 1 > self.max_span:
                raise ValueError(
                    f"tile: F({tile},{taps}) needs {tile + taps - 1} points, and beyond {MAX_SPAN} float32 is too "
                    f"inaccurate; keep tile + filter - 1 within {MAX_SPAN}"
                )

    @property
    def span(self) -> tuple[int, int]:
        """The height and width of the input that one tile reads."""
        return self.tile[0] + self.filter[0] - 1, self.tile[1] + self.filter[1] - 1

    @property
    def points(self) -> int:
        return math.prod(self.span)

    def matrix(self, which: str) -> Array:
        """Return the input, filter or output transform of both axes, as one matrix over a flattened tile."""
        along_h, along_w = (getattr(transforms(*axis), which) for axis in zip(self.tile, self.filter, strict=True))
        return np.kron(np.array(along_h, np.float64), np.array(along_w, np.float64))


@dataclass(frozen=True, kw_only=True)
class TiledImages(Variant):
    """A variant over a batch of images. `height` and `width` are those of the convolution's input."""

    batch: Size = 1
    height: Size
    width: Size
    pad: Pad = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.output) < 1:
            padded = [side + taps - 1 for side, taps in zip(self.output, self.filter, strict=True)]
            raise ValueError(
                f"filter: {list(self.filter)} is larger than the padded input {padded}; "
                "use a smaller filter, or more pad, height or width"
            )

    @property
    def output(self) -> tuple[int, int]:
        top, left, bottom, right = self.pad
        return self.height + top + bottom - self.filter[0] + 1, self.width + left + right - self.filter[1] + 1

    @property
    def tiles(self) -> tuple[int, int]:
        """The tiles down and across one image, which are never more than the input's pixels."""
        down, across = map(ceil_div, self.output, self.tile)
        return min(down, self.height), min(across, self.width)


AnyTiledImages = TypeVar("AnyTiledImages", bound=TiledImages)


@functools.cache
def source_with_constants(name: str, which: str, tile: tuple[int, int], taps: tuple[int, int]) -> str:
    """Return the source, after the macros TRANSFORM_H and TRANSFORM_W of its input, filter or output transform."""
    matrices = (getattr(transforms(*axis), which) for axis in zip(tile, taps, strict=True))
    return "".join(map(product_macro, ("TRANSFORM_H", "TRANSFORM_W"), matrices)) + source(name)


def tiling_macros(p: TiledImages, channels: int, in_pipeline: bool) -> dict[str, Any]:
    """Return the macros that place tiles and their points.

    Alone, a transformed tensor is [batch, points, tiles, channels] in the problem's dtype. In a pipeline it is
    [points, batch, tiles, channels], so that each point is one matrix, and float: half would lose the result.
    """
    plane = math.prod(p.tiles) * channels
    return {
        "HALF": p.dtype == "float16",
        "BATCH": p.batch,
        "CHANNELS": channels,
        "TILE_H": p.tile[0],
        "TILE_W": p.tile[1],
        "SPAN_H": p.span[0],
        "SPAN_W": p.span[1],
        "TILES_Y": p.tiles[0],
        "TILES_X": p.tiles[1],
        "POINT_TYPE": "float" if in_pipeline else c_type(p.dtype),
        "POINT_STEP": plane * (p.batch if in_pipeline else 1),
        "IMAGE_STEP": plane * (1 if in_pipeline else p.points),
    }


def gpu_vector(p: Variant) -> int:
    """Return the widest vector whose tile still leaves registers for other work-items."""
    if p.points <= 16:
        return 4
    return 2 if p.points <= 64 else 1


def suits(p: Variant, config: Config, device: Device) -> bool:
    """Say whether a tile about fits the registers. One far past them runs slowly, and takes seconds to build."""
    return bool(p.points * config["VEC"] <= (200 if device.kind == "gpu" else 128 * device.vector_width))


def tile_space(tiles: int, channels: int) -> Space:
    """Return the space of a kernel whose work-item transforms VEC channels of RUN tiles in registers."""
    return Space(
        {
            "VEC": powers_of_two(16, channels),
            "RUN": powers_of_two(8, tiles),
            "LOCAL_C": powers_of_two(256, channels),
            "LOCAL_T": powers_of_two(128, tiles),
        },
        rules=[
            "LOCAL_C == 1 or LOCAL_C * VEC < 2 * CHANNELS",  # else half of each group is idle
            "LOCAL_C * LOCAL_T <= 256",  # the build does not know the local size, and larger ones lack registers
        ],
        sizes={"CHANNELS": channels},
    )


def tile_default(p: Variant, channels: int, device: Device) -> Config:
    vector = gpu_vector(p) if device.kind == "gpu" else device.vector_width
    across = powers_of_two(32, ceil_div(channels, vector))[-1]
    return {"VEC": vector, "RUN": 1, "LOCAL_C": across, "LOCAL_T": 128 // across}


def tile_sizes(p: TiledImages, channels: int, config: Config) -> tuple[Sequence[int], Sequence[int]]:
    """Return the global and local sizes for a config of `tile_space`."""
    work_items = ceil_div(channels, config["VEC"]), ceil_div(p.batch * math.prod(p.tiles), config["RUN"])
    return cover(work_items, (config["LOCAL_C"], config["LOCAL_T"]))


def shrunk(p: AnyTiledImages) -> AnyTiledImages:
    """Return the same problem with few images and tiles."""
    height = shrink(p.height, 2 * p.tile[0], p.filter[0] + sum(p.pad))
    width = shrink(p.width, 2 * p.tile[1], p.filter[1] + sum(p.pad))
    return dataclasses.replace(p, batch=min(p.batch, 2), height=height, width=width)
