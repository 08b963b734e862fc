"""Awkward elementwise problems, and the operation in naive loops."""

import itertools
import math

import numpy as np

DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
_LENGTHS = (1, 3, 4, 7, 16, 20, 33, 48)
_EXPRESSIONS = (
    "where(inside(x0), float32(x0), float32(x1)) + 2 * float32(x2)",
    "t0 = float32(x0) - float32(x1); round(min(max(t0 * sigmoid(t0), -90), 90) / 0.75) + float32(x2)",
    "where(lt(int64(x0), int64(x1)), int64(x2) * 3, div(int32(x0), 2) - int64(inside(x1)))",
)


def draw_input(rng, shape, reading):
    """Return an input's strides, offset and window."""
    order = list(range(len(shape)))
    if reading == "transposed" or (reading == "any" and rng.random() < 0.5):
        order.append(order.pop(rng.randrange(max(1, len(shape) - 1))))

    strides, extent = [0] * len(shape), 1
    for axis in reversed(order):
        step = rng.choice([0, 1, 1, 1, -1, 2]) if reading == "any" else 1
        strides[axis] = step * extent
        extent *= max(1, abs(step) * shape[axis])

    spans = [[0, size] for size in shape]
    has_window = reading != "dense" and rng.random() < 0.6
    for span, size in zip(spans, shape, strict=True):
        if has_window and rng.random() < 0.6:
            span[:] = rng.randrange(size // 2 + 1), rng.randint(size // 2 + 1, size)

    lowest = sum(min(start * each, (stop - 1) * each) for (start, stop), each in zip(spans, strides, strict=True))
    return strides, rng.choice([0, 0, 3, 16]) - lowest, list(itertools.chain(*spans)) if has_window else []


def draw_problem(rng, cell):
    shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))] + rng.choices(_LENGTHS, k=2)
    if rng.random() < 0.3:
        rng.shuffle(shape)
    inputs = [draw_input(rng, shape, reading) for reading in rng.sample(["dense", "transposed", "any"], 3)]
    strides, offsets, windows = zip(*inputs, strict=True)
    return {
        "expression": rng.choice(_EXPRESSIONS),
        "shape": shape,
        "dtypes": [rng.choice([cell["dtype"], "float32"]), *rng.choices(DTYPES, k=2)],
        "strides": strides,
        "offsets": offsets,
        "windows": windows,
    }


MATRIX = [({"dtype": dtype}, draw_problem) for dtype in DTYPES] * 3


def cast(value, dtype):
    if dtype == "bool":
        return bool(value)
    if dtype.startswith("float"):
        return np.float32(np.float32(value).astype(dtype))
    if isinstance(value, np.floating):
        limit = 2**63 if dtype == "int64" else 2**31
        value = 0 if math.isnan(value) else int(max(-limit, min(limit - 1, float(value))))
    return int(np.int64(value).astype(dtype))


_FUNCTIONS = {
    **{dtype: lambda value, dtype=dtype: cast(value, dtype) for dtype in DTYPES},
    "where": lambda condition, a, b: a if condition else b,
    "lt": lambda a, b: a < b,
    "div": lambda a, b: int(a / b),
    "min": lambda a, b: np.float32(np.minimum(a, b)),
    "max": lambda a, b: np.float32(np.maximum(a, b)),
    "round": np.rint,
    "sigmoid": lambda value: np.float32(1 / (1 + np.exp(-np.float64(value)))),
}


@np.errstate(all="ignore")
def elementwise(p, **inputs):
    *statements, result = p.expression.replace("inside(x", "(inside_x").split("; ")
    statements, result = compile("\n".join(statements), "", "exec"), compile(result, "", "eval")

    y = np.zeros(p.shape)
    for place in np.ndindex(p.shape):
        names = dict(_FUNCTIONS)
        for k, dtype in enumerate(p.dtypes):
            ends = p.windows[k]
            is_inside = not ends or all(ends[2 * axis] <= at < ends[2 * axis + 1] for axis, at in enumerate(place))
            index = p.offsets[k] + sum(at * stride for at, stride in zip(place, p.strides[k], strict=True))
            names[f"x{k}"] = cast(float(inputs[f"x{k}"][index]) if is_inside else 0, dtype)
            names[f"inside_x{k}"] = is_inside
        exec(statements, names)
        y[place] = cast(eval(result, names), p.dtype)
    return y
