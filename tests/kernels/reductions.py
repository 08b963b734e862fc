"""Awkward problems and naive loops for reduce and normalize."""

import itertools
import math

import numpy as np

FLOATS = ("float32", "float16")
INTEGERS = ("int8", "uint8", "int32", "int64")
SUMS = ("sum", "mean", "l2")
EXTREMES = ("max", "min", "argmax", "argmax_last")
NORMALIZATIONS = ("softmax", "log_softmax", "layer_norm", "rms_norm")
LENGTHS = (1, 2, 3, 7, 16, 17, 49, 64, 127, 257, 1000)


def draw_reduce(rng, fixed):
    sizes = {"outer": rng.choice((1, 2, 5)), "length": rng.choice(LENGTHS)}
    if fixed["dtype"] in FLOATS and not fixed["function"].startswith("argmax"):
        sizes["out_dtype"] = rng.choice(FLOATS)
    return {**sizes, "inner": rng.choice((2, 3, 8, 17, 32, 67))}


def draw_normalize(rng, fixed):
    options = ("residual", "scale", "bias") if fixed["function"].endswith("norm") else ("residual",)
    flags = {name: rng.random() < 0.6 for name in options}
    return {"rows": rng.choice((1, 3, 17)), "length": rng.choice(LENGTHS), "epsilon": rng.choice((1e-5, 0.5)), **flags}


REDUCTIONS = [*itertools.product(SUMS + EXTREMES, FLOATS + INTEGERS), *itertools.product(EXTREMES, ["bool"])]
REDUCTION_MATRICES = {
    "reduce": [
        ({"function": function, "dtype": dtype, **shape}, draw_reduce)
        for (function, dtype), shape in itertools.product(REDUCTIONS, ({"inner": 1}, {}))
    ],
    "normalize": [
        ({"function": function, "dtype": dtype}, draw_normalize)
        for function, dtype in itertools.product(NORMALIZATIONS, FLOATS)
    ]
    * 3,
}


def reduce(p, x):
    y = np.zeros((p.outer, p.inner), float if p.out_dtype in FLOATS else np.int64)
    for i, j in itertools.product(range(p.outer), range(p.inner)):
        line = x[i, :, j].tolist()
        if p.function in EXTREMES:
            y[i, j] = extreme(p, line)
        else:
            y[i, j] = float_sum(p, line) if p.dtype in FLOATS else integer_sum(p, list(map(int, line)))
    return y


def extreme(p, line):
    if p.function == "argmax":
        return line.index(max(line))
    if p.function == "argmax_last":
        return len(line) - 1 - line[::-1].index(max(line))
    return max(line) if p.function == "max" else min(line)


def float_sum(p, line):
    if p.function == "l2":
        return math.hypot(*line)
    return sum(line) / len(line) if p.function == "mean" else sum(line)


def integer_sum(p, line):
    total = wrapped(sum(line), "int64")
    if p.function == "l2":
        total = math.isqrt(wrapped(sum(value * value for value in line), "uint64"))
    if p.function == "mean":
        total = total // len(line) if total >= 0 else -(-total // len(line))
    return wrapped(total, p.dtype)


def wrapped(value, dtype):
    limits = np.iinfo(dtype)
    return (value - limits.min) % 2**limits.bits + limits.min


def normalize(p, x, residual=0, scale=1, bias=0):
    y = np.zeros((p.rows, p.length))
    for i, row in enumerate(np.float32(x + residual).tolist()):
        if p.is_norm:
            mean = sum(row) / p.length if p.function == "layer_norm" else 0
            variance = sum((value - mean) ** 2 for value in row) / p.length
            y[i] = [(value - mean) / math.sqrt(variance + p.epsilon) for value in row]
        else:
            total = sum(map(math.exp, row))
            y[i] = [math.exp(value) / total for value in row]
    return np.log(y) if p.function == "log_softmax" else y * scale + bias
