"""Conversions between floats and bytes that no 8-bit layer has taken in."""

import numpy as np

from tuner.model.lowering.node import Node, Operator
from tuner.model.lowering.operators.reductions import reduced
from tuner.model.lowering.values import Value, apply, clip, where


def quantize(
    node: Node,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Value:
    # The division is in the scale's type.
    steps = (x.cast("float32") / _spread(node, scale, x, axis, block_size).cast("float32")).cast(scale.dtype)
    return _rounded(steps, _spread(node, zero, x, axis, block_size) if zero else None, node.dtype)


def dequantize(
    node: Node,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = x.cast("float32")
    if zero:
        steps -= _spread(node, zero, x, axis, block_size).cast("float32")
    return steps * _spread(node, scale, x, axis, block_size).cast("float32")


def quantize_dynamically(node: Node, x: Value) -> list[Value]:
    """Lower a DynamicQuantizeLinear. As in ONNX Runtime, a tensor of zeros has the scale 1."""
    builder = node.builder
    x = builder.settle(x)
    low, high = (builder.reshape(reduced(builder, function, x, range(x.rank)), ()) for function in ("min", "max"))
    low, high = apply("min", low, 0), apply("max", high, 0)

    scale = builder.settle(where(apply("eq", low, high), 1, (high - low) / 255))
    zero = builder.settle(_rounded(apply("neg", low) / scale, None, "uint8"))
    return [_rounded(x / scale, zero, "uint8"), scale, zero]


def _rounded(steps: Value, zero: Value | None, dtype: str) -> Value:
    whole = apply("round", steps.cast("float32"))
    limits = np.iinfo(dtype)
    return clip(whole + zero.cast("float32") if zero else whole, limits.min, limits.max).cast(dtype)


def _spread(node: Node, value: Value, x: Value, axis: int, block_size: int) -> Value:
    """Return a scale or a zero point, which is one number, or one for each place or block of an axis, to broadcast."""
    builder = node.builder
    if value.size == 1:
        return builder.reshape(value, ())
    axis %= x.rank
    if not block_size:
        return builder.reshape(value, (value.size, *[1] * (x.rank - axis - 1)))

    before, blocks, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    repeated = builder.reshape(value, (*before, blocks, 1, *after)).broadcast((*before, blocks, block_size, *after))
    whole = builder.settle(builder.reshape(repeated, (*before, blocks * block_size, *after)))
    return whole.with_views(x.shape, lambda view: view.sliced(list(map(range, x.shape))))


POINTWISE: dict[str, Operator] = {"QuantizeLinear": quantize, "DequantizeLinear": dequantize}
OPERATORS: dict[str, Operator] = {"DynamicQuantizeLinear": quantize_dynamically}
