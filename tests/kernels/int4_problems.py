"""The awkward problems of int4_gemm, and its definition as naive loops."""

import itertools

import numpy as np

from tuner.kernels.common.activation import activate


def draw(rng, fixed):
    """Draw an even or an odd count of blocks, whose last is whole, or ends in or between words of codes."""
    k = fixed["block"] * rng.choice((1, 2, 3, 5)) - fixed["padding"]
    return {"n": rng.choice((1, 3, 15, 16, 17, 33, 48, 67)), "k": k, "bias": rng.random() < 0.5}


def cell(block, zero_points, dtype, m, padding):
    fixed = {"block": block, "zero_points": zero_points, "dtype": dtype, "m": m}
    return fixed, lambda rng, fixed: draw(rng, {**fixed, "padding": padding})


_FORMS = itertools.product((32, 64, 128), (False, True), ("float32", "float16"), (0, 8, 19))
MATRIX = [cell(*form[:3], m, form[3]) for form, m in zip(_FORMS, itertools.cycle((1, 3, 9, 16, 35)), strict=False)]


def half_byte(row, index):
    return int(row[index // 2]) // 16 ** (index % 2) % 16


def int4_gemm(p, a, b, scales, zero_points=None, bias=0, residual=0):
    weights = np.zeros((p.k, p.n))
    for k, n in itertools.product(range(p.k), range(p.n)):
        block = k // p.block
        zero_point = 8 if zero_points is None else half_byte(zero_points[n], block)
        weights[k, n] = (half_byte(b[n, block], k % p.block) - zero_point) * scales[n, block]
    return activate(p.activation, a @ weights + bias + residual)
