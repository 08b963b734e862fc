"""ONNX's elementwise operators as an activation's expression."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.kernels.common.activation import activate
from tuner.lookup import ACTIVATIONS, TableError, spell_activation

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
_MAGNITUDES = np.concatenate([np.linspace(0.01, 8, 200), np.geomspace(8, 1e30, 100)])
_POINTS = np.concatenate([-_MAGNITUDES, [0], _MAGNITUDES])


def expression_of(op_type: str, operands: Sequence[str | None], attributes: Mapping[str, Any]) -> str | None:
    """Return an operator on expressions as one expression, or None where it is no activation. None is no operand."""
    form, defaults = _FORMS.get(op_type, ("", {}))
    numbers = {name: attributes.get(name, default) for name, default in defaults.items()}
    given = [None if each is None else f"({each})" for each in operands]
    if op_type == "Clip":
        low, high = (
            _limit(each, attributes.get(name))
            for each, name in zip([*operands[1:], None, None], ("min", "max"), strict=False)
        )
        forms = {
            (True, True): "clip({0}, {low}, {high})",
            (True, False): "max({0}, {low})",
            (False, True): "min({0}, {high})",
        }
        form, given = forms.get((low is not None, high is not None), "{0}"), given[:1]
        numbers = {"low": low, "high": high}
    elif op_type == "LeakyRelu" and 0 <= numbers["alpha"] <= 1:
        form = "max({0}, {alpha} * {0})"
    elif op_type == "Gelu" and attributes.get("approximate") == b"tanh":
        form = _FORMS["FastGelu"][0]
    if not form or None in given or len(given) != 1 + ("{1}" in form):
        return None
    try:
        return _named(spell_activation(form.format(*given, **numbers)))
    except TableError:
        return None


def _limit(operand: str | None, attribute: float | None) -> str | None:
    """Return one end of a Clip, or None where it is open. Exporters write an open end as FLT_MAX or infinity."""
    text = operand or (None if attribute is None else repr(attribute))
    with contextlib.suppress(TypeError, ValueError):
        return text if abs(float(text or "inf")) < 3e38 else None
    return text


def is_usable(expression: str) -> bool:
    """Say whether an expression is finite, and not huge, over the sums that a layer has."""
    return bool(np.abs(activate(expression, _POINTS[np.abs(_POINTS) <= 8])).max() < 1e4)


def _named(expression: str) -> str:
    """Return the name of an activation that computes the same, since exporters spell each in several ways."""
    values = activate(expression, _POINTS)
    names = ("none", "tanh", *ACTIVATIONS)
    return next((name for name in names if np.allclose(values, activate(name, _POINTS), 1e-6, 1e-7)), expression)
