"""The spaces, defaults and launches of the input transform's two kernels."""

import dataclasses
import functools
import math

from tuner.device import Device
from tuner.expression import ceil_div
from tuner.kernel import Kernel
from tuner.kernels.building import cover, covering, powers_of_two, shrink, source
from tuner.kernels.cook_toom import product_macro, transforms
from tuner.kernels.winograd_input.definition import WinogradInput, buffers
from tuner.plan import Launch, Plan
from tuner.space import Config, Space


@functools.cache
def _source(layout: str, tile: tuple[int, int], taps: tuple[int, int]) -> str:
    products = [product_macro(f"INPUT_{name}", transforms(tile[i], taps[i]).input) for i, name in enumerate("HW")]
    return "".join(products) + source(f"winograd_input/{layout}.cl")


def _shape_macros(p: WinogradInput) -> dict[str, int]:
    return {
        "HALF": p.dtype == "float16",
        **{"BATCH": p.batch, "HEIGHT": p.height, "WIDTH": p.width, "CHANNELS": p.channels},
        **{"PAD_TOP": p.pad[0], "PAD_LEFT": p.pad[1], "TILE_H": p.tile[0], "TILE_W": p.tile[1]},
        **{"SPAN_H": p.span[0], "SPAN_W": p.span[1], "TILES_Y": p.tiles[0], "TILES_X": p.tiles[1]},
    }


def _gpu_vector(p: WinogradInput) -> int:
    """The widest vector whose tile still leaves registers for other work-items."""
    points = math.prod(p.span)
    return 4 if points <= 16 else 2 if points <= 36 else 1


def nhwc_space(p: WinogradInput) -> Space:
    tiles = p.batch * math.prod(p.tiles)
    return Space(
        {
            "VEC": powers_of_two(16, p.channels),
            "RUN": powers_of_two(8, tiles),
            "LOCAL_C": powers_of_two(256, p.channels),
            "LOCAL_T": powers_of_two(128, tiles),
        },
        rules=[
            "LOCAL_C == 1 or LOCAL_C * VEC < 2 * CHANNELS",  # else half of each group is idle
            "LOCAL_C * LOCAL_T <= 256",  # the build does not know the local size, and larger ones lack registers
        ],
        sizes={"CHANNELS": p.channels},
    )


def nhwc_default(p: WinogradInput, device: Device) -> Config:
    vector = _gpu_vector(p) if device.kind == "gpu" else device.vector_width
    across = powers_of_two(64, ceil_div(p.channels, vector))[-1]
    return {"VEC": vector, "RUN": 1, "LOCAL_C": across, "LOCAL_T": 128 // across}


def nhwc_launch(p: WinogradInput, config: Config) -> Launch:
    work_items = ceil_div(p.channels, config["VEC"]), ceil_div(p.batch * math.prod(p.tiles), config["RUN"])
    return Launch(
        _source("nhwc", p.tile, p.filter),
        "winograd_input_nhwc",
        ["x", "v"],
        *cover(work_items, (config["LOCAL_C"], config["LOCAL_T"])),
        defines={**_shape_macros(p), "VEC": config["VEC"], "RUN": config["RUN"]},
    )


def _block_sizes(tiles: int, most: int) -> list[int]:
    """Powers of two, and the sizes that cut the tiles into one, two or four equal blocks."""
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


def nchw_launch(p: WinogradInput, config: Config) -> Launch:
    block = config["BLOCK_Y"], config["BLOCK_X"]
    blocks = p.batch * math.prod(map(ceil_div, p.tiles, block))
    patch = math.prod((block[axis] - 1) * p.tile[axis] + p.span[axis] for axis in (0, 1))
    local_size = config["LOCAL_C"], config["LOCAL_T"]
    return Launch(
        _source("nchw", p.tile, p.filter),
        "winograd_input_nchw",
        ["x", "v"],
        *cover((ceil_div(p.channels, config["VEC"]), blocks * config["LOCAL_T"]), local_size),
        defines={**_shape_macros(p), **config},
        local_bytes=4 * patch * (config["LOCAL_C"] * config["VEC"] | 1),
    )


def small(p: WinogradInput, config: Config) -> WinogradInput:
    height, width = (shrink(size, 2 * p.tile[axis], p.filter[axis]) for axis, size in enumerate((p.height, p.width)))
    return dataclasses.replace(p, batch=min(p.batch, 2), height=height, width=width, channels=shrink(p.channels, 16))


NHWC = Kernel(
    name="nhwc",
    supports=lambda p: p.layout == "nhwc",
    space=nhwc_space,
    default=nhwc_default,
    small=small,
    plan=lambda p, config: Plan(buffers(p), [nhwc_launch(p, config)]),
)
NCHW = Kernel(
    name="nchw",
    supports=lambda p: p.layout == "nchw",
    space=nchw_space,
    default=nchw_default,
    small=small,
    plan=lambda p, config: Plan(buffers(p), [nchw_launch(p, config)]),
)
