"""References that are computed in pieces, against loops that follow the definitions."""

import itertools

import numpy as np
import pytest

from tests.helpers import make_case, problem_of
from tests.kernels import test_references as naive
from tests.kernels.problems import awkward_problems
from tuner.checking.case import Case
from tuner.core.problem import BoundProblem
from tuner.kernels.common import pieces

LARGE = {"op": "conv2d", "batch": 6, "height": 40, "width": 40, "channels": 64, "out_channels": 64, "filter": 3}
LARGE |= {"pad": 1, "bias": True, "residual": True, "activation": "relu", "dtype": "float16"}


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d", "gemm", "qconv2d", "qgemm"])
def test_the_seams_between_pieces_change_nothing(op, monkeypatch, full):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 1)
    problems = list(awkward_problems(op, full=True))[:: 1 if full else 5]
    for problem, least_pixels in zip(problems, itertools.cycle([1, 3, 20, 70])):
        monkeypatch.setattr(pieces, "_LEAST_PIXELS", least_pixels)
        case = make_case(problem, seed=2)
        (reference,) = case.answer.references.values()
        inputs = {name: array.astype(float) for name, array in case.inputs.items()}

        is_narrow = reference.expected.dtype == np.float32
        assert not (is_narrow and problem.buffers[-1].dtype == "float32")
        want = getattr(naive, op)(problem.fields, **inputs)
        rounding = 2**-24 if is_narrow else 0
        np.testing.assert_allclose(reference.expected, want, rtol=rounding, atol=1e-10, err_msg=problem.label)


def test_a_large_layer_is_checked_in_every_image_and_on_fresh_data():
    problem = problem_of(LARGE)
    case, fresh = make_case(problem, seed=0), make_case(problem, seed=1)
    reference = case.answer.references["y"]
    assert reference.expected.dtype == np.float32
    right = reference.expected.astype(np.float16)
    assert not reference.judge(right).complaint
    assert fresh.answer.references["y"].judge(right).complaint

    for one, other in itertools.combinations(range(len(right)), 2):
        mixed_up = right.copy()
        mixed_up[one] = right[other]
        assert reference.judge(mixed_up).complaint["index"][0] == one

    for index in itertools.product(*((0, side - 1) for side in right.shape)):
        one_wrong = right.copy()
        one_wrong[index] += 0.1
        assert reference.judge(one_wrong).complaint["index"] == list(index)


def test_pieces_are_computed_under_the_callers_error_state():
    problem = problem_of(LARGE)
    inputs = dict(make_case(problem, seed=0).inputs)
    inputs["bias"] = np.full_like(inputs["bias"], np.inf)
    inputs["residual"] = np.full_like(inputs["residual"], -np.inf)
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        problem.operation.reference(problem.fields, inputs)


def test_the_device_judges_a_large_layer_by_its_float32_reference(quick_runner):
    bound = BoundProblem(problem_of(LARGE), quick_runner.device)
    plan, case = bound.plan(bound.default), make_case(bound.problem, seed=0)
    assert quick_runner.run(plan, case, None).ok

    swapped = {**case.inputs, "x": case.inputs["x"][[0, 1, 2, 3, 5, 4]]}
    outcome = quick_runner.run(plan, Case(swapped, case.answer), None)
    assert outcome.status == "wrong"
    assert outcome.evidence["index"][0] in (4, 5)
