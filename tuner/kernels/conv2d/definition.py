"""The mathematics of convolution. Its fields are in `common/convolution.py`."""

import math
from collections.abc import Callable

import numpy as np

from tuner.core import Array, Arrays
from tuner.kernels.common.convolution import Convolution, Layer
from tuner.kernels.common.launches import channels_last
from tuner.kernels.common.pieces import Piece, assemble, split
from tuner.kernels.im2col.definition import padded_image, windows


def reference(p: Convolution, inputs: Arrays) -> Arrays:
    def finish(sums: Array, piece: Piece) -> Array:
        return p.finish_piece(sums, inputs, piece, p.layout)

    return {"y": convolve(p, inputs["x"], inputs["w"], finish)}


def convolve(p: Layer, x: Array, w: Array, finish: Callable[[Array, Piece], Array]) -> Array:
    """Convolve x with w in float64, and return the output that `finish` makes of the sums, a piece at a time.

    `finish` gets a piece's sums with their channels last.
    """
    padded = padded_image(p, x)
    weights = np.ascontiguousarray(channels_last(w, p.layout), np.float64)
    weights = weights.reshape(p.groups, p.out_depth, *p.filter, p.depth)
    is_depthwise = p.depth == 1 and p.groups > 1

    def compute(piece: Piece) -> Array:
        first_row = piece.rows.start * p.stride[0]
        end_row = (piece.rows.stop - 1) * p.stride[0] + p.reach[0]
        band = np.ascontiguousarray(padded[piece.images, first_row:end_row], np.float64)

        under_taps = windows(p, band)
        sums = _sum_tap_by_tap(under_taps, weights) if is_depthwise else _sum_as_product(under_taps, weights)
        return finish(sums.reshape(*under_taps.shape[:3], p.out_channels), piece)

    gathered = p.channels if is_depthwise else p.channels * math.prod(p.filter)
    pieces = split(p.batch, *p.output, pixel_elements=max(gathered, p.out_channels))
    return assemble(p.buffers[-1], pieces, compute, p.layout)


def _sum_as_product(under_taps: Array, weights: Array) -> Array:
    """Return sums[pixel, group, output channel], by one matrix product for each group."""
    groups, out_depth, *filter_sides, depth = weights.shape
    length = math.prod(filter_sides) * depth

    # Its axes: image, out_h, out_w, group, channel, filter_h, filter_w.
    grouped = under_taps.reshape(*under_taps.shape[:3], groups, depth, *filter_sides)
    rows = grouped.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, -1, length)
    columns = weights.reshape(groups, out_depth, length).transpose(0, 2, 1)
    return np.asarray(np.ascontiguousarray(rows) @ columns).transpose(1, 0, 2)


def _sum_tap_by_tap(under_taps: Array, weights: Array) -> Array:
    """Return sums[image, out_h, out_w, group, output channel], where each group has one input channel."""
    sums = np.zeros((*under_taps.shape[:3], *weights.shape[:2]))
    for down, across in np.ndindex(*under_taps.shape[-2:]):
        sums += under_taps[..., down, across, None] * np.ascontiguousarray(weights[:, :, down, across, 0])
    return sums
