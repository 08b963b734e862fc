"""How a config divides a product on matrix units, and a rough estimate of the time that it takes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core import Buffer, Config, Device, Launch, ceil_div, round_up
from tuner.kernels.gemm.operand import Operand
from tuner.kernels.gemm.product import Product

# These are the latencies of a slab's copy and barrier, of a tile's and a work-group's start, and of a second launch.
_COPY_CYCLES, _BARRIER_CYCLES, _TILE_CYCLES, _START_CYCLES, _LAUNCH_CYCLES = 730, 90, 270, 2400, 17000
# An 8-bit product keeps three words for each column of two tiles in local memory.
COLUMN_BYTES = 24
# Each stage of the ring has two signals.
_SIGNAL_BYTES = 16


@dataclass(frozen=True)
class Patch:
    """A convolution of stride 1 can run over a padded grid of `pitches`, where its taps reach `halo` rows further."""

    images: int
    pitches: tuple[int, int]
    halo: int

    @property
    def rows(self) -> int:
        return self.images * math.prod(self.pitches)


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """This is a product whose A and B are operands. `writes` makes those that the problem's own buffers are not."""

    product: Product
    operand: Operand
    buffers: Sequence[Buffer]
    writes: Sequence[tuple[Buffer, Launch]]
    taps: int = 1
    phases: int = 1
    patch: Patch | None = None

    @functools.cached_property
    def c_bytes(self) -> int:
        return self.buffers[-1].nbytes // self.buffers[-1].size

    @functools.cached_property
    def has_plain_halves(self) -> bool:
        """Say whether C's rows are whole chunks of halves, with no residual to add."""
        defines = self.product.defines
        return self.c_bytes == 2 and self.product.n % 8 == 0 and not (defines["RESIDUAL"] or defines.get("NCHW"))

    @property
    def is_swapped(self) -> bool:
        """Say whether the instructions compute the transpose of C, as units.cl explains."""
        return self.operand.nbytes == 4 and not self.product.is_transposed

    @property
    def depth_bytes(self) -> int:
        return self.product.k // self.taps * self.operand.nbytes


@dataclass(frozen=True)
class Tiling:
    """These are the sizes that follow from a config, as matrix.cl and slabs.cl work them out."""

    tile_m: int
    tile_n: int
    rows: int
    patch_rows: int
    slabs: int
    groups: int
    warps: int
    has_signals: bool
    has_half_passes: bool
    pass_n: int
    b_bytes: int
    sums_at: int
    extras_at: int
    local_bytes: int


def tiling_of(matrix: MatrixProduct, config: Config) -> Tiling:
    product, patch, kb = matrix.product, matrix.patch if config["PATCH"] else None, config["KB"]
    tile_m, tile_n = 16 * config["MR"] * config["WARPS_M"], 8 * config["NR"] * config["WARPS_N"]
    tile_m, tile_n = (tile_n, tile_m) if matrix.is_swapped else (tile_m, tile_n)
    rows, patch_rows = (patch.rows, tile_m + patch.halo) if patch else (product.m, 0)
    blocks = ceil_div(matrix.depth_bytes, kb)
    slabs = blocks * matrix.taps if patch else ceil_div(matrix.depth_bytes * matrix.taps, kb * config["SPLIT"])
    warps, repeats, is_integer = config["WARPS_M"] * config["WARPS_N"], config["REPEATS"], matrix.operand.nbytes == 1
    # 8-bit copiers also read the slabs, for their rows' sums, so they keep in step with the other warps.
    has_signals = bool(config["COPIERS"]) and not is_integer
    ring_tiles = repeats if has_signals else 1
    stages = min(config["STAGES"], slabs * ring_tiles)
    a_slot, b_bytes = round_up((patch_rows or tile_m) * kb, 1024), stages * round_up(tile_n * kb, 1024)
    a_slots, ahead = min(2, blocks * ring_tiles) if patch else stages, config["STAGES"] - 1 - config["OVERLAP"]
    first_slots = a_slots if has_signals else min(a_slots, ceil_div(ahead, matrix.taps) if patch else ahead)
    sums_at = b_bytes + first_slots * a_slot if repeats > 1 else 0
    pass_n = math.gcd(8 * config["NR"], 32 if matrix.c_bytes == 4 else 64)
    # Finished halves are stored a whole chunk at a time, and a pass of 8 columns has only half a chunk for each lane.
    has_half_passes = matrix.has_plain_halves and config["SPLIT"] == 1 and pass_n > 8
    sums_bytes = 0 if matrix.is_swapped else warps * 16 * (pass_n + 8) * (2 if has_half_passes else 4)
    extras_at = max(b_bytes + a_slots * a_slot, sums_at + sums_bytes)
    extras = COLUMN_BYTES * tile_n + 4 * round_up(patch_rows or tile_m, 4) if is_integer else 0
    return Tiling(
        *(tile_m, tile_n, rows, patch_rows, slabs),
        groups=ceil_div(ceil_div(rows, tile_m) * ceil_div(product.n, tile_n) * matrix.phases, repeats),
        warps=warps + config["COPIERS"],
        has_signals=has_signals,
        has_half_passes=has_half_passes,
        pass_n=pass_n,
        b_bytes=b_bytes,
        sums_at=sums_at,
        extras_at=extras_at,
        local_bytes=extras_at + extras + _SIGNAL_BYTES * config["STAGES"] * has_signals,
    )


def estimate_cycles(matrix: MatrixProduct, design: str, config: Config, tiling: Tiling, device: Device) -> float:
    """Estimate a compute unit's cycles, from its work-groups' throughput and from the waits of those that run together.

    The constants are fitted to an H100's times. They only order configs, for a default and for the search.
    """
    kb, rows, columns = config["KB"], config["MR"], config["NR"]
    warps, is_wgmma = tiling.warps - config["COPIERS"], design == "wgmma"
    groups = ceil_div(tiling.groups * matrix.product.count // matrix.phases * config["SPLIT"], device.compute_units)
    registers = 32 * tiling.warps * (4 * rows * columns + 48)
    resident = max(1, min(groups, (228 << 10) // (tiling.local_bytes + 2048), 65536 // registers))
    copied = kb * (tiling.tile_n + (tiling.patch_rows / matrix.taps or tiling.tile_m))
    read = kb * warps * (rows * (16 + 2 * columns) if is_wgmma else 16 * rows + 8 * columns)
    multiplying = tiling.tile_m * tiling.tile_n * kb / 8192 * (1 if is_wgmma else 1.6) * max(1, 4 / warps)
    slab = max(multiplying, (read + copied) / (260 if is_wgmma else 128)) + _BARRIER_CYCLES + copied / 760
    stored = tiling.tile_m * tiling.tile_n * (2 if matrix.c_bytes == 2 and config["SPLIT"] == 1 else 4) / 43
    pauses = 200 * (not config["COPIERS"]) + 100 * (not config["OVERLAP"])
    waiting = math.hypot(slab + pauses, _COPY_CYCLES / (config["STAGES"] - 1 - config["OVERLAP"]))
    alone = _START_CYCLES + config["REPEATS"] * (_TILE_CYCLES + tiling.slabs * waiting + stored)
    busy = groups * config["REPEATS"] * (tiling.slabs * slab + stored / 2)
    return math.hypot(busy, ceil_div(groups, resident) * alone) + (_LAUNCH_CYCLES if config["SPLIT"] > 1 else 0)
