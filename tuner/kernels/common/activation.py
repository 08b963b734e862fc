"""An activation's tree as numpy and as OpenCL C. `tuner.lookup` parses it, and its text reaches no source."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tuner.core import Array
from tuner.lookup import ACTIVATIONS, parse_activation

# Sorted sums of unit size, which stand for a layer's.
_SUMS = np.sort(np.random.default_rng(0).standard_normal(1024))
# The size of sums from which the search for an activation's bend starts.
_USUAL_SUM = 3.0

# A large reference applies its activation to hundreds of pieces.
_parsed = functools.lru_cache(maxsize=256)(parse_activation)


def _erf(values: Array) -> Any:
    import scipy.special  # It takes a fifth of a second to import.

    return scipy.special.erf(values)


_NUMPY: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "negate": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "erf": _erf,
    "tanh": np.tanh,
}
_C = {
    "+": "{0} + {1}",
    "-": "{0} - {1}",
    "*": "{0} * {1}",
    "/": "{0} / {1}",
    # These comparisons keep a NaN in their first operand, as numpy does; fmax and fmin would drop it.
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "negate": "-{0}",
    "abs": "fabs({0})",
    "exp": "exp({0})",
    # From these sizes on, a function is ±1 in float32. A driver's own may stay a rounding short of that, as PoCL's tanh
    # does, and x * (1 + tanh(x)) would multiply the difference by any x.
    "erf": "fabs({0}) >= (T)(4.0f) ? copysign((T)(1.0f), {0}) : erf({0})",
    "tanh": "fabs({0}) >= (T)(9.1f) ? copysign((T)(1.0f), {0}) : tanh({0})",
    # gelu's parts. epilogue.cl has the macro.
    "normal_tail": "NORMAL_TAIL({0})",
    "gelu": "GELU({0}, {1})",
}


def _evaluate(tree: Any, x: Any, apply: Callable[..., Any], has_gelu: bool = False) -> Any:
    """Walk a tree, calling `apply` with the name and operands of each elementary operation.

    With `has_gelu`, gelu is computed from the normal distribution's tail, and not by its formula.
    """
    if not isinstance(tree, tuple):
        return x if tree == "x" else tree

    name = tree[0]
    operands = [_evaluate(each, x, apply, has_gelu) for each in tree[1:]]
    if name == "gelu" and has_gelu:
        return apply("gelu", operands[0], apply("normal_tail", apply("abs", operands[0])))
    if name in ACTIVATIONS:
        return _evaluate(_parsed(ACTIVATIONS[name], finds_names=False), operands[0], apply)
    if name == "clip":
        return apply("min", apply("max", *operands[:2]), operands[2])
    if name == "**":
        return functools.reduce(functools.partial(apply, "*"), [operands[0]] * int(operands[1]))
    if name == "/" and isinstance(tree[2], float) and 1e-30 < abs(tree[2]) < 1e30:
        return apply("*", operands[0], 1 / tree[2])
    return apply("negate" if (name, len(operands)) == ("-", 1) else name, *operands)


def activate(activation: str, sums: Array) -> Array:
    """Apply an activation with numpy."""
    with np.errstate(all="ignore"):
        return np.asarray(_evaluate(_parsed(activation), sums, lambda name, *values: _NUMPY[name](*values)))


@functools.lru_cache(maxsize=256)
def activation_code(activation: str) -> str:
    """Return the body of a function of `x`, whose type is T, with a statement for each operation."""
    statements: list[str] = []

    def emit(name: str, *operands: str | float) -> str:
        texts = [each if isinstance(each, str) else f"(T)({each!r}f)" for each in operands]
        statements.append(f"const T t{len(statements)} = {_C[name].format(*texts)};")
        return f"t{len(statements) - 1}"

    result = _evaluate(parse_activation(activation), "x", emit, has_gelu=True)
    return " ".join([*statements, f"return {result};"])


def is_transcendental(activation: str) -> bool:
    """Say whether an activation needs more than arithmetic and comparisons."""
    names: set[str] = set()
    _evaluate(_parsed(activation), "x", lambda name, *operands: names.add(name))
    return not names.isdisjoint(("exp", "erf", "tanh"))


@functools.lru_cache(maxsize=256)
def bending_range(activation: str) -> tuple[float, float]:
    """Return a size of sums at which an activation bends but is not flat, and the size of its results there.

    On larger sums, sigmoid or relu6 would hide a fault nearly everywhere.
    """
    for power in sorted(range(-12, 13), key=abs):
        sums = _SUMS * _USUAL_SUM * 2.0**power
        results = activate(activation, sums)
        if _bends(sums, results):
            return _USUAL_SUM * 2.0**power, float(np.sqrt(np.mean(results**2)))

    results = np.nan_to_num(activate(activation, _SUMS * _USUAL_SUM), posinf=0, neginf=0)
    return _USUAL_SUM, float(np.median(np.abs(results)))


def _bends(sums: Array, results: Array) -> bool:
    """Say whether results are moderate, follow a good share of the sorted sums, and are not a straight line."""
    if not (np.abs(results).max() < 1e4 and results.std() > 0):
        return False

    slopes = np.abs(np.diff(results) / np.diff(sums))
    typical_slope = results.std() / sums.std()
    live_share = np.mean(slopes > typical_slope / 4)
    return bool(live_share > 0.35 and abs(np.corrcoef(sums, results)[0, 1]) < 0.9999)


@functools.lru_cache(maxsize=256)
def error_gain(activation: str) -> float:
    """Return how many times an activation can magnify a sum's error, relative to the size of its non-zero results."""
    sums = _SUMS * bending_range(activation)[0]
    results = activate(activation, sums)
    with np.errstate(all="ignore"):
        steepest = np.abs(np.diff(results) / np.diff(sums)).max()
        result_size = np.sqrt(np.mean(results[results != 0] ** 2))
        gain = steepest * sums.std() / result_size
    return 1.0 if gain < 1.2 else float(gain)
