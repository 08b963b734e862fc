"""Convolution by Winograd's algorithm: input transform, one product for each point, output transform."""

import functools
import math
from typing import NamedTuple

from tuner.device import Device
from tuner.expression import ceil_div
from tuner.kernel import Kernel, Stage, stage_config
from tuner.kernels import convolution
from tuner.kernels.building import MAX_ELEMENTS, in_stages
from tuner.kernels.convolution import Convolution
from tuner.kernels.cook_toom import MAX_SPAN
from tuner.kernels.gemm import product
from tuner.kernels.winograd_filter import tuning as filter_kernel
from tuner.kernels.winograd_filter.definition import WinogradFilter
from tuner.kernels.winograd_input import tuning as input_kernel
from tuner.kernels.winograd_input.definition import WinogradInput
from tuner.kernels.winograd_output import tuning as output_kernel
from tuner.kernels.winograd_output.definition import WinogradOutput
from tuner.lookup import winograd_tile
from tuner.plan import PREPARE, Buffer, Plan
from tuner.space import Config, Space

# Preparation is not tuned, so its launch must fit any device.
_FILTER_CONFIG = {"VEC": 4, "LOCAL_O": 4, "LOCAL_C": 1}


class _Parts(NamedTuple):
    input: WinogradInput
    filter: WinogradFilter
    product: product.Product
    output: WinogradOutput


@functools.lru_cache(maxsize=64)
def _parts(p: Convolution, tile: int) -> _Parts:
    variant = {"filter": p.filter, "tile": (tile, tile), "layout": p.layout, "dtype": p.dtype}
    tiling = {**variant, "batch": p.batch, "height": p.height, "width": p.width, "pad": p.pad}
    first = WinogradInput(**tiling, channels=p.channels)  # type: ignore[arg-type]
    rows = p.batch * math.prod(first.tiles)
    return _Parts(
        first,
        WinogradFilter(**variant, channels=p.channels, out_channels=p.out_channels),  # type: ignore[arg-type]
        product.Product(
            count=first.points,
            m=rows,
            n=p.out_channels,
            k=p.channels,
            args=["v", "u", "m"],
            types=("float", "float", "float"),
            is_half=False,
            b_sets=first.points,
            macros=product.dense_rows(rows, p.out_channels),
        ),
        WinogradOutput(**tiling, out_channels=p.out_channels, bias=p.bias),  # type: ignore[arg-type]
    )


def _tiles(p: Convolution) -> list[int]:
    """The tiles that the filter allows, and whose transformed tensors can be indexed."""
    tiles = []
    for tile in (2, 4, 6):
        sides = winograd_tile(p.filter, (tile, tile))
        points = math.prod(side + taps - 1 for side, taps in zip(sides, p.filter, strict=True))
        rows, width = (
            p.batch * math.prod(map(ceil_div, p.output, sides)),
            max(p.channels, p.out_channels) + product.PANEL,
        )
        if tile + max(p.filter) - 1 <= MAX_SPAN and points * max(rows, p.channels) * width <= MAX_ELEMENTS:
            tiles.append(tile)
    return tiles


def _supports(p: Convolution) -> bool:
    is_plain = p.stride == p.dilation == (1, 1) and p.groups == 1 and p.filter != (1, 1)
    return is_plain and all(pad <= p.filter[side % 2] // 2 for side, pad in enumerate(p.pad)) and bool(_tiles(p))


def _default(p: Convolution, device: Device) -> Config:
    return {"TILE": 4 if 4 in _tiles(p) else 2}


def _stages(p: Convolution, shared: Config) -> list[Stage]:
    parts = _parts(p, shared["TILE"])
    first = input_kernel.NHWC if p.layout == "nhwc" else input_kernel.NCHW
    return [
        Stage("input", first.space(parts.input), functools.partial(first.default, parts.input)),
        product.as_stage(parts.product),
        Stage("output", output_kernel.space(parts.output), functools.partial(output_kernel.default, parts.output)),
    ]


def _plan(p: Convolution, config: Config) -> Plan:
    parts = _parts(p, config["TILE"])
    points, rows = parts.product.count, parts.product.m
    scratch = [
        Buffer("u", "scratch", (points, ceil_div(p.out_channels, product.PANEL), p.channels, product.PANEL)),
        Buffer("v", "scratch", (points, rows, p.channels)),
        Buffer("m", "scratch", (points, rows, p.out_channels)),
    ]
    first = input_kernel.nhwc_launch if p.layout == "nhwc" else input_kernel.nchw_launch
    launches = {
        PREPARE: filter_kernel.launch(parts.filter, _FILTER_CONFIG, packed=True),
        "input": first(parts.input, stage_config(config, "input"), in_pipeline=True),
        "gemm": product.launch(parts.product, stage_config(config, "gemm")),
        "output": output_kernel.launch(parts.output, stage_config(config, "output"), in_pipeline=True),
    }
    return Plan([*convolution.buffers(p), *scratch], in_stages(launches))


WINOGRAD = Kernel(
    name="winograd",
    supports=_supports,
    space=lambda p: Space({"TILE": _tiles(p)}),
    default=_default,
    stages=_stages,
    plan=_plan,
    small=convolution.small,
)
