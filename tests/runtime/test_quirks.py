"""Drivers whose clocks, limits or binaries are not what they seem."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from tests.helpers import COL2IM, ROOT, query
from tuner.runtime.backends.opencl import PyOpenCL
from tuner.runtime.backends.programs import ProgramCache
from tuner.runtime.in_process.queues import shared_queue
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

QUIRKY = {"PYTHONPATH": f"{Path(__file__).with_name('quirky_driver')}{os.pathsep}{ROOT}"}
# Each route's default is a GPU's, of 128 work-items. With --full it takes all of the demo's problems.
UNDER_64 = """
import dataclasses, sys, numpy as np, tuner
from tests.helpers import make_case
from tuner import ops
from tuner.api import load_campaign
from tuner.runtime.backends import description
from tuner.tuning.preflight import device_choice
device, is_full = sys.argv[1], sys.argv[2] == "True"
describe, listed = description.describe, device_choice.list_devices
description.describe = lambda *args: dataclasses.replace(describe(*args), kind="gpu" if "Intel" in device else "cpu")
if "Intel" in device:
    device_choice.list_devices = lambda: [dataclasses.replace(each, kind="gpu") for each in listed()]
problems = load_campaign("demo").problems
if not is_full:
    problems = load_campaign([{"op": "conv2d", "height": 16, "width": 16, "channels": 32, "out_channels": 64,
                               "filter": [1, 7], "pad": [0, 3]}]).problems
for problem in problems:
    values, case = problem.as_dict(), make_case(problem, 1)
    for _ in range(1 + is_full):
        (result,) = tuner.tune([values], device=device, trials=5)
        assert len(result.trials) == 5 and result.trials.status.iloc[0] == "ok", result.trials
        assert result.best.default_ns
    assert is_full or {"direct", "winograd", "im2col"} == set(result.trials.kernel)
    function = getattr(ops, values["op"])
    given = {n: v for n, v in values.items() if n in function.__code__.co_varnames[: function.__code__.co_argcount]}
    for table in (None, result.table):
        got = function(**{**given, "bias": None, **case.inputs} if "bias" in given else {**given, **case.inputs},
                       device=device, table=table)
        assert next(iter(case.answer.references.values())).judge(got).complaint is None
a = np.ones((512, 512), np.float32)
assert (ops.gemm(a, a, device=device) == 512).all()
"""


@pytest.mark.parametrize("whose", ["device", "kernel"])
@pytest.mark.full_only(whose=["device"])
def test_problems_tune_and_run_under_a_work_group_limit_of_64(tmp_path, intel, pocl, full, whose):
    limit = {"POCL_MAX_WORK_GROUP_SIZE": "64"} if whose == "device" else {**QUIRKY, "QUIRK": "kernel limit"}
    command = [sys.executable, "-c", UNDER_64, str(pocl if whose == "device" else intel), str(full)]
    environment = {**os.environ, **limit}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # The sample's trials are all defaults. A searched config meets its kernel's own limit only once it is built.
    failures = query(tmp_path, "SELECT evidence FROM trials WHERE status != 'ok'")
    assert all(full and whose == "kernel" and '"work_group_limit": 64' in evidence for (evidence,) in failures)


@pytest.mark.unshared
def test_a_wait_in_the_queue_is_not_taken_for_a_wrong_clock(intel):
    with Runner(intel, Deadlines(), environment={**QUIRKY, "QUIRK": "queue"}) as runner:
        assert runner.clock == Clock()


@pytest.mark.full_only
def test_constant_event_times_give_way_to_the_hosts_clock(tmp_path, rusticl):
    with pytest.warns(UserWarning, match="the host's clock times its launches"):
        results = tuner.tune([COL2IM, {**COL2IM, "batch": 4096}], device="rusticl", trials=1, dir=tmp_path)
    assert [entry["timer"] for entry in results[0].table.entries] == ["host", "host"]
    assert results[0].best.median_ns < results[1].best.median_ns
    assert "timed by the host&#39;s clock" in (tmp_path / "reports" / "index.html").read_text()


def test_a_binary_that_the_driver_refuses_is_built_from_source(device):
    program = ProgramCache(PyOpenCL(shared_queue(str(device))), device, 1).build(
        "kernel void k() {}", (), b"not a binary"
    )
    assert [kernel.function_name for kernel in program.all_kernels()] == ["k"]


def test_a_file_system_without_locks_still_gets_its_table(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(UserWarning, match="has no locks"):
        assert len(tuner.tune([COL2IM], trials=1, dir=tmp_path)[0].table.entries) == 1
