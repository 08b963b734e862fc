"""What convolution and transposed convolution share: fields, buffers, macros and packed weights."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np

from tuner.core import ELEMENT_TYPES, Array, Arrays, Buffer, Config, Device, Tolerance, ceil_div
from tuner.core.description import Traits
from tuner.core.fields import Count, FloatType, Layout, Pad, Pair, Size
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import check_indexable, image_shape, shrink
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.gemm import product
from tuner.kernels.gemm.weights import Weights

# A depthwise layer's groups are a size, so that other depthwise layers are near it.
_IS_DEPTHWISE = "groups > 1 and groups == channels"


@dataclass(frozen=True, kw_only=True)
class Window:
    """This is a filter that slides over an image."""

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
        return [size + self.pad[axis] + self.pad[axis + 2] + self.reach[axis] for axis, size in enumerate(self.sides)]

    @property
    def sides(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def reach(self) -> tuple[int, int]:
        return (self.filter[0] - 1) * self.dilation[0] + 1, (self.filter[1] - 1) * self.dilation[1] + 1

    @property
    def output(self) -> tuple[int, int]:
        return self._output_side(0), self._output_side(1)

    @property
    def depth(self) -> int:
        """Return the input channels of one group."""
        return self.channels // self.groups

    def _output_side(self, axis: int) -> int:
        return (self.sides[axis] + self.pad[axis] + self.pad[axis + 2] - self.reach[axis]) // self.stride[axis] + 1


@dataclass(frozen=True, kw_only=True)
class Filters(Window):
    """These are a window's weights, with a filter for each output channel."""

    out_channels: Size
    groups: Annotated[Count, Traits(family=f"['depthwise', out_channels != groups] if {_IS_DEPTHWISE} else groups")] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out_channels % self.groups:
            raise ValueError(
                f"out_channels: {self.out_channels} is not a multiple of groups ({self.groups}); change either"
            )

    @property
    def out_depth(self) -> int:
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
    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_math()
        check_indexable(self.buffers)

    @property
    def buffers(self) -> list[Buffer]:
        output = self.with_epilogue_buffers(self.out_channels, self.output_buffer(self.dtype))
        return [input_buffer(self), Buffer("w", "input", self.weight_shape, self.dtype), *output]


@dataclass(frozen=True, kw_only=True)
class QConvolution(Quantization, Filters):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_output()
        padded = (self.batch, *self.addressed_sides, self.groups * (self.depth + 3 * (self.depth > 1)))
        check_indexable([*self.buffers, Buffer("x, with its padding,", "input", padded)])

    @property
    def names(self) -> tuple[str, str]:
        return "x", "w"

    @property
    def sum_length(self) -> int:
        return math.prod(self.filter) * self.depth

    @property
    def buffers(self) -> list[Buffer]:
        output = self.output_buffer(str(self.out_dtype))
        return self.tensors(tuple(input_buffer(self).shape), self.weight_shape, self.out_channels, output)


Layer = Convolution | QConvolution
AnyConvolution = TypeVar("AnyConvolution", bound=Filters)


def input_buffer(p: Window) -> Buffer:
    return Buffer("x", "input", image_shape(p.layout, p.batch, *p.sides, p.channels), p.dtype)


def buffers(p: Layer) -> list[Buffer]:
    return p.buffers


def inputs(p: Convolution, rng: np.random.Generator) -> Arrays:
    return p.scaled_inputs(buffers(p), terms(p), rng)


def tolerance(p: Convolution) -> Tolerance:
    """Any output that a tap reaches sums at least one group's channels of products."""
    return p.under_math(p.sum_tolerance(terms(p), p.depth))


def terms(p: Filters) -> float:
    """Estimate how many products an output sums."""
    return p.depth * math.prod(
        min(ceil_div(*each), side) for *each, side in zip(p.filter, tap_steps(p), p.sides, strict=True)
    )


def flops(p: Filters) -> int:
    pixels = math.prod(p.sides if p.is_transposed else p.output)
    return 2 * p.batch * pixels * math.prod(p.filter) * p.depth * p.out_channels


def weights_by_tap(p: Filters, w: Array) -> Array:
    """Return the weights as float64 [fh, fw, group, input channel, output channel]."""
    if p.layout == "nhwc":
        ordered = w.reshape(p.groups, p.out_depth, *p.filter, p.depth).transpose(2, 3, 0, 4, 1)
    elif p.is_transposed:
        ordered = w.reshape(p.groups, p.depth, p.out_depth, *p.filter).transpose(3, 4, 0, 1, 2)
    else:
        ordered = w.reshape(p.groups, p.out_depth, p.depth, *p.filter).transpose(3, 4, 0, 2, 1)
    return np.ascontiguousarray(ordered, np.float64)


