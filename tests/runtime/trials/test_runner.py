"""Each way for a kernel to fail costs one trial, and gets its status and evidence."""

from pathlib import Path

import numpy as np
import pytest

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core.expression import round_up
from tuner.core.operation import Tolerance
from tuner.core.plan import Buffer, Launch, Plan
from tuner.errors import DeviceError
from tuner.runtime.agent.worker import AgentWorker
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.messages import SCREEN_BYTES
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.support.source import load_source

pytestmark = pytest.mark.unshared
BOTH_BACKENDS = True

FAULTS = load_source(Path(__file__).with_name("faults.cl"))
SMALL, SCREENED = 1001, SCREEN_BYTES + 1


def case_of(inputs, **expected):
    references = {name: Reference(name, values, Tolerance()) for name, values in expected.items()}
    return Case(inputs, OutputCheck(references))


def scale_case(n):
    x = np.random.default_rng(0).uniform(-1, 1, n).astype(np.float32)
    return case_of({"x": x}, y=2 * x.astype(float) + 1)


def scale_plan(fault, n):
    buffers = [Buffer("x", "input", [n]), Buffer("y", "output", [n]), Buffer("launches", "scratch", [1], "uint32")]
    macros = {"FAULT": fault, "N": n}
    return Plan(buffers, [Launch(FAULTS, "scale", ["x", "y", "launches"], [round_up(n, 64)], [64], defines=macros)])


@pytest.mark.parametrize("n", [SMALL, SCREENED])
@pytest.mark.full_only(n=[SMALL], device=["intel", "intel by agent"])
def test_faults_get_their_status_and_evidence_and_spare_the_next_config(quick_runner, n):
    runner, case = quick_runner, scale_case(n)
    expectations = {
        1: ("build_failed", {}),
        2: ("wrong", {"buffer": "y", "index": [n - 7]}),
        3: ("wrong", {"got": "nan"}),
        4: ("wrong", {"got": "nan"}),
        5: ("wrong", {"index": [11], "got": "nan"}),
        6: ("out_of_bounds", {"buffer": "y", "side": "before", "index": [-1]}),
        8: ("out_of_bounds", {"buffer": "y", "side": "after", "index": [n]}),
        9: ("wrong", {"buffer": "x", "index": [5], "got": "0.25"}),
        13: ("wrong", {"index": [0], "got": "0.0"}),
    }
    for fault, (status, evidence) in expectations.items():
        assert runner.run(scale_plan(0, n), case, Sampling()).ok, f"before fault {fault}"
        outcome = runner.run(scale_plan(fault, n), case, Sampling())
        assert (fault, outcome.status) == (fault, status)
        assert evidence.items() <= outcome.evidence.items()


def test_a_kernel_that_prints_is_ok(runner):
    assert runner.run(scale_plan(12, SMALL), scale_case(SMALL), Sampling()).ok


@pytest.mark.full_only(cpu_device=["intel", "intel by agent"])
def test_too_much_local_memory_is_named_and_spares_the_next_config(cpu_device):
    with Runner(cpu_device, Deadlines()) as runner:
        hoarder, good = (runner.run(scale_plan(fault, SMALL), scale_case(SMALL), None) for fault in (14, 0))
    assert hoarder.status in ("launch_failed", "build_failed")
    assert good.ok


@pytest.mark.full_only(device=["pocl"])
def test_a_build_log_names_the_users_file_and_line(runner):
    outcome = runner.run(scale_plan(1, SMALL), scale_case(SMALL), None)
    assert "faults.cl:12" in outcome.evidence["log"] or "faults.cl(12" in outcome.evidence["log"]


@pytest.mark.full_only(cpu_device=["intel", "pocl"])
def test_a_crash_and_a_hang_each_cost_one_trial(cpu_device):
    case = scale_case(SMALL)
    with Runner(cpu_device, Deadlines(run_s=1)) as runner:
        crashed, good, hung, again = (
            runner.run(scale_plan(fault, SMALL), case, Sampling()) for fault in (10, 0, 11, 0)
        )
    assert (crashed.status, crashed.evidence["signal"]) == ("crashed", "SIGSEGV")
    assert (hung.status, hung.evidence["step"], hung.evidence["deadline_s"]) == ("timeout", "run", 1)
    assert good.ok and again.ok


def test_ceilings_are_measured_by_checked_kernels(runner):
    ceilings = runner.ceilings.measure()
    assert ceilings.floor_ns(ceilings.flops_per_ns, 3 * ceilings.bytes_per_ns) == pytest.approx(3)


