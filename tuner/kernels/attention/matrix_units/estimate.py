"""Rough estimates of attention's time on matrix units. They only order configs and kernels.

The constants that are marked as fitted minimise the relative error over configs that were timed on an H200. The others
come from its published rates. A config's values may be arrays, and its estimate is then one too.
"""

from typing import Any

from tuner.core import Config, Device, ceil_div, round_up
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.attention.matrix_units import tiling
from tuner.kernels.product.matrix_units.definition import Instructions
from tuner.kernels.product.matrix_units.either_way import maximum, minimum, smooth_maximum, where

# How many times as fast as the portable design each family of instructions is taken to be.
_SPEED = {"wgmma": 16, "mma": 10}

# Latencies, in cycles. All are fitted but _COPY_CYCLES, which the times hardly settle: it is about a cache hit's.
_START_CYCLES = 78  # of a work-group's start and its first copies
_SIGNALS_CYCLES = 2400  # that copiers add to it
_SLOT_CYCLES = 220  # that each slot of the rings adds to it
_TILE_CYCLES = 840  # of filling and draining a tile's pipeline, and of its stores
_COPY_CYCLES = 300  # of a block's copy from the L2 cache
_FETCH_CYCLES = 810  # of one from global memory, where no other tile reads the same keys
_STEP_CYCLES = 67  # of a step's waits, and of the exchanges between its lanes
_LAUNCH_CYCLES = 13000  # of a second launch that joins the parts
_ARRIVAL_CYCLES = 2400  # of a work-group's counting itself in, under JOIN
_BATCH_CYCLES = 1000  # of each batch of parts that the last one then reads

# The cycles for which a warp keeps its quarter of a compute unit busy. All but the masks' are fitted.
_SCORE_CYCLES = 11  # for each of a lane's scores, which the rate of exp2 bounds
_MASK_CYCLES = {"none": 0, "keys": 1, "full": 8}  # likewise, for a mask
_BOOKKEEPING_CYCLES = 55  # for each step's signals, addresses and peaks
_CHUNK_CYCLES = 2.6  # for each copy that a lane issues

# A compute unit's rates, for each cycle. The last three are fitted.
_WARP_PRODUCTS = 512  # multiply-adds of one of its four matrix units, with wgmma
_LOCAL_BYTES = 128  # read from local memory
_MMA_SLOWNESS = 2.4  # how many times longer mma takes
_COPIED_BYTES = 37  # copied from the L2 cache
_MEMORY_BYTES = 19  # its share of what comes from global memory

# What a compute unit holds, and what a work-group takes of that beyond its map.
_UNIT_LOCAL_BYTES = 228 << 10
_GROUP_EXTRA_BYTES = 1024
# The share of their time that teams with LOOKAHEAD lose where they take no turns. It is fitted.
_UNORDERED_LOSS = 0.093
# The parts in a batch, as in joining.cl.
_BATCH_PARTS = 16


def cost_in_flops(p: Attention, instructions: Instructions) -> float:
    return flops(p) / _SPEED[instructions]


def cycles(p: Attention, instructions: Instructions, config: Config, device: Device) -> Any:
    """Estimate a compute unit's cycles, from its work-groups' throughput and from their waits."""
    tile_rows = tiling.WARP_ROWS * config["WARPS"]
    tiles = p.batch * p.kv_heads * ceil_div(p.rows, tile_rows)
    all_groups = ceil_div(tiles, config["REPEATS"]) * config["SPLIT"]
    repeats = minimum(tiles, config["REPEATS"])
    groups = ceil_div(all_groups, device.compute_units)
    resident = minimum(groups, _resident_groups(p, config))

    # Under `causal`, the average tile sees the keys before the queries' own, and half of those.
    keys = p.keys - min(p.queries, p.keys) // 2 + tile_rows // (2 * p.group) if p.causal else p.keys
    blocks = ceil_div(ceil_div(minimum(keys, p.keys), config["BLOCK_KEYS"]), config["SPLIT"])
    shared, alone = _step_cycles(p, instructions, config)
    starting = _START_CYCLES + where(config["COPIERS"], _SIGNALS_CYCLES, 0) + _SLOT_CYCLES * config["STAGES"]

    def wave_cycles(together: Any) -> Any:
        step = smooth_maximum(together * shared, alone)
        return starting + repeats * (_TILE_CYCLES + blocks * step)

    # The last wave may have fewer work-groups.
    full_waves = (groups - 1) // resident
    computing = full_waves * wave_cycles(resident) + wave_cycles(groups - full_waves * resident)
    moving = sum(buffer.nbytes for buffer in p.buffers) / (device.compute_units * _MEMORY_BYTES)
    return smooth_maximum(computing, moving) + _join_cycles(p, config)


def _join_cycles(p: Attention, config: Config) -> Any:
    quads = minimum(p.rows, tiling.WARP_ROWS * config["WARPS"]) * p.head_size // 4
    batches = ceil_div(quads, tiling.WARP_SIZE * config["WARPS"]) * ceil_div(config["SPLIT"], _BATCH_PARTS)
    joining = where(config["JOIN"], _ARRIVAL_CYCLES + batches * _BATCH_CYCLES, _LAUNCH_CYCLES)
    return where(config["SPLIT"] > 1, joining, 0)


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
    computing = computing * where(config["LOOKAHEAD"] > config["TURNS"], 1 + _UNORDERED_LOSS, 1)
    shared = maximum(computing, maximum(local_bytes / _LOCAL_BYTES, block_bytes / _COPIED_BYTES))

    # With LOOKAHEAD, the second product hides behind the softmax. Without copiers, all teams go through their products
    # at the same time, and then through their softmax.
    hidden = config["LOOKAHEAD"] * minimum(products / 2, softmax)
    in_step = where(config["COPIERS"], 1, maximum(1, warps / 4))
    working = in_step * (products + softmax + issuing - hidden) + _STEP_CYCLES
    slots_ahead = config["STAGES"] - 1
    copying = _FETCH_CYCLES if p.rows <= tiling.FEW_ROWS else _COPY_CYCLES
    return shared, smooth_maximum(working, copying / slots_ahead)


def _resident_groups(p: Attention, config: Config) -> Any:
    """Return how many work-groups a compute unit can hold at once."""
    registers = tiling.WARP_SIZE * tiling.all_warps(config) * round_up(tiling.needed_registers(p, config), 8)
    by_memory = _UNIT_LOCAL_BYTES // (tiling.memory_map(p, config).size + _GROUP_EXTRA_BYTES)
    return maximum(1, minimum(by_memory, tiling.UNIT_REGISTERS // registers))
