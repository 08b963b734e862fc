"""Weights of 4 bits, and the launch that puts them in the order of the matrix units' fragments.

codes.cl            the weights as a problem has them
records.cl          the order for the matrix units, and the widening of a word of it to halves
pack_records.cl     the launch from the one to the other
"""

from dataclasses import dataclass

from tuner.core import PREPARE, Buffer, Launch, ceil_div
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import source
from tuner.kernels.product.writes import Write

# A record holds this many columns by this much of K.
RECORD_COLUMNS = 16
RECORD_DEPTH = 64


@dataclass(frozen=True, kw_only=True)
class Codes:
    """A k × n matrix of 4-bit codes. Each `block` of a column has a scale, and may have a zero point."""

    n: int
    k: int
    block: int
    has_zero_points: bool

    @property
    def blocks(self) -> int:
        """The blocks in a column."""
        return ceil_div(self.k, self.block)

    @property
    def args(self) -> list[str]:
        """The buffers of codes.cl's CODE_PARAMETERS."""
        return ["b", "scales", "zero_points"] if self.has_zero_points else ["b", "scales"]

    @property
    def macros(self) -> Macros:
        return {"N": self.n, "K": self.k, "BLOCK": self.block, "ZERO_POINTS": self.has_zero_points}

    @property
    def record_bytes(self) -> int:
        """The size of a record: its codes, and for each column and block a half or two."""
        halves = ceil_div(RECORD_DEPTH, self.block) * (2 if self.has_zero_points else 1)
        return RECORD_COLUMNS * (RECORD_DEPTH // 2 + 2 * halves)


def pack_records(codes: Codes, *, by_lane: bool) -> Write:
    """Return the write of the codes and their half scales as records. records.cl explains `by_lane`."""
    shape = (ceil_div(codes.k, RECORD_DEPTH), ceil_div(codes.n, RECORD_COLUMNS), codes.record_bytes // 4)
    records = Buffer("b_records", "scratch", shape, "uint32")
    launch = Launch(
        source("product/codes/pack_records.cl"),
        "pack_records",
        [*codes.args, records.name],
        [records.size],
        defines={**codes.macros, "HALF": True, "BY_LANE": by_lane},
        stage=PREPARE,
    )
    return Write(records, launch)
