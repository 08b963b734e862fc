"""Arithmetic, comparisons, casts and activations. None of them makes a step."""

import functools
import math

from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.node import Node, Operator, require_floats
from tuner.model.lowering.values import FLOATS, Number, Value, apply, clip, where

# A sum of many inputs is stored whenever it has come to this many views.
_MOST_VIEWS = 8


def _function(name: str) -> Operator:
    return lambda node, *inputs: apply(name, *inputs)


def _float_function(name: str) -> Operator:
    def lower(node: Node, x: Value) -> Value:
        require_floats(x)
        return apply(name, x)

    return lower


def _of_many(name: str) -> Operator:
    def lower(node: Node, *inputs: Value) -> Value:
        def join(so_far: Value, value: Value) -> Value:
            is_full = len(so_far.views) >= _MOST_VIEWS or len(so_far.parts) >= 8 * _MOST_VIEWS
            return apply(name, node.builder.settle(so_far) if is_full else so_far, value)

        return functools.reduce(join, inputs)

    return lower


def power(node: Node, x: Value, exponent: Value) -> Value:
    if x.dtype not in FLOATS:
        if exponent.dtype in FLOATS:
            raise LeftOut(f"it raises {x.dtype} to a {exponent.dtype} power; cast its base to a float")
        return apply("pow", x.cast("int64"), exponent.cast("int64")).cast(x.dtype)
    if isinstance(exponent.expression, Number) and exponent.expression.value in (2, 3):
        return (x * x if exponent.expression.value == 2 else x * x * x).broadcast(node.shape)
    return apply("pow", x, exponent.cast("float32"))


def cast(
    node: Node, x: Value, like: Value | None = None, *, to: int = 0, saturate: int = 1, round_mode: bytes = b"up"
) -> Value:
    """Lower a Cast or a CastLike. Their other attributes are for 8-bit floats, which are refused as a type."""
    return x.cast(node.dtype)


def clip_between(
    node: Node,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    """Lower a Clip, whose ends are attributes up to opset 10."""
    for function, end in (("max", low or min), ("min", high or max)):
        if end is not None:
            x = apply(function, x, end)
    return x


def leaky_relu(node: Node, x: Value, *, alpha: float) -> Value:
    return where(x < 0, x * alpha, x)


def elu(node: Node, x: Value, *, alpha: float) -> Value:
    return where(x < 0, (apply("exp", x) - 1) * alpha, x)


def celu(node: Node, x: Value, *, alpha: float) -> Value:
    return where(x < 0, (apply("exp", x / alpha) - 1) * alpha, x)


def selu(node: Node, x: Value, *, alpha: float, gamma: float) -> Value:
    return elu(node, x, alpha=alpha) * gamma


def hard_sigmoid(node: Node, x: Value, *, alpha: float, beta: float) -> Value:
    return clip(x * alpha + beta, 0, 1)


def swish(node: Node, x: Value, *, alpha: float) -> Value:
    return x * apply("sigmoid", x * alpha)


def quick_gelu(node: Node, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(node, x, alpha=alpha)


def gelu(node: Node, x: Value, *, approximate: bytes = b"none") -> Value:
    if approximate == b"none":
        return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)
    if approximate == b"tanh":
        return x * 0.5 * (apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    raise LeftOut("the value of its attribute approximate is not understood")


def fast_gelu(node: Node, x: Value, bias: Value | None = None) -> Value:
    return gelu(node, x + bias if bias else x, approximate=b"tanh")


_FUNCTIONS = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Abs", "Neg", "Where")},
    **{"Equal": "eq", "Less": "lt", "LessOrEqual": "le"},
    **{"Not": "logical_not", "And": "logical_and", "Or": "logical_or"},
}
_FLOAT_FUNCTIONS = (
    *("Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Softplus"),
    *("Floor", "Ceil", "Round", "Sin", "Cos", "IsNaN"),
)
OPERATORS: dict[str, Operator] = {
    **{name: _function(function) for name, function in _FUNCTIONS.items()},
    **{name: _float_function(name.lower()) for name in _FLOAT_FUNCTIONS},
    "Sum": _of_many("add"),
    "Min": _of_many("min"),
    "Max": _of_many("max"),
    "Pow": power,
    "Reciprocal": lambda node, x: apply("div", 1, x),
    "Greater": lambda node, a, b: b < a,
    "GreaterOrEqual": lambda node, a, b: apply("le", b, a),
    "Xor": lambda node, a, b: apply("logical_not", apply("eq", a, b)),
    "Cast": cast,
    "CastLike": cast,
    "Clip": clip_between,
    "Relu": lambda node, x: apply("max", x, 0),
    "LeakyRelu": leaky_relu,
    "PRelu": lambda node, x, slope: where(x < 0, x * slope, x),
    "Elu": elu,
    "Celu": celu,
    "Selu": selu,
    "Softsign": lambda node, x: x / (apply("abs", x) + 1),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda node, x: x * hard_sigmoid(node, x, alpha=1 / 6, beta=0.5),
    "Swish": swish,
    "Gelu": gelu,
}
RUNTIME_OPERATORS: dict[str, Operator] = {"Gelu": gelu, "FastGelu": fast_gelu, "QuickGelu": quick_gelu}
