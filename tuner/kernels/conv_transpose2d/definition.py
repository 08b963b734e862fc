"""The mathematics of transposed convolution, as ONNX's ConvTranspose."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tuner.accuracy import Tolerance
from tuner.expression import ceil_div
from tuner.fields import FloatType, Layout, Pad, Pair, PairOrZero, Size
from tuner.kernels.building import check_indexable
from tuner.plan import Arrays, Buffer

_ONLY_VALUES = {"layout": "nhwc", "groups": 1, "dilation": (1, 1), "output_pad": (0, 0)}


@dataclass(frozen=True, kw_only=True)
class ConvTranspose2d:
    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    out_channels: Size
    filter: Pair
    stride: Pair = (1, 1)
    pad: Pad = (0, 0, 0, 0)
    output_pad: PairOrZero = (0, 0)
    dilation: Pair = (1, 1)
    groups: Size = 1
    bias: bool = False
    layout: Layout = "nhwc"
    dtype: FloatType = "float32"

    def __post_init__(self) -> None:
        for name, only in _ONLY_VALUES.items():
            if getattr(self, name) != only:
                raise ValueError(f"{name}: conv_transpose2d supports only the default, {only}; leave it out")
        if min(self.output) < 1:
            raise ValueError(f"pad: {list(self.pad)} crops the whole output away; use less pad, or a larger input")
        check_indexable(buffers(self))

    @property
    def output(self) -> tuple[int, int]:
        height, width = (
            (size - 1) * self.stride[axis] + self.filter[axis] - self.pad[axis] - self.pad[axis + 2]
            for axis, size in enumerate((self.height, self.width))
        )
        return height, width


def buffers(p: ConvTranspose2d) -> list[Buffer]:
    return [
        Buffer("x", "input", (p.batch, p.height, p.width, p.channels), p.dtype),
        Buffer("w", "input", (p.out_channels, *p.filter, p.channels), p.dtype),
        *([Buffer("bias", "input", (p.out_channels,), p.dtype)] if p.bias else []),
        Buffer("y", "output", (p.batch, *p.output, p.out_channels), p.dtype),
    ]


def reference(p: ConvTranspose2d, inputs: Arrays) -> Arrays:
    """Scatters each tap's products, as the definition does; the kernel gathers."""
    x, w = inputs["x"].astype(np.float64).reshape(-1, p.channels), inputs["w"].astype(np.float64)
    y = np.zeros((p.batch, *p.output, p.out_channels))
    for a, b in itertools.product(*map(range, p.filter)):
        rows, out_rows = _landing(p.height, p.stride[0], a - p.pad[0], p.output[0])
        columns, out_columns = _landing(p.width, p.stride[1], b - p.pad[1], p.output[1])
        products = (x @ w[:, a, b].T).reshape(p.batch, p.height, p.width, -1)
        y[:, out_rows, out_columns] += products[:, rows, columns]
    return {"y": y + inputs["bias"] if p.bias else y}


def _landing(size: int, stride: int, offset: int, out_size: int) -> tuple[slice, slice]:
    """The inputs i for which i * stride + offset lies inside the output, and where they land."""
    first, stop = max(0, ceil_div(-offset, stride)), min(size, ceil_div(out_size - offset, stride))
    if stop <= first:
        return slice(0), slice(0)
    return slice(first, stop), slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)


def tolerance(p: ConvTranspose2d) -> Tolerance:
    """Any output that a tap reaches sums at least `channels` products, each about 1/3 in size."""
    return Tolerance(floor=math.sqrt(p.channels) / 3)


def flops(p: ConvTranspose2d) -> int:
    return 2 * p.batch * p.height * p.width * math.prod(p.filter) * p.channels * p.out_channels
