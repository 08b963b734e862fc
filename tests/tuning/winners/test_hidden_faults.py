"""Sanitizing winners under Oclgrind."""

import os

import pytest

import tuner
from tests.helpers import COL2IM, PAPER_GPU, cli, problem_of, table_path
from tests.kernels.problems import awkward_problems
from tests.tuning.faulty_copy import tune
from tuner.core.kernel import first_default
from tuner.kernels import built_in_operations
from tuner.lookup import Table


def test_a_finding_disqualifies_a_config_that_guards_pass(tmp_path, oclgrind):
    assert list(tune(tmp_path, [1], sanitize=False).trials.status) == ["ok"]
    cli("verify", table_path(tmp_path), "--no-sanitize")
    shown = cli("verify", table_path(tmp_path), "-o", tmp_path / "new.json", status=1).stdout
    assert "out_of_bounds" in shown
    assert "Invalid read" in shown
    assert not Table.load(tmp_path / "new.json").entries

    result = tune(tmp_path, [1, 2, 0], sanitize=True, sampler="exhaustive")
    assert result.best.config == {"FAULT": 0}
    assert list(result.trials.status) == ["out_of_bounds", "wrong", "ok"]
    assert result.table.entries[0]["sanitized"] == "all work-groups"
    assert "data race" in cli("retry", result.trials.id[1], "--dir", tmp_path, status=1).stdout
    assert tune(tmp_path, [1, 2, 0]).best.config == {"FAULT": 0}


def test_a_built_in_winner_is_sanitized_on_a_small_problem(tmp_path, oclgrind):
    (result,) = tuner.tune([{**COL2IM, "height": 300}], trials=1, dir=tmp_path, sanitize=True)
    assert result.table.entries[0]["sanitized"] == "a small problem, all work-groups"


@pytest.mark.parametrize("op", built_in_operations())
def test_every_built_in_kernel_can_make_a_small_problem(op):
    operation = built_in_operations()[op]
    for problem in [*awkward_problems(op, full=True), *(problem_of({"op": op, **each}) for each in operation.examples)]:
        for kernel in problem.kernels(PAPER_GPU).values():
            small = kernel.small_fields(first_default([kernel]).config)
            assert sum(buffer.size for buffer in operation.buffers(small)) < 400_000


def test_a_missing_oclgrind_is_said_plainly(tmp_path):
    tune(tmp_path, [0])
    without = {**os.environ, "PATH": str(tmp_path)}
    for command in (["run", "demo"], ["verify", table_path(tmp_path)]):
        stderr = cli(*command, "--sanitize", env=without, cwd=tmp_path, status=2).stderr
        assert "needs Oclgrind, which is not installed" in stderr
