"""Rough estimates of a product's time on matrix units. They only order configs and kernels.

The constants are fitted together to an H200's times, so none is a measurement by itself.
A config's values may be arrays, and its estimate is then one too.
"""

from typing import Any

from tuner.core import PREPARE, Config, Device, ceil_div, round_up
from tuner.core.device import BYTE_FLOPS
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.either_way import gcd, maximum, minimum, smooth_maximum, where
from tuner.kernels.product.matrix_units.tiling import Tiling

# Latencies, in cycles.
_SECOND_LAUNCH_CYCLES = 17000  # of a second launch, whose cost to the host counts too
_START_CYCLES = 1890  # of a work-group's start
_MAPS_CYCLES = 1260  # of writing its tensor maps
_TILE_CYCLES = 55.4  # of a tile's start
_PATCH_ROW_CYCLES = 2.51  # of each row of its patch
_EARLY_CYCLES = 750  # of addends that a work-group's later tiles read first
_COPY_CYCLES = 1720  # of a slab's copy
_LOOP_CYCLES = 133  # of a turn of the loop over the slabs
_NO_COPIERS_CYCLES = 328  # of a slab, where the warps that multiply must copy too
_NO_OVERLAP_CYCLES = 209  # of a slab, where its sums must end before the next ones begin
_BIAS_CYCLES = 206  # of a bias that is read as the sums leave
_RESIDUAL_CYCLES = 202  # of a residual that is, for each pass
_FRAGMENT_CYCLES = 11.9  # of each fragment that a warp stores
_JOIN_CYCLES = 2310  # of joining the slices of K

# Cycles for which a compute unit is occupied.
_GROUP_CYCLES = 241  # by each work-group
_SLAB_CYCLES = 34.5  # by each slab
_CODES_CYCLES = 0.901  # by each column of a slab of 4-bit codes, which are widened
_RUN_CYCLES = 0.476  # by each run of neighbouring outputs that is stored

# A compute unit's rates, for each cycle.
_PRODUCT_BYTES = 6950  # sums × bytes of K, with wgmma
_LOCAL_BYTES = 200  # read from and written to local memory, by wgmma and the copies
_MMA_LOCAL_BYTES = 170  # the same, with mma
_CHUNK_BYTES = 177  # copied in chunks
_BOX_BYTES = 171  # copied in boxes
_ISSUED_BYTES = 1060  # of chunks, whose instructions keep the others waiting
_GATHERED_BYTES = 154  # of a convolution's input, which take more instructions
_STORED_BYTES = 33.7  # of C, through passes
_TRAY_BYTES = 41.1  # of C, through trays
_SWAPPED_BYTES = 98.1  # of C, straight from the registers
_RESIDUAL_BYTES = 75.9  # of a residual
_JOINED_BYTES = 45.3  # of the slices' parts
_SMOOTH_OUTPUTS = 14.1  # through an activation such as gelu
_REQUANTIZED_OUTPUTS = 4.6  # rounded to 8 bits
_MEMORY_BYTES = 25.8  # of its share of the device's memory

# How many times longer things take.
_MMA_SLOWNESS = 1.72  # products, by mma
_ONE_TEAM_SLOWNESS = 1.25  # swapped products, with no other team to fill their pauses
_HALF_LINES_SLOWNESS = 3.09  # copies, in halves of the cache's lines
_RAGGED_SLOWNESS = 1.57  # gathering, where a slab's rows straddle taps
_TRAYS_SLOWNESS = 1.07  # all work, with trays that no residual needs
_RESIDUAL_TRAYS_SLOWNESS = 1.05  # with trays for a residual
_FLIPPED_SLOWNESS = 1.04  # with a flipped tile
_PATCH_SLOWNESS = 1.07  # with a patch
_CREWS_SLOWNESS = 1.02  # with crews
_MANY_WARPS_SLOWNESS = 1.02  # with more than two teams
_FLIPPED_MEMORY_SLOWNESS = 1.2  # memory, with a flipped tile's short rows
_CREWS_MEMORY_SLOWNESS = 1.06  # memory, with crews
_REPEATS_SLOWNESS = 1.36  # memory, where there is a residual and work-groups repeat
_PASSES_SLOWNESS = 1.12  # memory, where a residual does not come through trays

