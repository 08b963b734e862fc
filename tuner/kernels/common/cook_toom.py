"""Winograd's transform matrices F(m, r), in exact fractions, and as OpenCL macros."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

# Small points keep the constants near 1: with ±1, ±2, ±3, F(2,7) is some 70 times less accurate.
_POINTS = "0 1 -1 2 -2 1/2 -1/2"
MAX_SPAN = 8
# Longer spans, for pipelines. Each has the symmetric set of small fractions whose `amplification` is least.
_LONG_POINTS = {
    9: "1/4 -1/4 3/4 -3/4 1 -1 5/2 -5/2",
    10: "0 1/2 -1/2 4/5 -4/5 5/4 -5/4 2 -2",
    11: "1/5 -1/5 3/5 -3/5 1 -1 5/4 -5/4 5/2 -5/2",
    12: "0 2/5 -2/5 3/4 -3/4 1 -1 4/3 -4/3 5/2 -5/2",
}
MAX_LONG_SPAN = max(_LONG_POINTS)

# The matrices' elements are fractions where they must be exact, and otherwise floats, which are far quicker.
Matrix = Sequence[Sequence[Any]]


class Transforms(NamedTuple):
    """The matrices Bᵀ, G and Aᵀ, such that output @ ((filter @ g) * (input @ d)) correlates d with g."""

    input: Matrix
    filter: Matrix
    output: Matrix


@functools.cache
def transforms(tile: int, taps: int, number: Callable[[Any], Any] = Fraction) -> Transforms:
    """Return F(tile, taps) by Cook-Toom's construction. Each matrix ends with the point at infinity."""
    span = tile + taps - 1
    points = [number(Fraction(point)) for point in _LONG_POINTS.get(span, _POINTS).split()[: span - 1]]
    others = [[other for other in points if other != point] for point in points]

    input_rows = [[*_polynomial(roots), 0] for roots in others] + [_polynomial(points)]

    filter_rows = []
    for point, roots in zip(points, others, strict=True):
        divisor = math.prod(point - root for root in roots)
        filter_rows.append([point**power / divisor for power in range(taps)])
    filter_rows.append([int(power == taps - 1) for power in range(taps)])

    output_rows = [[*(point**power for point in points), int(power == tile - 1)] for power in range(tile)]
    return Transforms(input_rows, filter_rows, output_rows)


@functools.cache
def amplification(tile: int, taps: int) -> float:
    """Return how many times a relative error in the points' products grows, in the worst output of one axis."""
    matrices = transforms(tile, taps, float)
    variances = [
        sum(b * b for b in row) * sum(g * g for g in weights)
        for row, weights in zip(matrices.input, matrices.filter, strict=True)
    ]
    output_variances = [sum(a * a * v for a, v in zip(row, variances, strict=True)) for row in matrices.output]
    return math.sqrt(max(output_variances) / taps)


def product_macro(name: str, matrix: Matrix) -> str:
    """Return a macro `name(out, out_step, in, in_step)` that sets out = matrix @ in, skipping the zeros."""
    statements = []
    for row, factors in enumerate(matrix):
        terms = [f"{float(factor)!r}f * (in)[{i} * (in_step)]" for i, factor in enumerate(factors) if factor]
        statements.append(f"  (out)[{row} * (out_step)] = {' + '.join(terms)};")
    return " \\\n".join([f"#define {name}(out, out_step, in, in_step) {{", *statements, "}"]) + "\n"


def _polynomial(roots: Sequence[Any]) -> list[Any]:
    """Return the coefficients of the product of (x - root), constant first."""
    coefficients = [1]
    for root in roots:
        coefficients = [low - root * high for low, high in zip([0, *coefficients], [*coefficients, 0], strict=True)]
    return coefficients
