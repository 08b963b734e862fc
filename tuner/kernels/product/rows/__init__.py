"""Where the rows of a product's A and C are. Each kind has a source, which comes first in a design's program."""

from dataclasses import dataclass
from typing import ClassVar

from tuner.kernels.common.geometry import Images, Macros, Taps


@dataclass(frozen=True, kw_only=True)
class DenseRows:
    """Rows of matrices in memory. A is [count, m, k], and the steps, in elements, place C.

    Row r of product p starts at p // groups * image_step + p % groups * group_step + r * row_step.
    `residual_pixels` is for a C that a later launch turns to channels first, as its residual already is: it is then
    the count of rows in each image and group. Where M is an argument, a step may be an expression of it.
    With `shares_a`, A is [m, k], and every product reads it.
    """

    source: ClassVar[str] = "rows/dense.cl"
    is_a_planar: ClassVar[bool] = False
    is_c_planar: ClassVar[bool] = False

    groups: int
    image_step: int | str
    group_step: int | str
    row_step: int
    residual_pixels: int = 0
    shares_a: bool = False

    @classmethod
    def contiguous(cls, m: int, n: int, groups: int = 1) -> "DenseRows":
        """Return the rows of a C that is [count, m, n]."""
        return cls(groups=groups, image_step=groups * m * n, group_step=m * n, row_step=n)

    @classmethod
    def of_any_m(cls, n: int) -> "DenseRows":
        """Return the rows of a C that is [count, M, n], where M is the kernel's argument."""
        return cls(groups=1, image_step="(M * N)", group_step=0, row_step=n)

    @property
    def macros(self) -> Macros:
        return {
            "GROUPS": self.groups,
            "C_IMAGE": self.image_step,
            "C_GROUP": self.group_step,
            "C_ROW": self.row_step,
            "RESIDUAL_PIXELS": self.residual_pixels,
            "SHARES_A": self.shares_a,
        }


@dataclass(frozen=True, kw_only=True)
class ImplicitRows:
    """Rows of an implicit GEMM: a row of C is an output pixel, and a row of A is the window under it.

    A *planar* tensor has its channels first. The output has the layout of `images`; the input may have been rewritten.
    """

    source: ClassVar[str] = "rows/implicit.cl"

    taps: Taps
    images: Images
    is_a_planar: bool

    @property
    def is_c_planar(self) -> bool:
        return self.images.is_nchw

    @property
    def macros(self) -> Macros:
        return {**self.taps.macros, **self.images.macros, "NCHW_INPUT": self.is_a_planar, "RESIDUAL_PIXELS": 0}


Rows = DenseRows | ImplicitRows
