"""The design for groups of a few channels, as in ResNeXt and RegNet. small_groups.cl explains its macros."""

import math

from tuner.core import Config, Device, Kernel, Plan, Space, ceil_div, round_up
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.launches import covering
from tuner.kernels.convolutions.image_tiles import tiles

_DEPTHS = (2, 4, 8, 16, 24, 32)
_CHUNK_BYTES = 16
# Its FLOPs count this many times less than those without matrix units.
_SPEED = 20


def _sets(p: Convolution) -> tiles.Sets:
    channels = max(8, p.depth)
    steps = ceil_div(math.prod(p.filter) * channels, tiles.STEP_HALVES)
    return tiles.Sets(p.channels // channels, steps, fragments=channels // 8)


def _pitch(p: Convolution, config: Config) -> int:
    chunks: int = config["WARPS_N"] * _sets(p).fragments
    return chunks if chunks % 2 else chunks + 1


def _local_bytes(p: Convolution, config: Config) -> int:
    patch_pixels = tiles.patch_side(p, 0, config["TILE_H"]) * tiles.patch_side(p, 1, config["TILE_W"])
    tile_pixels = round_up(config["TILE_H"] * config["TILE_W"], tiles.STRIP_PIXELS)
    return (patch_pixels + tile_pixels) * _pitch(p, config) * _CHUNK_BYTES


def _supports(p: Convolution) -> bool:
    is_plain = p.dtype == "float16" and p.layout == "nhwc" and p.dilation == (1, 1) and max(p.stride) <= 4
    has_small_groups = p.groups > 1 and p.depth == p.out_depth and p.depth in _DEPTHS and p.channels % 8 == 0
    return is_plain and has_small_groups and _sets(p).steps * _sets(p).fragments <= tiles.MOST_FRAGMENTS


def _space(p: Convolution) -> Space:
    return Space(
        {
            "TILE_H": tiles.even_sides(p.output[0], [1, 2, 4, 7, 8, 16]),
            "TILE_W": tiles.even_sides(p.output[1], [8, 16, 32, 64]),
            "WARPS_M": [1, 2, 4],
            "WARPS_N": covering([1, 2, 4, 8], _sets(p).count),
        },
        rules=[
            "WARPS_M * WARPS_N <= 8",
            "(WARPS_M - 1) * 16 < TILE_H * TILE_W",  # otherwise a warp has no pixels
        ],
    )


def _default(p: Convolution, device: Device) -> Config:
    # A block of 64 channels moves whole cache lines.
    sets = _sets(p)
    across = min(8 // sets.fragments, sets.count)

    # A stride multiplies the patch, and large patches leave a compute unit too few work-groups.
    pixels = 112 // math.prod(p.stride)
    tile = tiles.default_tile(p, device, ceil_div(sets.count, across), pixels, widest=32)
    return {**tile, "WARPS_M": 1, "WARPS_N": across}


def _plan(p: Convolution, config: Config) -> Plan:
    return tiles.plan(p, "small_groups", config, _sets(p), {"PITCH": _pitch(p, config)}, _local_bytes(p, config))


def _cost(p: Convolution, device: Device) -> float:
    pixels = p.batch * math.prod(p.output)
    return 2 * pixels * p.out_channels * _sets(p).steps * tiles.STEP_HALVES / _SPEED


KERNEL = Kernel(
    name="small_groups",
    requires=("mma",),
    supports=_supports,
    space=_space,
    default=_default,
    plan=_plan,
    small=convolution.small,
    cost=_cost,
    advantage="it gives the matrix units several groups from one copy of the input",
)
