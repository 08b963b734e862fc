"""A batched matrix product."""

import dataclasses

from tuner.core import Config, Kernel, Operation, Plan
from tuner.kernels.common.launches import MAX_ELEMENTS, c_type, shrink
from tuner.kernels.gemm import matrix, product, thin
from tuner.kernels.gemm.definition import Gemm, buffers, reference
from tuner.kernels.gemm.matrix_tiling import MatrixProduct
from tuner.kernels.gemm.operand import operand_of, row_macros, write_operand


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


def _matrix_product(p: Gemm) -> MatrixProduct:
    operand, plain, writes = operand_of(p), _product(p), {}
    assert operand
    depth, along_k = operand.depth(p.k), row_macros((1, 0), outer_step=p.k)
    if depth != p.k:
        writes["a"] = write_operand(operand, "a", p.batch * p.m, p.k, 1, {**along_k, "IS_B": False})
    # The matrix units can transpose halves as they read them.
    runs_along_n = not p.transpose_b and p.dtype == "float16" and depth == p.k and p.n % 8 == 0 and p.n >= 32
    if depth != p.k or not (p.transpose_b or runs_along_n):
        step, rows = (1, along_k) if p.transpose_b else (p.n, row_macros((p.n, 1), outer_step=p.k * p.n))
        writes["b"] = write_operand(operand, "b", plain.b_sets * p.n, p.k, step, {**rows, "IS_B": True})
    args = [writes[name][0].name if name in writes else name for name in plain.args]
    changed = dataclasses.replace(plain, k=depth, args=args, b_layout="ROWS" if runs_along_n else "TRANSPOSE_B")
    return MatrixProduct(changed, operand, buffers(p), list(writes.values()))


def _has_operands(p: Gemm) -> bool:
    operand, rows = operand_of(p), max(p.batch * p.m, _product(p).b_sets * p.n)
    return operand is not None and rows * operand.depth(p.k) <= MAX_ELEMENTS


def _flops(p: Gemm) -> int:
    return 2 * p.batch * p.m * p.n * p.k


def _small(p: Gemm, config: Config) -> Gemm:
    depth = shrink(p.k, max(16, config["KB"]), 2 * config["KB"] + 1)
    return dataclasses.replace(p, batch=min(p.batch, 2), m=shrink(p.m, 16), n=shrink(p.n, 16), k=depth)


OPERATION = Operation(
    name="gemm",
    fields=Gemm,
    buffers=buffers,
    reference=reference,
    inputs=lambda p, rng: p.scaled_inputs(buffers(p), p.k, rng),
    tolerance=lambda p: p.under_math(p.sum_tolerance(p.k, p.k)),
    flops=_flops,
    kernels=[
        Kernel(
            name="blocked",
            space=lambda p: product.space(_product(p)),
            default=lambda p, device: product.default(_product(p), device),
            plan=lambda p, config: Plan(buffers(p), [product.launch(_product(p), config)]),
            small=_small,
            _cost=lambda p, device: _flops(p),
            _suits=lambda p, config, device: product.suits(config, device),
        ),
        Kernel(
            name="thin",
            supports=lambda p: _product(p).m <= thin.MOST_ROWS,
            space=lambda p: thin.space(_product(p)),
            default=lambda p, device: thin.default(_product(p), device),
            plan=lambda p, config: Plan(buffers(p), [thin.launch(_product(p), config)]),
            small=lambda p, config: dataclasses.replace(p, n=shrink(p.n, 16), k=shrink(p.k, 256)),
            _cost=lambda p, device: _flops(p) * (0.5 if device.kind == "gpu" else 2),
            _suits=lambda p, config, device: thin.suits(_product(p), config, device),
        ),
        *matrix.kernels(_matrix_product, _has_operands, _small),
    ],
    examples=[{"m": 1024, "n": 1024, "k": 1024}, {"m": 8, "n": 1024, "k": 1024, "dtype": "float16"}],
)
