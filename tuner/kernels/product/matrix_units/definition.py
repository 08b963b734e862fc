"""A product as the matrix units take it."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.product.codes import RECORD_COLUMNS, Codes
from tuner.kernels.product.definition import Lowered
from tuner.kernels.product.operands import Operand

# A family of instructions. Its name is also that of the device's feature, and of the kernel.
Instructions = Literal["wgmma", "mma"]


@dataclass(frozen=True)
class Patch:
    """The padded grid over which a convolution of stride 1 can run, so that each tap is one offset for all rows.

    Each image has `pitches` (height, width) cells, and each cell is a row of the product. The taps of a row reach
    `halo` rows further.
    """

    images: int
    pitches: tuple[int, int]
    halo: int

    @property
    def rows(self) -> int:
        return self.images * math.prod(self.pitches)


@dataclass(frozen=True, eq=False, kw_only=True)
class LoweredToUnits(Lowered):
    """A problem as one product whose A and B are of an operand's type, in whole chunks.

    Attributes:
        taps: Those of one phase. K runs over them, and within each over the channels.
        phases: How many consecutive products read the same input, as those of a transposed convolution do.
        patch: The grid that a config with PATCH runs over, where there is one.
        codes: Where B has 4 bits, what its records were packed from.
    """

    operand: Operand
    taps: int = 1
    phases: int = 1
    patch: Patch | None = None
    codes: Codes | None = None

    @functools.cached_property
    def c_bytes(self) -> int:
        """The size of an element of C."""
        output = self.buffers[-1]
        return output.nbytes // output.size

    @functools.cached_property
    def has_plain_halves(self) -> bool:
        """Whether C's rows are whole, aligned chunks of halves, with no residual to add."""
        product = self.product
        has_residual = isinstance(product.epilogue, Epilogue) and product.epilogue.residual
        has_chunks = product.n % 8 == 0 and product.c_slice.stays_aligned(8)
        return self.c_bytes == 2 and has_chunks and not has_residual and not product.rows.is_c_planar

    @functools.cached_property
    def is_swapped(self) -> bool:
        """Whether the instructions compute the transpose of C, as instructions.cl explains."""
        return self.codes is not None or (self.operand.nbytes == 4 and not self.product.is_b_transposed)

    def column_bytes(self, slab_bytes: int) -> int:
        """Return the size of a column of B in a slab, of which a row of A takes `slab_bytes`."""
        return self.codes.record_bytes // RECORD_COLUMNS if self.codes else slab_bytes

    @property
    def is_integer(self) -> bool:
        return self.operand.nbytes == 1

    @functools.cached_property
    def depth_bytes(self) -> int:
        """The bytes of a row of A under one tap."""
        return self.product.k // self.taps * self.operand.nbytes
