"""The mathematics of im2col."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Array, Arrays, Buffer
from tuner.kernels.common.convolution import Window, input_buffer
from tuner.kernels.common.launches import channels_last, check_indexable


@dataclass(frozen=True, kw_only=True)
class Im2col(Window):
    """The fields of an im2col problem: an image, and the window that slides over it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_indexable(buffers(self))


def columns_shape(p: Window) -> tuple[int, int, int, int]:
    """Return the output's shape: a matrix for each image and group, with a row for each place of the window."""
    return p.batch, p.groups, math.prod(p.output), p.depth * math.prod(p.filter)


def buffers(p: Im2col) -> list[Buffer]:
    return [input_buffer(p), Buffer("columns", "output", columns_shape(p), p.dtype)]


def padded_image(p: Window, x: Array) -> Array:
    """Return an image with its padding, and its channels last."""
    top, left, bottom, right = p.pad
    image = channels_last(x, p.layout)
    return np.pad(image, ((0, 0), (top, bottom), (left, right), (0, 0))) if any(p.pad) else image


def windows(p: Window, padded: Array) -> Array:
    """Return a view [N, out_h, out_w, C, fh, fw] of a padded image."""
    every = np.lib.stride_tricks.sliding_window_view(np.ascontiguousarray(padded), p.reach, axis=(1, 2))
    return every[:, :: p.stride[0], :: p.stride[1], :, :: p.dilation[0], :: p.dilation[1]]


def reference(p: Im2col, inputs: Arrays) -> Arrays:
    under_taps = windows(p, padded_image(p, inputs["x"]))
    # Its axes: image, out_h, out_w, group, channel, filter_h, filter_w. A row is ordered like the layout's weights.
    grouped = under_taps.reshape(p.batch, *p.output, p.groups, p.depth, *p.filter)
    order = (0, 3, 1, 2, 5, 6, 4) if p.layout == "nhwc" else (0, 3, 1, 2, 4, 5, 6)
    return {"columns": grouped.transpose(order).reshape(columns_shape(p))}
