"""Programs that are built ahead, in other processes."""

import contextlib
import dataclasses
import unittest.mock

import pytest

from tests.runtime.trials.test_runner import FAULTS, SMALL, scale_case, scale_plan
from tuner.core.plan import Plan
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.builders import Builders
from tuner.runtime.trials.runner import Runner
from tuner.runtime.trials.supervisor import Supervisor

pytestmark = pytest.mark.unshared
BOTH_BACKENDS = True


@pytest.fixture
def patient_controls(monkeypatch):
    """Give the known good kernels the usual deadlines. On a busy machine, they would miss a test's short ones."""
    usual = Deadlines().of

    def patiently(method):
        def call(*arguments, **options):
            with unittest.mock.patch.object(Deadlines, "of", staticmethod(usual)):
                return method(*arguments, **options)

        return call

    for name in ("start", "calibrate_clock", "run_control"):
        monkeypatch.setattr(Supervisor, name, patiently(getattr(Supervisor, name)))


@pytest.mark.parametrize("builders", [0, 2])
@pytest.mark.full_only(builders=[2], cpu_device=["intel by agent"])
def test_an_endless_build_has_its_own_deadline(quick_cpu, builders, patient_controls):
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
    plan = scale_plan(0, SMALL)
    endless = dataclasses.replace(plan.launches[0], source=f"#define M0\n{doubling}M40\n{FAULTS}")
    with Runner(quick_cpu, Deadlines(build_s=0.25), builders) as runner:
        runner.builders.prepare(Plan(plan.buffers, [endless]))
        outcome = runner.run(Plan(plan.buffers, [endless]), scale_case(SMALL), None)
    assert (outcome.status, outcome.evidence["step"], outcome.evidence["deadline_s"]) == ("timeout", "build", 0.25)


@pytest.mark.full_only(device=["pocl"])
def test_programs_built_ahead_run_and_keep_their_evidence(device):
    case, plans = scale_case(SMALL), [scale_plan(fault, SMALL) for fault in (0, 1, 2)]
    with Runner(device, Deadlines(), builders=2) as runner:
        for plan in plans:
            runner.builders.prepare(plan)
        outcomes = [runner.run(plan, case, Sampling()) for plan in plans]
    assert [outcome.status for outcome in outcomes] == ["ok", "build_failed", "wrong"]
    assert "error" in outcomes[1].evidence["log"]


def test_a_batch_is_all_built_before_a_launch_and_its_faults_spare_the_rest(pocl, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    good, crashing, hanging = (scale_plan(fault, SMALL) for fault in (0, 10, 15))
    narrow = Plan(good.buffers, [dataclasses.replace(good.launches[0], local_size=[16])])
    with Runner(pocl, Deadlines(), builders=2) as runner:
        for plan in (good, crashing, hanging, narrow):
            runner.builders.prepare(plan)
        assert runner.run(good, scale_case(SMALL), None).ok
        built = sorted(tmp_path.rglob("scale.so"))
        assert len(built) == 4
        assert runner.run(narrow, scale_case(SMALL), None).ok
        assert runner.run(hanging, scale_case(SMALL), None).ok
        assert sorted(tmp_path.rglob("scale.so")) == built


def test_a_slow_build_does_not_hold_up_a_quick_one(pocl):
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
    quick = scale_plan(0, SMALL)
    endless = dataclasses.replace(quick.launches[0], source=f"#define M0\n{doubling}M40\n{FAULTS}")
    plans = [Plan(quick.buffers, [endless]), quick]
    with contextlib.closing(Builders(pocl, Deadlines(), 2)) as builders:
        builders.work_alongside = True  # As a GPU's do.
        builders.prepare(*plans)
        assert builders.first_built(plans) == 1