def mix_channels(pixels: Array, weights: Array) -> Array:
    """Multiply pixels[..., C] by one tap's weights[group, input channel, output channel]."""
    groups, depth, _ = weights.shape
    if depth == 1:
        mixed = pixels[..., None] * weights[:, 0]
    else:
        mixed = (pixels.reshape(-1, groups, depth).transpose(1, 0, 2) @ weights).transpose(1, 0, 2)
    return np.asarray(mixed.reshape(*pixels.shape[:-1], -1))


def tap_steps(p: Window) -> tuple[int, int]:
    """Return the step from one tap of a phase to its next, on each axis."""
    down, across = (s // math.gcd(s, d) if p.is_transposed else 1 for s, d in zip(p.stride, p.dilation, strict=True))
    return down, across


def phases(p: Window) -> tuple[int, int]:
    return p.stride if p.is_transposed else (1, 1)


def tap_macros(p: Window) -> dict[str, Any]:
    """Return the macros that taps.cl needs."""
    pairs = {"FILTER": p.filter, "STRIDE": p.stride, "DILATION": p.dilation, "TAP_STEP": tap_steps(p)}
    return {
        **{"HALF": p.dtype == "float16", "TRANSPOSED": p.is_transposed, "PAD_TOP": p.pad[0], "PAD_LEFT": p.pad[1]},
        **{f"{name}_{axis}": size for name, pair in pairs.items() for axis, size in zip("HW", pair, strict=True)},
    }


def image_macros(p: Window) -> dict[str, Any]:
    return {
        **tap_macros(p),
        **{"BATCH": p.batch, "HEIGHT": p.height, "WIDTH": p.width, "CHANNELS": p.channels, "GROUPS": p.groups},
        **{"OUT_H": p.output[0], "OUT_W": p.output[1], "NCHW": p.layout == "nchw"},
    }


def weight_steps(p: Filters) -> dict[str, int]:
    taps = math.prod(p.filter)
    if p.layout == "nhwc":
        steps = taps * p.depth, p.depth, 1
    else:
        steps = (taps, 1, p.out_depth * taps) if p.is_transposed else (p.depth * taps, 1, taps)
    return {"W_GROUP": p.out_depth * p.depth * taps, **dict(zip(("W_OUT", "W_TAP", "W_DEPTH"), steps, strict=True))}


def phase_taps(p: Window) -> int:
    return math.prod(map(ceil_div, p.filter, tap_steps(p)))


def weights_of(p: Layer) -> Weights:
    sizes = {"sets": p.groups * math.prod(phases(p)), "n": p.out_depth, "taps": phase_taps(p), "depth": p.depth}
    macros = {**tap_macros(p), **weight_steps(p)}
    return Weights(tensor="w", dtype=p.buffers[1].dtype, **sizes, macros=macros, zero_step=p.out_depth)  # type: ignore[arg-type]


def implicit_product(p: Layer) -> product.Product:
    count = p.groups * math.prod(phases(p))
    return product.Product(
        count=count,
        m=p.batch * math.prod(map(ceil_div, p.output, phases(p))),
        n=p.out_depth,
        k=phase_taps(p) * p.depth,
        args=["x", "packed", "y"],
        epilogue=p,
        weights=weights_of(p),
        types=(ELEMENT_TYPES[p.dtype], "float", ELEMENT_TYPES[p.buffers[-1].dtype]),
        is_half=p.dtype == "float16",
        b_sets=count,
        rows="implicit",
        macros=image_macros(p),
    )


def implicit_cost(p: Convolution, device: Device) -> float:
    return flops(p) * product.idleness(p.out_depth, device)


def small(p: AnyConvolution, config: Config) -> AnyConvolution:
    groups = min(p.groups, 2 if p.depth > 1 else shrink(p.groups, 16))
    least = [1 + p.pad[axis] + p.pad[axis + 2] if p.is_transposed else p.reach[axis] for axis in (0, 1)]
    height, width = shrink(p.height, 2, least[0]), shrink(p.width, 4, least[1])
    channels, outs = groups * shrink(p.depth, 16), groups * shrink(p.out_depth, 16)
    return dataclasses.replace(
        p, batch=1, height=height, width=width, groups=groups, channels=channels, out_channels=outs
    )


IMPLICIT_GEMM = product.kernel(
    "direct", lambda p: (implicit_product(p), p.buffers, []), small=small, cost=implicit_cost
)
HALF_GEMM = product.kernel(
    "half",
    lambda p: (dataclasses.replace(implicit_product(p), arithmetic="half"), p.buffers, []),
    requires=("half",),
    supports=lambda p: p.math == "float16",
    small=small,
    cost=lambda p, device: implicit_cost(p, device) * product.half_cost(device),
)
