"""Floating-point layers on values that trials do not draw: NaN, infinities, and the ends of float32's range."""

import dataclasses
import random

import numpy as np
import pytest

from tests.helpers import is_pocl, make_case, problem_of
from tests.kernels.test_contract import random_config
from tests.kernels.test_matrix import UNITS, has_room
from tuner import ops
from tuner.checking.case import Case, OutputCheck
from tuner.core import first_default
from tuner.kernels.common.launches import channels_last
from tuner.lookup import ACTIVATIONS
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

LARGEST = float(np.finfo(np.float32).max)
CONV = {"op": "conv2d", "batch": 2, "height": 11, "width": 12, "channels": 5, "out_channels": 11, "filter": 3, "pad": 1}
TRANSPOSED = {**CONV, "op": "conv_transpose2d", "height": 7, "width": 8, "filter": 4, "stride": 2}
FUSED = {"bias": True, "residual": True}
# The first two run by default. Under relu, sigmoid and relu6, an infinite sum gives a finite output.
LAYERS = [
    {**CONV, **FUSED, "layout": "nchw", "dtype": "float16", "activation": "relu"},
    {**TRANSPOSED, "filter": [5, 3], "pad": [3, 1, 0, 2], "output_pad": 1, "bias": True, "activation": "sigmoid"},
    CONV,
    {**CONV, "filter": [1, 7], "pad": [0, 2, 0, 3], "out_channels": 16, "layout": "nchw"},
    {**CONV, **FUSED, "filter": 5, "pad": 0, "dtype": "float16", "activation": "relu6"},
    {**TRANSPOSED, **FUSED, "layout": "nchw", "activation": "relu"},
    {**TRANSPOSED, "filter": [7, 2], "stride": [3, 1], "layout": "nchw", "dtype": "float16"},
    {**TRANSPOSED, "pad": 0, "dtype": "float16", "activation": "max(x, 0.1 * x)"},
]


def require_close(runner, plan, inputs, expected, **tolerance):
    """NaN and each infinity must be where they are expected, and nowhere else."""

    def check(outputs):
        (got,) = outputs.values()
        np.testing.assert_allclose(got, expected, **tolerance)

    outcome = runner.run(plan, Case(inputs, OutputCheck(check=check, allows_nan=True)), None)
    assert outcome.ok, f"{plan.launches[-1].defines}: {outcome.evidence}"


def require_like_reference(runner, problem, plan, inputs):
    with np.errstate(invalid="ignore"):
        expected = problem.operation.reference(problem.fields, inputs)["y"]
    atol = 2e-2 if problem.fields.dtype == "float16" else 1e-3
    require_close(runner, plan, inputs, expected, atol=atol, rtol=atol / 10)


def with_spoilt_input(problem):
    """Return inputs with a NaN, lone infinities at the corners and inside, and two that meet in some windows."""
    inputs = {name: values.copy() for name, values in make_case(problem, seed=0).inputs.items()}
    x = channels_last(inputs["x"], problem.fields.layout)
    x[0, 0, 0, 0], x[0, 4, 4, -1], x[0, -1, -1, 2] = np.inf, np.nan, -np.inf
    x[-1, 3, 3, 1], x[-1, 4, 4, 3] = np.inf, -np.inf
    return inputs


def winograd_plan(problem, device, **preferred):
    kernel = problem.kernels(device)["winograd"]
    return kernel.plan(first_default([kernel], preferred).config)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_input_reaches_nine_pixels_of_a_default_convolution(value):
    x, w = np.ones((1, 28, 28, 64), np.float32), np.ones((64, 3, 3, 64), np.float32)
    expected = ops.conv2d(x, w, pad=1)
    x[0, 12, 12, 5] = expected[0, 11:14, 11:14] = value
    np.testing.assert_allclose(ops.conv2d(x, w, pad=1), expected, rtol=1e-3)
    np.testing.assert_allclose(ops.prepare(ops.conv2d, x.shape, w, pad=1, kernel="winograd")(x), expected, rtol=1e-3)


@pytest.mark.parametrize("number", range(len(LAYERS)))
def test_winograd_keeps_nan_and_infinity_to_their_windows(quick_runner, thorough, number):
    if number >= 2 and not thorough:
        pytest.skip("this layer runs with --full, and not on PoCL")
    problem, rng = problem_of(LAYERS[number]), random.Random(number)
    kernel = problem.kernels(quick_runner.device)["winograd"]
    randoms = [kernel.plan(random_config(kernel, route, rng)) for route in kernel.routes] if thorough else []
    for plan in (winograd_plan(problem, quick_runner.device), *randoms):
        require_like_reference(quick_runner, problem, plan, with_spoilt_input(problem))


