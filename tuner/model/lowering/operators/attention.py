"""ONNX's Attention operator. What the operation `attention` cannot do is spelt out in products and a softmax."""

import functools
import operator

import numpy as np

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.attention.recognition import attend_to_sources
from tuner.model.lowering.builder import StepBuilder
from tuner.model.lowering.node import Node, Operator, require_floats
from tuner.model.lowering.operators.movement import concat
from tuner.model.lowering.operators.normalization import normalized
from tuner.model.lowering.operators.products import plain_product
from tuner.model.lowering.values import Value, apply, number, where

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)


def attention(
    node: Node,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value | None]:
    """Lower an Attention. Its softmax is in float32, whatever precision it asks for."""
    builder = node.builder
    require_floats(q, k, v)
    if (past_k is None) != (past_v is None) or (past_k and lengths):
        raise LeftOut("it needs both of past_key and past_value or neither, and then no nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise LeftOut("the value of its attribute qk_matmul_output_mode or of a window's size is not understood")

    is_flat = q.rank == 3
    if is_flat:
        q = _split_heads(builder, q, q_num_heads)
        k, v = (_split_heads(builder, each, kv_num_heads) for each in (k, v))
    if past_k and past_v:
        k, v = (builder.settle(concat(node, *parts, axis=2), range(4)) for parts in ((past_k, k), (past_v, v)))
    shape = _shape_of_scores(q, k, v)
    _, _, queries, keys = shape

    # Query i stands at the key i + past. The operation's own `causal` puts the last query at the last key.
    past = past_k.shape[2] if past_k else 0
    is_spelt_out = softcap > 0 or any(node.is_wanted[3:])
    has_own_causal = bool(is_causal) and past == keys - queries and not lengths and not is_spelt_out
    window = (left_window_size, 0 if is_causal else right_window_size)
    masks = [_added_mask(builder, mask, keys, q.dtype)] if mask else []
    if lengths:
        lengths = builder.reshape(lengths, (lengths.size, 1, 1, 1))
        masks.append(_hiding(Value.constant(np.arange(keys)) < lengths, q.dtype))
    start = lengths - queries if lengths else past

    def all_masks(left: int, right: int) -> list[Value]:
        return [each.broadcast(shape).without_repeats() for each in masks + _window_masks(shape, start, left, right, q)]

    scale = q.shape[-1] ** -0.5 if scale is None else scale
    fused_masks = all_masks(left_window_size, -1) if has_own_causal else all_masks(*window)
    y = None if is_spelt_out else attend_to_sources(builder, q, k, v, fused_masks, scale, has_own_causal)
    shown = None
    if y is None:
        stages = _stages(builder, q, k, all_masks(*window), scale, softcap)
        shown = stages[qk_matmul_output_mode]
        y = plain_product(builder, stages[-1], _repeat_heads(builder, v, q.shape[1]))

    return [builder.reshape(y.permuted(_SWAP_HEADS_AND_TOKENS), node.shape) if is_flat else y, k, v, shown]


def _split_heads(builder: StepBuilder, x: Value, heads: int) -> Value:
    batch, tokens, width = x.shape
    if heads < 1 or width % heads:
        raise LeftOut(f"its attributes q_num_heads and kv_num_heads do not divide an input's {width} values into heads")
    return builder.reshape(x, (batch, tokens, heads, width // heads)).permuted(_SWAP_HEADS_AND_TOKENS)


def _shape_of_scores(q: Value, k: Value, v: Value) -> tuple[int, int, int, int]:
    batch, heads, queries, size = q.shape
    _, kv_heads, keys, _ = v.shape
    if k.shape != (batch, kv_heads, keys, size) or v.shape[0] != batch or heads % kv_heads:
        raise LeftOut(f"its inputs' shapes do not fit together: {list(q.shape)}, {list(k.shape)} and {list(v.shape)}")
    return batch, heads, queries, keys


def _hiding(is_seen: Value, dtype: str) -> Value:
    return where(is_seen, 0, number(-np.inf, dtype))


def _added_mask(builder: StepBuilder, mask: Value, keys: int, dtype: str) -> Value:
    """Return the operator's mask as what is added to the scores. The keys past its end are hidden."""
    mask = _hiding(mask, dtype) if mask.dtype == "bool" else mask.cast(dtype)
    if mask.shape[-1] >= keys:
        return mask
    placed, is_inside = builder.placed(mask, (*mask.shape[:-1], keys), [0] * mask.rank)
    return where(is_inside, placed, number(-np.inf, dtype))


def _window_masks(shape: tuple[int, ...], start: Value | int, left: int, right: int, like: Value) -> list[Value]:
    """Return the masks under which query i sees the keys from i + start - left to i + start + right. -1 is no bound."""
    queries, keys = shape[-2:]
    ahead = Value.constant(np.arange(keys)) - Value.constant(np.arange(queries)[:, None]) - start
    conditions = []
    if left >= 0:
        conditions.append(apply("le", -left, ahead))
    if right >= 0:
        conditions.append(apply("le", ahead, right))
    return [_hiding(each, like.dtype) for each in conditions]


def _repeat_heads(builder: StepBuilder, x: Value, heads: int) -> Value:
    batch, kv_heads, *matrix = x.shape
    grouped = builder.reshape(x, (batch, kv_heads, 1, *matrix))
    return builder.reshape(grouped.broadcast((batch, kv_heads, heads // kv_heads, *matrix)), (batch, heads, *matrix))


def _stages(builder: StepBuilder, q: Value, k: Value, masks: list[Value], scale: float, softcap: float) -> list[Value]:
    """Return the scores as they are, capped and masked, and then the weights. qk_matmul_output_mode counts these."""
    scores = plain_product(builder, q * scale, _repeat_heads(builder, k, q.shape[1]).transposed())
    capped = apply("tanh", scores / softcap) * softcap if softcap > 0 else scores
    masked = functools.reduce(operator.add, masks, capped)

    # A row with no key left gives zeros.
    with builder.keeping_float32(bool(masks)):  # masked_scores.py says why.
        weights = normalized(builder, "softmax", masked, [3])
    return [scores, capped, masked, where(apply("isnan", weights), 0, weights) if masks else weights]


OPERATORS: dict[str, Operator] = {"Attention": attention}
