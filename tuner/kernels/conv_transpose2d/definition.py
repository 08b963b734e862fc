"""The mathematics of transposed convolution, as ONNX's ConvTranspose."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tuner.core import Arrays, ceil_div
from tuner.core.fields import PairOrZero
from tuner.kernels.common.convolution import Convolution, mix_channels, weights_by_tap
from tuner.kernels.common.launches import channels_last, in_layout


@dataclass(frozen=True, kw_only=True)
class ConvTranspose2d(Convolution):
    """The fields of conv_transpose2d. `pad` crops the output, and `output_pad` extends its bottom and right."""

    is_transposed: ClassVar[bool] = True

    output_pad: PairOrZero = (0, 0)

    def __post_init__(self) -> None:
        if any(extra >= stride for extra, stride in zip(self.output_pad, self.stride, strict=True)):
            raise ValueError(f"output_pad: {list(self.output_pad)} must be less than the stride {list(self.stride)}")
        super().__post_init__()

    def _output_side(self, axis: int) -> int:
        whole = (self.sides[axis] - 1) * self.stride[axis] + self.reach[axis] + self.output_pad[axis]
        return whole - self.pad[axis] - self.pad[axis + 2]


def reference(p: ConvTranspose2d, inputs: Arrays) -> Arrays:
    """Scatter each tap's products, as the definition does; the kernels gather."""
    x = np.ascontiguousarray(channels_last(inputs["x"], p.layout), np.float64)
    weights = weights_by_tap(p, inputs["w"])

    sums = np.zeros((p.batch, *p.output, p.out_channels))
    for down, across in np.ndindex(*p.filter):
        rows, out_rows = _landing(p.height, p.stride[0], down * p.dilation[0] - p.pad[0], p.output[0])
        columns, out_columns = _landing(p.width, p.stride[1], across * p.dilation[1] - p.pad[1], p.output[1])
        sums[:, out_rows, out_columns] += mix_channels(x, weights[down, across])[:, rows, columns]

    biased = sums + inputs["bias"] if p.bias else sums
    return {"y": p.finish(in_layout(biased, p.layout), inputs)}


def _landing(size: int, stride: int, offset: int, out_size: int) -> tuple[slice, slice]:
    """Return the inputs i for which i * stride + offset lies inside the output, and where they land."""
    first = max(0, ceil_div(-offset, stride))
    stop = min(size, ceil_div(out_size - offset, stride))
    if stop <= first:
        return slice(0), slice(0)
    return slice(first, stop), slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
