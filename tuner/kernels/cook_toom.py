"""Winograd's transform matrices F(m, r), in exact fractions, and as OpenCL macros."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

# Small points keep the constants near 1: with ±1, ±2, ±3, F(2,7) is some 70 times less accurate.
POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))
MAX_SPAN = len(POINTS) + 1

Matrix = Sequence[Sequence[Fraction]]


class Transforms(NamedTuple):
    """Bᵀ, G and Aᵀ, such that output @ ((filter @ g) * (input @ d)) correlates d with g."""

    input: Matrix
    filter: Matrix
    output: Matrix


@functools.cache
def transforms(tile: int, taps: int) -> Transforms:
    points = POINTS[: tile + taps - 2]
    others = [[other for other in points if other != point] for point in points]
    input_rows = [[*_polynomial(roots), Fraction(0)] for roots in others] + [_polynomial(points)]
    filter_rows = [
        [point**power / math.prod(point - root for root in roots) for power in range(taps)]
        for point, roots in zip(points, others, strict=True)
    ]
    filter_rows.append([Fraction(power == taps - 1) for power in range(taps)])
    output_rows = [[*(point**power for point in points), Fraction(power == tile - 1)] for power in range(tile)]
    return Transforms(input_rows, filter_rows, output_rows)


def product_macro(name: str, matrix: Matrix) -> str:
    """A macro `name(out, out_step, in, in_step)` that sets out = matrix @ in, skipping the zeros."""
    statements = []
    for row, factors in enumerate(matrix):
        terms = [f"{float(factor)!r}f * (in)[{i} * (in_step)]" for i, factor in enumerate(factors) if factor]
        statements.append(f"  (out)[{row} * (out_step)] = {' + '.join(terms)};")
    return " \\\n".join([f"#define {name}(out, out_step, in, in_step) {{", *statements, "}"]) + "\n"


def _polynomial(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the product of (x - root), constant first."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [low - root * high for low, high in shifted]
    return coefficients
