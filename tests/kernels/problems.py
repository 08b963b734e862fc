"""Seeded problems of awkward sizes for each operation: 1, 3, primes, and a tile or vector ± 1."""

import itertools
import random

from tests.support import problem_of
from tuner.errors import InputError

SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 16, 17)
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33)
FLOATS = ("float32", "float16")
LAYOUTS = ("nhwc", "nchw")
VARIANTS = ((2, 3), (4, 3), (4, 5), (2, 7), (6, 3), (2, 5))


def image(rng):
    sides = {"height": rng.choice(SIDES), "width": rng.choice(SIDES)}
    return {"batch": rng.choice((1, 2, 3)), **sides, "channels": rng.choice(CHANNELS)}


def winograd_shapes():
    for (tile, taps), (down, across) in itertools.product(VARIANTS, ((1, 1), (0, 1), (1, 0))):
        yield {"filter": [taps if down else 1, taps if across else 1], "tile": tile}


def winograd_input():
    for shape, layout, dtype in itertools.product(winograd_shapes(), LAYOUTS, FLOATS):
        yield (
            {**shape, "layout": layout, "dtype": dtype},
            lambda rng: {**image(rng), "pad": [rng.randint(0, 3) for _ in range(4)]},
        )


def conv_transpose2d():
    def sizes(rng):
        geometry = {"filter": [rng.randint(1, 5), rng.randint(1, 6)], "pad": [rng.randint(0, 3) for _ in range(4)]}
        return {**image(rng), **geometry, "out_channels": rng.choice(CHANNELS)}

    for stride, bias, dtype in itertools.product(([1, 1], [2, 2], [1, 3], [3, 2], [2, 7]), (False, True), FLOATS):
        yield {"stride": stride, "bias": bias, "dtype": dtype}, sizes


def col2im():
    for groups, dtype, _ in itertools.product((1, 3), (*FLOATS, "uint8"), range(3)):
        yield (
            {"groups": groups, "dtype": dtype},
            lambda rng, groups=groups: {**image(rng), "channels": groups * rng.choice(CHANNELS)},
        )


MATRICES = {matrix.__name__: matrix for matrix in (winograd_input, conv_transpose2d, col2im)}


def awkward_problems(op, *, full, seed=0):
    """One problem for each cell of the operation's matrix; or a few that show each value of each of its fields."""
    rng = random.Random(f"{op} {seed}")
    cells = list(MATRICES[op]())
    rng.shuffle(cells)
    shown = set()
    for fixed, draw in cells:
        values = {(name, str(value)) for name, value in fixed.items()}
        if full or values - shown:
            shown |= values
            yield first_valid(lambda fixed=fixed, draw=draw: {"op": op, **draw(rng), **fixed})


def first_valid(draw):
    for _ in range(1000):
        try:
            return problem_of(draw())
        except InputError as error:
            refusal = error
    raise refusal
