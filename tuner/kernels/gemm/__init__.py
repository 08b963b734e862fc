"""A batched matrix product."""

import dataclasses

from tuner.core import Device, Kernel, Operation, Plan
from tuner.kernels.common.launches import shrink
from tuner.kernels.gemm import matrix, product, thin
from tuner.kernels.gemm.definition import Gemm, reference
from tuner.kernels.gemm.describing import flops, has_operands, on_matrix_units, product_of, small


def _thin_cost(p: Gemm, device: Device) -> float:
    return flops(p) * (0.5 if device.kind == "gpu" and device.has_own_local_memory else 2)


OPERATION = Operation(
    name="gemm",
    fields=Gemm,
    buffers=lambda p: p.buffers,
    reference=reference,
    inputs=lambda p, rng: p.scaled_inputs(p.buffers, p.k, rng),
    tolerance=lambda p: p.under_math(p.sum_tolerance(p.k, p.k)),
    flops=flops,
    kernels=[
        product.kernel("blocked", lambda p: (product_of(p), p.buffers, []), small=small, cost=lambda p, _: flops(p)),
        product.kernel(
            "half",
            lambda p: (dataclasses.replace(product_of(p), arithmetic="half", b_layout="PACKED"), p.buffers, []),
            requires=("half",),
            supports=lambda p: p.math == "float16",
            small=small,
            cost=lambda p, device: flops(p) * product.half_cost(device),
        ),
        Kernel(
            name="thin",
            supports=lambda p: product_of(p).m <= thin.MOST_ROWS,
            space=lambda p: thin.space(product_of(p)),
            default=lambda p, device: thin.default(product_of(p), device),
            plan=lambda p, config: Plan(p.buffers, [thin.launch(product_of(p), config)]),
            small=lambda p, config: dataclasses.replace(p, n=shrink(p.n, 16), k=shrink(p.k, 256)),
            cost=_thin_cost,
            suits=lambda p, config, device: thin.suits(product_of(p), config, device),
        ),
        *matrix.kernels(on_matrix_units, has_operands, small),
    ],
    examples=[{"m": 1024, "n": 1024, "k": 1024}, {"m": 8, "n": 1024, "k": 1024, "dtype": "float16", "math": "float16"}],
)