@pytest.mark.full_only(device=["pocl"])
def test_a_worker_killed_between_trials_blames_no_config(runner):
    case, plan = scale_case(SMALL), scale_plan(0, SMALL)
    assert runner.run(plan, case, None).ok
    (runner.supervisor.worker.link if runner.device.target else runner.supervisor.worker)._child.process.kill()
    assert runner.run(plan, case, None).ok


def test_a_device_that_is_gone_after_a_crash_stops_the_run(pocl, monkeypatch):
    case = scale_case(SMALL)
    with Runner(pocl, Deadlines()) as runner:
        monkeypatch.setenv("POCL_DEVICES", "none")
        with pytest.raises(DeviceError, match="was lost"):
            runner.run(scale_plan(10, SMALL), case, None)


@pytest.mark.parametrize("n", [SMALL, SCREENED])
def test_an_inout_is_restored_before_every_launch(runner, n):
    y = np.arange(n, dtype=np.int32)
    launch = Launch("kernel void add(global int *y) { y[get_global_id(0)] += 3; }", "add", ["y"], [n])
    outcome = runner.run(Plan([Buffer("y", "inout", [n], "int32")], [launch]), case_of({"y": y}, y=y + 3), Sampling())
    assert outcome.ok
    assert len(outcome.samples_ns) >= 3


@pytest.mark.parametrize("n", [SMALL, SCREENED])
def test_an_unwritten_integer_fails_whatever_value_is_expected(runner, n):
    source = "kernel void fill(global uchar *y) { if (get_global_id(0) != 9) y[get_global_id(0)] = 0xA5; }"
    plan = Plan([Buffer("y", "output", [n], "uint8")], [Launch(source, "fill", ["y"], [n])])
    outcome = runner.run(plan, case_of({}, y=np.full(n, 0xA5, np.uint8)), None)
    assert (outcome.status, outcome.evidence["index"], outcome.evidence["got"]) == ("wrong", [9], str(0xA5 ^ 0xBF))


@pytest.mark.parametrize("cold", [False, True])
def test_a_plan_of_several_launches_is_timed_whole_and_by_stage(runner, cold):
    source = "kernel void twice(global float *a, global float *b) { b[get_global_id(0)] = 2 * a[get_global_id(0)]; }"
    buffers = [Buffer("x", "input", [SMALL]), Buffer("t", "scratch", [SMALL]), Buffer("y", "output", [SMALL])]
    launches = [Launch(source, "twice", list(pair), [SMALL], stage=pair) for pair in ("xt", "ty")]
    x = scale_case(SMALL).inputs["x"]
    outcome = runner.run(Plan(buffers, launches), case_of({"x": x}, y=4 * x), Sampling(cold=cold))
    assert outcome.ok
    assert set(outcome.stages_ns) == {"xt", "ty"}
    assert outcome.median_ns > max(outcome.stages_ns.values()) > 0


@pytest.mark.full_only(device=["pocl"])
def test_a_zero_duration_never_passes(runner, monkeypatch):
    kind = AgentWorker if runner.device.target else Worker
    call = kind.call

    def broken_clock(worker, method, *arguments):
        reply = call(worker, method, *arguments)
        return reply._replace(samples_ns=[0, 0, 5]) if method == "sample" else reply

    monkeypatch.setattr(kind, "call", broken_clock)
    outcome = runner.run(scale_plan(0, SMALL), scale_case(SMALL), Sampling())
    assert outcome.status == "launch_failed"
    assert "zero" in outcome.evidence["message"]


@pytest.mark.parametrize(
    ("body", "status", "finding"),
    [
        ("y[i] = x[i] + (x[i + 1] > 9);", "out_of_bounds", "Invalid read"),
        ("volatile local float t; t = x[i]; y[i] = x[i] + (t > 9);", "wrong", "data race"),
    ],
)
def test_oclgrind_sees_what_guards_cannot(simulator, body, status, finding):
    source = f"kernel void k(global float *x, global float *y) {{ int i = get_global_id(0); {body} }}"
    plan = Plan([Buffer("x", "input", [8]), Buffer("y", "output", [8])], [Launch(source, "k", ["x", "y"], [8], [4])])
    x = scale_case(8).inputs["x"]
    outcome = simulator.run(plan, case_of({"x": x}, y=x), None)
    assert outcome.status == status
    assert finding in outcome.evidence["message"]
