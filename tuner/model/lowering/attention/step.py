"""Making an `attention` step of q, k, v and masks, in the cheapest form that gives their result."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.core import round_up
from tuner.kernels.attention.definition import HEAD_SIZE_STEP, MAX_HEAD_SIZE
from tuner.model.lowering.builder import StepBuilder, view_of
from tuner.model.lowering.values import FLOATS, Call, Value, number, where
from tuner.model.lowering.views import View
from tuner.model.steps import Tensor

# The step has a token's heads side by side, and this order swaps the two axes either way.
_TOKENS_FIRST = (0, 2, 1, 3)
# A scale that is the default but for float32's rounding of its parts is taken for the default, so that tables match.
_SCALE_RTOL = 3e-7
_SCALES = (1e-30, 1e30)
# A mask this low leaves a key no weight beside one that is seen. float16's lowest value is among those.
_HIDING = -6e4
# The masks' sum is stored by one launch, within the limits of `elementwise`.
_MOST_VIEWS, _MOST_PARTS = 12, 100


def attend(
    builder: StepBuilder, q: Value, k: Value, v: Value, masks: Sequence[Value], scale: float, is_causal: bool = False
) -> Value | None:
    """Return softmax(scale · q·kᵀ + sum(masks)) · v, or None where the operation cannot compute it.

    Args:
        q, k, v: Values of the shape [batch, heads, tokens, size], as is the result. k and v may have fewer heads.
        masks: Values of the shape [batch, heads, queries, keys].
        is_causal: Whether query i sees only the keys up to i + keys - queries.
    """
    batch, heads, queries, _ = q.shape
    _, kv_heads, keys, v_size = v.shape
    head_size = round_up(max(q.shape[-1], v_size), HEAD_SIZE_STEP)
    if head_size > MAX_HEAD_SIZE or not _SCALES[0] < scale < _SCALES[1] or v.dtype not in FLOATS:
        return None
    if not all(map(is_alike_for_heads, masks)) or not _can_be_added(masks):
        return None

    dtype = builder.stored_type(v)
    fields: dict[str, Any] = {"batch": batch, "queries": queries, "keys": keys, "heads": heads, "kv_heads": kv_heads}
    fields |= {"head_size": head_size, "dtype": dtype}
    if not math.isclose(scale, head_size**-0.5, rel_tol=_SCALE_RTOL):
        fields["scale"] = float(str(np.float32(scale)))

    reads = _operand_tensors(builder, [each.permuted(_TOKENS_FIRST) for each in (q, k, v)], head_size, dtype)
    fields["packed"] = "qkv" in reads

    added = [mask.first_along(1) for mask in masks if not _is_zero(mask)]
    others = [mask for mask in added if not _is_triangle(mask, is_alone=len(added) == 1)]
    fields["causal"] = (is_causal or len(others) < len(added)) and queries > 1
    if others:
        mask = dataclasses.replace(functools.reduce(operator.add, others), dtype=v.dtype)
        fields["mask"] = "full" if mask.varies_along(1) else "keys"
        fields["float_mask"] = dtype == "float16" and not _is_stored_in_halves(mask)
        mask_dtype = "float32" if fields["float_mask"] else dtype
        reads["mask"] = builder.store(mask if fields["mask"] == "full" else mask.first_along(1), dtype=mask_dtype)

    written = builder.run("attention", fields, reads, builder.attention_nodes)["y"]
    y = view_of(written, (batch, heads, queries, head_size), v.dtype, _TOKENS_FIRST)
    shape = (batch, heads, queries, v_size)
    return y.with_views(shape, lambda view: view.sliced(list(map(range, shape))))


def is_alike_for_heads(mask: Value) -> bool:
    return not mask.varies_along(1)


def _is_stored_in_halves(mask: Value) -> bool:
    return isinstance(mask.expression, View) and mask.expression.tensor.dtype == "float16"


def _can_be_added(masks: Sequence[Value]) -> bool:
    return sum(len(each.views) for each in masks) <= _MOST_VIEWS and sum(len(m.parts) for m in masks) <= _MOST_PARTS


def _operand_tensors(builder: StepBuilder, operands: Sequence[Value], head_size: int, dtype: str) -> dict[str, Tensor]:
    """Store q, k and v, of the shape [batch, tokens, heads, size]. Where they are parts of one tensor, that is read."""
    packed = _packed(operands)
    named = {"qkv": packed} if packed else dict(zip("qkv", operands, strict=True))
    return {name: builder.store(_padded(builder, each, head_size), dtype=dtype) for name, each in named.items()}


def _packed(operands: Sequence[Value]) -> Value | None:
    """Return the value that has q's heads, then k's and then v's, where they lie so in one tensor."""
    q = operands[0]
    if not isinstance(q.expression, View) or q.expression.window:
        return None
    batch, tokens, _, size = q.shape
    shape = (batch, tokens, sum(each.shape[2] for each in operands), size)
    batch_step, token_step, _, _ = q.expression.strides
    whole = View(q.expression.tensor, shape, (batch_step, token_step, size, 1), q.expression.offset)

    first_head = 0
    for each in operands:
        heads = range(first_head, first_head + each.shape[2])
        part = whole.sliced([range(batch), range(tokens), heads, range(size)])
        if not isinstance(each.expression, View) or not part.shows_same(each.expression):
            return None
        first_head = heads.stop
    return Value(whole, shape, q.dtype)


def _padded(builder: StepBuilder, x: Value, head_size: int) -> Value:
    """Return a value whose heads are filled up with zeros, which change no score."""
    if x.shape[-1] == head_size:
        return x
    placed, is_inside = builder.placed(x, (*x.shape[:-1], head_size), [0] * x.rank)
    return where(is_inside, placed, number(0, x.dtype))


def _is_zero(mask: Value) -> bool:
    values = _constant_rows(mask)
    return values is not None and not values.any()


def _is_triangle(mask: Value, is_alone: bool) -> bool:
    """Say whether a mask does just what `causal` does.

    Beside other masks, only -infinity is sure to: a row that they hide wholly still gives weight to a finite value.
    """
    queries, keys = mask.shape[-2:]
    values = _constant_rows(mask)
    if values is None or queries > keys:
        return False
    is_hidden = values <= (_HIDING if is_alone else -np.inf)
    return bool(np.where(np.tri(queries, keys, keys - queries, bool), values == 0, is_hidden).all())


def _constant_rows(mask: Value) -> Any:
    """Return the values of a mask that is a constant, or a choice of constants by one; or else None."""
    if isinstance(mask.expression, Call) and mask.expression.function == "where":
        types = ("bool", "float32", "float32")
        parts = [Value(each, mask.shape, dtype) for each, dtype in zip(mask.expression.arguments, types, strict=True)]
        arrays = [_constant_rows(part) for part in parts]
        return None if any(each is None for each in arrays) else np.where(*arrays)

    if (array := mask.array) is None:
        return None
    return array[tuple(slice(None) if step else slice(1) for step in array.strides)]
