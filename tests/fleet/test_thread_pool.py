"""Several devices of one host."""

import dataclasses
import subprocess
import sys
import threading

import pytest

import tuner
from tests.helpers import COL2IM, query, wait_until
from tuner.api import load_campaign
from tuner.fleet import run, thread_pool
from tuner.fleet.assignment import Assignment
from tuner.fleet.events import Declined
from tuner.kernels import col2im
from tuner.runtime.devices.locks import exclusive
from tuner.search.time_sharing import Share
from tuner.store.database import Store
from tuner.store.folder import Folder


@pytest.fixture
def pair(intel, pocl):
    return [intel, pocl]


def test_gpus_work_at_once_and_each_times_the_others_winner(tmp_path, pair, monkeypatch):
    monkeypatch.setattr(
        run,
        "devices_of",
        lambda *_: [dataclasses.replace(each, kind="gpu", vendor_id=n) for n, each in enumerate(pair)],
    )
    both, carry_out, transpose = threading.Barrier(2, timeout=60), thread_pool.carry_out, col2im.TRANSPOSE

    def together(assignment, *rest):
        if not assignment.foreign_winners:
            both.wait()
        return carry_out(assignment, *rest)

    monkeypatch.setattr(thread_pool, "carry_out", together)
    # Each device gets a default of its own, so that their winners differ.
    monkeypatch.setitem(
        vars(transpose), "default", lambda p, device: {"LOCAL_P": 2 + 2 * (device.name == pair[0].name)}
    )
    results = tuner.tune([COL2IM], device="all", trials=1, dir=tmp_path)
    assert [(each.device, each.best.config["LOCAL_P"]) for each in results] == [
        (str(pair[0]), 4),
        (str(pair[1]), 2),
    ]
    assert list(tuner.Report(tmp_path).portability.status) == ["ok", "ok"]
    assert query(tmp_path, "SELECT count(*) FROM trials WHERE phase = 'search'") == [(2,)]


def test_a_device_that_fails_spares_the_others(tmp_path, pair, monkeypatch):
    broken = dataclasses.replace(pair[1], name="Listed but broken")
    monkeypatch.setattr(run, "devices_of", lambda *_: [broken, pair[0]])
    with pytest.warns(UserWarning, match="is out"), pytest.raises(tuner.DeviceError, match="unfinished on Listed"):
        tuner.tune([COL2IM], device="0,1", trials=1, dir=tmp_path)
    assert list(tuner.Report(tmp_path).summary.state) == ["confirmed"]


def test_an_idle_device_is_left_to_other_runs(tmp_path, intel):
    campaign = load_campaign([{**COL2IM, "batch": 1000}])
    Store(Folder(tmp_path).database, create=True).__exit__()
    events, small = [], dataclasses.replace(intel, max_buffer_bytes=1 << 20)
    with thread_pool.ThreadPool([small], campaign, Folder(tmp_path)) as pool:
        pool.poll(events.append)
        pool.start(Assignment(events.pop().slot, 0, Share(1.0), 1))
        wait_until(lambda: pool.poll(events.append) or events)
        assert isinstance(declined := events.pop(), Declined)
        assert "too large for the device" in declined.cause
        with exclusive(intel, None, lambda message: None):
            pool.poll(events.append)
            assert events == []


def test_only_a_scheduler_needs_dask(tmp_path):
    script = f"""
import sys
sys.modules.update(dask=None, distributed=None)
import tuner
assert tuner.tune([{COL2IM}], device="all", trials=1)
tuner.tune([{COL2IM}], scheduler="tcp://127.0.0.1:1")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.strip().endswith(
        'InputError: --scheduler needs Dask; install it with: pip install "opencl-tuner[fleet]"'
    )
