"""A matrix product as every design takes it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tuner.core import Buffer
from tuner.core.device import DOT_PRODUCTS
from tuner.core.plan import Argument
from tuner.kernels.common.dynamic_m import ANY_ROWS, m_args, m_macros
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.product.rows import Rows
from tuner.kernels.product.weights import Weights
from tuner.kernels.product.writes import Write
from tuner.support.source import load_source

# B is [k, n]; or [n, k]; or in panels, as `weights.pack` writes it.
BLayout = Literal["rows", "transposed", "packed"]

# A C of up to this many elements is too small to fill a large GPU.
_SMALL_C = 1 << 20
# The kinds of arithmetic that multiply 8-bit weights as shorts, which have room to lose their zero point.
_ON_SHORTS = ("bytes", "avx2")


@dataclass(frozen=True)
class Matrix:
    """A, B or C: the name of its buffer, and the OpenCL type as which the kernel takes its elements."""

    buffer: str
    element: str


@dataclass(frozen=True, kw_only=True)
class Product:
    """`count` products of an m × k matrix A by a k × n matrix B, each finished by an epilogue and stored in C.

    Attributes:
        k: The length of a sum, in elements of A. Those are words of four bytes for 8-bit arithmetic in registers.
        rows: Where the rows of A and C are.
        c_slice: Where C, as `rows` has it, lies in a wider tensor.
        is_half: Whether the problem's own tensors, such as its bias, are float16.
        b_sets: How many Bs there are. Product p uses number p % b_sets.
        weights: What B is packed from, where its layout or a config asks for that. None where B is ready as it is.
        has_row_bias: Whether the epilogue's bias has a value for each row instead. Only the matrix units take that.
        arithmetic: "float", "half", "bytes" (portable 8-bit), one of DOT_PRODUCTS, or "matrix" (matrix units).
        dynamic_m: Whether the kernels take m as an argument. Their programs and spaces then must not depend on it.
    """

    count: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    c: Matrix
    rows: Rows
    c_slice: OutputSlice = field(default_factory=OutputSlice)
    is_half: bool
    b_sets: int
    b_layout: BLayout = "packed"
    weights: Weights | None = None
    epilogue: Epilogue | Quantization = field(default_factory=Epilogue)
    has_row_bias: bool = False
    arithmetic: str = "float"
    dynamic_m: bool = False

    @property
    def is_b_transposed(self) -> bool:
        return self.b_layout == "transposed"

    @property
    def most_m(self) -> int:
        """The most rows that its space must suit."""
        return ANY_ROWS if self.dynamic_m else self.m

    @property
    def is_small(self) -> bool:
        """Whether C alone may be too small to fill a large GPU."""
        least_m = 1 if self.dynamic_m else self.m
        return self.count * least_m * self.n <= _SMALL_C

    @property
    def has_runs_of_four(self) -> bool:
        """Whether A can be read four elements at a time."""
        taps = self.weights.taps.per_phase if self.weights else 1
        return not self.rows.is_a_planar and self.k // taps % 4 == 0

    @property
    def b_parts(self) -> int:
        """The elements of a packed B for each step of K."""
        return 2 if self.arithmetic in _ON_SHORTS else 1

    @property
    def input_shift(self) -> int:
        """What is added to an 8-bit input, where a dot product takes it unsigned."""
        takes_unsigned = self.arithmetic in DOT_PRODUCTS and self.arithmetic not in (*_ON_SHORTS, "vnni")
        is_signed = isinstance(self.epilogue, Quantization) and self.epilogue.dtype == "int8"
        return 128 if takes_unsigned and is_signed else 0

    @property
    def weight_shift(self) -> int | None:
        """What is added to 8-bit weights; or None, where their zero point is taken away instead."""
        if not isinstance(self.epilogue, Quantization) or self.arithmetic in _ON_SHORTS:
            return None
        is_signed = self.epilogue.weight_dtype == "int8"
        if self.arithmetic != "vnni":
            return 128 if self.arithmetic in DOT_PRODUCTS and is_signed else 0

        # VNNI multiplies unsigned by signed bytes, so the weights take the sign that the input lacks.
        if self.epilogue.weight_dtype != self.epilogue.dtype:
            return 0
        return 128 if is_signed else -128

    @property
    def output_args(self) -> list[str]:
        """The epilogue's buffers and C, which end the arguments of a kernel that stores sums."""
        return [*self.epilogue.epilogue_args, self.c.buffer]

    @property
    def m_args(self) -> list[Argument]:
        """The arguments for M_PARAMETER."""
        return m_args(self.m, self.dynamic_m)

    @property
    def args(self) -> list[Argument]:
        """The arguments for product.cl's PARAMETERS."""
        return [*self.m_args, self.a.buffer, self.b.buffer, *self.output_args]

    @property
    def macros(self) -> Macros:
        """The macros that every design needs: those of product.cl, the epilogue, the rows and C's slice."""
        macros: Macros = {
            **m_macros(self.m, self.dynamic_m),
            "N": self.n,
            "K": self.k,
            "HALF": self.is_half,
            "A_TYPE": self.a.element,
            "B_TYPE": self.b.element,
            "C_TYPE": self.c.element,
            "B_SETS": self.b_sets,
            "B_PARTS": self.b_parts,
            "PACKED": self.b_layout == "packed",
            "TRANSPOSE_B": self.is_b_transposed,
            "IMAGE": 0,  # A config may choose otherwise.
            "HALF_SUMS": self.arithmetic == "half",
            "X_SHIFT": self.input_shift,
            "W_SHIFT": self.weight_shift or 0,
        }
        if self.arithmetic in DOT_PRODUCTS:
            macros[self.arithmetic.upper()] = 1

        macros |= self.epilogue.epilogue_macros
        if self.has_row_bias:
            macros |= {"BIAS": False, "ROW_BIAS": True}
        return {**macros, **self.rows.macros, **self.c_slice.slice_macros}

    def source(self, design: str) -> str:
        """Return the program of a design, given as its file in this folder, over this product's rows."""
        return _joined_source(self.rows.source, design)


@dataclass(frozen=True, eq=False)
class Lowered:
    """A problem as one product: the problem's own buffers, and the writes that make any matrix that they lack."""

    product: Product
    buffers: Sequence[Buffer]
    writes: Sequence[Write] = ()


@functools.cache
def _joined_source(rows: str, design: str) -> str:
    return load_source(f'#include "{rows}"\n#include "{design}"', [Path(__file__).parent])
