"""The mathematics of Winograd's filter transform."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.core import Arrays, Buffer, Tolerance
from tuner.core.fields import Size
from tuner.kernels.common.launches import channels_last, check_indexable, image_shape
from tuner.kernels.common.winograd import Variant


@dataclass(frozen=True, kw_only=True)
class WinogradFilter(Variant):
    """The fields of a filter transform: a variant, and how many filters there are."""

    channels: Size
    out_channels: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        check_indexable(buffers(self))


def buffers(p: WinogradFilter) -> list[Buffer]:
    return [
        Buffer("w", "input", image_shape(p.layout, p.out_channels, *p.filter, p.channels), p.dtype),
        Buffer("u", "output", (p.points, p.channels, p.out_channels), p.dtype),
    ]


def reference(p: WinogradFilter, inputs: Arrays) -> Arrays:
    # A row for each tap, and a column for each pair of an input and an output channel.
    taps = channels_last(inputs["w"], p.layout).transpose(1, 2, 3, 0).reshape(math.prod(p.filter), -1)
    return {"u": (p.matrix("filter") @ taps.astype(np.float64)).reshape(buffers(p)[1].shape)}


def tolerance(p: WinogradFilter) -> Tolerance:
    """Return a tolerance whose floor is the root mean square that uniform weights lead to."""
    return Tolerance(floor=math.sqrt(np.square(p.matrix("filter")).sum() / (3 * p.points)))
