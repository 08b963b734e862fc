"""Rough estimates of attention's time on matrix units. They only order configs and kernels.

The constants come from an H100's published rates and from counts of instructions, and are not fitted to measured times.
A config's values may be arrays, and its estimate is then one too.
"""

from typing import Any

from tuner.core import Config, Device, ceil_div, round_up
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.attention.matrix_units import tiling
from tuner.kernels.product.matrix_units.definition import Instructions
from tuner.kernels.product.matrix_units.either_way import maximum, minimum, smooth_maximum, where

# How many times as fast as the portable design each family of instructions is taken to be.
_SPEED = {"wgmma": 16, "mma": 10}

# Latencies, in cycles.
_START_CYCLES = 2500  # of a work-group's start, its first copies and its last stores
_COPY_CYCLES = 1000  # of a block's copy
_STEP_CYCLES = 300  # of a step's waits, and of the exchanges between its lanes
_LAUNCH_CYCLES = 6000  # of the launch that joins the parts

# The cycles for which a warp keeps its quarter of a compute unit busy.
_SCORE_CYCLES = 8  # for each of a lane's scores, which is the rate of exp2
_MASK_CYCLES = {"none": 0, "keys": 1, "full": 8}  # likewise, for a mask
_BOOKKEEPING_CYCLES = 100  # for each step's signals, addresses and peaks
_CHUNK_CYCLES = 8  # for each copy that a lane issues

# A compute unit's rates, for each cycle.
_WARP_PRODUCTS = 512  # multiply-adds of one of its four matrix units, with wgmma
_MMA_SLOWNESS = 1.6  # how many times longer mma takes
_LOCAL_BYTES = 128  # read from local memory
_COPIED_BYTES = 40  # copied from the L2 cache

# What a compute unit holds, and what a work-group takes of that beyond its map.
_UNIT_LOCAL_BYTES = 228 << 10
_GROUP_EXTRA_BYTES = 1024
# The share of their time that teams lose where they take no turns.
_UNORDERED_LOSS = 0.03


def cost_in_flops(p: Attention, instructions: Instructions) -> float:
    return flops(p) / _SPEED[instructions]


def cycles(p: Attention, instructions: Instructions, config: Config, device: Device) -> Any:
    """Estimate a compute unit's cycles, from its work-groups' throughput and from their waits."""
    tile_rows = tiling.WARP_ROWS * config["WARPS"]
    all_groups = p.batch * p.kv_heads * ceil_div(p.rows, tile_rows) * config["SPLIT"]
    groups = ceil_div(all_groups, device.compute_units)
    resident = minimum(groups, _resident_groups(p, config))

    # Under `causal`, the average tile sees the keys before the queries' own, and half of those.
    keys = p.keys - min(p.queries, p.keys) // 2 + tile_rows // (2 * p.group) if p.causal else p.keys
    blocks = ceil_div(ceil_div(minimum(keys, p.keys), config["BLOCK_KEYS"]), config["SPLIT"])

    # Each of the resident work-groups gets through a step in this time.
    shared, alone = _step_cycles(p, instructions, config)
    step = smooth_maximum(resident * shared, alone)
    step = step * where(config["TURNS"], 1, 1 + _UNORDERED_LOSS)

    waves = ceil_div(groups, resident)
    return waves * (_START_CYCLES + blocks * step) + where(config["SPLIT"] > 1, _LAUNCH_CYCLES, 0)


def _step_cycles(p: Attention, instructions: Instructions, config: Config) -> tuple[Any, Any]:
    """Estimate a step's cycles: those for which it holds the compute unit's busiest part, and those of one warp."""
    is_wgmma = instructions == "wgmma"
    warps = config["WARPS"]
    size = tiling.padded_size(p)
    block_bytes = 2 * config["BLOCK_KEYS"] * size * tiling.HALF_BYTES

    products = 2 * tiling.WARP_ROWS * config["BLOCK_KEYS"] * size / _WARP_PRODUCTS * (1 if is_wgmma else _MMA_SLOWNESS)
    softmax = config["BLOCK_KEYS"] / 2 * (_SCORE_CYCLES + _MASK_CYCLES[p.mask]) + size / 2 + _BOOKKEEPING_CYCLES
    issuing = where(config["COPIERS"], 0, _CHUNK_CYCLES * block_bytes / (16 * tiling.WARP_SIZE * warps))

    # With wgmma, four warps share each read of K and V.
    query_bytes = where(config["Q_REGISTERS"], 0, tiling.WARP_ROWS * size * tiling.HALF_BYTES)
    local_bytes = warps * (block_bytes / (4 if is_wgmma else 1) + query_bytes) + block_bytes
    computing = warps / 4 * smooth_maximum(products, softmax + issuing)
    shared = maximum(computing, maximum(local_bytes / _LOCAL_BYTES, block_bytes / _COPIED_BYTES))

    # With LOOKAHEAD, the second product hides behind the softmax. Without copiers, all teams go through their products
    # at the same time, and then through their softmax.
    hidden = config["LOOKAHEAD"] * minimum(products / 2, softmax)
    in_step = where(config["COPIERS"], 1, maximum(1, warps / 4))
    working = in_step * (products + softmax + issuing - hidden) + _STEP_CYCLES
    slots_ahead = config["STAGES"] - 1
    return shared, smooth_maximum(working, _COPY_CYCLES / slots_ahead)


def _resident_groups(p: Attention, config: Config) -> Any:
    """Return how many work-groups a compute unit can hold at once."""
    registers = tiling.WARP_SIZE * tiling.all_warps(config) * round_up(tiling.needed_registers(p, config), 8)
    by_memory = _UNIT_LOCAL_BYTES // (tiling.memory_map(p, config).size + _GROUP_EXTRA_BYTES)
    return maximum(1, minimum(by_memory, tiling.UNIT_REGISTERS // registers))
