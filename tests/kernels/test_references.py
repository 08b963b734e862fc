"""The references against loops that follow the definitions word for word."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from tests.helpers import make_case
from tests.kernels.attention_problems import attention  # noqa: F401
from tests.kernels.elementwise_problems import elementwise  # noqa: F401
from tests.kernels.int4_problems import int4_gemm  # noqa: F401
from tests.kernels.problems import VARIANTS, awkward_problems
from tests.kernels.reductions import normalize, reduce  # noqa: F401 (found by their operations' names)
from tests.kernels.sampling_problems import gather, pool2d, resize  # noqa: F401
from tuner.kernels import built_in_operations
from tuner.kernels.common.activation import activate
from tuner.kernels.common.cook_toom import transforms


def indices(*sizes):
    return itertools.product(*map(range, sizes))


def winograd_input(p, x):
    x, (left, right) = last(p, x), matrices(p, "input")
    v = np.zeros((p.batch, len(left) * len(right), p.tiles[0] * p.tiles[1], p.channels))
    for n, ty, tx in indices(p.batch, *p.tiles):
        d = np.zeros((p.channels, len(left), len(right)))
        for i, j in indices(len(left), len(right)):
            row, column = ty * p.tile[0] - p.pad[0] + i, tx * p.tile[1] - p.pad[1] + j
            if 0 <= row < p.height and 0 <= column < p.width:
                d[:, i, j] = x[n, row, column]
        for c in range(p.channels):
            v[n, :, ty * p.tiles[1] + tx, c] = (left @ d[c] @ right.T).reshape(-1)
    return v


def matrices(p, which):
    return (np.array(getattr(transforms(*axis), which), float) for axis in zip(p.tile, p.filter, strict=True))


def last(p, image):
    return image if p.layout == "nhwc" else image.transpose(0, 2, 3, 1)


def back(p, image):
    return image if p.layout == "nhwc" else image.transpose(0, 3, 1, 2)


def winograd_filter(p, w):
    left, right = matrices(p, "filter")
    u = np.zeros((len(left) * len(right), p.channels, p.out_channels))
    for c, o in indices(p.channels, p.out_channels):
        u[:, c, o] = (left @ last(p, w)[o, :, :, c] @ right.T).reshape(-1)
    return u


def winograd_output(p, m, bias=0):
    left, right = matrices(p, "output")
    y = np.zeros((p.batch, *p.output, p.out_channels))
    for n, i, j in indices(p.batch, *p.output):
        tile = m[n, :, i // p.tile[0] * p.tiles[1] + j // p.tile[1]].reshape(*p.span, -1)
        y[n, i, j] = np.einsum("a,abo,b->o", left[i % p.tile[0]], tile, right[j % p.tile[1]]) + bias
    return back(p, y)


def under(p, i, j, a, b):
    return i * p.stride[0] + a * p.dilation[0] - p.pad[0], j * p.stride[1] + b * p.dilation[1] - p.pad[1]


def group(g, depth):
    return slice(g * depth, (g + 1) * depth)


def im2col(p, x):
    columns = np.zeros((p.batch, p.groups, *p.output, *p.filter, p.depth))
    for g, i, j, a, b in indices(p.groups, *p.output, *p.filter):
        row, column = under(p, i, j, a, b)
        if 0 <= row < p.height and 0 <= column < p.width:
            columns[:, g, i, j, a, b] = last(p, x)[:, row, column, group(g, p.depth)]
    ordered = columns if p.layout == "nhwc" else np.moveaxis(columns, -1, -3)
    return ordered.reshape(p.batch, p.groups, p.output[0] * p.output[1], -1)


def conv2d(p, x, w, bias=0):
    y = np.zeros((p.batch, *p.output, p.out_channels)) + bias
    for g, i, j, a, b in indices(p.groups, *p.output, *p.filter):
        row, column = under(p, i, j, a, b)
        if 0 <= row < p.height and 0 <= column < p.width:
            outputs = group(g, p.out_depth)
            y[:, i, j, outputs] += last(p, x)[:, row, column, group(g, p.depth)] @ last(p, w)[outputs, a, b].T
    return back(p, y)


def conv_transpose2d(p, x, w, bias=0):
    y = np.zeros((p.batch, *p.output, p.out_channels)) + bias
    for g, i, j, a, b in indices(p.groups, p.height, p.width, *p.filter):
        row, column = under(p, i, j, a, b)
        if 0 <= row < p.output[0] and 0 <= column < p.output[1]:
            inputs, outputs = group(g, p.depth), group(g, p.out_depth)
            weights = w[outputs, a, b].T if p.layout == "nhwc" else w[inputs, :, a, b]
            y[:, row, column, outputs] += last(p, x)[:, i, j, inputs] @ weights
    return back(p, y)


def gemm(p, a, b, bias=0):
    c = np.zeros((p.batch, p.m, p.n)) + bias
    for n, k in indices(p.batch, p.k):
        right = b[0 if p.shared_b else n]
        c[n] += np.outer(a[n, :, k], right[:, k] if p.transpose_b else right[k])
    return c


def quantized(p, sums, axis, scale, y_scale=None, y_zero=None, bias=0, float_bias=0):
    real = activate(p.activation, (np.moveaxis(sums, axis, -1) + bias) * scale + float_bias)
    low = -128 * (p.dtype == "int8")
    y = real if y_scale is None else np.clip(np.vectorize(round)(real / y_scale) + y_zero, low, low + 255)
    return np.moveaxis(y, -1, axis)


def qconv2d(p, x, w, x_scale, x_zero, w_scale, w_zero, **output):
    sums = conv2d(p, x - x_zero, w - w_zero[:, None, None, None])
    return quantized(p, sums, 3 if p.layout == "nhwc" else 1, x_scale * w_scale, **output)


def qgemm(p, a, b, a_scale, a_zero, b_scale, b_zero, **output):
    sums = gemm(p, a - a_zero, b - (b_zero[:, None] if p.transpose_b else b_zero))
    return quantized(p, sums, 2, a_scale * b_scale, **output)


def col2im(p, columns):
    y = np.zeros((p.batch, p.channels, p.height, p.width))
    for n, g, c, i, j in indices(p.batch, p.groups, p.channels // p.groups, p.height, p.width):
        y[n, g * (p.channels // p.groups) + c, i, j] = columns[n, g, i * p.width + j, c]
    return y


@pytest.mark.parametrize("op", built_in_operations())
def test_reference_matches_naive_loops(op):
    for problem in awkward_problems(op, full=True):
        case = make_case(problem, seed=2)
        # A float holds the values of every type but int64.
        inputs = {name: each if each.dtype == np.int64 else each.astype(float) for name, each in case.inputs.items()}
        naive = globals()[op](problem.fields, **inputs)
        for name, reference in case.answer.references.items():
            expected = naive[name] if isinstance(naive, dict) else naive
            np.testing.assert_allclose(reference.expected, expected, rtol=0, atol=1e-10, err_msg=problem.label)


@pytest.mark.parametrize(("tile", "taps"), [*VARIANTS, (1, 1)])
def test_the_transforms_correlate_exactly(tile, taps):
    bt, g, at = (np.array(matrix, object) for matrix in transforms(tile, taps))
    data = np.array([Fraction(3**i % 17 - 8) for i in range(tile + taps - 1)])
    weights = np.array([Fraction(5**i % 13 - 6) for i in range(taps)])
    assert list(at @ ((g @ weights) * (bt @ data))) == [data[i : i + taps] @ weights for i in range(tile)]


def test_f23_has_the_signs_of_the_definition():
    assert transforms(2, 3).input == [[-1, 0, 1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]]
