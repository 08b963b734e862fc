"""Folding factors and shifts for each channel into a float layer's weights and bias."""

from collections.abc import Callable

import numpy as np

from tuner.core import Array
from tuner.model.layers.nodes import Layer
from tuner.model.reading.attributes import attributes_of
from tuner.model.reading.graph import Graph


def scale_and_bias(layer: Layer, value_of: Callable[[str], Array]) -> tuple[Array, Array]:
    """Return what each output channel's weights are multiplied by, and its bias, once the folded nodes are in them."""

    def read(name: str) -> Array:
        return value_of(name).astype(np.float64).reshape(-1)

    attributes = attributes_of(layer.node)
    scale, bias = np.full(layer.channels, attributes.get("alpha", 1.0)), np.zeros(layer.channels)
    with np.errstate(all="ignore"):
        if layer.bias:
            bias += read(layer.bias) * attributes.get("beta", 1.0)

        for step, passing in layer.folded:
            given = [read(name) for name in step.input if name != passing]
            if step.op_type == "BatchNormalization":
                gain, shift, mean, variance = given
                factor = gain / np.sqrt(variance + attributes_of(step).get("epsilon", 1e-5))
                scale, bias = scale * factor, (bias - mean) * factor + shift
            elif step.op_type in ("Mul", "Div"):
                factor = given[0] if step.op_type == "Mul" else 1 / given[0]
                scale, bias = scale * factor, bias * factor
            else:
                bias = bias - given[0] if step.op_type == "Sub" else bias + given[0]
    return scale, bias


def folding_fits(layer: Layer, graph: Graph) -> bool:
    """Say whether the folded weights and bias are within the range of the layer's dtype.

    A constant that cannot be read, as where its file is missing, is taken to be 1.
    """

    def value_of(name: str) -> Array:
        value = graph.constant(name)
        return np.ones(1) if value is None else value

    limits = np.finfo(layer.fields["dtype"])
    least, most = float(limits.tiny), float(limits.max)
    scale, bias = scale_and_bias(layer, value_of)
    if not np.all(np.abs(bias) <= most):
        return False
    if np.all(scale == 1):
        return True

    weights = graph.large_constant(layer.scalable)
    peak = 1.0 if weights is None else max(float(weights.max()), -float(weights.min()))
    folded_peak = peak * float(np.abs(scale).max())
    return folded_peak == 0 or min(least, peak) <= folded_peak <= most
