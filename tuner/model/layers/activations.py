"""ONNX's elementwise operators as an activation's expression."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.kernels.common.activation import activate
from tuner.lookup import TableError, spell_activation
from tuner.model.layers.activation_names import with_name

# {0}, {1} and {2} are the operands. Each attribute that a form names has its default beside it.
_FORMS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (f"{name.lower()}({{0}})", {}) for name in ("Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Abs")},
    **{name: (f"{{0}} {sign} {{1}}", {}) for name, sign in zip(("Add", "Sub", "Mul", "Div"), "+-*/", strict=True)},
    **{"Pow": ("{0} ** {1}", {}), "Max": ("max({0}, {1})", {}), "Min": ("min({0}, {1})", {}), "Neg": ("-{0}", {})},
    **{"Identity": ("{0}", {}), "HardSwish": ("hard_swish({0})", {}), "Softsign": ("{0} / (1 + abs({0}))", {})},
    **{"Gelu": ("gelu({0})", {}), "FastGelu": ("gelu_tanh({0})", {}), "PRelu": ("relu({0}) + {1} * min({0}, 0)", {})},
    "HardSigmoid": ("clip({alpha} * {0} + {beta}, 0, 1)", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("relu({0}) + {alpha} * min({0}, 0)", {"alpha": 0.01}),
    "Elu": ("relu({0}) + {alpha} * (exp(min({0}, 0)) - 1)", {"alpha": 1}),
    "Celu": ("relu({0}) + {alpha} * (exp(min({0}, 0) / {alpha}) - 1)", {"alpha": 1}),
    "Selu": ("{gamma} * (relu({0}) + {alpha} * (exp(min({0}, 0)) - 1))", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Swish": ("{0} * sigmoid({alpha} * {0})", {"alpha": 1}),
    "QuickGelu": ("{0} * sigmoid({alpha} * {0})", {"alpha": 1.702}),
}
_USUAL_SUMS = np.concatenate([np.linspace(-8, -0.01, 200), [0], np.linspace(0.01, 8, 200)])
_FLOAT_MAX = float(np.finfo(np.float32).max)


def expression_of(op_type: str, operands: Sequence[str | None], attributes: Mapping[str, Any]) -> str | None:
    """Return an operator on expressions as one expression, or None where it is no activation. None is no operand."""
    form, defaults = _FORMS.get(op_type, ("", {}))
    numbers = {name: attributes.get(name, default) for name, default in defaults.items()}
    if op_type == "Clip":
        form, operands = _clip_form(operands, attributes), operands[:1]
    elif op_type == "LeakyRelu" and 0 <= numbers["alpha"] <= 1:
        form = "max({0}, {alpha} * {0})" if numbers["alpha"] else "relu({0})"
    elif op_type == "Gelu" and attributes.get("approximate") == b"tanh":
        form = _FORMS["FastGelu"][0]

    if not form or None in operands or len(operands) != 1 + ("{1}" in form):
        return None
    try:
        return with_name(spell_activation(form.format(*(f"({each})" for each in operands), **numbers)))
    except TableError:
        return None


def _clip_form(operands: Sequence[str | None], attributes: Mapping[str, Any]) -> str:
    """Return a Clip's form. Its ends are operands, or up to opset 10 attributes, and default to float32's limits.

    Such a limit changes only an infinity. It is dropped where it is the open end of a one-sided Clip of a value that
    does not overflow, so that a Clip from 0 is still `relu`.
    """
    value, low, high = [*operands, None, None][:3]
    low = low or repr(attributes.get("min", -_FLOAT_MAX))
    high = high or repr(attributes.get("max", _FLOAT_MAX))

    can_overflow = any(part in str(value) for part in ("exp", "/", "**"))
    is_one_sided = (_number(low) <= -_FLOAT_MAX) != (_number(high) >= _FLOAT_MAX)
    open_from = _FLOAT_MAX if is_one_sided and not can_overflow else math.inf
    if _number(low) <= -open_from:
        return "{0}" if _number(high) >= open_from else f"min({{0}}, {high})"
    return f"max({{0}}, {low})" if _number(high) >= open_from else f"clip({{0}}, {low}, {high})"


def _number(text: str) -> float:
    """Return the number that an operand is, or NaN where it depends on x."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def is_usable(expression: str) -> bool:
    """Say whether an expression is finite, and not huge, over the sums that a layer has."""
    return bool(np.abs(activate(expression, _USUAL_SUMS)).max() < 1e4)