# How much the storing counts beside the slabs, without crews and with them.
_STORING_WEIGHT = 1.78
_CREWS_STORING_WEIGHT = 1.33
# How well things overlap, as smooth_maximum takes it: the parts of a slab, work and waits, and all of those and memory.
_SLAB_SHARPNESS = 6
_WORK_SHARPNESS = 4
_MEMORY_SHARPNESS = 1.6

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
    """Estimate a launch's cycles, from its work-groups' throughput, from their waits, and from the memory's rate."""
    tile = tiling.tile
    all_groups = tile.groups * lowered.product.count // lowered.phases * config["SPLIT"]
    groups = ceil_div(all_groups, device.compute_units)
    slab, slab_with_waits = _slab_cycles(lowered, instructions, config, tiling)
    storing, storing_with_waits = _storing_cycles(lowered, config, tiling)

    # Throughput: the unit is never idle.
    weighted_storing = storing * where(config["CREWS"] > 1, _CREWS_STORING_WEIGHT, _STORING_WEIGHT)
    busy = groups * (_GROUP_CYCLES + config["REPEATS"] * (tiling.ring.slabs * slab + weighted_storing))

    # Latency: waves of work-groups, each as long as one takes alone. One crew stores while the other multiplies.
    multiplying = _TILE_CYCLES + _PATCH_ROW_CYCLES * tile.patch_rows + tiling.ring.slabs * slab_with_waits
    whole_tile = multiplying + storing_with_waits
    late_addends = where(tiling.passes.has_early_addends, _EARLY_CYCLES, 0)
    next_tile = where(config["CREWS"] > 1, maximum(multiplying, whole_tile / 2), whole_tile + late_addends)
    alone = _START_CYCLES + _MAPS_CYCLES * config["TENSOR_MAPS"] + whole_tile + (config["REPEATS"] - 1) * next_tile
    waves = ceil_div(groups, _resident_groups(config, tiling))

    joining = _JOIN_CYCLES + 4 * tile.m * tile.n * config["SPLIT"] / _JOINED_BYTES
    adding_slices = where(tiling.passes.joins, joining, where(config["SPLIT"] > 1, _SECOND_LAUNCH_CYCLES, 0))
    working = smooth_maximum(busy, waves * alone, sharpness=_WORK_SHARPNESS)
    working = working * _slowness(lowered, config)
    return smooth_maximum(working, _memory_cycles(lowered, config, device), sharpness=_MEMORY_SHARPNESS) + adding_slices


def _slowness(lowered: LoweredToUnits, config: Config) -> Any:
    """Return what some choices were measured to cost beyond all that is modelled."""
    trays = _RESIDUAL_TRAYS_SLOWNESS if lowered.has_residual else _TRAYS_SLOWNESS
    slowness = where(config["FLIPPED"], _FLIPPED_SLOWNESS, where(config["TRAYS"], trays, 1))
    slowness = slowness * where(config["PATCH"], _PATCH_SLOWNESS, 1) * where(config["CREWS"] > 1, _CREWS_SLOWNESS, 1)
    return slowness * where(config["WARPS_M"] * config["WARPS_N"] > 8, _MANY_WARPS_SLOWNESS, 1)


def _memory_cycles(lowered: LoweredToUnits, config: Config, device: Device) -> Any:
    """Estimate the time to move each tensor once."""
    cycles = lowered.moved_bytes / (device.compute_units * _MEMORY_BYTES)
    cycles = cycles * where(config["FLIPPED"], _FLIPPED_MEMORY_SLOWNESS, 1)
    cycles = cycles * where(config["CREWS"] > 1, _CREWS_MEMORY_SLOWNESS, 1)
    if not lowered.has_residual:
        return cycles
    return cycles * where(config["REPEATS"] > 1, _REPEATS_SLOWNESS, 1) * where(config["TRAYS"], 1, _PASSES_SLOWNESS)


