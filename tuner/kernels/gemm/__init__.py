"""A batched matrix product."""

import dataclasses

from tuner.core import Device, Kernel, Operation, Plan
from tuner.kernels.common.dynamic_m import guided_by_size, under_range
from tuner.kernels.common.launches import shrink
from tuner.kernels.common.lending import layer_lending
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.gemm.definition import Gemm, flops, reference, small
from tuner.kernels.gemm.lowering import fits_matrix_units, on_matrix_units, product_of
from tuner.kernels.product import blocked, matrix_units, thin
from tuner.kernels.product.definition import Lowered


def _in_halves(p: Gemm) -> Lowered:
    return Lowered(dataclasses.replace(product_of(p), arithmetic="half", b_layout="packed"), p.buffers)


def _thin_cost(p: Gemm, device: Device) -> float:
    """Rank it first only for a few rows, and where local memory, in which it adds its sums, is fast."""
    is_ahead = device.kind == "gpu" and device.has_own_local_memory and product_of(p).m <= thin.MOST_ROWS
    return flops(p) * (0.5 if is_ahead else 2)


_BLOCKED = blocked.kernel(
    "blocked", lambda p: Lowered(product_of(p), p.buffers), small=small, cost=lambda p, device: flops(p)
)
_HALF = blocked.kernel(
    "half",
    _in_halves,
    requires=("half",),
    advantage="it multiplies in half precision",
    supports=lambda p: p.math == "float16",
    small=small,
    cost=lambda p, device: flops(p) * blocked.half_cost(device),
)
_THIN = Kernel(
    name="thin",
    supports=lambda p: p.dynamic_m or product_of(p).m <= thin.MOST_ROWS,
    space=lambda p: thin.space(product_of(p)),
    default=lambda p, device: thin.default(product_of(p), device),
    plan=lambda p, config: Plan(p.buffers, [thin.launch(product_of(p), config)]),
    small=lambda p, config: dataclasses.replace(p, m=shrink(p.m, 16, 17), n=shrink(p.n, 16), k=shrink(p.k, 256)),
    cost=_thin_cost,
    advantage="it reads the weights only once",
    suits=lambda p, config, device: thin.suits(product_of(p), config, device),
)
_ON_MATRIX_UNITS = matrix_units.kernels(on_matrix_units, fits_matrix_units, small)

_DENSE = Operation(
    name="gemm",
    fields=Gemm,
    buffers=lambda p: p.buffers,
    reference=reference,
    inputs=lambda p, rng: p.scaled_inputs(p.buffers, p.k, rng),
    tolerance=lambda p: p.under_math(p.sum_tolerance(p.k, p.k)),
    flops=flops,
    kernels=[guided_by_size(_BLOCKED), guided_by_size(_HALF), _THIN, *map(guided_by_size, _ON_MATRIX_UNITS)],
    field_order=(
        *("batch", "m", "n", "k", "transpose_b", "shared_b"),
        *("bias", "residual", "activation", "dtype", "math"),
    ),
    under_range=under_range,
    lending=layer_lending(flops, lambda p: p.n),
    examples=[{"m": 1024, "n": 1024, "k": 1024}, {"m": 8, "n": 1024, "k": 1024, "dtype": "float16", "math": "float16"}],
)
OPERATION = with_output_slices(_DENSE)
