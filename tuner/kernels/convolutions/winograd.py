"""Convolution by Winograd's algorithm: input transform, one product for each point, output transform.

    w --filter transform, once--> u[points, channels, out_channels], packed --.
    x --input transform---------> v[points, tiles, channels] -----------------+--gemm--> m --output transform--> y

A transposed convolution is an ordinary one with a smaller filter and a set of output channels for each stride phase,
so its phases share the input transform and the products.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tuner.core import PREPARE, Buffer, Config, Plan, Space, ceil_div
from tuner.core.device import BYTE_FLOPS, Device
from tuner.core.kernel import Kernel, Stage, kernel_as_stage, stage_config
from tuner.kernels import winograd_filter, winograd_input, winograd_output
from tuner.kernels.common import convolution
from tuner.kernels.common.activation import error_gain
from tuner.kernels.common.convolution import Convolution, phases
from tuner.kernels.common.cook_toom import MAX_LONG_SPAN, MAX_SPAN, amplification
from tuner.kernels.common.launches import MAX_ELEMENTS, in_stages
from tuner.kernels.common.winograd import TiledImages, winograd_tile
from tuner.kernels.product import blocked
from tuner.kernels.product.definition import Matrix, Product
from tuner.kernels.product.rows import DenseRows
from tuner.kernels.product.weights import PANEL
from tuner.kernels.winograd_filter.definition import WinogradFilter
from tuner.kernels.winograd_input.definition import WinogradInput
from tuner.kernels.winograd_output.definition import WinogradOutput
from tuner.lookup import DEFAULT_MAX_ERROR

# The space has the usual tiles, and this many of those with the least estimated work.
_USUAL_TILES = (2, 4, 6)
_CHEAPEST_TILES = 2
# A launch costs this many FLOPs on each compute unit. It is alike on GPUs and CPUs.
_LAUNCH_FLOPS = 1.5e6

_Tiles = Callable[[Convolution], list[int]]
"""Gives the tiles among which a kernel chooses on a problem."""


class _Uncropped(TiledImages):
    """A pipeline's tiles, which always cover the output and may be as long as is accurate."""

    max_span = MAX_LONG_SPAN

    @property
    def tiles(self) -> tuple[int, int]:
        down, across = map(ceil_div, self.output, self.tile)
        return down, across


class _Input(_Uncropped, WinogradInput):
    pass


class _Output(_Uncropped, WinogradOutput):
    pass


class _Filter(WinogradFilter):
    max_span = MAX_LONG_SPAN


class _Ordinary(NamedTuple):
    """The ordinary convolution that computes a problem. A negative pad skips input."""

    filter: tuple[int, int]
    pad: tuple[int, int, int, int]
    output: tuple[int, int]
    out_channels: int


class _Axis(NamedTuple):
    taps: int
    pad_before: int
    pad_after: int
    outputs: int


class _Parts(NamedTuple):
    """The problem that each launch of the pipeline solves."""

    input: WinogradInput
    filter: WinogradFilter
    product: Product
    output: WinogradOutput


def _ordinary(p: Convolution) -> _Ordinary:
    if not p.is_transposed:
        return _Ordinary(p.filter, p.pad, p.output, p.out_channels)

    rows, columns = _phase_axis(p, 0), _phase_axis(p, 1)
    return _Ordinary(
        filter=(rows.taps, columns.taps),
        pad=(rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after),
        output=(rows.outputs, columns.outputs),
        out_channels=math.prod(p.stride) * p.out_channels,
    )


def _phase_axis(p: Convolution, axis: int) -> _Axis:
    """Return one axis of the ordinary convolution that computes a transposed one's phases."""
    stride = p.stride[axis]
    taps = ceil_div(p.filter[axis], stride)

    # Before the pad is cropped, output q * stride + phase reads the inputs up to q. These bound the q that are kept.
    first = p.pad[axis] // stride
    last = (p.pad[axis] + p.output[axis] - 1) // stride
    return _Axis(taps, pad_before=taps - 1 - first, pad_after=last + 1 - p.sides[axis], outputs=last + 1 - first)


