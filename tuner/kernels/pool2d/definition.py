"""The mathematics of pooling. Sizes and divisors are those of ONNX Runtime's MaxPool and AveragePool."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from tuner.core import Array, Arrays, Buffer, Tolerance, ceil_div
from tuner.core.description import Traits
from tuner.core.fields import Layout, Pad, Pair, Size, TensorType
from tuner.kernels.common.launches import channels_last, check_indexable, image_shape, in_layout
from tuner.kernels.common.output_slice import OutputSlice
from tuner.lookup import spell_word

PoolFunction = Annotated[Literal["max", "average"], BeforeValidator(spell_word), Traits(spelling="word")]

_DTYPES = {"max": ("float32", "float16", "int8", "uint8"), "average": ("float32", "float16")}
# The mean and the deviation of a trial's values under "max". Most signed ones are negative, so that padding which
# counts as 0 shows. The bytes lie on both sides of their sign bit, and rarely at their limit, where windows would tie.
_MAX_INPUTS = {"float32": (-2, 1), "float16": (-2, 1), "int8": (-40, 28), "uint8": (100, 28)}


@dataclass(frozen=True, kw_only=True)
class Pool2d(OutputSlice):
    """The fields of a pool2d problem. Pairs are (down, across), and `pad` is (top, left, bottom, right).

    With `ceil_mode`, a last window may reach past the padding. With `count_pad`, an average's divisor includes the
    taps on the padding, but not those past it.
    """

    function: PoolFunction
    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    filter: Pair
    stride: Pair = (1, 1)
    pad: Pad = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    ceil_mode: bool = False
    count_pad: bool = False
    layout: Layout = "nhwc"
    dtype: TensorType = "float32"

    def __post_init__(self) -> None:
        if self.dtype not in _DTYPES[self.function]:
            choices = ", ".join(_DTYPES[self.function])
            raise ValueError(f"dtype: {self.function} pooling has no {self.dtype}; use one of {choices}")
        if min(self.output) < 1:
            raise ValueError(
                f"filter: {list(self.reach)}, with its dilation, is larger than the padded input; "
                "use a smaller filter, or more pad, height or width"
            )

        # The kernels work out the offsets of taps outside the image too, before they find them to be outside.
        addressed = [self._padded_side(axis) + self.stride[axis] for axis in (0, 1)]
        check_indexable([Buffer("x, with its padding,", "input", (self.batch, *addressed, self.channels))])
        self.check_slice(self.layout)
        check_indexable(buffers(self))

    @property
    def out_length(self) -> int:
        return self.channels

    @property
    def sides(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def reach(self) -> tuple[int, int]:
        """The height and width of the input under the dilated filter."""
        return (self.filter[0] - 1) * self.dilation[0] + 1, (self.filter[1] - 1) * self.dilation[1] + 1

    @property
    def output(self) -> tuple[int, int]:
        """The output's height and width."""
        return self._output_side(0), self._output_side(1)

    def _padded_side(self, axis: int) -> int:
        return self.pad[axis] + self.sides[axis] + self.pad[axis + 2]

    def _output_side(self, axis: int) -> int:
        stride = self.stride[axis]
        slack = self._padded_side(axis) - self.reach[axis]

        # ONNX Runtime rounds towards zero, so a lone window may overhang by less than a stride in either mode.
        moves = ceil_div(slack, stride) if self.ceil_mode or slack < 0 else slack // stride
        starts_past_image = moves * stride >= self.pad[axis] + self.sides[axis]
        return moves if self.ceil_mode and starts_past_image else moves + 1


def buffers(p: Pool2d) -> list[Buffer]:
    return [
        Buffer("x", "input", image_shape(p.layout, p.batch, *p.sides, p.channels), p.dtype),
        p.widened(Buffer("y", "output", image_shape(p.layout, p.batch, *p.output, p.channels), p.dtype)),
    ]


def flops(p: Pool2d) -> int:
    return buffers(p)[1].size * math.prod(p.filter)


def inputs(p: Pool2d, rng: np.random.Generator) -> Arrays:
    if p.function == "average":
        return {}

    mean, deviation = _MAX_INPUTS[p.dtype]
    x = mean + deviation * rng.standard_normal(buffers(p)[0].shape, np.float32)
    if p.dtype in ("int8", "uint8"):
        x = x.clip(np.iinfo(p.dtype).min, np.iinfo(p.dtype).max)
    return {"x": x.astype(p.dtype)}


def tolerance(p: Pool2d) -> Tolerance:
    if p.function == "max":
        return Tolerance(max_error=0)
    return Tolerance(floor=0.1 / math.sqrt(math.prod(p.filter)))  # A few averages may all be near 0 by chance.


def lowest_value(dtype: str) -> float:
    """Return the maximum of a window that has no tap on the image: the type's lowest finite value."""
    return float(np.finfo(dtype).min if np.dtype(dtype).kind == "f" else np.iinfo(dtype).min)


def reference(p: Pool2d, inputs: Arrays) -> Arrays:
    image = channels_last(inputs["x"], p.layout).astype(np.float64)
    pooled = _pool_axis(p, _pool_axis(p, image, 0), 1)
    taps = np.outer(_counted_taps(p, 0), _counted_taps(p, 1))[:, :, None]

    if p.function == "average":
        y = pooled / np.maximum(taps, 1)
    else:
        y = np.where(taps > 0, pooled, lowest_value(p.dtype)).astype(p.dtype)
    return {"y": in_layout(y, p.layout)}


def _tap_positions(p: Pool2d, axis: int) -> Array:
    """Return where each tap of each window lies along the height (0) or the width (1), as [taps, outputs]."""
    starts = np.arange(p.output[axis]) * p.stride[axis] - p.pad[axis]
    return np.add.outer(np.arange(p.filter[axis]) * p.dilation[axis], starts)


def _pool_axis(p: Pool2d, image: Array, axis: int) -> Array:
    """Return the windows' sums or maxima along one axis of an image whose channels are last."""
    combine = np.fmax if p.function == "max" else np.add
    lines = np.moveaxis(image, 1 + axis, 0)

    pooled = np.full((p.output[axis], *lines.shape[1:]), np.nan if p.function == "max" else 0.0)
    for positions in _tap_positions(p, axis):
        is_inside = (positions >= 0) & (positions < p.sides[axis])
        pooled[is_inside] = combine(pooled[is_inside], lines[positions[is_inside]])
    return np.moveaxis(pooled, 0, 1 + axis)


def counted_span(p: Pool2d, axis: int) -> tuple[int, int]:
    """Return the start and the stop of the positions along an axis at which a tap counts."""
    if p.count_pad and p.function == "average":
        return -p.pad[axis], p.sides[axis] + p.pad[axis + 2]
    return 0, p.sides[axis]


def _counted_taps(p: Pool2d, axis: int) -> Array:
    start, stop = counted_span(p, axis)
    positions = _tap_positions(p, axis)
    return np.asarray(((positions >= start) & (positions < stop)).sum(axis=0))
