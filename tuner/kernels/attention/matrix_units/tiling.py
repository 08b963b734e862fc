"""The sizes that follow from a config: the padded head, the registers, and the map of local memory.

matrix_units.cl explains the words. A config's values may be arrays, and each size is then an array too.
"""

from dataclasses import dataclass

from tuner.core import Config, round_up
from tuner.kernels.attention.definition import Attention
from tuner.kernels.common.geometry import Macros
from tuner.kernels.product.matrix_units.either_way import minimum, where

WARP_SIZE = 32
WARP_ROWS = 16
HALF_BYTES = 2
# So many rows fit in the smallest tile of wgmma.
FEW_ROWS = 64

# A compute unit's registers. Each quarter of them serves a quarter of the warps, and a work-item gets a multiple of 8.
UNIT_REGISTERS = 65536
_REGISTER_STEP = 8
_MOST_REGISTERS = 248
# What a copier keeps after a handover.
COPIER_REGISTERS = 32
# What a work-item needs beyond its arrays, by ptxas's counts: for addresses and the softmax, then for doing its own
# copies, and for each kind of mask.
_BASE_REGISTERS = 28
_COPYING_REGISTERS = 16
_MASK_REGISTERS = {"none": 0, "keys": 8, "full": 16}

# Each slot of the two rings has two signals of 8 bytes.
_STAGE_SIGNAL_BYTES = 32
# Each of Q's two slots has one.
_QUERY_SIGNAL_BYTES = 16


def panel_bytes(p: Attention) -> int:
    """Return the bytes in a panel's row: 128 where that pads a head no more than 64 does."""
    return 128 if padded_size(p) % 64 == 0 else 64


def padded_size(p: Attention) -> int:
    return round_up(p.head_size, 32)


def all_warps(config: Config) -> int:
    warps: int = config["WARPS"] + config["COPIERS"]
    return warps


def needed_registers(p: Attention, config: Config) -> int:
    """Estimate the registers of a work-item that multiplies."""
    sums = padded_size(p) // 2
    scores = config["BLOCK_KEYS"] // 2
    # Without LOOKAHEAD, the weights take the place of the scores.
    weights = config["LOOKAHEAD"] * scores // 2
    queries = config["Q_REGISTERS"] * round_up(p.head_size, 16) // 4
    others = _BASE_REGISTERS + _MASK_REGISTERS[p.mask] + where(config["COPIERS"], 0, _COPYING_REGISTERS)
    registers: int = sums + scores + weights + queries + others
    return registers


def launch_registers(config: Config) -> int:
    """Return the most registers with which each work-item can start."""
    return _whole_registers(UNIT_REGISTERS // (WARP_SIZE * round_up(all_warps(config), 4)))


def team_registers(config: Config) -> int:
    """Return the most registers that a work-item which multiplies can have, after any handover."""
    at_launch = launch_registers(config)
    handed_over = config["HANDOVER"] * config["COPIERS"] * (at_launch - COPIER_REGISTERS)
    return _whole_registers(at_launch + handed_over // config["WARPS"])


def _whole_registers(share: int) -> int:
    registers: int = minimum(share // _REGISTER_STEP * _REGISTER_STEP, _MOST_REGISTERS)
    return registers


@dataclass(frozen=True)
class MemoryMap:
    """Where things are in a work-group's local memory, in bytes.

    0               keys_at       values_at     masks_at                   signals_at     size
    | Q, and then y | K's slots   | V's slots   | each warp's mask of keys | the signals  |

    With REPEATS, Q has two slots.
    """

    keys_at: int
    values_at: int
    masks_at: int
    signals_at: int
    size: int

    @property
    def macros(self) -> Macros:
        return {
            "KEYS_AT": self.keys_at,
            "VALUES_AT": self.values_at,
            "MASKS_AT": self.masks_at,
            "SIGNALS_AT": self.signals_at,
            "LOCAL_BYTES": self.size,
        }


def memory_map(p: Attention, config: Config) -> MemoryMap:
    row_bytes = HALF_BYTES * padded_size(p)
    ring_bytes = config["STAGES"] * config["BLOCK_KEYS"] * row_bytes
    strip_bytes = 4 * round_up(config["BLOCK_KEYS"], WARP_SIZE) if p.mask == "keys" else 0

    query_slots = minimum(config["REPEATS"], 2)
    keys_at = query_slots * WARP_ROWS * config["WARPS"] * row_bytes
    values_at = keys_at + ring_bytes
    masks_at = values_at + ring_bytes
    signals_at = masks_at + all_warps(config) * strip_bytes
    size = signals_at + where(config["COPIERS"], _STAGE_SIGNAL_BYTES * config["STAGES"] + _QUERY_SIGNAL_BYTES, 0)
    return MemoryMap(keys_at, values_at, masks_at, signals_at, size)