def _points_and_rows(p: Convolution, tile: int) -> tuple[int, int]:
    """Return the count of points, and of rows in each one's product."""
    ordinary = _ordinary(p)
    sides = winograd_tile(ordinary.filter, (tile, tile))
    points = math.prod(side + taps - 1 for side, taps in zip(sides, ordinary.filter, strict=True))
    return points, p.batch * math.prod(map(ceil_div, ordinary.output, sides))


@functools.lru_cache(maxsize=64)
def _parts(p: Convolution, tile: int) -> _Parts:
    ordinary = _ordinary(p)
    points, rows = _points_and_rows(p, tile)
    variant = {"filter": ordinary.filter, "tile": (tile, tile), "layout": p.layout, "dtype": p.dtype}
    tiling = {**variant, "batch": p.batch, "height": p.height, "width": p.width, "pad": ordinary.pad}
    return _Parts(
        _Input(**tiling, channels=p.channels),  # type: ignore[arg-type]
        _Filter(**variant, channels=p.channels, out_channels=ordinary.out_channels),  # type: ignore[arg-type]
        Product(
            count=points,
            m=rows,
            n=ordinary.out_channels,
            k=p.channels,
            a=Matrix("v", "float"),
            b=Matrix("u", "float"),
            c=Matrix("m", "float"),
            rows=DenseRows.contiguous(rows, ordinary.out_channels),
            is_half=False,
            b_sets=points,
        ),
        _Output(**tiling, out_channels=p.out_channels, bias=p.bias),  # type: ignore[arg-type]
    )


def _work(p: Convolution, tile: int) -> float:
    """Estimate, in FLOPs, the products and the traffic of the weights and intermediates."""
    points, rows = _points_and_rows(p, tile)
    n = _ordinary(p).out_channels
    flops = 2 * rows * p.channels * n
    moved_floats = 2 * rows * (p.channels + n) + p.channels * n  # v and m are written and read, and u is read.
    return points * (flops + 4 * BYTE_FLOPS * moved_floats)


def _span(p: Convolution, tile: int) -> int:
    return tile + max(_ordinary(p).filter) - 1


def _likely_error(p: Convolution, tile: int) -> float:
    """Return the rounding of a float32 sum over the channels, amplified, in the worst of millions of outputs."""
    filter = _ordinary(p).filter
    growth = math.prod(map(amplification, winograd_tile(filter, (tile, tile)), filter))
    return 1.6e-7 * math.sqrt(p.channels / 2 + 10) * growth


@functools.lru_cache(maxsize=64)
def _tiles(p: Convolution) -> list[int]:
    """Return the usual tiles and the cheapest ones, of those that are accurate and whose tensors can be indexed."""
    usable = []
    width = max(p.channels, _ordinary(p).out_channels) + PANEL
    for tile in range(2, MAX_LONG_SPAN + 2 - max(_ordinary(p).filter)):
        points, rows = _points_and_rows(p, tile)
        is_accurate = _span(p, tile) <= MAX_SPAN or _likely_error(p, tile) <= DEFAULT_MAX_ERROR["float32"] / 2
        if is_accurate and points * max(rows, p.channels) * width <= MAX_ELEMENTS:
            usable.append(tile)
    usual = [tile for tile in usable if tile in _USUAL_TILES and _span(p, tile) <= MAX_SPAN]
    cheapest = sorted(usable, key=functools.partial(_work, p))[:_CHEAPEST_TILES]
    return sorted({*usual, *cheapest})


def _tiles_in_model(p: Convolution) -> list[int]:
    """Return the tiles that a whole model's step may have.

    A model can magnify a long span's error past its limit, as Whisper's encoder does. Beside the rounding of an output
    to float16, that error is nothing.
    """
    if p.dtype == "float16":
        return _tiles(p)
    return [tile for tile in _tiles(p) if _span(p, tile) <= MAX_SPAN and _is_safe(p, tile)]