@pytest.mark.parametrize("layer", LAYERS[:2], ids=["conv2d", "conv_transpose2d"])
def test_winograd_keeps_them_to_their_outputs_in_weights_and_the_epilogue(quick_runner, layer):
    problem = problem_of(layer)
    inputs = {name: values.copy() for name, values in make_case(problem, seed=0).inputs.items()}
    inputs["w"].flat[[0, 100, -1]] = np.inf, np.nan, -np.inf
    for name in problem.fields.epilogue_args:
        inputs[name].flat[[4, 7]] = np.nan, -np.inf
    require_like_reference(quick_runner, problem, winograd_plan(problem, quick_runner.device), inputs)


def test_winograds_transforms_do_not_overflow_where_the_convolution_does_not():
    x, w = np.full((1, 28, 28, 64), LARGEST / 2, np.float32), np.full((64, 3, 3, 64), 2.0**-10, np.float32)
    got = ops.conv2d(x, w, pad=1, kernel="winograd")
    np.testing.assert_allclose(got, ops.conv2d(np.ones_like(x), w, pad=1) * (LARGEST / 2), rtol=1e-3)


@pytest.mark.parametrize("layer", LAYERS[:2], ids=["conv2d", "conv_transpose2d"])
def test_oclgrind_finds_no_bad_access_in_a_tile_that_is_redone(simulator, layer):
    problem = problem_of({**layer, "height": 5, "width": 6, "channels": 4, "out_channels": 3})
    plan = winograd_plan(problem, simulator.device, TILE=2, **{"output.VEC": 2})
    require_like_reference(simulator, problem, plan, with_spoilt_input(problem))


def test_a_deep_tile_is_redone_on_rusticl(rusticl, full):
    if not full:
        pytest.skip("rusticl runs this with --full")
    problem = problem_of({**CONV, "channels": 1024, "out_channels": 8})
    with Runner(rusticl, Deadlines()) as runner:
        plan = winograd_plan(problem, dataclasses.replace(runner.device, max_work_group_size=32), TILE=4)
        inputs = with_spoilt_input(problem)
        require_like_reference(runner, problem, plan, inputs | {"w": inputs["w"] / 16})


@pytest.mark.parametrize("layer", [*LAYERS, {**CONV, "groups": 5, "out_channels": 5}], ids=range(len(LAYERS) + 1))
def test_the_other_kernels_keep_nan_and_infinity_to_their_windows(runner, full, thorough, layer):
    if not full:
        pytest.skip("its builds are many, so it runs with --full")
    if not thorough and layer not in LAYERS[:2]:
        pytest.skip("PoCL runs two of the layers")
    problem, device = problem_of(layer), dataclasses.replace(runner.device, features=(*runner.device.features, *UNITS))
    for name, kernel in problem.kernels(device).items():
        plan = kernel.plan(first_default([kernel]).config)
        if name != "winograd" and has_room(plan, device):
            require_like_reference(runner, problem, plan, with_spoilt_input(problem))


# Each has its values, as functions of x, far to the left and far to the right. The factor 0 makes NaN of an infinity,
# as it does in ONNX Runtime.
FAR_VALUES = {
    "gelu_tanh": lambda x: (0 * x, x),
    "gelu": lambda x: (0 * x, x),
    "silu": lambda x: (0 * x, x),
    "hard_swish": lambda x: (0 * x, x),
    "relu": lambda x: (0, x),
    "relu6": lambda x: (0, 6),
    "sigmoid": lambda x: (0, 1),
    "tanh": lambda x: (-1, 1),
    "x / 2 * (1 - tanh(x))": lambda x: (x, 0 * x),
    "max(x, 0) + min(exp(x) - 1, 0)": lambda x: (-1, x),
}


def require_far_values(runner, activation):
    sizes = np.float32([*np.geomspace(100, 1e38, 62), LARGEST, np.inf])
    x = np.concatenate([-sizes, sizes, np.float32([np.nan])])
    with np.errstate(invalid="ignore"):
        expected = np.select([x < 0, x > 0], FAR_VALUES[activation](x.astype(float)), np.nan)

    problem = problem_of({"op": "gemm", "m": 1, "n": len(x), "k": 1, "activation": activation})
    kernel = problem.kernels(runner.device)["thin"]
    inputs = {"a": np.ones((1, 1, 1), np.float32), "b": x.reshape(1, 1, -1)}
    plan = kernel.plan(first_default([kernel]).config)
    require_close(runner, plan, inputs, expected.reshape(1, 1, -1), rtol=1e-6, atol=1e-30)


def test_every_named_activation_has_far_values():
    assert FAR_VALUES.keys() >= ACTIVATIONS.keys()


def test_activations_are_right_at_the_ends_of_the_range(runner, full):
    is_slow = is_pocl(runner.device) and not full
    for activation in list(FAR_VALUES)[: 1 if is_slow else None]:
        require_far_values(runner, activation)


def test_activations_are_right_at_the_ends_of_the_range_on_rusticl(rusticl, full):
    with Runner(rusticl, Deadlines()) as runner:
        for activation in list(FAR_VALUES)[: None if full else 1]:
            require_far_values(runner, activation)
