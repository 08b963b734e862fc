"""A batched matrix product."""

import dataclasses

from tuner.core import Config, Kernel, Operation, Plan
from tuner.kernels.common.launches import c_type, shrink
from tuner.kernels.gemm import product
from tuner.kernels.gemm.definition import Gemm, buffers, reference


def _product(p: Gemm) -> product.Product:
    # With one B, the batch is just more rows.
    count, m = (1, p.batch * p.m) if p.shared_b else (p.batch, p.m)
    return product.Product(
        count=count,
        m=m,
        n=p.n,
        k=p.k,
        args=["a", "b", "c"],
        epilogue=p,
        types=(c_type(p.dtype),) * 3,
        is_half=p.dtype == "float16",
        b_sets=count,
        b_layout="TRANSPOSE_B" if p.transpose_b else "ROWS",
        macros=product.dense_rows(m, p.n),
    )


def _small(p: Gemm, config: Config) -> Gemm:
    depth = shrink(p.k, max(16, config["KB"]), 2 * config["KB"] + 1)
    return dataclasses.replace(p, batch=min(p.batch, 2), m=shrink(p.m, 16), n=shrink(p.n, 16), k=depth)


OPERATION = Operation(
    name="gemm",
    fields=Gemm,
    buffers=buffers,
    reference=reference,
    inputs=lambda p, rng: p.scaled_inputs(buffers(p), p.k, rng),
    tolerance=lambda p: p.sum_tolerance(p.k, p.k),
    flops=lambda p: 2 * p.batch * p.m * p.n * p.k,
    kernels=[
        Kernel(
            name="blocked",
            space=lambda p: product.space(_product(p)),
            default=lambda p, device: product.default(_product(p), device),
            plan=lambda p, config: Plan(buffers(p), [product.launch(_product(p), config)]),
            small=_small,
            _suits=lambda p, config, device: product.suits(config, device),
        )
    ],
    examples=[{"m": 1024, "n": 1024, "k": 1024}],
)