def _slab_cycles(
    lowered: LoweredToUnits, instructions: Instructions, config: Config, tiling: Tiling
) -> tuple[Any, Any]:
    """Estimate one slab's cycles: those for which it occupies the compute unit, and those with its waits."""
    is_wgmma = instructions == "wgmma"
    tile = tiling.tile
    warps = config["WARPS_M"] * config["WARPS_N"]
    summed_bytes = minimum(config["KB"], round_up(lowered.depth_bytes * lowered.taps, 32))

    # A compute unit has four matrix units, and fewer warps leave some idle.
    multiplying = tile.m * tile.n * summed_bytes / _PRODUCT_BYTES * (1 if is_wgmma else _MMA_SLOWNESS)
    multiplying = multiplying * maximum(1, 4 / warps)
    if lowered.is_swapped and is_wgmma:
        multiplying = multiplying * where(warps == 4, _ONE_TEAM_SLOWNESS, 1)
    if lowered.codes:
        multiplying = multiplying + _CODES_CYCLES * tile.n

    # A patch is copied once for all its taps.
    a_bytes = summed_bytes * where(tile.patch_rows, tile.patch_rows / lowered.taps, tile.m)
    b_bytes = lowered.column_bytes(summed_bytes) * tile.n
    box_bytes = config["TENSOR_MAPS"] * (b_bytes + (a_bytes if lowered.is_a_a_matrix else 0))
    chunk_bytes = a_bytes + b_bytes - box_bytes
    copying = chunk_bytes / _CHUNK_BYTES + box_bytes / _BOX_BYTES
    row_bytes = lowered.depth_bytes * where(config["PATCH"], 1, lowered.taps)
    copying = copying * where((config["KB"] == 64) & (row_bytes > 64), _HALF_LINES_SLOWNESS, 1)
    issuing = chunk_bytes / _ISSUED_BYTES
    if not lowered.is_a_a_matrix:
        issuing = issuing + a_bytes / _GATHERED_BYTES * (_RAGGED_SLOWNESS if lowered.depth_bytes % 64 else 1)

    # With wgmma, four warps share each read of the second operand.
    read_rows = config["MR"] * (16 + 2 * config["NR"]) if is_wgmma else 16 * config["MR"] + 8 * config["NR"]
    moving = (summed_bytes * warps * read_rows + a_bytes + b_bytes) / (_LOCAL_BYTES if is_wgmma else _MMA_LOCAL_BYTES)
    busy = smooth_maximum(multiplying, copying, moving, sharpness=_SLAB_SHARPNESS) + issuing + _SLAB_CYCLES

    pauses = where(config["COPIERS"], 0, _NO_COPIERS_CYCLES) + where(config["OVERLAP"], 0, _NO_OVERLAP_CYCLES)
    slabs_ahead = config["STAGES"] - config["OVERLAP"] - where(tiling.ring.has_signals, 0.5, 1)
    latency = _COPY_CYCLES / slabs_ahead * (tiling.ring.slabs * config["REPEATS"] > slabs_ahead)
    return busy, smooth_maximum(busy + pauses, latency, _LOOP_CYCLES, sharpness=_SLAB_SHARPNESS)


def _storing_cycles(lowered: LoweredToUnits, config: Config, tiling: Tiling) -> tuple[Any, Any]:
    """Estimate the cycles of a tile's way out, likewise."""
    outputs = tiling.tile.m * tiling.tile.n
    has_whole_sums = (config["SPLIT"] == 1) | tiling.passes.joins
    rate = _SWAPPED_BYTES if lowered.is_swapped else where(config["TRAYS"], _TRAY_BYTES, _STORED_BYTES)
    busy = outputs * where(has_whole_sums, lowered.c_bytes, 4) / rate
    tray_columns = where(config["FLIPPED"], 64 * config["MR"], 8 * config["NR"])
    busy = busy + _RUN_CYCLES * outputs / gcd(64, where(config["TRAYS"], tray_columns, tiling.passes.columns))
    if lowered.has_residual:
        busy = busy + outputs * lowered.c_bytes / _RESIDUAL_BYTES
    if lowered.has_smooth_activation:
        busy = busy + outputs / _SMOOTH_OUTPUTS
    if lowered.is_integer:
        busy = busy + outputs / _REQUANTIZED_OUTPUTS

    waits = 0
    if lowered.has_residual:
        waits = _RESIDUAL_CYCLES * config["MR"] * 8 * config["NR"] / tiling.passes.columns
    elif lowered.has_addends:
        waits = _BIAS_CYCLES
    are_addends_ready = tiling.passes.has_early_addends | (config["TRAYS"] > 0)
    return busy, busy + _FRAGMENT_CYCLES * config["MR"] * config["NR"] + where(are_addends_ready, 0, waits)


def _resident_groups(config: Config, tiling: Tiling) -> Any:
    """Return how many work-groups a compute unit can hold at once."""
    registers = 32 * tiling.warps * (4 * config["MR"] * config["NR"] + _ITEM_EXTRA_REGISTERS)
    by_memory = _UNIT_LOCAL_BYTES // (tiling.memory.size + _GROUP_EXTRA_BYTES)
    return maximum(1, minimum(by_memory, _UNIT_REGISTERS // registers))
