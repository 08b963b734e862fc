"""Recognising that a product ends an attention, and finding its heads from its operands' strides.

An exporter may have merged the batch with the heads, or repeated the key heads, and each of those takes a copy.
`StepBuilder.source_of` sees through such a copy once the axes are split again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.model.lowering.attention.scores import Scores, read_scores, read_weights, without_factor
from tuner.model.lowering.attention.step import attend, is_alike_for_heads
from tuner.model.lowering.builder import StepBuilder
from tuner.model.lowering.values import Value
from tuner.model.lowering.views import View


def as_attention(builder: StepBuilder, weights: Value, v: Value) -> Value | None:
    """Return the product of two values as an attention's result, or None where it is none that can be fused."""
    *outer, queries, keys = weights.shape
    if np.broadcast_shapes(outer, v.shape[:-2]) != tuple(outer):
        return None
    v = v.broadcast((*outer, *v.shape[-2:]))

    # Where the matrices have one axis, that may hold both a batch and heads, and each way to split it is tried.
    count = math.prod(outer)
    head_counts = _divisors(count) if len(outer) == 1 else [math.prod(outer[1:])]
    readings = [_read(builder, weights, (count // heads, heads, queries, keys)) for heads in head_counts]

    for q, k, scores in sorted(filter(None, readings), key=lambda each: _copies_of(builder, each.q)):
        if y := attend_to_sources(builder, q, k, v, scores.masks, scores.scale):
            return builder.reshape(y, (*outer, queries, v.shape[-1]))
    return None


class _Reading(NamedTuple):
    """What a softmax's weights are made of. q has the shape [batch, heads, queries, size]."""

    q: Value
    k: Value
    scores: Scores


def _read(builder: StepBuilder, weights: Value, shape: tuple[int, int, int, int]) -> _Reading | None:
    """Trace weights, as [batch, heads, queries, keys], back through a softmax and a product."""
    batch, heads, queries, keys = shape
    split_weights = weights.reshaped(shape)
    softmax = split_weights and read_weights(builder, split_weights)
    if not softmax or not _is_whole(softmax) or builder.softmaxes[softmax.tensor].shape[-1] != keys:
        return None

    x = builder.softmaxes[softmax.tensor].reshaped(shape)
    scores = x and read_scores(builder, x)
    if not scores or not _is_whole(scores.product):
        return None
    q, k_transposed = builder.products[scores.product.tensor]
    if (q.shape[-2], k_transposed.shape[-1]) != (queries, keys):
        return None

    split_q = builder.reshape(q, (batch, heads, queries, q.shape[-1]))
    return _Reading(split_q, k_transposed.transposed(), scores)


def _copies_of(builder: StepBuilder, q: Value) -> int:
    """Count the steps that only this way to split q's heads would need: one that makes q, and one that reorders it."""
    _, source = _operand(builder, q)
    _, heads, _, size = q.shape
    has_heads_together = heads == 1 or any(view.strides[1] == size for view in source.views)
    is_made = any(map(builder.is_elementwise_result, source.views))
    return is_made + (not has_heads_together)


def attend_to_sources(
    builder: StepBuilder, q: Value, k: Value, v: Value, masks: Sequence[Value], scale: float, is_causal: bool = False
) -> Value | None:
    """Do as `attend` does, on the operands as they were before they were copied, scaled or repeated.

    k and v may have their batch and their heads on any axes.
    """
    batch = q.shape[0]
    q_factor, q = _operand(builder, q)
    k_factor, k, v = _key_heads(builder, k, v, batch, math.prod(v.shape[:-2]) // batch)
    return attend(builder, q, k, v, [_mask(builder, mask) for mask in masks], scale * q_factor * k_factor, is_causal)


def _is_whole(view: View) -> bool:
    return view.is_dense(range(len(view.shape))) and math.prod(view.shape) == view.tensor.size


def _operand(builder: StepBuilder, x: Value, may_scale: bool = True) -> tuple[float, Value]:
    """Return q, k or v as a factor and a value, from before any steps that only copied or scaled it."""
    factor, rest = without_factor(x) if may_scale else (1.0, x)
    if rest is not x:
        inner_factor, inner = _operand(builder, rest)
        return factor * inner_factor, inner

    if source := builder.source_of(x):
        inner_factor, inner = _operand(builder, source, may_scale)
        if not inner.is_computed:
            return inner_factor, inner
    return 1.0, x


def _key_heads(builder: StepBuilder, k: Value, v: Value, batch: int, heads: int) -> tuple[float, Value, Value]:
    """Return k's factor, and then k and v as [batch, key heads, keys, size], without the heads that repeat."""
    for group in _divisors(heads):
        outer = (batch, heads // group, group)
        split_k, split_v = (each.reshaped((*outer, *each.shape[-2:])) for each in (k, v))
        if split_k and split_v:
            factor, grouped_k = _operand(builder, split_k)
            _, grouped_v = _operand(builder, split_v, may_scale=False)
            if not grouped_k.varies_along(2) and not grouped_v.varies_along(2):
                return factor, grouped_k.first_along(2), grouped_v.first_along(2)

    k, v = (builder.reshape(each, (batch, heads, *each.shape[-2:])) for each in (k, v))
    return 1.0, k, v


def _mask(builder: StepBuilder, mask: Value) -> Value:
    """Return a mask from before it was stored, where that shows it to be the same for all heads or all queries."""
    mask = mask.without_repeats()
    earlier = mask
    while earlier.varies_along(1) or earlier.varies_along(2):
        if not (source := builder.source_of(earlier)):
            break
        earlier = source.without_repeats()
        if is_alike_for_heads(earlier) and not (is_alike_for_heads(mask) and earlier.varies_along(2)):
            mask = earlier
    return mask


def _divisors(count: int) -> list[int]:
    """Return a number's divisors, the largest first."""
    return [each for each in range(count, 0, -1) if count % each == 0]
