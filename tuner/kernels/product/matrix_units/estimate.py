"""Rough estimates of a product's time on matrix units. They only order configs and kernels.

The constants are fitted to an H100's times. A config's values may be arrays, and its estimate is then one too.
"""

from typing import Any

from tuner.core import PREPARE, Config, Device, ceil_div, round_up
from tuner.core.device import BYTE_FLOPS
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.either_way import maximum, minimum, smooth_maximum, where
from tuner.kernels.product.matrix_units.tiling import Tile, Tiling

# Latencies, in cycles.
_COPY_CYCLES = 730  # of a slab's copy
_BARRIER_CYCLES = 90  # of a slab's barrier
_NO_COPIERS_CYCLES = 200  # of a slab, where the warps that multiply must copy too
_NO_OVERLAP_CYCLES = 100  # of a slab, where its sums must end before the next ones begin
_TILE_CYCLES = 270  # of a tile's start
_START_CYCLES = 2400  # of a work-group's start
_LAUNCH_CYCLES = 17000  # of a second launch

# A compute unit's rates, for each cycle.
_PRODUCT_BYTES = 8192  # sums × bytes of K, with wgmma
_MMA_SLOWNESS = 1.6  # how many times longer mma takes
_LOCAL_BYTES = {"wgmma": 260, "mma": 128}  # read from and written to local memory
_ISSUED_BYTES = 760  # of copies that are issued
_STORED_BYTES = 43  # of C

# What a compute unit holds.
_UNIT_LOCAL_BYTES = 228 << 10
_UNIT_REGISTERS = 65536
# What is taken beyond the map of local memory, by a work-group, and beyond its sums, by a work-item.
_GROUP_EXTRA_BYTES = 2048
_ITEM_EXTRA_REGISTERS = 48


def cost_in_flops(lowered: LoweredToUnits, instructions: Instructions) -> float:
    """Estimate the time as FLOPs without matrix units, at rates that rank it rightly beside Winograd."""
    product = lowered.product
    speed = (36 if instructions == "wgmma" else 18) / lowered.operand.nbytes
    flops = 2 * product.count * round_up(product.m, 64) * round_up(product.n, 32) * round_up(product.k, 32)
    rewritten_bytes = sum(write.buffer.nbytes for write in lowered.writes if write.launch.stage != PREPARE)
    return flops / speed + 3 * BYTE_FLOPS * rewritten_bytes


def cycles(lowered: LoweredToUnits, instructions: Instructions, config: Config, tiling: Tiling, device: Device) -> Any:
    """Estimate a compute unit's cycles, from its work-groups' throughput and from their waits."""
    tile = tiling.tile
    all_groups = tile.groups * lowered.product.count // lowered.phases * config["SPLIT"]
    groups = ceil_div(all_groups, device.compute_units)

    slab = _slab_cycles(lowered, instructions, config, tile)
    stored_bytes = where(config["SPLIT"] == 1, 2 if lowered.c_bytes == 2 else 4, 4)
    storing = tile.m * tile.n * stored_bytes / _STORED_BYTES

    # Throughput: the unit is never idle, and half of the storing hides behind other work-groups.
    busy = groups * config["REPEATS"] * (tiling.ring.slabs * slab + storing / 2)

    # Latency: waves of work-groups, each as long as one work-group takes alone.
    pauses = where(config["COPIERS"], 0, _NO_COPIERS_CYCLES) + where(config["OVERLAP"], 0, _NO_OVERLAP_CYCLES)
    slabs_ahead = config["STAGES"] - 1 - config["OVERLAP"]
    slab_with_waits = smooth_maximum(slab + pauses, _COPY_CYCLES / slabs_ahead)
    alone = _START_CYCLES + config["REPEATS"] * (_TILE_CYCLES + tiling.ring.slabs * slab_with_waits + storing)
    waves = ceil_div(groups, _resident_groups(config, tiling))

    return smooth_maximum(busy, waves * alone) + where(config["SPLIT"] > 1, _LAUNCH_CYCLES, 0)


def _slab_cycles(lowered: LoweredToUnits, instructions: Instructions, config: Config, tile: Tile) -> Any:
    """Estimate one slab's cycles, which are bound by the matrix units or by local memory."""
    is_wgmma = instructions == "wgmma"
    warps = config["WARPS_M"] * config["WARPS_N"]

    # A compute unit has four matrix units, and fewer warps leave some idle.
    multiplying = tile.m * tile.n * config["KB"] / _PRODUCT_BYTES * (1 if is_wgmma else _MMA_SLOWNESS)
    multiplying *= maximum(1, 4 / warps)

    # A patch is copied once for all its taps. With wgmma, four warps share each read of B.
    copied_a_rows = where(tile.patch_rows, tile.patch_rows / lowered.taps, tile.m)
    copied_bytes = lowered.column_bytes(config["KB"]) * tile.n + config["KB"] * copied_a_rows
    read_rows = config["MR"] * (16 + 2 * config["NR"]) if is_wgmma else 16 * config["MR"] + 8 * config["NR"]
    read_bytes = config["KB"] * warps * read_rows
    moving = (read_bytes + copied_bytes) / _LOCAL_BYTES[instructions]

    return maximum(multiplying, moving) + _BARRIER_CYCLES + copied_bytes / _ISSUED_BYTES


def _resident_groups(config: Config, tiling: Tiling) -> Any:
    """Return how many work-groups a compute unit can hold at once."""
    registers = 32 * tiling.warps * (4 * config["MR"] * config["NR"] + _ITEM_EXTRA_REGISTERS)
    by_memory = _UNIT_LOCAL_BYTES // (tiling.memory.size + _GROUP_EXTRA_BYTES)
    return maximum(1, minimum(by_memory, _UNIT_REGISTERS // registers))
