"""Campaigns from Python: budgets, resuming, and what the table keeps."""

import json
import subprocess
import sys

import pytest

import tuner
from tests.helpers import COL2IM, problem_of, query, searched, table_path
from tuner.core.campaign import Campaign, Settings
from tuner.core.kernel import first_default
from tuner.fleet.run import run_campaign
from tuner.lookup import Table
from tuner.store.folder import Folder
from tuner.tuning.placement import Placement
from tuner.tuning.progress import Progress

OTHER = {**COL2IM, "batch": 2}


@pytest.mark.unshared
def test_a_campaign_starts_with_the_default_and_publishes_confirmed_times(tmp_path, device):
    (result,) = tuner.tune([COL2IM], device=str(device), dir=tmp_path, trials=3)
    default = first_default(problem_of(COL2IM).kernels(device).values())
    assert json.loads(searched(tmp_path)[0]) == default.config
    assert list(result.trials.status) == ["ok"] * 3
    fields = {name: value for name, value in COL2IM.items() if name != "op"}
    entry, best = result.table.lookup("col2im", **fields).entry, result.best
    assert (entry["config"], entry["driver"], entry["cache"]) == (best.config, device.driver, "warm")
    confirmed = dict(query(tmp_path, "SELECT config, median_ns FROM trials WHERE phase = 'confirm'"))
    assert best.median_ns == pytest.approx(confirmed[json.dumps(best.config)], abs=1)
    assert best.default_ns == pytest.approx(confirmed[json.dumps(default.config)], abs=1)
    assert best.interval_ns[0] <= best.median_ns <= min(best.interval_ns[1], best.default_ns)


def test_resuming_measures_nothing_twice_and_tables_drop_nothing(tmp_path):
    tuner.tune([COL2IM], dir=tmp_path, trials=2)
    tuner.tune([COL2IM], dir=tmp_path, trials=4, seed=5)
    assert len(set(searched(tmp_path))) == len(searched(tmp_path)) == 4
    (before,) = Table.load(table_path(tmp_path)).entries

    tuner.tune([COL2IM], dir=tmp_path, trials=1, cache="cold")
    assert len(searched(tmp_path)) == 5
    table_path(tmp_path).unlink()
    tuner.tune([OTHER], dir=tmp_path, trials=1)
    entries = Table.load(table_path(tmp_path)).entries
    assert [(entry["problem"]["batch"], entry["cache"]) for entry in entries] == [(1, "cold"), (1, "warm"), (2, "warm")]
    assert entries[1] == before


def test_every_problem_gets_an_entry_however_short_the_time(tmp_path):
    results = tuner.tune([COL2IM, OTHER], dir=tmp_path, time="1ms")
    assert [len(result.trials) for result in results] == [1, 1]
    assert len(results[0].table.entries) == 2


def test_a_previous_winner_is_timed_afresh(tmp_path):
    config = {"STAGED": 1, "VEC_C": 1, "VEC_P": 1, "LOCAL_C": 1, "LOCAL_P": 1}
    entry = {"problem": problem_of(COL2IM).as_dict(), "kernel": "transpose", "config": config, "median_ns": 0.5}
    previous = Table({"format": "tuner-table", "version": 1, "device": {}, "entries": [entry]})
    campaign = Campaign("c", [problem_of(COL2IM)], Settings(trials=1))
    ((tuning, *_),) = run_campaign(campaign, Placement(), Folder(tmp_path), Progress(), previous)
    assert [trial.phase for trial in tuning.trials if trial.candidate.config == config] == ["confirm"]
    assert tuning.entry["median_ns"] > 1


def test_a_changed_driver_is_reported_and_its_entries_stay(tmp_path):
    tuner.tune([COL2IM, OTHER], dir=tmp_path, trials=1)
    query(tmp_path, "UPDATE runs SET driver = 'old'")
    path = table_path(tmp_path)
    driver = Table.load(path).device["driver"]
    path.write_text(path.read_text().replace(driver, "old"))
    with pytest.warns(UserWarning, match="entries from driver old"):
        tuner.tune([COL2IM], dir=tmp_path, trials=1)
    assert [entry["driver"] for entry in Table.load(path).entries] == [driver, "old"]
    assert len(searched(tmp_path)) == 3


def test_device_limits_cost_no_trials(tmp_path, pocl, monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "4")
    (result,) = tuner.tune([COL2IM], device="pocl", dir=tmp_path, trials=4)
    assert list(result.trials.status) == ["ok"] * 4
    assert (result.trials.LOCAL_C * result.trials.LOCAL_P).max() <= 4


def test_one_config_needs_no_slow_library_and_still_gets_a_report(tmp_path):
    script = """
import sys, numpy as np, tuner
x = np.arange(64, dtype=np.float32)
source = "kernel void copy(global float *y, const global float *x) { y[get_global_id(0)] = x[get_global_id(0)]; }"
launch = {"space": {"WG": [8]}, "global_size": 64, "local_size": "WG"}
assert tuner.tune_kernel(source, "copy", [tuner.Out(x), x], expected=[x], **launch).best
print(sorted(sys.modules.keys() & {"pandas", "matplotlib", "scipy.linalg", "optuna", "onnx", "onnxruntime"}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
    assert "WG=8" in (tmp_path / "reports" / "index.html").read_text()
