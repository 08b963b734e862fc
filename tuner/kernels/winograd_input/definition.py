"""The mathematics of Winograd's input transform."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Array, Arrays, Buffer
from tuner.core.fields import Size
from tuner.kernels.common.launches import channels_last, check_indexable, image_shape
from tuner.kernels.common.winograd import TiledImages


@dataclass(frozen=True, kw_only=True)
class WinogradInput(TiledImages):
    """The fields of an input transform: the tiled images, and their channels."""

    channels: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        check_indexable(buffers(self))


def buffers(p: WinogradInput) -> list[Buffer]:
    return [
        Buffer("x", "input", image_shape(p.layout, p.batch, p.height, p.width, p.channels), p.dtype),
        Buffer("v", "output", (p.batch, p.points, math.prod(p.tiles), p.channels), p.dtype),
    ]


def _pixels_read(p: WinogradInput, axis: int, size: int) -> Array:
    """Return the pixel that each point of each tile reads on one axis, as [point, tile].

    Those outside the image are -1 or `size`, which both index the border of zeros that `reference` adds.
    """
    starts = np.arange(p.tiles[axis]) * p.tile[axis] - p.pad[axis]
    pixels: Array = np.add.outer(np.arange(p.span[axis]), starts).clip(-1, size)
    return pixels


def reference(p: WinogradInput, inputs: Arrays) -> Arrays:
    x = channels_last(inputs["x"], p.layout)
    matrix = p.matrix("input")
    rows, columns = _pixels_read(p, 0, p.height), _pixels_read(p, 1, p.width)

    v = np.empty(buffers(p)[1].shape)
    for image in range(p.batch):
        bordered = np.pad(x[image].astype(np.float64), ((0, 1), (0, 1), (0, 0)))
        tiles = bordered[rows[:, None, :, None], columns[None, :, None, :]]  # [*span, *tiles, channels]
        np.matmul(matrix, tiles.reshape(p.points, -1), out=v[image].reshape(p.points, -1))
    return {"v": v}
