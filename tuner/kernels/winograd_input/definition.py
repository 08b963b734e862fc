"""The mathematics of Winograd's input transform."""

from dataclasses import dataclass

import numpy as np

from tuner.expression import ceil_div
from tuner.fields import FloatType, Layout, Pad, Pair, Size
from tuner.kernels.building import check_indexable, image_shape
from tuner.kernels.cook_toom import MAX_SPAN, transforms
from tuner.lookup import winograd_tile
from tuner.plan import Arrays, Buffer


@dataclass(frozen=True, kw_only=True)
class WinogradInput:
    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    filter: Pair
    tile: Pair
    pad: Pad = (0, 0, 0, 0)
    layout: Layout = "nhwc"
    dtype: FloatType = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile", winograd_tile(self.filter, self.tile))
        for tile, taps in zip(self.tile, self.filter, strict=True):
            if tile + taps - 1 > MAX_SPAN:
                raise ValueError(
                    f"tile: F({tile},{taps}) needs {tile + taps - 1} points, and beyond {MAX_SPAN} float32 is too "
                    f"inaccurate; keep tile + filter - 1 within {MAX_SPAN}"
                )
        if min(self.tiles) < 1:
            raise ValueError(
                f"filter: {list(self.filter)} is larger than the padded input {list(self.padded)}; "
                "use a smaller filter, or more pad, height or width"
            )
        check_indexable(buffers(self))

    @property
    def padded(self) -> tuple[int, int]:
        top, left, bottom, right = self.pad
        return self.height + top + bottom, self.width + left + right

    @property
    def span(self) -> tuple[int, int]:
        return self.tile[0] + self.filter[0] - 1, self.tile[1] + self.filter[1] - 1

    @property
    def tiles(self) -> tuple[int, int]:
        down, across = (ceil_div(self.padded[axis] - self.filter[axis] + 1, self.tile[axis]) for axis in (0, 1))
        return min(down, self.height), min(across, self.width)


def buffers(p: WinogradInput) -> list[Buffer]:
    return [
        Buffer("x", "input", image_shape(p.layout, p.batch, p.height, p.width, p.channels), p.dtype),
        Buffer("v", "output", (p.batch, p.span[0] * p.span[1], p.tiles[0] * p.tiles[1], p.channels), p.dtype),
    ]


def reference(p: WinogradInput, inputs: Arrays) -> Arrays:
    x = inputs["x"] if p.layout == "nhwc" else inputs["x"].transpose(0, 2, 3, 1)
    along_h, along_w = (np.array(transforms(*axis).input, np.float64) for axis in zip(p.tile, p.filter, strict=True))
    both = np.kron(along_h, along_w)
    # Rows and columns outside the image are sent to one extra row and column of zeros.
    rows, columns = (
        np.add.outer(np.arange(p.span[axis]), np.arange(p.tiles[axis]) * p.tile[axis] - p.pad[axis]).clip(-1, size)
        for axis, size in enumerate((p.height, p.width))
    )
    v = np.empty(buffers(p)[1].shape)
    for image in range(p.batch):
        bordered = np.pad(x[image].astype(np.float64), ((0, 1), (0, 1), (0, 0)))
        tiles = bordered[rows[:, None, :, None], columns[None, :, None, :]]
        np.matmul(both, tiles.reshape(len(both), -1), out=v[image].reshape(len(both), -1))
    return {"v": v}
