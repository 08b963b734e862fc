"""The product lowered to the engine's matrix units, which widen the codes between local memory and registers."""

import dataclasses

from tuner.kernels.gemm.definition import Gemm
from tuner.kernels.gemm.lowering import fits_matrix_units, on_operand
from tuner.kernels.int4_gemm.definition import Int4Gemm
from tuner.kernels.product.codes import pack_records
from tuner.kernels.product.definition import Matrix
from tuner.kernels.product.matrix_units.definition import LoweredToUnits
from tuner.kernels.product.operands import operand_of


def supports(p: Int4Gemm) -> bool:
    return p.dtype == "float16" and fits_matrix_units(_widened(p))


def lower(p: Int4Gemm) -> LoweredToUnits:
    operand = operand_of(p)
    assert operand
    widened = on_operand(_widened(p), operand)
    records = pack_records(p.codes, by_lane=False)
    b = Matrix(records.buffer.name, "half")
    product = dataclasses.replace(widened.product, b=b, weights=None, arithmetic="matrix")
    return LoweredToUnits(product, p.buffers, [records, *widened.writes], operand=operand, codes=p.codes)


def _widened(p: Int4Gemm) -> Gemm:
    """Return the same product with weights of a's dtype."""
    kept = ("m", "n", "k", "dynamic_m", "dtype", "bias", "residual", "activation")
    return Gemm(transpose_b=True, **{name: getattr(p, name) for name in kept})
