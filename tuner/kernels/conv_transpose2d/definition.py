"""The mathematics of transposed convolution, as ONNX's ConvTranspose."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tuner.core import Array, Arrays, ceil_div
from tuner.core.fields import PairOrZero
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.launches import channels_last
from tuner.kernels.common.pieces import Piece, assemble, split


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
    weights = _weights_by_tap(p, inputs["w"])

    def compute(piece: Piece) -> Array:
        x = channels_last(inputs["x"], p.layout)[piece.images]
        band_height = piece.rows.stop - piece.rows.start
        top = p.pad[0] + piece.rows.start

        sums = np.zeros((len(x), band_height, p.output[1], p.out_channels))
        for down, across in np.ndindex(*p.filter):
            rows, out_rows = _landing(p.height, p.stride[0], down * p.dilation[0] - top, band_height)
            columns, out_columns = _landing(p.width, p.stride[1], across * p.dilation[1] - p.pad[1], p.output[1])
            pixels = np.ascontiguousarray(x[:, rows, columns], np.float64)
            if pixels.size:
                sums[:, out_rows, out_columns] += _mix_channels(pixels, weights[down, across])
        return p.finish_piece(sums, inputs, piece, p.layout)

    pieces = split(p.batch, *p.output, pixel_elements=max(p.channels, p.out_channels))
    return {"y": assemble(p.buffers[-1], pieces, compute, p.layout)}


def _weights_by_tap(p: ConvTranspose2d, w: Array) -> Array:
    """Return the weights as float64 [fh, fw, group, input channel, output channel]."""
    if p.layout == "nhwc":
        ordered = w.reshape(p.groups, p.out_depth, *p.filter, p.depth).transpose(2, 3, 0, 4, 1)
    else:
        ordered = w.reshape(p.groups, p.depth, p.out_depth, *p.filter).transpose(3, 4, 0, 1, 2)
    return np.ascontiguousarray(ordered, np.float64)


def _mix_channels(pixels: Array, weights: Array) -> Array:
    """Multiply pixels[..., C] by one tap's weights[group, input channel, output channel]."""
    groups, depth, _ = weights.shape
    if depth == 1:
        mixed = pixels[..., None] * weights[:, 0]
    else:
        mixed = (pixels.reshape(-1, groups, depth).transpose(1, 0, 2) @ weights).transpose(1, 0, 2)
    return np.asarray(mixed.reshape(*pixels.shape[:-1], -1))


def _landing(size: int, stride: int, offset: int, out_size: int) -> tuple[slice, slice]:
    """Return the inputs i for which i * stride + offset lies inside the output, and where they land."""
    first = max(0, ceil_div(-offset, stride))
    stop = min(size, ceil_div(out_size - offset, stride))
    if stop <= first:
        return slice(0), slice(0)
    return slice(first, stop), slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
