"""Mesa's CPU device ends long loops silently. A default there is right, or the problem is refused."""

import dataclasses

import pytest

from tests.helpers import make_case, problem_of
from tests.kernels.test_attention import CPU, default_plan
from tuner.errors import InputError
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

ONE_HEAD = {"op": "attention", "heads": 1}
LONG = [
    {**ONE_HEAD, "queries": 1, "keys": 150_000, "head_size": 256},
    {**ONE_HEAD, "queries": 9, "keys": 150_000, "head_size": 64},
    {**ONE_HEAD, "queries": 9, "keys": 150_000, "head_size": 128},
    {**ONE_HEAD, "queries": 65, "keys": 150_000, "head_size": 8},
    {"op": "gemm", "m": 1, "n": 8, "k": 400_000},
    {"op": "gemm", "m": 40, "n": 16, "k": 180_000},
    {"op": "int4_gemm", "m": 1, "n": 8, "k": 400_000},
    {"op": "normalize", "function": "softmax", "rows": 1, "length": 4_000_000},
]
TOO_LONG = [
    {"op": "gemm", "m": 40, "n": 16, "k": 2_000_000},
    {**ONE_HEAD, "queries": 65, "keys": 300_000, "head_size": 8},
    {"op": "int4_gemm", "m": 40, "n": 8, "k": 400_000},
]


@pytest.mark.full_only
@pytest.mark.parametrize("fields", LONG, ids=lambda fields: problem_of(fields).label)
def test_a_default_is_right_on_rusticl(rusticl, fields):
    problem = problem_of(fields)
    with Runner(rusticl, Deadlines()) as runner:
        assert runner.run(default_plan(problem, rusticl), make_case(problem, seed=0), None).ok


@pytest.mark.parametrize("fields", TOO_LONG, ids=lambda fields: fields["op"])
def test_what_no_config_gets_through_is_refused_only_on_rusticl(fields):
    problem = problem_of(fields)
    assert default_plan(problem, CPU)
    with pytest.raises(InputError, match="longer than the 65,535 steps"):
        default_plan(problem, dataclasses.replace(CPU, platform="rusticl"))
