"""What the designs on image tiles share: the tiles' sizes, and the plan. tiles.cl explains the words."""

from dataclasses import dataclass

from tuner.core import PREPARE, Buffer, Config, Device, Launch, Plan, ceil_div, round_up
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import powers_of_two, source
from tuner.kernels.product.operands import operand_of
from tuner.kernels.product.writes import Write, plan_after

WARP_SIZE = 32
# The pixels of a strip, and the halves of K in a step: the sides of one instruction's first factor.
STRIP_PIXELS = 16
STEP_HALVES = 16
# A lane holds two words of each fragment of weights, and has 255 registers in all.
MOST_FRAGMENTS = 96
# A default's tiles shrink until this share of the compute units has one, but not below so many pixels.
_BUSY_SHARE = 0.8
_LEAST_PIXELS = 32


@dataclass(frozen=True)
class Sets:
    """The output channels, as `count` sets. Each has `steps` by `fragments` fragments of weights."""

    count: int
    steps: int
    fragments: int


def even_sides(extent: int, limits: list[int], multiple: int = 1) -> list[int]:
    """Return for each limit the side of the tiles that cover an extent most evenly, and are within about that limit."""
    return sorted({even_side(extent, limit, multiple) for limit in limits})


def even_side(extent: int, limit: int, multiple: int = 1) -> int:
    return round_up(ceil_div(extent, ceil_div(extent, limit)), multiple)


def patch_side(p: Convolution, axis: int, tile_side: int) -> int:
    """Return the input pixels under a tile, on one axis."""
    return (tile_side - 1) * p.stride[axis] + p.filter[axis]


def tile_count(p: Convolution, config: Config) -> int:
    count: int = p.batch * ceil_div(p.output[0], config["TILE_H"]) * ceil_div(p.output[1], config["TILE_W"])
    return count


def default_tile(p: Convolution, device: Device, blocks: int, pixels: int, widest: int) -> Config:
    """Return a tile of about so many pixels, or a smaller one where too many compute units would otherwise be idle.

    `blocks` is how many work-groups share a tile's channels.
    """
    while True:
        # A tile has about four rows, unless the image is narrow.
        width = even_side(p.output[1], powers_of_two(widest, max(8, pixels // 4))[-1])
        tile = {"TILE_H": even_side(p.output[0], ceil_div(pixels, width)), "TILE_W": width}
        if blocks * tile_count(p, tile) >= _BUSY_SHARE * device.compute_units or pixels <= _LEAST_PIXELS:
            return tile
        pixels //= 2


def plan(p: Convolution, design: str, config: Config, sets: Sets, own_macros: Macros, local_bytes: int) -> Plan:
    """Return the plan of a design, whose name is that of its source and of its kernel."""
    operand = operand_of(p)
    assert operand
    text = source(f"convolutions/image_tiles/{design}.cl")
    defines = {
        **convolution.image_macros(p),
        **convolution.weight_steps_of(p).macros,
        **p.epilogue_macros,
        **p.slice_macros,
        **operand.macros,
        **config,
        **own_macros,
        "WGMMA": False,
        "OUT_CHANNELS": p.out_channels,
        "SETS": sets.count,
        "STEPS": sets.steps,
        "NR": sets.fragments,
    }

    packed = Buffer("packed", "scratch", (sets.count, sets.steps, sets.fragments, WARP_SIZE, 4), "float16")
    pack = Launch(text, "pack_fragments", ["w", "packed"], [packed.size // 4], defines=defines, stage=PREPARE)

    group_size = WARP_SIZE * config["WARPS_M"] * config["WARPS_N"]
    groups = ceil_div(sets.count, config["WARPS_N"]) * tile_count(p, config)
    convolve = Launch(
        text,
        design,
        ["x", "packed", *p.epilogue_args, "y"],
        [groups * group_size],
        [group_size],
        defines=defines,
        local_bytes=local_bytes,
    )
    return plan_after([Write(packed, pack)], p.buffers, [convolve])
