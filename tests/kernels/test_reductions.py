"""Reduce and normalize on what trials do not draw: NaN, ties, offsets and very long rows."""

import dataclasses

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tests.kernels.reductions import EXTREMES, NORMALIZATIONS, SUMS
from tests.kernels.test_contract import default_configs, require_right
from tests.kernels.test_extreme_values import require_close
from tuner.core import first_default
from tuner.errors import InputError
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner


def default_plans(runner, problem):
    """Return the plans of the device's own default and of a GPU's, which has teams."""
    ((name, kernel),) = problem.kernels(runner.device).items()
    configs = default_configs(runner, problem, name, [runner.device, PAPER_GPU])
    assert configs
    return [kernel.plan(config) for config in configs]


def require_like_reference(runner, values, x, **tolerance):
    problem = problem_of(values)
    inputs = {"x": x.astype(np.float32).reshape(problem.buffers[0].shape)}
    expected = problem.operation.reference(problem.fields, inputs)["y"]
    for plan in default_plans(runner, problem):
        require_close(runner, plan, inputs, expected, **tolerance)


def special_rows():
    rows = np.random.default_rng(0).uniform(-2, -1, (9, 37))
    rows[0, 0] = np.nan
    rows[1, [5, 20, 36]] = np.nan, np.inf, -np.nan
    rows[2, [3, 30]] = np.inf
    rows[3, 1:] = -np.inf
    rows[4] = -np.inf
    rows[5, [2, 17, 35]] = -0.0, 0.0, -0.0
    rows[6, ::2] = -1e18
    rows[7] = 3
    rows[8] *= 100
    return rows


def only_when_thorough(function, quick_ones, thorough):
    if not thorough and function not in quick_ones:
        pytest.skip("it needs --full")


@pytest.mark.parametrize("function", SUMS + EXTREMES)
def test_reduce_sends_nan_and_ties_where_numpy_does(quick_runner, function, thorough):
    only_when_thorough(function, ("max", "argmax_last"), thorough)
    values = {"op": "reduce", "function": function, "length": 37}
    require_like_reference(quick_runner, {**values, "outer": 9}, special_rows(), rtol=1e-5)
    if thorough:
        require_like_reference(quick_runner, {**values, "inner": 9}, special_rows().T.copy(), rtol=1e-5)


@pytest.mark.parametrize("function", NORMALIZATIONS)
def test_normalize_keeps_masks_and_sends_nan_where_numpy_does(quick_runner, function, thorough):
    only_when_thorough(function, ("softmax",), thorough)
    values = {"op": "normalize", "function": function, "rows": 9, "length": 37}
    atol = 1e-30 if function == "softmax" else 1e-5
    require_like_reference(quick_runner, values, special_rows(), rtol=2e-5, atol=atol)


def test_a_variance_is_taken_about_the_mean(quick_runner):
    x = 1000 + np.random.default_rng(0).uniform(-0.01, 0.01, (3, 768))
    values = {"op": "normalize", "function": "layer_norm", "rows": 3, "length": 768}
    require_like_reference(quick_runner, values, x, atol=1e-5)


LONG = [
    {"op": "normalize", "function": "softmax", "rows": 1, "length": 1_000_003},
    {"op": "reduce", "function": "argmax", "length": 1_000_003},
    {"op": "reduce", "function": "mean", "length": 12_544, "inner": 19, "dtype": "float16"},
    {"op": "reduce", "function": "argmax_last", "length": 70_001, "inner": 3, "dtype": "int64"},
    {"op": "normalize", "function": "layer_norm", "rows": 2, "length": 1_000_003, "dtype": "float16"},
]


def require_long_axes_right(runner, problems, devices):
    for problem in map(problem_of, problems):
        (name,) = problem.kernels(runner.device)
        configs = default_configs(runner, problem, name, devices)
        require_right(runner, problem, name, configs, [make_case(problem, seed=0)])


def test_very_long_axes_are_right(quick_runner, thorough):
    require_long_axes_right(quick_runner, LONG if thorough else LONG[:2], [quick_runner.device, PAPER_GPU])


def test_long_axes_stay_within_mesas_limit_on_loops(rusticl, full):
    if not full:
        pytest.skip("it needs --full")
    with Runner(rusticl, Deadlines()) as runner:
        require_long_axes_right(runner, LONG, [rusticl])


@pytest.mark.parametrize("values", LONG[:4], ids=lambda values: values["function"])
def test_a_small_twin_keeps_its_teams_and_parts_for_oclgrind(simulator, values):
    problem = problem_of(values)
    (kernel,) = problem.kernels(PAPER_GPU).values()
    config = first_default([kernel]).config
    small = dataclasses.replace(problem, fields=kernel.small_fields(config))
    plan = small.operation.kernels[0].plan(small.fields, config)

    assert [launch.defines for launch in plan.launches] == [launch.defines for launch in kernel.plan(config).launches]
    outcome = simulator.run(plan, make_case(small, seed=0), None)
    assert outcome.ok, outcome.evidence


def test_a_sum_of_equal_terms_does_not_drift(quick_runner):
    values = {"op": "reduce", "function": "mean", "length": 1 << 22}
    require_like_reference(quick_runner, values, np.full(1 << 22, 0.1), rtol=1e-4)


@pytest.mark.parametrize(
    "values",
    [{"op": "reduce", "function": function, "length": 100_000} for function in SUMS + EXTREMES[:2]]
    + [{"op": "normalize", "function": function, "rows": 1, "length": 100_000} for function in NORMALIZATIONS],
    ids=lambda values: values["function"],
)
def test_a_trial_notices_a_kernel_that_drops_a_long_rows_last_element(values):
    problem = problem_of(values)
    case = make_case(problem, seed=0)
    x = case.inputs["x"].copy()
    x[:, -1] = x[:, -2]
    wrong = problem.operation.reference(problem.fields, {"x": x})["y"].astype(np.float32)
    if values["op"] == "normalize":
        wrong[:, -1] = case.answer.references["y"].expected[:, -1]  # Only the statistics lack it.
    assert case.answer.judge({"y": wrong}).complaint


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"op": "reduce", "function": "median"}, "function: must be 'sum'"),
        ({"op": "reduce", "function": "sum", "dtype": "bool"}, "bools have no sum"),
        ({"op": "reduce", "function": "argmax", "out_dtype": "float32"}, "is int64, not float32"),
        ({"op": "reduce", "function": "max", "dtype": "int8", "out_dtype": "int32"}, "is int8, not int32"),
        ({"op": "reduce", "function": "max", "outer": 1 << 30}, "too large"),
        ({"op": "normalize", "function": "softmax", "rows": 2, "bias": True}, "bias: only layer_norm"),
        ({"op": "normalize", "function": "rms_norm", "rows": 2, "epsilon": float("nan")}, "epsilon: cannot use"),
    ],
)
def test_a_bad_problem_is_refused_by_field(values, message):
    with pytest.raises(InputError, match=message):
        problem_of({"length": 8, **values})
