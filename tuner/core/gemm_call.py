"""One call of a BLAS library's GEMM, C = alpha * A @ B + beta * C, and data on which its result is exact."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.core.plan import Array

DTYPE_OF_PRECISION = {16: "float16", 32: "float32"}
# Sums of products of whole numbers up to these are not rounded, in any order: a half holds every whole number up to
# 2,048, and a float up to 2**24. Random signs keep a sum of MAX_SIZE terms over five deviations under that.
_LARGEST_ELEMENT = {"float16": 1, "float32": 15}
MAX_SIZE = 1 << 16


class Size(NamedTuple):
    """The sizes of a product: A is m by k, and B is k by n."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def volume(self) -> int:
        return self.m * self.n * self.k


class Storage(NamedTuple):
    """How a matrix lies in memory: as `lines` of `length` adjacent elements, which are its rows or its columns."""

    lines: int
    length: int
    is_by_rows: bool

    @classmethod
    def of(cls, rows: int, columns: int, is_by_rows: bool) -> "Storage":
        return cls(rows, columns, True) if is_by_rows else cls(columns, rows, False)

    def as_matrix(self, stored: Array) -> Array:
        """Return a view of stored lines that is indexed by row and column."""
        return stored if self.is_by_rows else stored.T


@dataclass(frozen=True)
class GemmCall:
    """The arguments of a call, without its buffers.

    Attributes:
        layout: "row" or "column", for row-major or column-major matrices.
        transpose: A letter for A and one for B: "t" where it is transposed, and else "n".
        offset: The elements before each matrix in its buffer.
        gap: The elements between a matrix's lines, by which its leading dimension exceeds their length.
    """

    size: Size
    layout: str = "row"
    transpose: str = "nn"
    alpha: float = 1.0
    beta: float = 0.0
    offset: int = 0
    gap: int = 0

    def __str__(self) -> str:
        scalars = f"alpha {self.alpha:g}, beta {self.beta:g}"
        return f"{self.size} {self.transpose}, {self.layout}-major, {scalars}, offset {self.offset}, gap {self.gap}"

    @property
    def storages(self) -> tuple[Storage, Storage, Storage]:
        """How A, B and C lie in memory."""
        m, n, k = self.size
        is_row_major = self.layout == "row"
        is_a_transposed, is_b_transposed = (letter == "t" for letter in self.transpose)
        return (
            Storage.of(m, k, is_row_major != is_a_transposed),
            Storage.of(k, n, is_row_major != is_b_transposed),
            Storage.of(m, n, is_row_major),
        )

    def product(self, a: Array, b: Array) -> Array:
        """Return A @ B in float32, as C's lines, from the lines of A and of B."""
        of_a, of_b, of_c = self.storages
        product = of_a.as_matrix(a).astype(np.float32) @ of_b.as_matrix(b).astype(np.float32)
        return np.ascontiguousarray(of_c.as_matrix(product))


def exact_elements(storage: Storage, dtype: str, rng: np.random.Generator) -> Array:
    """Return a matrix's lines, of small whole numbers. None is zero, so that every term shows in its sum."""
    largest = _LARGEST_ELEMENT[dtype]
    values = np.array([value for value in range(-largest, largest + 1) if value], dtype)
    return values[rng.integers(len(values), size=(storage.lines, storage.length), dtype=np.uint8)]
