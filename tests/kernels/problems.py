"""Seeded problems of awkward sizes for each operation: 1, 3, primes, and a tile or vector ± 1.

An operation's matrix is a list of cells: the fields that a cell fixes, and a function that draws the rest.
"""

import itertools
import random

from tests.helpers import problem_of
from tests.kernels import attention_problems, elementwise_problems, int4_problems
from tests.kernels.reductions import REDUCTION_MATRICES
from tests.kernels.sampling_problems import SAMPLING_MATRICES
from tuner.errors import InputError

SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 16, 17)
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33)
FLOATS = ("float32", "float16")
LAYOUTS = ("nhwc", "nchw")
FLAGS = (False, True)
VARIANTS = ((2, 3), (4, 3), (4, 5), (2, 7), (6, 3), (2, 5))
SHAPES = [
    {"filter": [taps if down else 1, taps if across else 1], "tile": tile}
    for (tile, taps), (down, across) in itertools.product(VARIANTS, ((1, 1), (0, 1), (1, 0)))
]


def cells(draw, shapes=({},), **choices):
    for shape, *values in itertools.product(shapes, *choices.values()):
        yield {**shape, **dict(zip(choices, values, strict=True))}, draw


def image(rng):
    return {"batch": rng.choice((1, 2, 3)), "height": rng.choice(SIDES), "width": rng.choice(SIDES)}


def padded(rng):
    return {**image(rng), "pad": [rng.randint(0, 3) for _ in range(4)]}


def depths(rng, groups, *names):
    return {name: groups * rng.choice(CHANNELS[: 14 if groups == 1 else 8]) for name in names}


def window(rng, fixed):
    pairs = {name: [rng.randint(1, most) for _ in "hw"] for name, most in (("filter", 5), ("stride", 3))}
    dilation = rng.choice(([1, 1], [1, 1], [2, 1], [2, 3]))
    return {**padded(rng), **pairs, "dilation": dilation, **depths(rng, fixed["groups"], "channels")}


def convolution(rng, fixed):
    values = {**window(rng, fixed), **depths(rng, fixed["groups"], "out_channels"), "bias": rng.choice(FLAGS)}
    if fixed["groups"] > 3:
        values["channels"] = values["out_channels"] = fixed["groups"]
    return values


