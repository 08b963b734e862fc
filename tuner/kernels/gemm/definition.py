"""The mathematics of a batched matrix product, in floats and in 8 bits."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tuner.core import Array, Arrays, Buffer, Config
from tuner.core.description import OmittedAtDefault, Traits
from tuner.core.fields import Size
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.dynamic_m import DynamicM
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import check_indexable, shrink
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.common.pieces import Piece, assemble, split
from tuner.kernels.common.quantization import Quantization


@dataclass(frozen=True, kw_only=True)
class _Matrices(DynamicM, OutputSlice):
    """The sizes of c[batch, m, n] = a[batch, m, k] @ b[batch, k, n]. With `shared_b`, one b serves the batch."""

    batch: Size = 1
    m: Size
    n: Size
    k: Size
    transpose_b: bool = False
    shared_b: Annotated[bool, Traits(canonical="shared_b and batch > 1")] = False

    def __post_init__(self) -> None:
        # A batch of one is the same problem either way, and should have one entry.
        object.__setattr__(self, "shared_b", self.shared_b and self.batch > 1)
        self.check_slice()

    @property
    def out_length(self) -> int:
        return self.n

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of a, b and c."""
        b_count = 1 if self.shared_b else self.batch
        b = (b_count, self.n, self.k) if self.transpose_b else (b_count, self.k, self.n)
        return [(self.batch, self.m, self.k), b, (self.batch, self.m, self.n)]


@dataclass(frozen=True, kw_only=True)
class Gemm(_Matrices, Arithmetic, Epilogue):
    """The fields of gemm."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_math()
        check_indexable(self.buffers)

    @property
    def buffers(self) -> list[Buffer]:
        a, b, c = self.shapes
        *addends, output = self.with_epilogue_buffers(self.n, Buffer("c", "output", c, self.dtype))
        return [
            Buffer("a", "input", a, self.dtype),
            Buffer("b", "input", b, self.dtype),
            *addends,
            self.widened(output),
        ]


@dataclass(frozen=True, kw_only=True)
class QGemm(_Matrices, Quantization):
    """The fields of qgemm. A `float_bias` suits an input whose scale changes from run to run, as `bias` cannot."""

    float_bias: Annotated[bool, OmittedAtDefault] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_output()
        if self.float_bias and not self.is_real:
            raise ValueError("float_bias: only a float32 output has one; give out_dtype float32, or use bias")

        # The kernels pad rows to whole chunks, and B's columns to whole panels.
        b_count = self.shapes[1][0]
        padded_b = Buffer("b, as it is packed,", "scratch", (b_count, self.n + 15, self.k + 15))
        padded_a = Buffer("a, padded,", "scratch", (self.batch, self.m, self.k + 3))
        check_indexable([*self.buffers, padded_b, padded_a])

    @property
    def names(self) -> tuple[str, str]:
        return "a", "b"

    @property
    def has_float_bias(self) -> bool:
        return self.float_bias

    @property
    def sum_length(self) -> int:
        return self.k

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        a, b, c = self.shapes
        return self.tensors(a, b, self.n, self.widened(Buffer("c", "output", c, str(self.out_dtype))))


AnyGemm = Gemm | QGemm


def reference(p: Gemm, inputs: Arrays) -> Arrays:
    return {"c": multiply(p, inputs["a"], inputs["b"], lambda sums, piece: p.finish_piece(sums, inputs, piece))}


def multiply(p: AnyGemm, a: Array, b: Array, finish: Callable[[Array, Piece], Array]) -> Array:
    """Multiply a by b in float64, and return the output that `finish` makes of the sums, a piece at a time."""
    b = b.astype(np.float64)
    b = np.broadcast_to(b.transpose(0, 2, 1) if p.transpose_b else b, (p.batch, p.k, p.n))

    def compute(piece: Piece) -> Array:
        return finish(a[piece].astype(np.float64) @ b[piece.images], piece)

    pieces = split(p.batch, p.m, row_pixels=1, pixel_elements=max(p.k, p.n))
    return assemble(p.buffers[-1], pieces, compute)


def flops(p: AnyGemm) -> int:
    return 2 * p.batch * p.m * p.n * p.k


def small(p: AnyGemm, config: Config) -> AnyGemm:
    """Return a small problem with the same edges, whose K still has more than two slabs."""
    slab = config.get("KB", 32)  # x86's design has no slabs, and copies up to 64 bytes at a time.
    k = shrink(p.k, max(16, slab), 2 * slab + 1)
    return dataclasses.replace(p, batch=min(p.batch, 2), m=shrink(p.m, 16), n=shrink(p.n, 16), k=k)
