"""The mathematics of Winograd's input transform."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Arrays, Buffer
from tuner.core.fields import Size
from tuner.kernels.common.launches import channels_last, check_indexable, image_shape
from tuner.kernels.common.winograd import TiledImages


@dataclass(frozen=True, kw_only=True)
class WinogradInput(TiledImages):
    channels: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        check_indexable(buffers(self))


def buffers(p: WinogradInput) -> list[Buffer]:
    return [
        Buffer("x", "input", image_shape(p.layout, p.batch, p.height, p.width, p.channels), p.dtype),
        Buffer("v", "output", (p.batch, p.points, math.prod(p.tiles), p.channels), p.dtype),
    ]


def reference(p: WinogradInput, inputs: Arrays) -> Arrays:
    x, matrix = channels_last(inputs["x"], p.layout), p.matrix("input")
    # Rows and columns outside the image are sent to one extra row and column of zeros.
    rows, columns = (
        np.add.outer(np.arange(p.span[axis]), np.arange(p.tiles[axis]) * p.tile[axis] - p.pad[axis]).clip(-1, size)
        for axis, size in enumerate((p.height, p.width))
    )
    v = np.empty(buffers(p)[1].shape)
    for image in range(p.batch):
        bordered = np.pad(x[image].astype(np.float64), ((0, 1), (0, 1), (0, 0)))
        tiles = bordered[rows[:, None, :, None], columns[None, :, None, :]]
        np.matmul(matrix, tiles.reshape(p.points, -1), out=v[image].reshape(p.points, -1))
    return {"v": v}
