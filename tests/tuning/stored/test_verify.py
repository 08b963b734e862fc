"""verify, and --sanitize."""

import json
import os

import numpy as np
import pytest

import tuner
from tests.helpers import COL2IM, PAPER_GPU, SMALL_CAMPAIGN, cli, problem_of, query, table_path
from tests.kernels.problems import awkward_problems
from tuner.core.kernel import first_default
from tuner.kernels import built_in_operations
from tuner.lookup import Table

# Both faults leave the output right. The clean config is far slower, so it wins only where they are disqualified.
SOURCE = """kernel void copy(global float *y, const global float *x) {
  const int i = get_global_id(0);
  volatile local float shared;
  volatile float delay = 0;
  if (FAULT == 1) delay = x[i + 1];
  if (FAULT == 2) shared = x[i];
  for (int step = 0; FAULT == 0 && step < 3000; step++) delay += 1;
  y[i] = x[i];
}"""
X = np.arange(64, dtype=np.float32)


def tune(folder, faults, **options):
    options = {"expected": [X], "global_size": 64, "local_size": 8, "dir": folder, **options}
    return tuner.tune_kernel(SOURCE, "copy", [tuner.Out(X), X], space={"FAULT": faults}, **options)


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


def test_verify_times_afresh_reports_another_driver_and_refuses_an_illegal_config(tmp_path):
    tuner.tune([COL2IM, {**COL2IM, "batch": 2}], trials=1, dir=tmp_path)
    old = json.loads(table_path(tmp_path).read_text())
    driver, old["device"]["driver"] = old["device"]["driver"], "0.1"
    old["entries"][0] |= {"driver": "0.1", "median_ns": 1e12, "source_hash": "other"}
    old["entries"][1]["config"]["VEC_C"] = 5
    (tmp_path / "old.json").write_text(json.dumps(old))
    done = cli("verify", "old.json", "-o", "new.json", cwd=tmp_path, status=1)
    assert "the table is from driver 0.1" in done.stderr
    assert all(part in done.stdout for part in ("its source has changed", "illegal"))
    (entry,) = Table.load(tmp_path / "new.json").entries
    assert (entry["config"], entry["driver"]) == (old["entries"][0]["config"], driver)
    assert entry["median_ns"] < 1e12


def test_the_driver_update_routine(tmp_path):
    (tmp_path / "c.toml").write_text(SMALL_CAMPAIGN)
    tuner.tune(tmp_path / "c.toml", trials=1, dir=tmp_path / "before")
    old = json.loads(table_path(tmp_path / "before").read_text())
    config = {"STAGED": 1, "VEC_C": 1, "VEC_P": 1, "LOCAL_C": 1, "LOCAL_P": 1}
    old["entries"][0] |= {"driver": "0.1", "median_ns": 1, "interval_ns": [1, 1], "config": config}
    (tmp_path / "old.json").write_text(json.dumps(old))
    cli("verify", "old.json", "-o", "new.json", cwd=tmp_path)
    assert "1 slower" in cli("compare", "old.json", "new.json", cwd=tmp_path, status=1).stdout
    cli("run", "c.toml", "--trials", 1, "--from", "new.json", cwd=tmp_path)
    assert (json.dumps(config),) in query(tmp_path, "SELECT config FROM trials WHERE phase = 'confirm'")
    assert Table.load(table_path(tmp_path)).outdated(driver=old["device"]["driver"]) == []


def test_a_check_that_lives_in_a_script_is_not_passed_off_as_verified(tmp_path):
    tune(tmp_path, [0], expected=None, check=lambda outputs, config: (outputs[0] == X).all())
    assert "its check is a function in a script" in cli("retry", 1, "--dir", tmp_path).stdout
    assert "unchecked" in cli("verify", table_path(tmp_path), "-o", tmp_path / "new.json", status=2).stdout
    assert Table.load(tmp_path / "new.json").entries == Table.load(table_path(tmp_path)).entries


def test_each_entry_is_verified_with_the_tuning_that_made_it(tmp_path):
    tune(tmp_path, [100])
    tune(tmp_path, [101], cache="cold")
    assert list(tune(tmp_path, [102], expected=[X + 1]).trials.status) == ["wrong"]
    assert cli("verify", table_path(tmp_path)).stdout.count(" ok ") == 2


def test_arrays_that_no_current_trial_needs_are_deleted(tmp_path):
    tune(tmp_path, [0], expected=[X + 1])
    tune(tmp_path, [0])
    assert len(list((tmp_path / "results" / "data").glob("*.npz"))) == 2
    assert "is gone" in cli("retry", 1, "--dir", tmp_path, status=2).stderr
    cli("retry", 2, "--dir", tmp_path)