def _supports(tiles: _Tiles, p: Convolution) -> bool:
    if p.dilation != (1, 1) or p.groups > 1 or _ordinary(p).filter == (1, 1) or p.stride != phases(p):
        return False
    has_small_pads = all(pad <= p.filter[side % 2] // 2 for side, pad in enumerate(p.pad))
    return (p.is_transposed or has_small_pads) and bool(tiles(p))


def _default(tiles: _Tiles, p: Convolution, device: Device) -> Config:
    """Choose the cheapest tile whose error is far below the limit, since an untuned call is not checked."""
    return {"TILE": min(tiles(p), key=lambda tile: (not _is_safe(p, tile), _work(p, tile)))}


def _is_safe(p: Convolution, tile: int) -> bool:
    return _likely_error(p, tile) * error_gain(p.activation) <= DEFAULT_MAX_ERROR["float32"] / 8


def _cost(tiles: _Tiles, p: Convolution, device: Device) -> float:
    tile = _default(tiles, p, device)["TILE"]
    work = _work(p, tile) * blocked.idleness(_ordinary(p).out_channels, device)
    # The nchw input transform goes through local memory.
    is_apt = p.layout == "nhwc" or device.kind != "gpu" or device.has_own_local_memory
    return work + 2 * _LAUNCH_FLOPS * device.compute_units if is_apt and _is_safe(p, tile) else math.inf


def _stages(p: Convolution, shared: Config) -> list[Stage]:
    parts = _parts(p, shared["TILE"])
    first = winograd_input.NHWC if p.layout == "nhwc" else winograd_input.NCHW
    return [
        kernel_as_stage("input", first, parts.input),
        blocked.as_stage(parts.product),
        kernel_as_stage("output", winograd_output.TRANSFORM, parts.output),
    ]


def _plan(p: Convolution, config: Config) -> Plan:
    parts = _parts(p, config["TILE"])
    points = parts.product.count
    rows, width = parts.product.m, parts.product.n
    scratch = [
        Buffer("u", "scratch", (points, ceil_div(width, PANEL), p.channels, PANEL)),
        Buffer("v", "scratch", (points, rows, p.channels)),
        Buffer("m", "scratch", (points, rows, width)),
    ]

    first = winograd_input.nhwc_launch if p.layout == "nhwc" else winograd_input.nchw_launch
    # Preparation is not tuned, so its launch must fit any device. A work-group writes whole rows of a panel.
    vector = 4 if points <= 64 else 2
    preparation = {"VEC": vector, "LOCAL_O": PANEL // vector, "LOCAL_C": 1}
    launches = {
        PREPARE: winograd_filter.launch(parts.filter, preparation, owner=p),
        "input": first(parts.input, stage_config(config, "input"), in_pipeline=True),
        "gemm": blocked.launch(parts.product, stage_config(config, "gemm")),
        "output": winograd_output.launch(parts.output, stage_config(config, "output"), owner=p),
    }
    return Plan([*convolution.buffers(p), *scratch], in_stages(launches))


def _explain_stages(stages_ns: Mapping[str, float]) -> str:
    """Say whether the products or the transforms take longer. A direct convolution's FLOPs cannot tell."""
    if "gemm" not in stages_ns:
        return ""
    products = stages_ns["gemm"] / sum(stages_ns.values())
    if products >= 0.5:
        return f"Its matrix products bound it: they take {products:.0%} of its stages' time."
    return f"Its transforms, which mostly move memory, bound it: they take {1 - products:.0%} of its stages' time."


def _kernel(tiles: _Tiles, in_model: Kernel | None = None) -> Kernel:
    return Kernel(
        name="winograd",
        supports=functools.partial(_supports, tiles),
        space=lambda p: Space({"TILE": tiles(p)}),
        default=functools.partial(_default, tiles),
        stages=_stages,
        plan=_plan,
        small=convolution.small,
        cost=functools.partial(_cost, tiles),
        in_model=in_model,
        advantage="it does fewer multiplications",
        label=lambda config: f"winograd tile {config['TILE']}",
        explain_stages=_explain_stages,
    )


WINOGRAD = _kernel(_tiles, in_model=_kernel(_tiles_in_model))
