"""Winograd's input transform: V = Bᵀ d B for each tile d."""

import dataclasses
import math
from typing import Any

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, Tolerance, ceil_div
from tuner.kernels.common import winograd
from tuner.kernels.common.launches import cover, covering, powers_of_two, shrink
from tuner.kernels.winograd_input.definition import WinogradInput, buffers, reference


def _source(p: WinogradInput) -> str:
    return winograd.source_with_constants(f"winograd_input/{p.layout}.cl", "input", p.tile, p.filter)


def _shape_macros(p: WinogradInput, in_pipeline: bool) -> dict[str, Any]:
    sizes = {"HEIGHT": p.height, "WIDTH": p.width, "PAD_TOP": p.pad[0], "PAD_LEFT": p.pad[1]}
    return {**winograd.tiling_macros(p, p.channels, in_pipeline), **sizes}


def nhwc_launch(p: WinogradInput, config: Config, in_pipeline: bool = False) -> Launch:
    """Return the launch for channels last. `in_pipeline`, it writes v as a convolution's products read it."""
    return Launch(
        _source(p),
        "winograd_input_nhwc",
        ["x", "v"],
        *winograd.tile_sizes(p, p.channels, config),
        defines={**_shape_macros(p, in_pipeline), "VEC": config["VEC"], "RUN": config["RUN"]},
    )


def _block_sizes(tiles: int, most: int) -> list[int]:
    """Return powers of two, and the sizes that cut the tiles into one, two or four equal blocks."""
    even = [size for parts in (1, 2, 4) if (size := ceil_div(tiles, parts)) <= most]
    return covering([*powers_of_two(most), *even], tiles)


def nchw_space(p: WinogradInput) -> Space:
    return Space(
        {
            "VEC": powers_of_two(16, p.channels),
            "BLOCK_Y": _block_sizes(p.tiles[0], 8),
            "BLOCK_X": _block_sizes(p.tiles[1], 64),
            "LOCAL_C": powers_of_two(64, p.channels),
            "LOCAL_T": powers_of_two(64, math.prod(p.tiles)),
        },
        rules=[
            "LOCAL_C == 1 or LOCAL_C * VEC < min(2 * CHANNELS, 129)",  # idle lanes, or no room for a patch
            "LOCAL_T < 2 * BLOCK_Y * BLOCK_X",  # else half of each group has no tile
            "LOCAL_C * LOCAL_T <= 512",  # larger groups run out of registers
        ],
        sizes={"CHANNELS": p.channels},
    )


def nchw_default(p: WinogradInput, device: Device) -> Config:
    if device.kind == "gpu":
        return {"VEC": 1, "BLOCK_Y": 1, "BLOCK_X": min(p.tiles[1], 128 // p.span[0]), "LOCAL_C": 16, "LOCAL_T": 8}
    return {"VEC": device.vector_width, "BLOCK_Y": 2, "BLOCK_X": 16, "LOCAL_C": 2, "LOCAL_T": 1}


def nchw_launch(p: WinogradInput, config: Config, in_pipeline: bool = False) -> Launch:
    """Return the launch for channels first, which has a work-group for each block of tiles."""
    block = config["BLOCK_Y"], config["BLOCK_X"]
    blocks = p.batch * math.prod(map(ceil_div, p.tiles, block))
    patch_pixels = math.prod((block[axis] - 1) * p.tile[axis] + p.span[axis] for axis in (0, 1))
    pitch = (config["LOCAL_C"] * config["VEC"]) | 1  # Floats for each of the patch's pixels; odd, as in the kernel.
    local_size = config["LOCAL_C"], config["LOCAL_T"]
    return Launch(
        _source(p),
        "winograd_input_nchw",
        ["x", "v"],
        *cover((ceil_div(p.channels, config["VEC"]), blocks * config["LOCAL_T"]), local_size),
        defines={**_shape_macros(p, in_pipeline), **config},
        local_bytes=4 * patch_pixels * pitch,
    )


def small(p: WinogradInput, config: Config) -> WinogradInput:
    return dataclasses.replace(winograd.shrunk(p), channels=shrink(p.channels, 16))


NHWC = Kernel(
    name="nhwc",
    supports=lambda p: p.layout == "nhwc",
    space=lambda p: winograd.tile_space(p.batch * math.prod(p.tiles), p.channels),
    default=lambda p, device: winograd.tile_default(p, p.channels, device),
    small=small,
    suits=winograd.suits,
    plan=lambda p, config: Plan(buffers(p), [nhwc_launch(p, config)]),
)
NCHW = Kernel(
    name="nchw",
    supports=lambda p: p.layout == "nchw",
    space=nchw_space,
    default=nchw_default,
    small=small,
    suits=winograd.suits,
    plan=lambda p, config: Plan(buffers(p), [nchw_launch(p, config)]),
)


OPERATION = Operation(
    name="winograd_input",
    fields=WinogradInput,
    buffers=buffers,
    layouts=lambda p: {"x": p.layout},
    reference=reference,
    # An output is at least as large as one input, uniform in [-1, 1), is expected to be.
    tolerance=lambda p: Tolerance(floor=math.sqrt(1 / 3)),
    kernels=[NHWC, NCHW],
    field_order=("batch", "height", "width", "channels", "filter", "tile", "pad", "layout", "dtype"),
    examples=[
        {"height": 56, "width": 56, "channels": 256, "filter": 3, "tile": 4, "pad": 1, "layout": layout}
        for layout in ("nhwc", "nchw")
    ],
)
