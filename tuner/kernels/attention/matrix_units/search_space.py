"""The space of attention on matrix units, and its most promising configs. matrix_units.cl explains the parameters."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Config, Device, Space, ceil_div
from tuner.core.crossing import CrossedSpace
from tuner.kernels.attention.definition import Attention
from tuner.kernels.attention.matrix_units import estimate, tiling
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.product.matrix_units.definition import Instructions
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES

# The default sampler passes over configs whose estimate is more than this many times the best one.
_PROMISING = 1.35
# The keys are divided only into parts of at least so many, and only until there are so many tiles of 64 rows.
_LEAST_PART_KEYS = 64
_MOST_SPLIT_TILES = 1024
_MOST_PARTS = 64

_RULES = (
    "not TURNS or COPIERS and LOOKAHEAD and WARPS > 4",  # only teams that go at their own pace can take turns
    "not HANDOVER or COPIERS and WARPS > 4",  # one team has all the registers that it can use
    "SPLIT == 1 or SPLIT * BLOCK_KEYS < 2 * KEYS",  # otherwise half of the parts are empty
)
# The parameters that the rules tie together: the warps and their order, the blocks, and the other two.
_GROUPS = (("WARPS", "COPIERS", "LOOKAHEAD", "TURNS", "HANDOVER"), ("BLOCK_KEYS", "SPLIT"), ("STAGES", "Q_REGISTERS"))


class _Estimated(NamedTuple):
    """The default config, and which of all the `configs` have an estimate that is near the least."""

    config: Config
    configs: CrossedSpace
    is_promising: Array


@functools.lru_cache(maxsize=16)
def space(p: Attention, instructions: Instructions) -> Space:
    is_wgmma = instructions == "wgmma"
    only_wgmma = [0, 1] if is_wgmma else [0]
    tiles = p.batch * p.kv_heads * ceil_div(p.rows, 64)
    most_parts = min(_MOST_PARTS, p.keys // _LEAST_PART_KEYS, _MOST_SPLIT_TILES // tiles)

    parameters = {
        # Warps without rows still share the copying, so mma may always have four.
        "WARPS": covering([4, 8, 12, 16] if is_wgmma else [1, 2, 4, 8], max(4, ceil_div(p.rows, tiling.WARP_ROWS))),
        "BLOCK_KEYS": covering([32, 64, 96, 112, 128] if is_wgmma else [16, 32, 48, 64, 128], p.keys),
        "STAGES": [2, 3, 4],
        "COPIERS": [0, 4] if is_wgmma else [0],
        "Q_REGISTERS": [0, 1],
        "LOOKAHEAD": only_wgmma,
        "TURNS": only_wgmma,
        "HANDOVER": only_wgmma,
        "SPLIT": powers_of_two(max(1, most_parts)),
    }
    return Space(parameters, _RULES, {"KEYS": p.keys})


def default(p: Attention, instructions: Instructions, device: Device) -> Config:
    return _best(p, instructions, device).config


def suits(p: Attention, instructions: Instructions, config: Config, device: Device) -> bool:
    """Say whether a legal config's estimate is near the best one."""
    best = _best(p, instructions, device)
    return bool(best.is_promising[best.configs.index(config)])


@functools.lru_cache(maxsize=16)
def _best(p: Attention, instructions: Instructions, device: Device) -> _Estimated:
    configs = CrossedSpace(space(p, instructions), _GROUPS)
    values = configs.values
    most_bytes = WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
    fits = (tiling.memory_map(p, values).size <= most_bytes) & _has_its_registers(p, values)
    cycles = np.where(fits, estimate.cycles(p, instructions, values, device), np.inf)

    # A handover rests on a build option, so only a trial may choose it.
    least, config = configs.least(np.where(values["HANDOVER"], np.inf, cycles))
    return _Estimated(config, configs, np.broadcast_to(cycles <= _PROMISING * least, configs.shape))


def _has_its_registers(p: Attention, config: Config) -> Any:
    return tiling.needed_registers(p, config) <= tiling.team_registers(config)
