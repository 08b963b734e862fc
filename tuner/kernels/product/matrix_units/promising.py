"""The default config of a product on matrix units, and the configs that are worth a trial, by their estimates.

A space can have 100,000 configs, which are too many to estimate for each layer of a model. So a config is taken in two
parts. Its *layout* is how it divides the work, and its *pipeline* is the ring and the repeats. Every layout is
estimated with one plain pipeline, and only the best of them with all the others.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Config, Device, Grid, ceil_div
from tuner.core.crossing import Columns, keep_legal, legal_columns
from tuner.kernels.product.matrix_units import estimate
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.search_space import space
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES, tiling_of

# The default sampler passes over configs whose estimate is more than this many times the best one.
_PROMISING = 1.3
# How many layouts are estimated with every pipeline.
_BEST_LAYOUTS = 24

# A layout's parameters, in the groups that the rules tie together most: the tile, the slab, the copiers, and the parts.
_LAYOUT_GROUPS = (
    ("WARPS_M", "WARPS_N", "MR", "NR", "CREWS", "TRAYS", "FLIPPED"),
    ("KB",),
    ("COPIERS", "TENSOR_MAPS"),
    ("PATCH", "SPLIT"),
)
_LAYOUT = [name for group in _LAYOUT_GROUPS for name in group]
_PIPELINE = ("STAGES", "OVERLAP", "REPEATS")


class _Best(NamedTuple):
    """The config with the least estimate, and that estimate."""

    config: Config
    cycles: float


def default(lowered: LoweredToUnits, instructions: Instructions, device: Device) -> Config:
    return _best(lowered, instructions, device).config


def suits(lowered: LoweredToUnits, instructions: Instructions, config: Config, device: Device) -> bool:
    """Say whether a legal config's estimate is near the best one."""
    limit = _PROMISING * _best(lowered, instructions, device).cycles
    return bool(_cycles(lowered, instructions, config, device) <= limit)


@functools.lru_cache(maxsize=16)
def _best(lowered: LoweredToUnits, instructions: Instructions, device: Device) -> _Best:
    """Find the best config that fits the device, and the first of any that tie. It is empty where none fits."""
    whole = space(lowered, instructions)
    layouts = legal_columns(whole, _LAYOUT_GROUPS)
    plain = keep_legal(whole, layouts | _plain_pipelines(lowered, instructions, layouts, device))
    rough_cycles = _cycles(lowered, instructions, plain, device)

    leaders = np.argsort(rough_cycles, kind="stable")[:_BEST_LAYOUTS]
    pipelines = legal_columns(whole, [_PIPELINE])
    configs = keep_legal(whole, {name: plain[name][leaders, None] for name in _LAYOUT} | pipelines)
    cycles = _cycles(lowered, instructions, configs, device)
    least = float(cycles.min(initial=np.inf))
    if least == np.inf:
        return _Best({}, least)

    tied = [{name: int(configs[name][place]) for name in whole.parameters} for place in np.flatnonzero(cycles == least)]
    return _Best(min(tied, key=Grid(whole).point), least)


def _plain_pipelines(lowered: LoweredToUnits, instructions: Instructions, layouts: Config, device: Device) -> Columns:
    """Return a pipeline for each layout: one wave of work-groups if it has copiers, and a ring as deep as serves it."""
    values = space(lowered, instructions).parameters
    shortest = tiling_of(lowered, {**layouts, "STAGES": 2, "OVERLAP": 0, "REPEATS": 1})
    tiles = shortest.tile.groups * (lowered.product.count // lowered.phases)
    can_repeat = (layouts["COPIERS"] > 0) & (layouts["SPLIT"] == 1)
    repeats = _at_most(values["REPEATS"], np.where(can_repeat, ceil_div(tiles, device.compute_units), 1))

    # Work-groups that do not repeat leave room for each other, unless there are too few to share a compute unit.
    b_slot_bytes = shortest.tile.n * lowered.column_bytes(layouts["KB"])
    slot_bytes = b_slot_bytes + np.where(layouts["PATCH"], 0, shortest.tile.m * layouts["KB"])
    two_slots = tiling_of(lowered, {**layouts, "STAGES": 2, "OVERLAP": 0, "REPEATS": repeats}).memory.size
    most_that_fit = 2 + (_most_bytes(instructions, device) - two_slots) // slot_bytes
    is_alone = can_repeat | (tiles * layouts["SPLIT"] <= device.compute_units)
    reuses_patches = (layouts["PATCH"] > 0) & (lowered.depth_bytes > 2 * layouts["KB"])
    most_stages = np.where(is_alone, np.where(reuses_patches, lowered.taps + 1, most_that_fit), 3)
    stages = _at_most(values["STAGES"], np.minimum(most_that_fit, most_stages))
    return {"STAGES": stages, "OVERLAP": np.where(stages > 2, max(values["OVERLAP"]), 0), "REPEATS": repeats}


def _at_most(values: Sequence[Any], limits: Array) -> Array:
    """Return the largest of a parameter's sorted values that is within each limit, or else the least."""
    return np.asarray(values)[np.maximum(0, np.searchsorted(values, limits, side="right") - 1)]


def _cycles(lowered: LoweredToUnits, instructions: Instructions, config: Config, device: Device) -> Array:
    """Estimate one config or arrays of them. One that does not fit the device takes for ever."""
    tiling = tiling_of(lowered, config)
    fits = tiling.memory.size <= _most_bytes(instructions, device)
    if "tensor_maps" not in device.features:
        fits = fits & (config["TENSOR_MAPS"] == 0)
    return np.where(fits, estimate.cycles(lowered, instructions, config, tiling, device), np.inf)


def _most_bytes(instructions: Instructions, device: Device) -> int:
    return WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
