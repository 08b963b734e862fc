"""Softmax and the norms, as the operation `normalize`."""

from collections.abc import Sequence

import numpy as np

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.builder import StepBuilder, around, view_of
from tuner.model.lowering.node import Node, Operator, require_floats
from tuner.model.lowering.operators.reductions import reduced
from tuner.model.lowering.values import Call, Value, apply
from tuner.model.lowering.views import View


def normalized(
    builder: StepBuilder,
    function: str,
    x: Value,
    axes: Sequence[int],
    epsilon: float | None = None,
    scale: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """Return a value normalized over some axes, and then scaled and shifted."""
    require_floats(x)
    order = [*(axis for axis in x.order if axis not in axes), *axes]
    rows, length, _ = around(x, order, x.rank - len(axes), len(axes))
    dtype = builder.stored_type(x)

    terms = _two_tensors(x, order, dtype) or [x]
    reads = {name: builder.store(term, order) for name, term in zip(("x", "residual"), terms, strict=False)}

    # The launch applies a scale and a bias that are the same in every row.
    row_shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    if scale and _fits(scale, row_shape):
        reads["scale"], scale = builder.store(scale.broadcast(row_shape), dtype=dtype), None
    if bias and scale is None and _fits(bias, row_shape):
        reads["bias"], bias = builder.store(bias.broadcast(row_shape), dtype=dtype), None

    fields = {"function": function, "rows": rows, "length": length, "dtype": dtype}
    fields |= {name: name in reads for name in ("residual", "scale", "bias")}
    fields |= {} if epsilon is None else {"epsilon": float(str(np.float32(epsilon)))}
    nodes = [builder.node, *x.nodes] if "residual" in reads else ()
    written = builder.run("normalize", fields, reads, nodes)["y"]
    if function == "softmax" and len(axes) == 1:
        builder.softmaxes[written] = x.permuted(order)
    y = view_of(written, x.shape, x.dtype, order)

    y = y * scale if scale else y
    return y + bias if bias else y


def _fits(value: Value, shape: Sequence[int]) -> bool:
    return np.broadcast_shapes(value.shape, shape) == tuple(shape)


def _two_tensors(x: Value, order: Sequence[int], dtype: str) -> list[Value]:
    """Return the terms of a value that is the sum of two tensors which the launch can read as they are; or nothing."""
    if not isinstance(x.expression, Call) or x.expression.function != "add":
        return []
    terms = x.expression.arguments
    if all(isinstance(term, View) and term.is_dense(order) and term.tensor.dtype == dtype for term in terms):
        return [Value(term, x.shape, x.dtype) for term in terms]
    return []


def _softmax(function: str) -> Operator:
    def lower(node: Node, x: Value, *, axis: int) -> Value:
        # Up to opset 12, all the axes from this one on count as one.
        axes = [axis % x.rank] if node.opset >= 13 else range(axis % x.rank, x.rank)
        return normalized(node.builder, function, x, axes)

    return lower


def layer_norm(
    node: Node,
    x: Value,
    scale: Value | None,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = range(axis % x.rank, x.rank)
    if not any(node.is_wanted[1:]):
        return [normalized(node.builder, "layer_norm", x, axes, epsilon, scale, bias)]

    # The statistics are outputs too, as for training.
    x = node.builder.settle(x)
    mean = reduced(node.builder, "mean", x, axes).cast("float32")
    variance = reduced(node.builder, "mean", (x - mean) * (x - mean), axes)
    inverse_deviation = apply("div", 1, apply("sqrt", variance + epsilon))
    return [normalized(node.builder, "layer_norm", x, axes, epsilon, scale, bias), mean, inverse_deviation]


def rms_norm(node: Node, x: Value, scale: Value | None, *, axis: int, epsilon: float, stash_type: int = 1) -> Value:
    return normalized(node.builder, "rms_norm", x, range(axis % x.rank, x.rank), epsilon, scale)


def instance_norm(node: Node, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y = normalized(node.builder, "layer_norm", x, range(2, x.rank), epsilon)
    return y * _by_channel(node, scale, x) + _by_channel(node, bias, x)


def group_norm(
    node: Node, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Value:
    batch, channels, *sides = x.shape
    grouped = node.builder.reshape(x, (batch, num_groups, channels // num_groups, *sides))
    y = normalized(node.builder, "layer_norm", grouped, range(2, grouped.rank), epsilon)

    # Up to opset 20 the scale and the bias have a value for each group, and from then on for each channel.
    factor, shift = (
        node.builder.reshape(each, (num_groups, each.size // num_groups, *[1] * len(sides))) for each in (scale, bias)
    )
    return node.builder.reshape(y * factor + shift, x.shape)


def batch_norm(
    node: Node,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float = 0,
) -> Value:
    """Lower a batch norm that no layer has taken in. Training is refused, as an attribute or by its outputs."""
    if len(node.is_wanted) > 1:
        raise LeftOut("it is in training mode; export the model for inference")
    scale, bias, mean, variance = (_by_channel(node, each, x) for each in (scale, bias, mean, variance))
    if (gains := scale.array) is not None and (variances := variance.array) is not None:
        factor = Value.constant((gains / np.sqrt(variances.astype(np.float64) + epsilon)).astype(np.float32))
    else:
        factor = scale / apply("sqrt", variance + epsilon)
    return (x - mean) * factor + bias


def _by_channel(node: Node, value: Value, x: Value) -> Value:
    """Return a value for each channel, shaped to broadcast against x."""
    return node.builder.reshape(node.builder.settle(value), (value.size, *[1] * (x.rank - 2)))


OPERATORS: dict[str, Operator] = {
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "InstanceNormalization": instance_norm,
    "GroupNormalization": group_norm,
    "BatchNormalization": batch_norm,
}
