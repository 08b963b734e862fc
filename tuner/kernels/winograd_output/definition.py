"""The mathematics of Winograd's output transform."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Arrays, Buffer
from tuner.core.fields import Size
from tuner.kernels.common.launches import check_indexable, image_shape, in_layout
from tuner.kernels.common.winograd import TiledImages


@dataclass(frozen=True, kw_only=True)
class WinogradOutput(TiledImages):
    """The fields of an output transform: the tiled images, the output's channels, and whether a bias is added."""

    out_channels: Size
    bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(self.tiles[axis] * self.tile[axis] < self.output[axis] for axis in (0, 1)):
            raise ValueError(
                f"pad: with {list(self.pad)} the tiles do not cover the output; pad by at most filter // 2"
            )
        check_indexable(buffers(self))


def buffers(p: WinogradOutput) -> list[Buffer]:
    return [
        Buffer("m", "input", (p.batch, p.points, math.prod(p.tiles), p.out_channels), p.dtype),
        *([Buffer("bias", "input", (p.out_channels,), p.dtype)] if p.bias else []),
        Buffer("y", "output", image_shape(p.layout, p.batch, *p.output, p.out_channels), p.dtype),
    ]


def reference(p: WinogradOutput, inputs: Arrays) -> Arrays:
    pixels = p.matrix("output") @ inputs["m"].astype(np.float64).reshape(p.batch, p.points, -1)

    # From [batch, *tile, *tiles, channels] to [batch, tile row, row in it, tile column, column in it, channels].
    tiled = pixels.reshape(p.batch, *p.tile, *p.tiles, p.out_channels).transpose(0, 3, 1, 4, 2, 5)
    y = tiled.reshape(p.batch, p.tiles[0] * p.tile[0], -1, p.out_channels)[:, : p.output[0], : p.output[1]]
    return {"y": in_layout(y + inputs["bias"] if p.bias else y, p.layout)}
