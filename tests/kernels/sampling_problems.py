"""Awkward problems and naive loops for the operations that sample their input: pool2d, resize and gather."""

import itertools

import numpy as np

FLOATS = ("float32", "float16")
TENSOR_TYPES = (*FLOATS, "int8", "uint8", "int32", "int64", "bool")
LAYOUTS = ("nhwc", "nchw")
FLAGS = (False, True)
SIDES = (1, 2, 3, 5, 7, 8, 13, 16, 17, 33)
CHANNELS = (2, 3, 4, 7, 16, 17, 24, 32)


def draw_pool2d(rng, fixed):
    return {
        "batch": rng.choice((1, 2)),
        "height": rng.choice(SIDES[:7]),
        "width": rng.choice(SIDES),
        "channels": rng.choice(CHANNELS[:6]),
        "filter": [rng.choice((1, 2, 3, 3, 6)) for _ in "hw"],
        "stride": [rng.randint(1, 3) for _ in "hw"],
        "pad": [rng.randint(0, 2) for _ in range(4)],
        "dilation": rng.choice(([1, 1], [1, 1], [2, 1], [2, 3])),
        "ceil_mode": rng.choice(FLAGS),
    }


def draw_resize(rng, fixed):
    return {
        "batch": rng.choice((1, 2)),
        "height": rng.choice(SIDES[:7]),
        "width": rng.choice(SIDES),
        "channels": rng.choice((1, 1, 1, *CHANNELS)),
        "out_height": rng.choice(SIDES[:7]),
        "out_width": rng.choice(SIDES),
    }


def draw_gather(rng, fixed):
    return {
        "outer": rng.choice((1, 2, 3)),
        "length": rng.choice(SIDES),
        "count": rng.choice(SIDES),
        "inner": rng.choice((1, 1, *CHANNELS, 65)),
    }


def cells(draw, **choices):
    return [(dict(zip(choices, values, strict=True)), draw) for values in itertools.product(*choices.values())]


SAMPLING_MATRICES = {
    "pool2d": [
        *cells(draw_pool2d, function=["max"], layout=LAYOUTS, dtype=(*FLOATS, "int8", "uint8")),
        *cells(draw_pool2d, function=["average"], layout=LAYOUTS, dtype=FLOATS, count_pad=FLAGS),
    ],
    "resize": [
        *cells(draw_resize, taps=[1], dtype=TENSOR_TYPES),
        *cells(draw_resize, taps=(2, 4, [1, 2], [3, 1], [5, 7]), dtype=FLOATS),
    ],
    "gather": cells(draw_gather, dtype=TENSOR_TYPES, index_dtype=("int32", "int64")),
}


def pool2d(p, x):
    image = x if p.layout == "nhwc" else x.transpose(0, 2, 3, 1)
    top, left, bottom, right = p.pad
    y = np.zeros((p.batch, *p.output, p.channels))
    for i, j in np.ndindex(p.output):
        rows = [i * p.stride[0] - top + tap * p.dilation[0] for tap in range(p.filter[0])]
        columns = [j * p.stride[1] - left + tap * p.dilation[1] for tap in range(p.filter[1])]
        taps = list(itertools.product(rows, columns))
        values = [image[:, row, column] for row, column in taps if 0 <= row < p.height and 0 <= column < p.width]
        with_padding = sum(row < p.height + bottom and column < p.width + right for row, column in taps)

        if p.function == "max":
            lowest = np.finfo(p.dtype).min if p.dtype in FLOATS else np.iinfo(p.dtype).min
            y[:, i, j] = np.max(values, axis=0) if values else lowest
        elif values:
            y[:, i, j] = sum(values) / (with_padding if p.count_pad else len(values))
    return y if p.layout == "nhwc" else y.transpose(0, 3, 1, 2)


def resize(p, x, rows, columns, row_weights=None, column_weights=None):
    y = np.zeros((p.batch, p.out_height, p.out_width, p.channels))
    for i, j, down, across in np.ndindex(p.out_height, p.out_width, *p.taps):
        weight = 1 if p.taps == (1, 1) else row_weights[i, down] * column_weights[j, across]
        y[:, i, j] += weight * x[:, int(rows[i, down]), int(columns[j, across])]
    return y


def gather(p, x, indices):
    y = np.zeros((p.outer, p.count, p.inner))
    strays = 0
    for position, index in enumerate(indices):
        if -p.length <= index < p.length:
            y[:, position] = x[:, int(index)]
        else:
            strays += 1
    return {"y": y, "strays": [strays]}
