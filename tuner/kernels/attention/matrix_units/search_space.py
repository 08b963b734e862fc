"""The space of attention on matrix units, and its most promising configs. matrix_units.cl explains the parameters."""

import dataclasses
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
_REPEATS = (1, 2, 3, 4, 5, 6, 8, 12, 16)
# Up to so many rows, the default joins its parts in one launch.
_JOINED_ROWS = 16
# Up to so many keys, the default is one for short sequences.
_FEW_KEYS = 512
# The key heads, rows and keys of the typical problems of each kind of lengths.
_FEW_ROWS_SIZES = [(8, 1, 8192)]
_FEW_KEYS_SIZES = [(400, 256, 256), (16, 256, 256), (100, 512, 512)]
_LONG_SIZES = [(64, 4096, 4096), (50, 2048, 2048), (8, 8192, 2048)]

_RULES = (
    "not TURNS or COPIERS and LOOKAHEAD and WARPS > 4",  # only teams that go at their own pace can take turns
    "not HANDOVER or COPIERS and WARPS > 4",  # one team has all the registers that it can use
    # Without LOOKAHEAD, ptxas may put the weights in Q's registers, where both products have one shape.
    "not Q_REGISTERS or LOOKAHEAD or not WGMMA",
    "REPEATS == 1 or COPIERS and SPLIT == 1",  # only copiers are free to fetch the next tile
    "SPLIT > 1 or not JOIN",
    "SPLIT == 1 or SPLIT * BLOCK_KEYS < 2 * KEYS",  # otherwise half of the parts are empty
)
# The parameters that the rules tie together: the warps and their order, the blocks and the grid, and the ring.
_GROUPS = (
    ("WARPS", "COPIERS", "LOOKAHEAD", "TURNS", "HANDOVER", "Q_REGISTERS"),
    ("BLOCK_KEYS", "SPLIT", "JOIN", "REPEATS"),
    ("STAGES",),
)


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
        "BLOCK_KEYS": [32, 64, 80, 96, 112, 128] if is_wgmma else [16, 32, 48, 64, 128],
        "STAGES": [2, 3, 4],
        "COPIERS": [0, 4] if is_wgmma else [0],
        "Q_REGISTERS": [0, 1],
        "LOOKAHEAD": only_wgmma,
        "TURNS": only_wgmma,
        "HANDOVER": only_wgmma,
        "SPLIT": powers_of_two(max(1, most_parts)),
        "JOIN": [0, 1] if most_parts > 1 else [0],
        "REPEATS": _REPEATS if is_wgmma else [1],
    }
    return Space(parameters, _RULES, {"KEYS": p.keys, "WGMMA": is_wgmma})


@functools.lru_cache(maxsize=16)
def default(p: Attention, instructions: Instructions, device: Device) -> Config:
    """Return the best config of typical problems, so that most lengths share a build, with this one's best grid."""
    config = _typical_config(_typical(p), instructions, device)
    if not config:
        return {}

    own_space = space(p, instructions)
    joins = int(p.rows <= _JOINED_ROWS)
    grids = [{"SPLIT": 1, "JOIN": 0, "REPEATS": repeats} for repeats in own_space.parameters["REPEATS"]]
    grids += [{"SPLIT": split, "JOIN": joins, "REPEATS": 1} for split in own_space.parameters["SPLIT"] if split > 1]

    configs = [{**config, **grid} for grid in grids]
    legal = [each for each in configs if not own_space.objection(each) and _has_room(p, instructions, each, device)]
    return min(legal, key=lambda each: estimate.cycles(p, instructions, each, device), default=configs[0])


def suits(p: Attention, instructions: Instructions, config: Config, device: Device) -> bool:
    """Say whether a legal config is the default, or has an estimate near the best one."""
    estimates = _estimates(p, instructions, device)
    is_promising = estimates.cycles[estimates.configs.index(config)] <= _PROMISING * estimates.least
    return bool(is_promising) or config == default(p, instructions, device)


def _typical(p: Attention) -> tuple[Attention, ...]:
    """Return the problems that stand for all of this one's kind of lengths: few rows, few keys, or neither."""
    if p.rows <= tiling.FEW_ROWS:
        sizes = _FEW_ROWS_SIZES
    elif p.keys <= _FEW_KEYS:
        sizes = _FEW_KEYS_SIZES
    else:
        sizes = _LONG_SIZES

    alike = dataclasses.replace(p, batch=1, heads=p.group, kv_heads=1, queries=1, keys=1, causal=False, packed=False)
    return tuple(
        dataclasses.replace(alike, batch=key_heads, queries=ceil_div(rows, p.group), keys=keys)
        for key_heads, rows, keys in sizes
    )


@functools.lru_cache(maxsize=16)
def _typical_config(problems: tuple[Attention, ...], instructions: Instructions, device: Device) -> Config:
    """Return the config with the least geometric mean of some problems' estimates; an empty one where none fits."""
    first, *others = problems
    estimates = _estimates(first, instructions, device)
    values = estimates.configs.values
    product = estimates.cycles
    for other in others:
        product = product * estimate.cycles(other, instructions, values, device)

    # A handover rests on a build option, so only a trial may choose it.
    is_left_out = (values["HANDOVER"] == 1) | (values["REPEATS"] > 1)
    _, config = estimates.configs.least(np.where(is_left_out, np.inf, product))
    return config


def _has_room(p: Attention, instructions: Instructions, config: Config, device: Device) -> Any:
    """Say whether a config, or each of an array of them, fits in local memory and in registers."""
    most_bytes = WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
    has_memory = tiling.memory_map(p, config).size <= most_bytes
    return has_memory & (tiling.needed_registers(p, config) <= tiling.team_registers(config))


@functools.lru_cache(maxsize=16)
def _estimates(p: Attention, instructions: Instructions, device: Device) -> _Estimates:
    configs = CrossedSpace(space(p, instructions), _GROUPS)
    values = configs.values
    cycles = np.where(
        _has_room(p, instructions, values, device), estimate.cycles(p, instructions, values, device), np.inf
    )
    return _Estimates(configs, np.broadcast_to(cycles, configs.shape), least=configs.least(cycles)[0])