def winograd_convolution(rng, fixed):
    pad = [rng.randint(0, fixed["filter"][side % 2] // 2) for side in range(4)]
    return {**image(rng), "pad": pad, **depths(rng, 1, "channels", "out_channels"), "bias": rng.choice(FLAGS)}


def transposed(rng, fixed):
    return {**convolution(rng, fixed), "output_pad": [rng.randrange(stride) for stride in fixed["stride"]]}


def undilated(rng, fixed):
    """With more taps than the stride on the first axis, so that Winograd applies."""
    return {**transposed(rng, fixed), "filter": [fixed["stride"][0] + rng.randint(1, 4), rng.randint(1, 6)]}


def tiling(rng, fixed):
    """With a filter that is the stride, so that no two taps meet."""
    return {**convolution(rng, fixed), "filter": fixed["stride"], "pad": 0, "dilation": 1}


def product(rng, fixed):
    sizes = {name: rng.choice((*CHANNELS, 48, 63, 64, 65, 67)) for name in "mnk"}
    return {"batch": rng.choice((1, 2, 3)), **sizes, "k": rng.choice((sizes["k"], 130, 257))}


def bytes_of(draw):
    """Add an output type and an activation. Every other layer has whole words of channels, and needs no rewriting."""

    def drawn(rng, fixed):
        values = draw(rng, fixed)
        if rng.random() < 0.5 and fixed.get("groups", 1) <= 3:
            values["k" if "k" in values else "channels"] *= rng.choice((4, 16))
        output = {"out_dtype": "float32"} if rng.random() < 0.3 else {}
        return {
            "bias": rng.choice(FLAGS),
            **values,
            **output,
            "activation": rng.choice(("none", "none", *ACTIVATIONS[:6])),
        }

    return drawn


# With these, each of a cell's kernels also runs fused. The last two bend far from 1.
ACTIVATIONS = (
    *("relu", "relu6", "sigmoid", "silu", "tanh", "hard_swish", "gelu", "gelu_tanh", "none", "max(x, 0.1 * x)"),
    *("0.9 * hard_swish(1.2 * x + 0.3)", "tanh(40 * x)", "clip(-abs(x), -100, -10) / 3"),
)


def fused(problem, number):
    """Give a problem the activation of this number, and a residual in two of three."""
    epilogue = {"activation": ACTIVATIONS[number % len(ACTIVATIONS)], "residual": number % 3 != 1}
    return problem_of({**problem.as_dict(), **epilogue})


# The elements before and after a slice: aligned for every vector, for some, and for none.
MARGINS = ((16, 32), (3, 2), (8, 0), (0, 1), (1, 15), (4, 8))


def sliced(problem, number):
    """Make a problem's output, in nhwc, a slice of a wider tensor, with the margins of this number."""
    values = problem.as_dict() | ({"layout": "nhwc"} if hasattr(problem.fields, "layout") else {})
    before, after = MARGINS[number % len(MARGINS)]
    return problem_of({**values, "out_offset": before, "out_pitch": before + problem.fields.out_length + after})


FORMS = {"layout": LAYOUTS, "dtype": FLOATS}
BYTES = {"dtype": ("int8", "uint8"), "weight_dtype": ("int8", "uint8")}
HALF_MATH = {"dtype": FLOATS[1:], "math": FLOATS[1:]}
FILTERS = [[3, 3], [1, 3], [3, 1], [5, 5], [1, 5], [5, 1], [7, 7], [1, 7], [7, 1], [3, 5], [2, 4]]
MATRICES = {
    **SAMPLING_MATRICES,
    "attention": attention_problems.MATRIX,
    "elementwise": elementwise_problems.MATRIX,
    "int4_gemm": int4_problems.MATRIX,
    "winograd_input": [*cells(lambda rng, _: padded(rng) | depths(rng, 1, "channels"), SHAPES, **FORMS)],
    "winograd_filter": [*cells(lambda rng, _: depths(rng, 1, "channels", "out_channels"), SHAPES, **FORMS)],
    "winograd_output": [
        *cells(
            lambda rng, _: padded(rng) | depths(rng, 1, "out_channels") | {"bias": rng.choice(FLAGS)}, SHAPES, **FORMS
        )
    ],
    "col2im": [
        *cells(
            lambda rng, c: image(rng) | depths(rng, c["groups"], "channels"), groups=(1, 3), dtype=(*FLOATS, "uint8")
        )
    ]
    * 3,
    "im2col": [*cells(window, groups=(1, 3), **FORMS)] * 2,
    "gemm": [*cells(product, transpose_b=FLAGS, shared_b=FLAGS, bias=FLAGS, dtype=FLOATS)] * 2
    + [*cells(product, m=(1, 5), transpose_b=FLAGS, dtype=FLOATS), *cells(product, transpose_b=FLAGS, **HALF_MATH)],
    "qgemm": [
        *cells(bytes_of(product), transpose_b=FLAGS, shared_b=FLAGS, **BYTES),
        *cells(bytes_of(product), float_bias=(True,), out_dtype=("float32",), **BYTES),
    ],
    "qconv2d": [*cells(bytes_of(convolution), groups=(1, 3, 17), layout=LAYOUTS, **BYTES)],
    "conv2d": [
        *cells(convolution, groups=(1, 3), layout=LAYOUTS, **HALF_MATH),
        *[*cells(convolution, groups=(1, 3, 17), **FORMS)] * 2,
        *cells(convolution, groups=(2,), stride=(1, 2), out_channels=(14,), layout=("nchw",), dtype=FLOATS),
        *cells(winograd_convolution, filter=FILTERS[:1], **FORMS),
        *cells(
            lambda rng, c: winograd_convolution(rng, c) | {"dtype": rng.choice(FLOATS)},
            filter=FILTERS[1:],
            layout=LAYOUTS,
        ),
    ],
    "conv_transpose2d": [
        *cells(transposed, stride=([2, 2],), groups=(1, 3), layout=LAYOUTS, **HALF_MATH),
        *cells(transposed, stride=([1, 1], [2, 2], [1, 3], [2, 7]), groups=(1, 3), **FORMS),
        *cells(undilated, stride=([1, 1], [2, 2], [3, 2], [2, 7]), groups=(1,), dilation=(1,), **FORMS),
        *cells(tiling, stride=([2, 2], [1, 3], [3, 1]), groups=(1, 2), output_pad=(0,), layout=("nchw",), dtype=FLOATS),
    ],
    **REDUCTION_MATRICES,
}
# A sample shows each value of a cell's fields, but of these only two; the whole matrix shows every combination.
_SAMPLED_IN_PART = ("filter", "tile")


def awkward_problems(op, *, full, seed=0):
    rng = random.Random(f"{op} {seed}")
    shown = set()
    for fixed, draw in rng.sample(MATRICES[op], len(MATRICES[op])):
        spent = {name for name in _SAMPLED_IN_PART if sum(other == name for other, _ in shown) >= 2}
        values = {(name, str(value)) for name, value in fixed.items() if name not in spent or op == "winograd_input"}
        if full or values - shown:
            shown |= values
            yield first_valid(lambda fixed=fixed, draw=draw: {"op": op, **draw(rng, fixed), **fixed})


def first_valid(draw):
    for _ in range(1000):
        try:
            return problem_of(draw())
        except InputError as error:
            refusal = error
    raise refusal
