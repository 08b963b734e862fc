"""A product as the matrix units take it."""

import functools
import math
from dataclasses import dataclass
from typing import Literal

from tuner.kernels.common.activation import is_transcendental
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.product.codes import RECORD_COLUMNS, Codes
from tuner.kernels.product.definition import Lowered
from tuner.kernels.product.operands import Operand
from tuner.kernels.product.rows import DenseRows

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

    @property
    def has_residual(self) -> bool:
        return isinstance(self.product.epilogue, Epilogue) and self.product.epilogue.residual

    @functools.cached_property
    def has_rows_of_halves(self) -> bool:
        """Whether C's rows are whole, aligned chunks of halves, and lie along the instructions' rows."""
        product = self.product
        has_chunks = product.n % 8 == 0 and product.c_slice.stays_aligned(8)
        return self.c_bytes == 2 and has_chunks and not product.rows.is_c_planar and not self.is_swapped

    @property
    def has_addends(self) -> bool:
        """Whether the sums gain a residual of floats, or such a bias for each column."""
        epilogue = self.product.epilogue
        has_column_bias = isinstance(epilogue, Epilogue) and epilogue.bias and not self.product.has_row_bias
        return has_column_bias or self.has_residual

    @property
    def has_paired_addends(self) -> bool:
        """Whether there are such addends, and they can be read two columns at a time."""
        return self.has_addends and self.product.n % 2 == 0 and not self.product.rows.is_c_planar

    @functools.cached_property
    def has_smooth_activation(self) -> bool:
        """Whether the activation takes an exponential, or something as slow, for each output."""
        epilogue = self.product.epilogue
        return isinstance(epilogue, Epilogue) and is_transcendental(epilogue.activation)

    @functools.cached_property
    def moved_bytes(self) -> int:
        """The size of all the problem's tensors."""
        return sum(buffer.nbytes for buffer in self.buffers)

    @functools.cached_property
    def is_a_a_matrix(self) -> bool:
        """Whether A is [count, m, k] in memory, as it also is under a 1 × 1 filter that reads every pixel."""
        if isinstance(self.product.rows, DenseRows):
            return not self.product.rows.shares_a
        known = self.product.rows.macros
        has_same_pixels = (known["OUT_H"], known["OUT_W"]) == (known["HEIGHT"], known["WIDTH"])
        steps_by_one = (known["STRIDE_H"], known["STRIDE_W"], known["PAD_TOP"], known["PAD_LEFT"]) == (1, 1, 0, 0)
        return self.taps == 1 and self.product.count == 1 and has_same_pixels and steps_by_one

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
