"""How a config divides a product on matrix units: the tile, the ring of slabs, and the map of local memory.

matrix_units.cl explains the words. geometry.cl works out the same sizes, and the two must agree.

A config's values may be arrays, and each size that follows from them is then an array too.
"""

from dataclasses import dataclass

from tuner.core import Config, ceil_div, round_up
from tuner.kernels.common.geometry import Macros
from tuner.kernels.product.matrix_units.definition import LoweredToUnits
from tuner.kernels.product.matrix_units.either_way import gcd, maximum, minimum, where

# The wgmma feature is proved with this much local memory, although the driver reports 48 KiB.
WGMMA_LOCAL_BYTES = 224 << 10
# Each slot of the ring starts at a multiple of this many bytes, which is the period of the swizzle.
_SLOT_ALIGNMENT = 1024
# An 8-bit product keeps three words for each column (an offset, a scale and a zero point), of two tiles.
_COLUMN_BYTES = 24
# Each slot of the ring has two signals of 8 bytes, and the crews have two between them.
_SIGNAL_BYTES = 16
# The warp that joins the slices of K reads all their fragments. Past so many, a second launch shares that work better.
_MOST_JOINED_FRAGMENTS = 128
# The size and the alignment of a tensor map. A work-group has two.
MAP_BYTES = 128


@dataclass(frozen=True)
class Tile:
    """The m × n block of C that a work-group sums at a time.

    Attributes:
        grid_rows: The rows that the tiles cover: those of C, or of a patch's padded grid.
        patch_rows: The rows of A that a tile reads through all its taps; or 0, without a patch.
        groups: The work-groups of one product and its phases, for each slice of K.
    """

    m: int
    n: int
    grid_rows: int
    patch_rows: int
    groups: int

    @property
    def a_rows(self) -> int:
        """The rows in one of A's slots."""
        rows: int = where(self.patch_rows, self.patch_rows, self.m)
        return rows

    @property
    def macros(self) -> Macros:
        # This count takes the place of the config's PATCH, which is only a flag. Both are 0 without a patch.
        return {"GRID_ROWS": self.grid_rows, "PATCH": self.patch_rows}


@dataclass(frozen=True)
class Ring:
    """The slots in local memory through which a tile's slabs pass.

    Attributes:
        slabs: How many make up a tile's sums.
        early_a_slots: Those of A that the next tile's copies may write while this tile's sums are stored.
        has_signals: Whether copiers and multiplying warps signal each other, instead of meeting at barriers.
    """

    slabs: int
    b_slots: int
    a_slots: int
    early_a_slots: int
    has_signals: bool

    @property
    def macros(self) -> Macros:
        return {"SIGNALS": self.has_signals}


@dataclass(frozen=True)
class Passes:
    """How a warp's sums become outputs.

    Attributes:
        columns: Those that pass through local memory at a time.
        are_half: Whether they pass as finished halves.
        joins: Whether the slices of K are added up within the product's launch.
        has_early_addends: Whether the sums start from the bias and the residual, instead of from 0.
    """

    columns: int
    are_half: bool
    joins: bool
    has_early_addends: bool

    @property
    def macros(self) -> Macros:
        return {
            "PASS_N": self.columns,
            "HALF_PASSES": self.are_half,
            "JOIN": self.joins,
            "EARLY_ADDENDS": self.has_early_addends,
        }


