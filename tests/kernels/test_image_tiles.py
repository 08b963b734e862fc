"""The convolutions on image tiles. A device without matrix units runs their instructions' portable twins."""

import dataclasses
import random

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.problems import first_valid, fused, sliced
from tests.kernels.test_contract import random_config
from tests.kernels.test_extreme_values import require_like_reference
from tests.kernels.test_matrix import UNITS, require_right
from tuner.core import first_default
from tuner.kernels.common.launches import channels_last

DESIGNS = ("few_channels", "small_groups")
HALVES = {"op": "conv2d", "dtype": "float16"}


def draw(design, rng, number):
    """Draw a layer with ragged tiles. Every other first layer has rows of whole chunks."""
    values = {"batch": rng.randint(1, 2), "height": rng.randint(1, 12), "width": rng.randint(1, 21)}
    values |= {"stride": [rng.randint(1, 3) for _ in "hw"], "pad": [rng.randint(0, 3) for _ in range(4)]}
    values |= {**HALVES, "bias": rng.random() < 0.5}
    if design == "small_groups":
        depth = (4, 8, 16, 24, 2, 32)[number % 6]
        channels = max(8, depth) * rng.choice((2, 3, 5))
        grouping = {"channels": channels, "out_channels": channels, "groups": channels // depth}
        return values | grouping | {"filter": [rng.randint(1, 3) for _ in "hw"]}

    values |= {"channels": rng.choice((1, 2, 3, 3, 3, 4, 7)), "out_channels": rng.choice((3, 16, 24, 41, 64))}
    values |= {"filter": [rng.randint(1, 7) for _ in "hw"]}
    if number % 2 == 0:
        return values | {"width": rng.choice((8, 24, 40)), "stride": [rng.randint(1, 2), rng.choice((2, 4))]}
    return values | {"layout": rng.choice(("nhwc", "nchw"))}


def kernel_of(problem, design, device):
    return problem.kernels(dataclasses.replace(device, features=UNITS))[design]


def trials(design, device, count, seed):
    """Yield problems, each with the plan of a random config."""
    rng = random.Random(f"{design} {seed}")
    for number in range(count):
        problem = first_valid(lambda number=number: draw(design, rng, number))
        if rng.random() < 0.5:
            problem = fused(problem, rng.choice((0, 1, 3, 8)))
        if rng.random() < 0.3 and problem.fields.layout == "nhwc":
            problem = sliced(problem, rng.randrange(6))
        kernel = kernel_of(problem, design, device)
        yield problem, kernel.plan(random_config(kernel, kernel.routes[0], rng))


@pytest.mark.parametrize("design", DESIGNS)
def test_random_configs_are_right(quick_runner, design, thorough):
    for problem, plan in trials(design, quick_runner.device, 30 if thorough else 2, seed=0):
        require_right(quick_runner, problem, plan)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.full_only
def test_oclgrind_finds_no_bad_access_or_race(simulator, design):
    for problem, plan in trials(design, simulator.device, 6, seed=1):
        require_right(simulator, problem, plan)


@pytest.mark.parametrize(
    ("design", "layer"),
    [
        ("small_groups", {"channels": 16, "out_channels": 16, "groups": 4}),
        ("few_channels", {"channels": 3, "out_channels": 8, "stride": 2}),
        ("few_channels", {"channels": 3, "out_channels": 8, "stride": 2, "layout": "nchw"}),
    ],
)
def test_nan_and_infinity_keep_to_their_windows_and_groups(quick_runner, design, layer):
    problem = problem_of({**HALVES, "height": 9, "width": 16, "filter": 3, "pad": 1, "bias": True, **layer})
    inputs = {name: values.copy() for name, values in make_case(problem, seed=0).inputs.items()}
    x = channels_last(inputs["x"], problem.fields.layout)
    # In each, a window ends or starts in the same word.
    x[0, 1, 2, -1], x[0, 4, 6, 0], x[0, 8, 12, -1], x[0, 8, 3, 1] = np.nan, np.inf, -np.inf, np.inf

    kernel = kernel_of(problem, design, quick_runner.device)
    require_like_reference(quick_runner, problem, kernel.plan(first_default([kernel]).config), inputs)


@pytest.mark.parametrize(
    ("layer", "first"),
    [
        ({"channels": 3, "out_channels": 64, "filter": 7, "stride": 2, "pad": 3}, "few_channels"),
        ({"channels": 3, "out_channels": 768, "filter": 16, "stride": 16}, "wgmma"),
        ({"channels": 128, "out_channels": 128, "filter": 3, "groups": 32}, "small_groups"),
        ({"channels": 128, "out_channels": 128, "filter": 3, "groups": 128}, "direct"),
    ],
)
def test_each_kind_of_layer_starts_with_its_own_design(layer, first):
    problem = problem_of({**HALVES, "batch": 8, "height": 224, "width": 224, **layer})
    assert next(iter(problem.kernels(dataclasses.replace(PAPER_GPU, features=UNITS)))) == first


def test_a_transformers_patches_are_read_in_place(quick_runner):
    sizes = {
        "height": 17,
        "width": 24,
        "channels": 3,
        "out_channels": 24,
        "filter": 8,
        "stride": 8,
        "pad": [1, 8, 0, 0],
    }
    problem = problem_of({**HALVES, **sizes})
    kernel = kernel_of(problem, "mma", quick_runner.device)
    plan = kernel.plan(first_default([kernel], {"SPLIT": 1}).config)
    assert [launch.entry for launch in plan.launches if not launch.stage] == ["product"]
    require_right(quick_runner, problem, plan)
