"""The space of attention on matrix units, and its most promising configs. matrix_units.cl explains the parameters."""

import dataclasses
import functools
from typing import NamedTuple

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
# Up to so many keys, the default is one for short sequences.
_FEW_KEYS = 512

_RULES = (
    "not TURNS or COPIERS and LOOKAHEAD and WARPS > 4",  # only teams that go at their own pace can take turns
    "not HANDOVER or COPIERS and WARPS > 4",  # one team has all the registers that it can use
    # Without LOOKAHEAD, ptxas may put the weights in Q's registers, where both products have one shape.
    "not Q_REGISTERS or LOOKAHEAD or not WGMMA",
    "SPLIT == 1 or SPLIT * BLOCK_KEYS < 2 * KEYS",  # otherwise half of the parts are empty
)
# The parameters that the rules tie together: the warps and their order, the blocks, and the ring.
_GROUPS = (("WARPS", "COPIERS", "LOOKAHEAD", "TURNS", "HANDOVER", "Q_REGISTERS"), ("BLOCK_KEYS", "SPLIT"), ("STAGES",))


class _Estimates(NamedTuple):
    """The cycles of all the `configs`, which are infinite where one does not fit, and the least of those."""

    configs: CrossedSpace
    cycles: Array
    least: float


@functools.lru_cache(maxsize=16)
def space(p: Attention, instructions: Instructions) -> Space:
    is_wgmma = instructions == "wgmma"
    only_wgmma = [0, 1] if is_wgmma else [0]
    warps = [4, 8, 12, 16] if is_wgmma else [1, 2, 4, 8]
    tiles = p.batch * p.kv_heads * ceil_div(p.rows, tiling.FEW_ROWS)
    most_parts = min(_MOST_PARTS, p.keys // _LEAST_PART_KEYS, _MOST_SPLIT_TILES // tiles)

    parameters = {
        "WARPS": covering(warps, 4) if p.rows <= tiling.FEW_ROWS else warps,
        "BLOCK_KEYS": [32, 64, 96, 112, 128] if is_wgmma else [16, 32, 48, 64, 128],
        "STAGES": [2, 3, 4],
        "COPIERS": [0, 4] if is_wgmma else [0],
        "Q_REGISTERS": [0, 1],
        "LOOKAHEAD": only_wgmma,
        "TURNS": only_wgmma,
        "HANDOVER": only_wgmma,
        "SPLIT": powers_of_two(max(1, most_parts)),
    }
    return Space(parameters, _RULES, {"KEYS": p.keys, "WGMMA": is_wgmma})


@functools.lru_cache(maxsize=16)
def default(p: Attention, instructions: Instructions, device: Device) -> Config:
    """Return the best config of a typical problem, so that most lengths share a build, with this one's best SPLIT."""
    typical = _estimates(_typical(p), instructions, device)
    # A handover rests on a build option, so only a trial may choose it.
    _, config = typical.configs.least(np.where(typical.configs.values["HANDOVER"], np.inf, typical.cycles))
    if not config:
        return {}

    splits = space(p, instructions).parameters["SPLIT"]
    return min(
        (config | {"SPLIT": split} for split in splits if split == 1 or split * config["BLOCK_KEYS"] < 2 * p.keys),
        key=lambda each: estimate.cycles(p, instructions, each, device),
    )


def suits(p: Attention, instructions: Instructions, config: Config, device: Device) -> bool:
    """Say whether a legal config is the default, or has an estimate near the best one."""
    estimates = _estimates(p, instructions, device)
    is_promising = estimates.cycles[estimates.configs.index(config)] <= _PROMISING * estimates.least
    return bool(is_promising) or config == default(p, instructions, device)


def _typical(p: Attention) -> Attention:
    """Return the problem that stands for all of this one's kind of lengths: few rows, few keys, or neither."""
    if p.rows <= tiling.FEW_ROWS:
        key_heads, rows, keys = 8, 1, 4096
    elif p.keys <= _FEW_KEYS:
        key_heads, rows, keys = 96, 256, 256
    else:
        key_heads, rows, keys = 64, 4096, 4096
    queries = ceil_div(rows, p.group)
    return dataclasses.replace(
        p, batch=key_heads, queries=queries, keys=keys, heads=p.group, kv_heads=1, causal=False, packed=False
    )


@functools.lru_cache(maxsize=16)
def _estimates(p: Attention, instructions: Instructions, device: Device) -> _Estimates:
    configs = CrossedSpace(space(p, instructions), _GROUPS)
    values = configs.values
    most_bytes = WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
    has_memory = tiling.memory_map(p, values).size <= most_bytes
    has_registers = tiling.needed_registers(p, values) <= tiling.team_registers(values)

    cycles = np.where(has_memory & has_registers, estimate.cycles(p, instructions, values, device), np.inf)
    return _Estimates(configs, np.broadcast_to(cycles, configs.shape), least=configs.least(cycles)[0])