@dataclass(frozen=True)
class MemoryMap:
    """Where things are in a work-group's local memory, in bytes.

        0               a_at                        extras_at                       size
        | B's slots     | A's slots                 | signals; or in 8 bits:        |
        |               | early ones  | the others  | columns' constants | row sums |
        |               |             |             |                    row_sums_at
        | sums ...                    | sums ...    |
          sums_at, with REPEATS = 1     sums_at, with more

    The sums on their way out reuse the ring's memory, and push the extras back where they need more than that. With
    REPEATS the next tile's first copies are already landing, so the sums start after the slots that those write.
    Trays that take a residual start after all the slots. The signals are followed by the trays' biases, at `bias_at`,
    and by the drafts of the tensor maps, at `maps_at`.
    """

    a_at: int
    sums_at: int
    extras_at: int
    row_sums_at: int
    bias_at: int
    maps_at: int
    size: int

    @property
    def macros(self) -> Macros:
        return {
            "B_BYTES": self.a_at,
            "SUMS_AT": self.sums_at,
            "SIGNALS_AT": self.extras_at,
            "COLUMNS_AT": self.extras_at,
            "ROW_SUMS_AT": self.row_sums_at,
            "BIAS_AT": self.bias_at,
            "MAPS_AT": self.maps_at,
            "LOCAL_BYTES": self.size,
        }


@dataclass(frozen=True)
class Tiling:
    """All the sizes that follow from a config. `warps` counts a work-group's, with its copiers."""

    tile: Tile
    ring: Ring
    passes: Passes
    memory: MemoryMap
    warps: int

    @property
    def macros(self) -> Macros:
        return {**self.tile.macros, **self.ring.macros, **self.passes.macros, **self.memory.macros}


def tiling_of(lowered: LoweredToUnits, config: Config) -> Tiling:
    tile = _tile_of(lowered, config)
    ring = _ring_of(lowered, config, has_patch=config["PATCH"] > 0)
    passes = _passes_of(lowered, config)
    memory = _memory_map_of(lowered, config, tile, ring, passes)
    return Tiling(tile, ring, passes, memory, warps=_multiplying_warps(config) + config["COPIERS"])


def _multiplying_warps(config: Config) -> int:
    warps: int = config["CREWS"] * config["WARPS_M"] * config["WARPS_N"]
    return warps


def _tile_of(lowered: LoweredToUnits, config: Config) -> Tile:
    # A warp sums MR × NR fragments of 16 × 8.
    m = 16 * config["MR"] * config["WARPS_M"]
    n = 8 * config["NR"] * config["WARPS_N"]
    is_transposed = (config["FLIPPED"] > 0) | lowered.is_swapped
    m, n = where(is_transposed, n, m), where(is_transposed, m, n)

    grid_rows, patch_rows = lowered.product.m, 0
    if patch := lowered.patch:
        grid_rows = where(config["PATCH"], patch.rows, grid_rows)
        patch_rows = where(config["PATCH"], m + patch.halo, 0)

    tiles = ceil_div(grid_rows, m) * ceil_div(lowered.product.n, n) * lowered.phases
    return Tile(m, n, grid_rows, patch_rows, groups=ceil_div(tiles, config["REPEATS"]))


def _ring_of(lowered: LoweredToUnits, config: Config, has_patch: bool) -> Ring:
    # 8-bit copiers also read the slabs, for their rows' sums, so they keep in step with the other warps.
    has_signals = (config["COPIERS"] > 0) & (not lowered.is_integer)
    # With signals the ring runs on from one tile to the next.
    tiles = where(has_signals, config["REPEATS"], 1)
    slabs_ahead = config["STAGES"] - 1 - config["OVERLAP"]

    # With a patch, A is copied once for each block of channels, into two slots in turn, and serves all its taps' slabs.
    blocks = ceil_div(lowered.depth_bytes, config["KB"])
    plain_slabs = ceil_div(lowered.depth_bytes * lowered.taps, config["KB"] * config["SPLIT"])
    slabs = where(has_patch, blocks * lowered.taps, plain_slabs)

    b_slots = minimum(config["STAGES"], slabs * tiles)
    a_slots = where(has_patch, minimum(2, blocks * tiles), b_slots)
    a_slots_ahead = where(has_patch, ceil_div(slabs_ahead, lowered.taps), slabs_ahead)
    early_a_slots = where(has_signals, a_slots, minimum(a_slots, a_slots_ahead))
    return Ring(slabs, b_slots, a_slots, early_a_slots, has_signals)


