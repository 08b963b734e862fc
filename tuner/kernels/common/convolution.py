"""What convolution and transposed convolution share: fields, buffers, inputs and geometry."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, TypeVar

import numpy as np

from tuner.core import Arrays, Buffer, Config, Tolerance, ceil_div
from tuner.core.description import Traits
from tuner.core.fields import Count, FloatType, Layout, Pad, Pair, Size
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.geometry import Images, Macros, Taps, WeightSteps
from tuner.kernels.common.launches import check_indexable, image_shape, shrink
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.common.quantization import Quantization

# A depthwise layer's groups are a size, so that other depthwise layers are near it.
_IS_DEPTHWISE = "groups > 1 and groups == channels"


@dataclass(frozen=True, kw_only=True)
class Window:
    """A filter that slides over a batch of images. Pairs are (down, across); `pad` is (top, left, bottom, right)."""

    is_transposed: ClassVar[bool] = False

    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    filter: Pair
    stride: Pair = (1, 1)
    pad: Pad = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    groups: Annotated[Count, Traits(family=f"['depthwise', False] if {_IS_DEPTHWISE} else groups")] = 1
    layout: Layout = "nhwc"
    dtype: FloatType = "float32"

    def __post_init__(self) -> None:
        if self.channels % self.groups:
            raise ValueError(f"channels: {self.channels} is not a multiple of groups ({self.groups}); change either")
        if min(self.output) < 1 and self.is_transposed:
            raise ValueError(f"pad: {list(self.pad)} crops the whole output away; use less pad, or a larger input")
        if min(self.output) < 1:
            raise ValueError(
                f"filter: {list(self.reach)}, with its dilation, is larger than the padded input; "
                "use a smaller filter, or more pad, height or width"
            )
        # The kernels work out the offsets of padded pixels too, before they find them to be outside.
        check_indexable([Buffer("x, with its padding,", "input", (self.batch, *self.addressed_sides, self.channels))])

    @property
    def addressed_sides(self) -> list[int]:
        """The height and width within which the kernels may work out a pixel's offset."""
        return [size + self.pad[axis] + self.pad[axis + 2] + self.reach[axis] for axis, size in enumerate(self.sides)]

    @property
    def sides(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def reach(self) -> tuple[int, int]:
        """The height and width of the input under the dilated filter."""
        return (self.filter[0] - 1) * self.dilation[0] + 1, (self.filter[1] - 1) * self.dilation[1] + 1

    @property
    def output(self) -> tuple[int, int]:
        return self._output_side(0), self._output_side(1)

    @property
    def depth(self) -> int:
        """The input channels of one group."""
        return self.channels // self.groups

    def _output_side(self, axis: int) -> int:
        return (self.sides[axis] + self.pad[axis] + self.pad[axis + 2] - self.reach[axis]) // self.stride[axis] + 1


@dataclass(frozen=True, kw_only=True)
class Filters(OutputSlice, Window):
    """A window with weights: a filter for each output channel."""

    out_channels: Size
    groups: Annotated[Count, Traits(family=f"['depthwise', out_channels != groups] if {_IS_DEPTHWISE} else groups")] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out_channels % self.groups:
            raise ValueError(
                f"out_channels: {self.out_channels} is not a multiple of groups ({self.groups}); change either"
            )
        self.check_slice(self.layout)

    @property
    def out_length(self) -> int:
        return self.out_channels

    @property
    def out_depth(self) -> int:
        """The output channels of one group."""
        return self.out_channels // self.groups

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        if self.layout == "nhwc":
            return self.out_channels, *self.filter, self.depth
        first, second = (self.channels, self.out_depth) if self.is_transposed else (self.out_channels, self.depth)
        return first, second, *self.filter

    def output_buffer(self, dtype: str) -> Buffer:
        return Buffer("y", "output", image_shape(self.layout, self.batch, *self.output, self.out_channels), dtype)


@dataclass(frozen=True, kw_only=True)
class Convolution(Arithmetic, Epilogue, Filters):
    """The fields of conv2d, which conv_transpose2d extends."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_math()
        check_indexable(self.buffers)

    @property
    def buffers(self) -> list[Buffer]:
        *addends, output = self.with_epilogue_buffers(self.out_channels, self.output_buffer(self.dtype))
        return [input_buffer(self), Buffer("w", "input", self.weight_shape, self.dtype), *addends, self.widened(output)]


@dataclass(frozen=True, kw_only=True)
class QConvolution(Quantization, Filters):
    """The fields of qconv2d."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_output()

        # The kernels pad each group's channels to whole words, unless the layer is depthwise.
        padded_depth = self.depth + 3 if self.depth > 1 else 1
        padded = (self.batch, *self.addressed_sides, self.groups * padded_depth)
        check_indexable([*self.buffers, Buffer("x, with its padding,", "input", padded)])

    @property
    def names(self) -> tuple[str, str]:
        return "x", "w"

    @property
    def sum_length(self) -> int:
        return math.prod(self.filter) * self.depth

    @property
    def buffers(self) -> list[Buffer]:
        output = self.widened(self.output_buffer(str(self.out_dtype)))
        return self.tensors(tuple(input_buffer(self).shape), self.weight_shape, self.out_channels, output)


Layer = Convolution | QConvolution
AnyConvolution = TypeVar("AnyConvolution", bound=Filters)


def input_buffer(p: Window) -> Buffer:
    return Buffer("x", "input", image_shape(p.layout, p.batch, *p.sides, p.channels), p.dtype)


def buffers(p: Layer) -> list[Buffer]:
    return p.buffers


def layouts(p: Filters) -> dict[str, str]:
    """Return the order of the axes of a convolution's images and weights."""
    channels_first = "iohw" if p.is_transposed else "oihw"
    return {"x": p.layout, "residual": p.layout, "y": p.layout, "w": "ohwi" if p.layout == "nhwc" else channels_first}


def inputs(p: Convolution, rng: np.random.Generator) -> Arrays:
    return p.scaled_inputs(buffers(p), terms(p), rng)


def tolerance(p: Convolution) -> Tolerance:
    """Return the tolerance, given that any output which a tap reaches sums at least one group's channels."""
    return p.under_math(p.sum_tolerance(terms(p), p.depth))


def terms(p: Filters) -> float:
    """Estimate how many products an output sums."""
    taps_down, taps_across = map(ceil_div, p.filter, tap_steps(p))
    return p.depth * min(taps_down, p.height) * min(taps_across, p.width)


def flops(p: Filters) -> int:
    pixels = math.prod(p.sides if p.is_transposed else p.output)
    return 2 * p.batch * pixels * math.prod(p.filter) * p.depth * p.out_channels


def tap_steps(p: Window) -> tuple[int, int]:
    """Return the step from one tap of a phase to its next, on each axis."""
    if not p.is_transposed:
        return 1, 1
    down, across = (stride // math.gcd(stride, dilation) for stride, dilation in zip(p.stride, p.dilation, strict=True))
    return down, across


def phases(p: Window) -> tuple[int, int]:
    """Return how many classes the outputs fall into on each axis, by the taps that they use. taps.cl has more."""
    return p.stride if p.is_transposed else (1, 1)


def taps_of(p: Window) -> Taps:
    return Taps(
        filter=p.filter,
        stride=p.stride,
        dilation=p.dilation,
        step=tap_steps(p),
        pad=(p.pad[0], p.pad[1]),
        is_transposed=p.is_transposed,
    )


def images_of(p: Window) -> Images:
    return Images(
        batch=p.batch, input=p.sides, output=p.output, channels=p.channels, groups=p.groups, is_nchw=p.layout == "nchw"
    )


def weight_steps_of(p: Filters) -> WeightSteps:
    """Return the steps in a tensor of `p.weight_shape`."""
    taps = math.prod(p.filter)
    group = p.out_depth * p.depth * taps
    if p.layout == "nhwc":
        return WeightSteps(group=group, out_channel=taps * p.depth, tap=p.depth, in_channel=1)
    if p.is_transposed:
        return WeightSteps(group=group, out_channel=taps, tap=1, in_channel=p.out_depth * taps)
    return WeightSteps(group=group, out_channel=p.depth * taps, tap=1, in_channel=taps)


def image_macros(p: Window) -> Macros:
    """Return the macros of a kernel that slides the window itself: those of its storage, taps and images."""
    return {"HALF": p.dtype == "float16", **taps_of(p).macros, **images_of(p).macros}


def small(p: AnyConvolution, config: Config) -> AnyConvolution:
    """Return a small problem that meets the same edges, tails and alignments."""
    groups = min(p.groups, 2 if p.depth > 1 else shrink(p.groups, 16))

    # The input must be large enough to leave an output.
    top, left, bottom, right = p.pad
    least_height, least_width = (1 + top + bottom, 1 + left + right) if p.is_transposed else p.reach

    return dataclasses.replace(
        p,
        batch=1,
        height=shrink(p.height, 2, least_height),
        width=shrink(p.width, 4, least_width),
        groups=groups,
        channels=groups * shrink(p.depth, 16),
        out_channels=groups * shrink(p.out_depth, 16),
    )
