"""Computing a reference in pieces, whose float64 temporaries stay in the cache, on all of the host's cores.

An output is seen as [image or matrix, row, ...]. A piece is several whole images, or a band of one image's rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tuner.core import Array, Buffer
from tuner.kernels.common.launches import channels_last
from tuner.support.host_threads import on_all_cores

# The elements of a piece's largest temporary. Smaller pieces would have their threads wait for the interpreter's lock.
PIECE_ELEMENTS = 1 << 19
# A piece reads all the weights, so it has about this many pixels, or rows of a matrix, at least.
_LEAST_PIXELS = 256


class Piece(NamedTuple):
    """A part of an output, as an index of it."""

    images: slice
    rows: slice


def split(images: int, rows: int, row_pixels: int, pixel_elements: int) -> list[Piece]:
    """Cover so many images, or matrices, with pieces. A pixel takes `pixel_elements` of the largest temporary."""
    piece_pixels = max(_LEAST_PIXELS, PIECE_ELEMENTS // pixel_elements)
    piece_rows = max(1, piece_pixels // row_pixels)
    piece_images = max(1, piece_rows // rows)
    return [Piece(group, band) for group in _runs(images, piece_images) for band in _runs(rows, piece_rows)]


def assemble(output: Buffer, pieces: Sequence[Piece], compute: Callable[[Piece], Array], layout: str = "nhwc") -> Array:
    """Return an output's expected values, from a function that gives each piece in float64, with its channels last.

    A large output of halves or bytes is held in float32, which halves its memory. That is exact for bytes, and 8,192
    times finer than a half.
    """
    is_narrow = len(pieces) > 1 and np.dtype(output.dtype).itemsize <= 2
    whole = np.empty(tuple(output.shape), np.float32 if is_narrow else np.float64)
    by_piece = channels_last(whole, layout)

    def fill(piece: Piece) -> None:
        values = compute(piece)
        with np.errstate(over="ignore"):  # What is infinite in float32 is so in a half too.
            by_piece[piece] = values

    on_all_cores(fill, pieces)
    return whole


def _runs(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
