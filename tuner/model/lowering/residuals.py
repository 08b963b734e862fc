"""Having a product add its residual, where the two met only after the result was reshaped or transposed.

`layers/fusion.py` finds the additions that follow a product at once. nn.MultiheadAttention's come some views later.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from tuner.core.problem import Problem
from tuner.model.lowering.values import Call, Value
from tuner.model.lowering.views import View
from tuner.model.steps import Step, Tensor


def with_late_residuals(
    steps: Sequence[Step], values: Mapping[Step, Value], outputs: Collection[Tensor | None]
) -> list[Step]:
    """Return a model's steps, with a product in the place of each step that only adds a tensor to that product.

    Args:
        values: What each elementwise step computes, with its axes in the order of memory.
        outputs: The tensors of the model's outputs.
    """
    writers = {tensor: step for step in steps for tensor in step.writes.values()}
    reads = Counter(tensor for step in steps for tensor in step.reads.values())

    replaced: dict[Step, list[Step]] = {}
    for step in steps:
        terms = _added_tensors(values[step], step.writes["y"]) if step in values else []
        for result, residual in zip(terms, reversed(terms), strict=True):
            product = writers.get(result)
            if product and reads[result] == 1 and result not in outputs and _has_room(product):
                replaced |= {product: [], step: [_with_residual(product, residual, step)]}
                break
    return [new for step in steps for new in replaced.get(step, [step])]


def _added_tensors(value: Value, result: Tensor) -> list[Tensor]:
    """Return the two tensors that a value is the sum of, where they lie just as its result does; or nothing."""
    if not isinstance(value.expression, Call) or value.expression.function != "add":
        return []
    terms = [each for each in value.expression.arguments if isinstance(each, View) and each.is_dense(range(value.rank))]
    tensors = [each.tensor for each in terms if (each.tensor.dtype, each.tensor.size) == (result.dtype, result.size)]
    return tensors if len(set(tensors)) == 2 else []


def _has_room(step: Step) -> bool:
    return step.problem.operation.name in ("gemm", "int4_gemm") and not step.problem.fields.is_fused


def _with_residual(product: Step, residual: Tensor, addition: Step) -> Step:
    problem = Problem.parse(product.problem.operation, product.problem.as_dict() | {"residual": True})
    return Step(
        product.name,
        dataclasses.replace(problem, is_step=True),
        {**product.reads, "residual": residual},
        dict.fromkeys(product.writes, addition.writes["y"]),
        [*product.fused, addition.name, *addition.fused],
    )
