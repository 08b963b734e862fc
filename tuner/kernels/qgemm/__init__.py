"""A batched matrix product in 8 bits, as ONNX's QLinearMatMul."""

import dataclasses

from tuner.core import Arrays, Operation
from tuner.kernels.common.dynamic_m import guided_by_size, under_range
from tuner.kernels.common.geometry import Images
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.gemm import lowering
from tuner.kernels.gemm.definition import QGemm, flops, multiply, small
from tuner.kernels.product import integer, matrix_units
from tuner.kernels.product.definition import Lowered, Matrix
from tuner.kernels.product.operands import WORDS
from tuner.kernels.product.weights import Weights
from tuner.kernels.product.wide_sums import with_wide_sums


def reference(p: QGemm, inputs: Arrays) -> Arrays:
    a, b = p.centred(inputs, weight_axis=1 if p.transpose_b else 2)
    return {"c": multiply(p, a, b, lambda sums, _: p.finish(sums, inputs))}


def _in_words(p: QGemm) -> Lowered:
    """Return the product on an A whose elements are words of four bytes, and a packed B."""
    in_bytes = lowering.on_operand(p, WORDS)
    a = Matrix(in_bytes.product.a.buffer, "uint")
    product = dataclasses.replace(in_bytes.product, a=a, k=in_bytes.product.k // 4, b_layout="packed")
    return dataclasses.replace(in_bytes, product=product)


def _as_convolution(p: QGemm) -> tuple[Weights, Images]:
    """Return the same product as a 1×1 convolution, whose images are one column of A's rows."""
    product = lowering.product_of(p)
    column = (product.m, 1)
    return lowering.weights_of(p), Images(batch=product.count, input=column, output=column, channels=p.k)


_KERNELS = [
    *integer.kernels("blocked", _in_words, lambda p: True, small),
    *matrix_units.kernels(lowering.on_matrix_units, lowering.fits_matrix_units, small),
]

_DENSE = Operation(
    name="qgemm",
    fields=QGemm,
    buffers=lambda p: p.buffers,
    reference=reference,
    inputs=lambda p, rng: p.drawn_inputs(p.n, p.k, rng),
    tolerance=QGemm.output_tolerance,
    input_bounds=QGemm.input_bounds,
    flops=flops,
    counts_integers=True,
    kernels=with_wide_sums([guided_by_size(kernel) for kernel in _KERNELS], _as_convolution),
    field_order=(
        *("batch", "m", "n", "k", "transpose_b", "shared_b"),
        *("bias", "float_bias", "activation", "dtype", "weight_dtype", "out_dtype"),
    ),
    under_range=under_range,
    lending=layer_lending(flops, lambda p: p.n),
    examples=[{"m": 1024, "n": 1024, "k": 1024}],
)
OPERATION = with_output_slices(_DENSE)
