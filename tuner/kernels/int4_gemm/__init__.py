"""A product with weights of 4 bits, which stay so in memory, and are widened on their way to the arithmetic.

definition.py         the fields and the reference
panels.py             the weights' order for the portable designs, which are:
registers.py          `thin` for a few rows, and `blocked` for many
slabs.py              many rows on a CPU
thin_mma.py           a few rows of halves on NVIDIA's mma
on_matrix_units.py    many rows of halves, through the product engine's `mma` and `wgmma`
"""

from tuner.core import Operation
from tuner.kernels.common.dynamic_m import guided_by_size, under_range
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.int4_gemm import on_matrix_units, registers, slabs, thin_mma
from tuner.kernels.int4_gemm.definition import Int4Gemm, flops, reference, small, trial_inputs
from tuner.kernels.product import matrix_units

_KERNELS = [
    registers.THIN,
    registers.BLOCKED,
    slabs.KERNEL,
    thin_mma.KERNEL,
    *matrix_units.kernels(on_matrix_units.lower, on_matrix_units.supports, small),
]

OPERATION = Operation(
    name="int4_gemm",
    fields=Int4Gemm,
    buffers=lambda p: p.buffers,
    reference=reference,
    inputs=trial_inputs,
    tolerance=lambda p: p.under_math(p.sum_tolerance(p.k, p.k)),
    flops=flops,
    kernels=[guided_by_size(kernel) for kernel in _KERNELS],
    field_order=("m", "n", "k", "block", "zero_points", "bias", "residual", "activation", "dtype", "math"),
    under_range=under_range,
    lending=layer_lending(flops, lambda p: p.n),
    examples=[{"m": 1, "n": 4096, "k": 4096, "dtype": "float16"}, {"m": 512, "n": 1024, "k": 1024, "block": 128}],
)
