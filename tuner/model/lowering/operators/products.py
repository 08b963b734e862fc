"""The products that are no layers: those of an attention, and those that broadcast over a part of their batch."""

import math

import numpy as np

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.attention.recognition import as_attention
from tuner.model.lowering.builder import StepBuilder, view_of
from tuner.model.lowering.layers import lies_transposed
from tuner.model.lowering.node import Node, Operator, require_floats
from tuner.model.lowering.values import Value, number


def product(builder: StepBuilder, a: Value, b: Value) -> Value:
    """Do as `plain_product` does, by an `attention` step where the product ends one."""
    if builder.attention_nodes and a.shape[-1] == b.shape[-2] and (y := as_attention(builder, a, b)):
        return y
    return plain_product(builder, a, b)


def plain_product(builder: StepBuilder, a: Value, b: Value) -> Value:
    """Return the product of two batches of matrices, which broadcast against each other."""
    require_floats(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k != b.shape[-2]:
        raise LeftOut(f"its first matrix has {k} columns, and its second has {b.shape[-2]} rows")
    if k == 0:
        return number(0, a.dtype).broadcast((*batch, m, n))

    is_shared = math.prod(b.shape[:-2]) == 1
    operands = a.broadcast((*batch, m, k)), b.broadcast((*batch, k, n))
    stored_b = b if is_shared else operands[1]
    transpose_b = lies_transposed(stored_b)
    reads = {"a": builder.store(operands[0]), "b": builder.store(stored_b.transposed() if transpose_b else stored_b)}

    fields = {"batch": math.prod(batch), "m": m, "n": n, "k": k, "shared_b": is_shared, "dtype": reads["a"].dtype}
    written = builder.run("gemm", fields | {"transpose_b": transpose_b}, reads)["c"]
    builder.products[written] = operands
    return view_of(written, (*batch, m, n), a.dtype)


def matmul(node: Node, a: Value, b: Value) -> Value:
    a = node.builder.reshape(a, (1, a.size)) if a.rank == 1 else a
    b = node.builder.reshape(b, (b.size, 1)) if b.rank == 1 else b
    return node.builder.reshape(product(node.builder, a, b), node.shape)


def gemm(
    node: Node, a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    y = product(node.builder, a.transposed() if transA else a, b.transposed() if transB else b)
    y = y if alpha == 1 else y * alpha
    return y + c * beta if c and beta else y


def fused_matmul(
    node: Node,
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    if transBatchA or transBatchB:
        raise LeftOut("its attributes transBatchA and transBatchB are not supported")
    y = matmul(node, a.transposed() if transA else a, b.transposed() if transB else b)
    return y if alpha == 1 else y * alpha


OPERATORS: dict[str, Operator] = {"MatMul": matmul, "Gemm": gemm}
RUNTIME_OPERATORS: dict[str, Operator] = {"FusedMatMul": fused_matmul}
