"""The function that lowers each ONNX operator, by its domain and name. `node.Operator` says what such a function is."""

from tuner.model.lowering.node import Operator
from tuner.model.lowering.operators import (
    attention,
    movement,
    normalization,
    pointwise,
    products,
    quantization,
    reductions,
    windows,
)
from tuner.model.reading.attributes import RUNTIME_DOMAIN

# The operators whose every output element needs only the same element of each input, after broadcasting.
POINTWISE: dict[tuple[str, str], Operator] = {
    **{("", name): function for name, function in (pointwise.OPERATORS | quantization.POINTWISE).items()},
    **{(RUNTIME_DOMAIN, name): function for name, function in pointwise.RUNTIME_OPERATORS.items()},
    **{(RUNTIME_DOMAIN, name): function for name, function in quantization.POINTWISE.items()},
}
_MODULES = (attention, movement, normalization, products, quantization, reductions, windows)
OPERATORS: dict[tuple[str, str], Operator] = {
    **POINTWISE,
    **{("", name): function for module in _MODULES for name, function in module.OPERATORS.items()},
    **{(RUNTIME_DOMAIN, name): function for name, function in products.RUNTIME_OPERATORS.items()},
}
