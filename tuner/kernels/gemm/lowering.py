"""A batched matrix product, in floats or in 8 bits, lowered to the engine's products."""

import dataclasses

from tuner.core import ELEMENT_TYPES, PREPARE
from tuner.kernels.common.geometry import WeightSteps
from tuner.kernels.common.launches import MAX_ELEMENTS
from tuner.kernels.gemm.definition import AnyGemm
from tuner.kernels.product.definition import Lowered, Matrix, Product
from tuner.kernels.product.matrix_units.definition import LoweredToUnits
from tuner.kernels.product.operands import Operand, RowStarts, TensorRows, operand_of, write_operand
from tuner.kernels.product.rows import DenseRows
from tuner.kernels.product.weights import Weights, sum_weights
from tuner.kernels.product.writes import Write


def weights_of(p: AnyGemm) -> Weights:
    """Return B as weights. A B for each matrix of a batch is no constant, so it is packed in every run."""
    sets = 1 if p.shared_b else p.batch
    column_step, depth_step = (p.k, 1) if p.transpose_b else (1, p.n)
    return Weights(
        tensor="b",
        dtype=p.buffers[1].dtype,
        sets=sets,
        n=p.n,
        depth=p.k,
        steps=WeightSteps(group=p.n * p.k, out_channel=column_step, tap=0, in_channel=depth_step),
        stage=PREPARE if sets == 1 else "",
    )


def product_of(p: AnyGemm) -> Product:
    """Return the product of the problem's own buffers, as they are."""
    # With one B, the batch is just more rows.
    count, m = (1, p.batch * p.m) if p.shared_b else (p.batch, p.m)
    a, b, *_, c = (Matrix(buffer.name, ELEMENT_TYPES[buffer.dtype]) for buffer in p.buffers)
    return Product(
        count=count,
        m=m,
        n=p.n,
        k=p.k,
        a=a,
        b=b,
        c=c,
        rows=DenseRows.of_any_m(p.n) if p.dynamic_m else DenseRows.contiguous(m, p.n),
        is_half=p.dtype == "float16",
        b_sets=count,
        b_layout="transposed" if p.transpose_b else "rows",
        weights=weights_of(p),
        epilogue=p,
        c_slice=p,
        dynamic_m=p.dynamic_m,
    )


def on_operand(p: AnyGemm, operand: Operand) -> Lowered:
    """Return the product with an A of the operand's type, which is rewritten unless its rows are whole chunks."""
    product = product_of(p)
    if operand.depth(p.k) == p.k:
        return Lowered(product, p.buffers)

    rows = TensorRows(
        tensor="a", count=p.batch * p.m, depth=p.k, starts=RowStarts(outer_step=p.k), dynamic_count=p.dynamic_m
    )
    write = write_operand(operand, rows, is_b=False)
    a = Matrix(write.buffer.name, ELEMENT_TYPES[operand.dtype])
    return Lowered(dataclasses.replace(product, a=a, k=operand.depth(p.k)), p.buffers, [write])


def fits_matrix_units(p: AnyGemm) -> bool:
    """Say whether the problem's math allows an operand, and A and B can still be indexed in that form."""
    operand = operand_of(p)
    most_rows = max(p.batch * p.m, weights_of(p).sets * p.n)
    return operand is not None and most_rows * operand.depth(p.k) <= MAX_ELEMENTS


def on_matrix_units(p: AnyGemm) -> LoweredToUnits:
    operand = operand_of(p)
    assert operand
    lowered = on_operand(p, operand)
    product = dataclasses.replace(lowered.product, arithmetic="matrix")
    weights = weights_of(p)

    b_writes = [sum_weights(weights, shift=0)] if weights.is_integer else []
    if not _is_b_ready(p, operand):
        write = _write_b(p, operand, weights)
        b_writes.append(write)
        b = Matrix(write.buffer.name, ELEMENT_TYPES[operand.dtype])
        product = dataclasses.replace(product, b=b, b_layout="transposed")
    return LoweredToUnits(product, p.buffers, [*b_writes, *lowered.writes], operand=operand)


def _is_b_ready(p: AnyGemm, operand: Operand) -> bool:
    """Say whether the matrix units can read B as it is."""
    if operand.depth(p.k) != p.k:
        return False
    # Halves and tf32 can also be read in whole chunks along N.
    return p.transpose_b or (operand.name in ("f16", "tf32") and operand.depth(p.n) == p.n and p.n >= 32)


def _write_b(p: AnyGemm, operand: Operand, weights: Weights) -> Write:
    """Return the write of B with a row for each of its columns."""
    if p.transpose_b:
        starts = RowStarts(outer_step=p.k)
    else:
        starts = RowStarts(inner_count=p.n, inner_step=1, outer_step=p.k * p.n)
    rows = TensorRows(
        tensor="b", count=weights.sets * p.n, depth=p.k, depth_step=weights.steps.in_channel, starts=starts
    )
    # Only an 8-bit B counts as weights, which are prepared once.
    return write_operand(operand, rows, is_b=True, stage=weights.stage if weights.is_integer else "")
