"""A device's own trouble is never stored as a config's verdict, and never costs a stored winner."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import warnings

import numpy as np
import pytest

import tuner
from tests.helpers import exec_url, query, searched, table_path
from tuner.runtime.agent.targets import Remote
from tuner.runtime.devices import locks
from tuner.runtime.processes.worker_process import Worker
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.winners import confirmation

pytestmark = pytest.mark.filterwarnings("ignore:.*drifted|.*waiting for")

X = np.arange(1, 65, dtype=np.float32)
SOURCE = """kernel void k(global float *y, const global float *x) {
  volatile int delay = 0;
  while (delay < STEPS) delay++;
  y[get_global_id(0)] = x[get_global_id(0)];
}"""
CAMPAIGN = {"source": SOURCE, "entry": "k", "args": [tuner.Out(X), X], "expected": [X], "global_size": 64}


def tune(folder, steps=(5000, 0, 9000), **options):
    return tuner.tune_kernel(**CAMPAIGN, space={"STEPS": steps}, sampler="exhaustive", dir=folder, **options)


class SmallDisk:
    """A file system for PoCL's cache, which can be filled or made read-only."""

    def __init__(self, folder):
        self.folder = folder

    def spoil(self, how):
        if how == "full":
            (self.folder / "ballast").write_bytes(bytes(shutil.disk_usage(self.folder).free))
        else:
            subprocess.run(["mount", "-o", "remount,ro", self.folder], check=True)

    def mend(self):
        subprocess.run(["mount", "-o", "remount,rw", self.folder], check=True)
        (self.folder / "ballast").unlink(missing_ok=True)


@pytest.fixture
def disk(tmp_path, monkeypatch, pocl):
    (folder := tmp_path / "disk").mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", folder]).returncode:
        pytest.skip("mounting a small disk needs root")
    monkeypatch.setenv("POCL_CACHE_DIR", str(folder))
    yield SmallDisk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("how", ["full", "read-only"])
@pytest.mark.full_only(how=["read-only"])
def test_a_boards_disk_blames_no_config_and_drops_no_winner(tmp_path, agent, disk, how, monkeypatch):
    monkeypatch.setattr(Remote, "parse", lambda at, *_: Remote([at], wait_s=0))
    at = exec_url(agent)
    with pytest.raises(tuner.DeviceError, match="disk is full or read-only"):
        tune(tmp_path, at=at, progress=lambda trial: disk.spoil(how))
    disk.mend()
    assert tune(tmp_path, at=at).best.config == {"STEPS": 0}

    published = table_path(tmp_path).read_text()
    disk.spoil(how)
    with pytest.raises(tuner.DeviceError):
        tune(tmp_path, (5000, 0, 9000, 7000), at=at)
    assert table_path(tmp_path).read_text() == published
    assert query(tmp_path, "SELECT DISTINCT status FROM trials") == [("ok",)]


@pytest.mark.unshared
@pytest.mark.parametrize("sign", [signal.SIGSTOP, signal.SIGSEGV])
@pytest.mark.full_only(sign=[signal.SIGSTOP])
def test_a_worker_that_is_stopped_or_killed_once_blames_no_config(tmp_path, monkeypatch, sign):
    call, timers = Worker.call, []

    def watched(worker, method, *arguments):
        if method == "launch_checked" and not timers:  # The launch is far longer than this timer.
            timers.append(threading.Timer(0.01, os.kill, [worker._child.process.pid, sign]))
            timers[0].start()
            worker.deadlines = dataclasses.replace(worker.deadlines, run_s=1, host_s=1)
        return call(worker, method, *arguments)

    monkeypatch.setattr(Worker, "call", watched)
    assert list(tune(tmp_path, [1_000_000], device="cpu").trials.status) == ["ok"]


def test_a_stored_failure_that_was_never_repeated_is_tried_again(tmp_path):
    tune(tmp_path, [0, "oops"])
    evidence = json.dumps({"message": "the agent died", "step": "build"})
    query(tmp_path, f"UPDATE trials SET status = 'crashed', evidence = '{evidence}' WHERE status = 'ok'")
    result = tune(tmp_path, [0, "oops"])
    assert result.best.config == {"STEPS": 0}
    assert [json.loads(config)["STEPS"] for config in searched(tmp_path)] == [0, "oops", 0]


@pytest.mark.parametrize("slow_spells", [1, 2])
def test_a_slow_confirmation_is_measured_again_and_named_where_it_persists(tmp_path, monkeypatch, slow_spells):
    compare, spells = Evaluator.compare, iter(range(slow_spells))

    def slowed(*arguments):
        outcomes = compare(*arguments)
        if next(spells, None) is None:
            return outcomes
        return {each: dataclasses.replace(outcome, samples_ns=(1e9,) * 3) for each, outcome in outcomes.items()}

    monkeypatch.setattr(Evaluator, "compare", slowed)
    monkeypatch.setattr(confirmation, "_JITTER_NS", 1e8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = tune(tmp_path)
    notes = [str(each.message) for each in caught if "also when measured again" in str(each.message)]
    assert (len(notes), result.best.median_ns == 1e9) == (slow_spells - 1, slow_spells == 2)


def test_runs_that_share_no_folder_take_turns_on_the_target(tmp_path, agent, pocl, monkeypatch):
    device = next(each for each in Remote([exec_url(agent)]).devices(print) if str(each) == str(pocl))
    events, is_waiting = [], threading.Event()

    def second_run():
        with locks.exclusive(device, tmp_path / "second", lambda message: is_waiting.set()):
            events.append("second")

    with locks.exclusive(device, tmp_path / "first", print):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        (other := threading.Thread(target=second_run)).start()
        assert is_waiting.wait(60)
        events.append("first")
    other.join()
    assert events == ["first", "second"]