def _passes_of(lowered: LoweredToUnits, config: Config) -> Passes:
    columns = gcd(8 * config["NR"], 32 if lowered.c_bytes == 4 else 64)

    # 8-bit slices each take out their own zero points, as they store their sums.
    can_join = not lowered.is_integer
    joins = can_join & (config["SPLIT"] > 1) & (config["SPLIT"] * config["MR"] * config["NR"] <= _MOST_JOINED_FRAGMENTS)
    has_whole_sums = (config["SPLIT"] == 1) | joins
    has_early_addends = lowered.has_paired_addends & has_whole_sums & (config["TRAYS"] == 0)
    has_early_addends = has_early_addends & _gains_from_early_addends(lowered, config, joins)

    # Finished halves are stored a whole chunk at a time, and a pass of 8 columns has only half a chunk for each lane.
    lacks_residual = has_early_addends | (not lowered.has_residual)
    are_half = lowered.has_rows_of_halves & has_whole_sums & lacks_residual & (columns > 8)
    return Passes(columns, are_half, joins, has_early_addends)


def _gains_from_early_addends(lowered: LoweredToUnits, config: Config, joins: bool) -> bool:
    """Say whether a warp would be idle while it reads its addends first, or slow to read them last."""
    if lowered.is_swapped and lowered.has_residual:
        return True  # Swapped sums would read it a pair at a time, between their stores.

    # Copiers fetch the first slab meanwhile, but a residual would take the memory's rate from that.
    awaits_first_slab = (config["COPIERS"] > 0) & (config["REPEATS"] == 1) & (not lowered.has_residual)
    gains: bool = joins | (config["CREWS"] > 1) | awaits_first_slab
    return gains


def _memory_map_of(lowered: LoweredToUnits, config: Config, tile: Tile, ring: Ring, passes: Passes) -> MemoryMap:
    a_slot_bytes = round_up(tile.a_rows * config["KB"], _SLOT_ALIGNMENT)
    b_slot_bytes = round_up(tile.n * lowered.column_bytes(config["KB"]), _SLOT_ALIGNMENT)
    a_at = ring.b_slots * b_slot_bytes
    ring_end = a_at + ring.a_slots * a_slot_bytes

    # Each multiplying warp has 16 rows of a pass, padded by 8 columns. Swapped sums go straight from registers.
    warp_bytes = 16 * (passes.columns + 8) * where(passes.are_half, 2, 4)
    # With trays it has its share of their rows instead.
    tray_columns = where(config["FLIPPED"], 64 * config["MR"], 8 * config["NR"])
    tray_rows = where(config["FLIPPED"], 2 * config["NR"], 16 * config["MR"])
    tray_bytes = tray_rows * (tray_columns + 8) * 2
    warp_bytes = where(config["TRAYS"], tray_bytes, warp_bytes)
    sums_bytes = 0 if lowered.is_swapped else _multiplying_warps(config) * warp_bytes
    sums_at = where(config["REPEATS"] > 1, a_at + ring.early_a_slots * a_slot_bytes, 0)
    # A residual lands in the trays while the ring is in use.
    sums_at = where((config["TRAYS"] > 0) & lowered.has_residual, ring_end, sums_at)

    extras_at = maximum(ring_end, sums_at + sums_bytes)
    row_sums_at = extras_at + _COLUMN_BYTES * tile.n
    if lowered.is_integer:
        size = row_sums_at + 4 * round_up(tile.a_rows, 4)
        return MemoryMap(a_at, sums_at, extras_at, row_sums_at, size, size, size)

    bias_at = extras_at + where(ring.has_signals, _SIGNAL_BYTES * (config["STAGES"] + 1), 0)
    bias_end = bias_at + where(config["TRAYS"], _multiplying_warps(config) * 2 * tray_columns, 0)
    maps_at = round_up(bias_end, MAP_BYTES)
    size = where(config["TENSOR_MAPS"], maps_at + 2 * MAP_BYTES, bias_end)
    return MemoryMap(a_at, sums_at, extras_at, row_sums_at, bias_at, maps_at, size)
