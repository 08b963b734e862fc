"""The design for a few input channels, as in a network's first layer. few_channels.cl explains its macros."""

import math
from dataclasses import dataclass

from tuner.core import Config, Device, Kernel, Plan, Space, ceil_div, round_up
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import covering
from tuner.kernels.common.teams import floor_power_of_two
from tuner.kernels.convolutions.image_tiles import tiles

# From 8 channels on, a tap fills a chunk of the product engine.
_MOST_CHANNELS = 7
# Even the smallest tile's patch grows with the stride.
_LONGEST_STRIDE = 16
# With so many fragments in a set, a lane stores whole chunks. Narrower sets are slower than the product engine.
_DEFAULT_FRAGMENTS = 4
_CHUNK_WORDS = 4
_BANKS = 32
# Its FLOPs count this many times less than those without matrix units: a little less than the engine's wgmma.
_SPEED = 15


@dataclass(frozen=True)
class _Runs:
    """How a patch holds what each row of the filter covers."""

    pixel_halves: int
    copies_chunks: bool
    lead: int
    words: int


def _runs(p: Convolution) -> _Runs:
    # Each output's run must start at the same half of a word.
    pixel_halves = p.channels + p.channels * p.stride[1] % 2
    copies_chunks = p.layout == "nhwc" and pixel_halves == p.channels and p.width * p.channels % 8 == 0
    lead = p.pad[1] * p.channels % 2 if copies_chunks else 0
    return _Runs(pixel_halves, copies_chunks, lead, words=ceil_div(lead + p.filter[1] * pixel_halves, 2))


def _steps(p: Convolution) -> int:
    return ceil_div(p.filter[0] * 2 * _runs(p).words, tiles.STEP_HALVES)


def _row_words(p: Convolution, tile_width: int) -> int:
    """Return the words that are filled in a row of the patch: whole chunks, or whole pixels."""
    runs = _runs(p)
    read_words = (tile_width - 1) * p.stride[1] * runs.pixel_halves // 2 + runs.words
    if runs.copies_chunks:
        return round_up(read_words + _CHUNK_WORDS - 1, _CHUNK_WORDS)  # The first run may start anywhere in its chunk.
    return round_up(read_words, runs.pixel_halves)


def _pitch(p: Convolution, tile_width: int) -> int:
    """Return the words between rows of the patch. A run goes on in the next row at about the bank where it ended."""
    row_words = _row_words(p, tile_width)
    return row_words + (round_up(_runs(p).words, _CHUNK_WORDS) - row_words) % _BANKS


def _local_bytes(p: Convolution, config: Config) -> int:
    return 4 * tiles.patch_side(p, 0, config["TILE_H"]) * _pitch(p, config["TILE_W"])


def _supports(p: Convolution) -> bool:
    is_plain = p.dtype == "float16" and p.groups == 1 and p.dilation == (1, 1)
    has_room = p.stride[1] <= _LONGEST_STRIDE and _steps(p) * _DEFAULT_FRAGMENTS <= tiles.MOST_FRAGMENTS
    return is_plain and p.channels <= _MOST_CHANNELS and has_room


def _space(p: Convolution) -> Space:
    fragments = ceil_div(p.out_channels, 8)
    return Space(
        {
            "TILE_H": tiles.even_sides(p.output[0], [1, 2, 4, 7, 8, 16]),
            "TILE_W": tiles.even_sides(p.output[1], [16, 32, 64, 128], multiple=2),
            "WARPS_M": [1, 2, 4, 8],
            "WARPS_N": covering([1, 2, 3, 4], fragments),
            "NR": covering([1, 2, 4, 8], fragments),
        },
        rules=[
            "STEPS * NR <= MOST_FRAGMENTS",
            "WARPS_M * WARPS_N <= 8",
            "(WARPS_N - 1) * NR < FRAGMENTS",  # otherwise a warp has no channels
            "(WARPS_M - 1) * 16 < TILE_H * TILE_W",  # or no pixels
        ],
        sizes={"STEPS": _steps(p), "FRAGMENTS": fragments, "MOST_FRAGMENTS": tiles.MOST_FRAGMENTS},
    )


def _default(p: Convolution, device: Device) -> Config:
    sets = ceil_div(p.out_channels, 8 * _DEFAULT_FRAGMENTS)
    across = 3 if sets % 3 == 0 else min(2, sets)

    # Few weights leave a compute unit the registers for larger work-groups.
    warps, pixels = (8, 784) if _steps(p) <= 4 else (4, 448)
    tile = tiles.default_tile(p, device, ceil_div(sets, across), pixels, widest=128)
    strips = ceil_div(tile["TILE_H"] * tile["TILE_W"], tiles.STRIP_PIXELS)
    down = floor_power_of_two(min(warps // across, strips))
    return {**tile, "WARPS_M": down, "WARPS_N": across, "NR": _DEFAULT_FRAGMENTS}


def _plan(p: Convolution, config: Config) -> Plan:
    runs = _runs(p)
    sets = tiles.Sets(ceil_div(p.out_channels, 8 * config["NR"]), _steps(p), config["NR"])
    macros: Macros = {
        "PIXEL_HALVES": runs.pixel_halves,
        "COPIES_CHUNKS": runs.copies_chunks,
        "LEAD": runs.lead,
        "RUN_WORDS": runs.words,
        "ROW_WORDS": _row_words(p, config["TILE_W"]),
        "PITCH": _pitch(p, config["TILE_W"]),
        "VEC": 2 * math.gcd(config["NR"], 4),
    }
    return tiles.plan(p, "few_channels", config, sets, macros, _local_bytes(p, config))


def _cost(p: Convolution, device: Device) -> float:
    pixels = p.batch * math.prod(p.output)
    return 2 * pixels * round_up(p.out_channels, 8) * _steps(p) * tiles.STEP_HALVES / _SPEED


KERNEL = Kernel(
    name="few_channels",
    requires=("mma",),
    supports=_supports,
    space=_space,
    default=_default,
    plan=_plan,
    small=convolution.small,
    cost=_cost,
    advantage="it packs the input's few channels with the taps for the matrix units",
)
