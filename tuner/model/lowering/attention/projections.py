"""Joining the three products that make an attention's q, k and v into one, whose result the attention reads in place.

x --> product --> q --.
x --> product --> k ---> attention        x --> product --> [ q | k | v ] --> attention, packed
x --> product --> v --'
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tuner.core.problem import Problem
from tuner.model.constant_cache import derived
from tuner.model.steps import Step, Tensor

_PRODUCTS = ("gemm", "qgemm", "int4_gemm")
# What a product reads for all of its columns. Each of its other inputs has a part for each column.
_SHARED = ("a", "a_scale", "a_zero")
_BIASES = ("bias", "float_bias")


def with_joined_projections(steps: Sequence[Step], outputs: Collection[Tensor | None]) -> list[Step]:
    """Return a model's steps, with one product in the place of each three that only an attention reads."""
    writers = {tensor: step for step in steps for tensor in step.writes.values()}
    reads = Counter(tensor for step in steps for tensor in step.reads.values())

    replaced: dict[Step, list[Step]] = {}
    for step in steps:
        if step.problem.operation.name != "attention" or step.problem.fields.packed:
            continue
        operands = [step.reads[name] for name in "qkv"]
        if any(tensor not in writers or reads[tensor] > 1 or tensor in outputs for tensor in operands):
            continue

        products = [writers[tensor] for tensor in operands]
        if _can_join(products, step):
            product = _joined(products)
            replaced |= {each: [] for each in products}
            replaced[step] = [product, _reading_packed(step, product)]
    return [new for step in steps for new in replaced.get(step, [step])]


def _can_join(products: Sequence[Step], attention: Step) -> bool:
    p = attention.problem.fields
    if p.queries != p.keys or any(each.problem.operation.name not in _PRODUCTS for each in products):
        return False

    for product, heads in zip(products, (p.heads, p.kv_heads, p.kv_heads), strict=True):
        fields = product.problem.as_dict(every_field=True)
        has_one_matrix = fields.get("batch", 1) == 1 or fields["shared_b"]
        is_whole = product.problem.buffers[-1].size == p.batch * p.queries * heads * p.head_size
        if fields["n"] != heads * p.head_size or not is_whole or not has_one_matrix or fields.get("residual"):
            return False
        if any(tensor.values is None for name, tensor in product.reads.items() if name not in _SHARED):
            return False
    return all(_shared_parts(each) == _shared_parts(products[0]) for each in products)


def _shared_parts(product: Step) -> tuple[object, ...]:
    """Return all that products must have in common to become one."""
    fields = {name: value for name, value in product.problem.as_dict().items() if name not in ("n", *_BIASES)}
    tensors = [product.reads.get(name) for name in _SHARED]
    return fields, [each if each is None or each.values is None else each.values.tobytes() for each in tensors]


def _joined(products: Sequence[Step]) -> Step:
    first = products[0]
    fields = first.problem.as_dict() | {"n": sum(each.problem.fields.n for each in products)}
    fields |= {name: True for name in _BIASES if any(name in each.reads for each in products)}
    problem = dataclasses.replace(Problem.parse(first.problem.operation, fields), is_step=True)
    *inputs, output = problem.buffers

    reads = {}
    for buffer in inputs:
        if buffer.name in _SHARED:
            reads[buffer.name] = first.reads[buffer.name]
        else:
            parts = [_columns(each, buffer.name, buffer.dtype) for each in products]
            values = derived("side by side", parts, functools.partial(np.concatenate, parts, axis=1))
            reads[buffer.name] = Tensor(f"{first.name} {buffer.name}", buffer.dtype, values.size, values.reshape(-1))

    fused = [name for each in products for name in (each.name, *each.fused)][1:]
    return Step(first.name, problem, reads, {output.name: Tensor(first.name, output.dtype, output.size)}, fused)


def _columns(product: Step, name: str, dtype: str) -> np.ndarray:
    """Return one of a product's constants as a matrix in which its columns' parts lie side by side."""
    p = product.problem.fields
    if name not in product.reads:  # It has no bias.
        return np.zeros((1, p.n), dtype)

    (buffer,) = [each for each in product.problem.buffers if each.name == name]
    values = product.reads[name].values
    assert values is not None
    has_columns_last = name == "b" and not getattr(p, "transpose_b", True)
    return values[: buffer.size].reshape(p.k if has_columns_last else 1, -1)


def _reading_packed(attention: Step, product: Step) -> Step:
    problem = Problem.parse(attention.problem.operation, attention.problem.as_dict() | {"packed": True})
    (qkv,) = product.writes.values()
    reads = {"qkv": qkv} | {name: tensor for name, tensor in attention.reads.items() if name == "mask"}
    return dataclasses.replace(attention, problem=dataclasses.replace(problem, is_step=True), reads=reads)
