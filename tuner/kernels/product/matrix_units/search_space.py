"""The space of a product on matrix units, and its most promising configs. matrix_units.cl explains the parameters."""

import functools
from typing import NamedTuple

import numpy as np

from tuner.core import Array, Config, Device, Space, ceil_div
from tuner.core.crossing import CrossedSpace
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.product.matrix_units import estimate
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES, tiling_of

# The default sampler passes over configs whose estimate is more than this many times the best one.
_PROMISING = 1.3
# A product needs this many sums for each tile that a work-group repeats, or too few work-groups would be left.
_SUMS_PER_REPEAT = 1 << 19

_RULES = (
    "2 <= WARPS_M * WARPS_N <= 16",
    # The sums must fit in registers, and so must two steps of a swapped B.
    "MR * NR <= 32",
    "(4 * MR * NR + 32 + 8 * (MR if SWAPPED else 1)) * (WARPS_M * WARPS_N + COPIERS) <= 2048",
    "STAGES > 2 or not OVERLAP",  # at least one slab must be on its way
    "SPLIT == 1 or not PATCH",
    "REPEATS == 1 or COPIERS and SPLIT == 1",  # only copiers are free while the sums are stored
    # A patch has two slots, and the ring may not run so far ahead that it needs a third.
    "not PATCH or STAGES <= TAPS + 1 or DEPTH_BYTES <= 2 * KB",
    # A B that runs along N is copied in whole squares.
    "TRANSPOSED or (MR * WARPS_M % 2 if SWAPPED else 16 * NR % KB) == 0",
    # Otherwise half of each tile is idle.
    "WARPS_N == 1 or 8 * NR * WARPS_N < 2 * N",
    "MR == 1 or 16 * MR * WARPS_M < 2 * M",
)
# The parameters that the rules tie together most: the tile, the slab, the ring, the copiers, and the work's parts.
_GROUPS = (
    ("WARPS_M", "WARPS_N", "MR", "NR"),
    ("KB",),
    ("STAGES", "OVERLAP"),
    ("COPIERS",),
    ("PATCH", "SPLIT", "REPEATS"),
)


class _Estimated(NamedTuple):
    """The config with the least estimate, and which of all the `configs` have one that is near it."""

    config: Config
    configs: CrossedSpace
    is_promising: Array


@functools.lru_cache(maxsize=16)
def space(lowered: LoweredToUnits, instructions: Instructions) -> Space:
    product = lowered.product
    is_wgmma = instructions == "wgmma"
    k_bytes = product.k * lowered.operand.nbytes
    # The instructions' rows and columns.
    m, n = (product.n, product.most_m) if lowered.is_swapped else (product.most_m, product.n)

    most_splits = min(16, max(1, k_bytes // 512)) if product.is_small else 1
    most_repeats = product.most_m * product.n * lowered.phases // _SUMS_PER_REPEAT if is_wgmma else 1
    # mma has no copiers, and has finished a slab when it returns, so it has nothing to overlap.
    parameters = {
        "WARPS_M": covering([4, 8, 12, 16] if is_wgmma else [1, 2, 4, 8], max(2, ceil_div(m, 16))),
        "WARPS_N": covering([1, 2] if is_wgmma else [1, 2, 4], ceil_div(n, 16)),
        "MR": powers_of_two(4, ceil_div(m, 64 if is_wgmma else 16)),
        "NR": covering([1, 2, 4, 6, 8, 12, 16, 24, 32] if is_wgmma else [2, 4, 6, 8], ceil_div(n, 8)),
        "KB": [128] if lowered.is_swapped else covering([64, 128], k_bytes),
        # The slots in the ring of slabs, as CUDA's libraries call them. Neither `blocked`'s STAGED nor a plan's stages.
        "STAGES": covering([2, 3, 4, 5, 6, 8], max(3, ceil_div(k_bytes, 64) + 1)),
        "OVERLAP": [0, 1] if is_wgmma else [0],
        "COPIERS": [0, 4] if is_wgmma else [0],
        # Whether a tile's input is copied once for all its taps. Here it is a flag; the macro of this name counts rows.
        "PATCH": [0, 1] if lowered.patch else [0],
        "SPLIT": powers_of_two(most_splits),
        "REPEATS": [repeats for repeats in (1, 2, 3, 4, 5, 6, 7, 8, 12) if repeats <= max(1, most_repeats)],
    }
    sizes = {
        "M": m,
        "N": n,
        "TAPS": lowered.taps,
        "DEPTH_BYTES": lowered.depth_bytes,
        "TRANSPOSED": product.is_b_transposed,
        "SWAPPED": lowered.is_swapped,
    }
    return Space(parameters, _RULES, sizes)


def default(lowered: LoweredToUnits, instructions: Instructions, device: Device) -> Config:
    return _best(lowered, instructions, device).config


def suits(lowered: LoweredToUnits, instructions: Instructions, config: Config, device: Device) -> bool:
    """Say whether a legal config's estimate is near the best one."""
    best = _best(lowered, instructions, device)
    return bool(best.is_promising[best.configs.index(config)])


@functools.lru_cache(maxsize=16)
def _best(lowered: LoweredToUnits, instructions: Instructions, device: Device) -> _Estimated:
    """Return the config with the least estimate, of those that fit in local memory; an empty one where none does."""
    most_bytes = WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
    configs = CrossedSpace(space(lowered, instructions), _GROUPS)
    tilings = tiling_of(lowered, configs.values)
    cycles = estimate.cycles(lowered, instructions, configs.values, tilings, device)
    least, config = configs.least(np.where(tilings.memory.size <= most_bytes, cycles, np.inf))
    return _Estimated(config, configs, np.broadcast_to(cycles <= _PROMISING * least, configs.shape))
