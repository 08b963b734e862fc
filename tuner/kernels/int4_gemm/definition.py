"""The mathematics of a product with 4-bit weights, which is ONNX Runtime's MatMulNBits with gemm's epilogue."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from tuner.checking.random_inputs import uniform
from tuner.core import Array, Arrays, Buffer, Config, ceil_div, round_up
from tuner.core.fields import Count, Size
from tuner.kernels.common.activation import bending_range
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.dynamic_m import ANY_ROWS, DynamicM
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import check_indexable, shrink
from tuner.kernels.common.pieces import PIECE_ELEMENTS
from tuner.kernels.product.codes import RECORD_COLUMNS, Codes
from tuner.support.host_threads import on_all_cores

BLOCK_SIZES = (32, 64, 128)
USUAL_ZERO_POINT = 8
# The root mean square of a random code less its zero point: the usual one, and a random one.
_CODE_SIZE = {False: math.sqrt(21.5), True: math.sqrt(42.5)}


@dataclass(frozen=True, kw_only=True)
class Int4Gemm(DynamicM, Arithmetic, Epilogue):
    """The fields of c[m, n] = a[m, k] @ weights[n, k].T, where a weight is (code - zero point) * scale.

    Each `block` of a column has its own scale. With `zero_points` it has its own zero point too, which is otherwise 8.
    """

    m: Size
    n: Size
    k: Size
    block: Count = 32
    zero_points: bool = False

    def __post_init__(self) -> None:
        if self.block not in BLOCK_SIZES:
            raise ValueError(f"block: {self.block} is not supported; give 32, 64 or 128")
        self.check_math()

        padded = (round_up(self.n, RECORD_COLUMNS), round_up(self.k, max(BLOCK_SIZES)))
        check_indexable([*self.buffers, Buffer("b, counted in padded codes,", "scratch", padded)])

    @property
    def most_m(self) -> int:
        """The most rows that its spaces must suit."""
        return ANY_ROWS if self.dynamic_m else self.m

    @property
    def codes(self) -> Codes:
        return Codes(n=self.n, k=self.k, block=self.block, has_zero_points=self.zero_points)

    @property
    def buffers(self) -> list[Buffer]:
        blocks = self.codes.blocks
        inputs = [
            Buffer("a", "input", (self.m, self.k), self.dtype),
            Buffer("b", "input", (self.n, blocks, self.block // 2), "uint8"),
            Buffer("scales", "input", (self.n, blocks), self.dtype),
        ]
        if self.zero_points:
            inputs.append(Buffer("zero_points", "input", (self.n, ceil_div(blocks, 2)), "uint8"))
        return [*inputs, *self.with_epilogue_buffers(self.n, Buffer("c", "output", (self.m, self.n), self.dtype))]


def reference(p: Int4Gemm, inputs: Arrays) -> Arrays:
    """Compute the output in float64, a band of columns at a time, so that the weights are never all widened."""
    a = inputs["a"].astype(np.float64)
    sums = np.empty((p.m, p.n))
    band = max(RECORD_COLUMNS, PIECE_ELEMENTS // p.k)

    def fill(columns: slice) -> None:
        sums[:, columns] = a @ widened_weights(p, inputs, columns).T

    on_all_cores(fill, [slice(start, start + band) for start in range(0, p.n, band)])
    return {"c": p.finish(sums + inputs["bias"] if p.bias else sums, inputs)}


def widened_weights(p: Int4Gemm, inputs: Arrays, columns: slice) -> Array:
    """Return the weights of some columns, as [columns, k]."""
    weights = _half_bytes(inputs["b"][columns]).astype(np.float64)
    if p.zero_points:
        weights -= _half_bytes(inputs["zero_points"][columns])[:, : p.codes.blocks, None]
    else:
        weights -= USUAL_ZERO_POINT
    weights *= inputs["scales"][columns, :, None]
    return weights.reshape(len(weights), -1)[:, : p.k]


def _half_bytes(packed: Array) -> Array:
    """Unpack the last axis, with each byte's low half first."""
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)


def trial_inputs(p: Int4Gemm, rng: np.random.Generator) -> Arrays:
    """Draw scales under which the weights are as large as gemm's. Codes are any bytes, in the padding too."""
    weight_size = addend_size = 1.0
    if p.is_fused:
        # The sums then fall where the activation bends.
        size, _ = bending_range(p.activation)
        weight_size = 3 * size / math.sqrt(p.k)
        addend_size = size / 3

    sizes = {"scales": weight_size / _CODE_SIZE[p.zero_points], **dict.fromkeys(p.epilogue_args, addend_size)}
    return {buffer.name: uniform(buffer, rng, sizes[buffer.name]) for buffer in p.buffers if buffer.name in sizes}


def flops(p: Int4Gemm) -> int:
    return 2 * p.m * p.n * p.k


def small(p: Int4Gemm, config: Config) -> Int4Gemm:
    """Return a small problem with the same edges, whose K still has more than two slabs or blocks."""
    period = max(64, p.block)
    return dataclasses.replace(p, m=shrink(p.m, 8), n=shrink(p.n, 16), k=shrink(p.k, period, 2 * period + 1))
