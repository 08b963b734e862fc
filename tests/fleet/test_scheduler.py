import dataclasses

import pytest

from tests.helpers import PAPER_GPU
from tuner.fleet.scheduler import MAX_ATTEMPTS, DeviceSlot, Scheduler
from tuner.search.time_sharing import Prospect


def slot(worker, host="a", **device):
    return DeviceSlot(worker, host, dataclasses.replace(PAPER_GPU, **device))


def scheduler_of(problems, *slots):
    scheduler = Scheduler([1] * problems)
    for each in slots:
        scheduler.join(each)
    return scheduler


def rounds(scheduler):
    """Who works on what, where all tasks take equally long."""
    while started := list(iter(scheduler.start_next, None)):
        yield {each.worker: scheduler.finish(each).problem for each in started}


def test_twins_share_the_problems_and_each_model_gets_them_all():
    first, second = rounds(scheduler_of(2, slot("x"), slot("twin", slot="1"), slot("other", name="Other")))
    assert ({first["x"], first["twin"]}, first["other"], second) == ({0, 1}, 0, {"other": 1})


def test_workers_that_see_one_device_take_turns():
    assert list(rounds(scheduler_of(2, slot("x"), slot("y")))) == [{"y": 0}, {"x": 1}]
    assert len(list(rounds(scheduler_of(2, slot("x"), slot("y", "b"))))) == 1


def test_a_cpu_is_timed_alone_on_its_host_and_after_its_gpus():
    cpus = [slot(name, host, kind="cpu", name=name) for name, host in (("pocl", "a"), ("intel", "a"), ("far", "b"))]
    order = [sorted(each) for each in rounds(scheduler_of(2, *cpus, slot("gpu")))]
    assert order == [["far", "gpu"], ["far", "gpu"], ["pocl"], ["pocl"], ["intel"], ["intel"]]


def test_a_lost_task_goes_to_a_twin_but_not_for_ever():
    scheduler = scheduler_of(2, *(slot(str(n), slot=str(n)) for n in range(MAX_ATTEMPTS + 1)))
    for _ in range(MAX_ATTEMPTS):
        lost = scheduler.start_next()
        assert scheduler.running[lost].problem == 0
        scheduler.leave(lost)
    assert ([task.problem for task in scheduler.abandoned], list(rounds(scheduler))) == ([0], [{"0": 1}])


def test_one_vendors_gpus_under_two_runtimes_take_turns():
    pairs = [(slot("x"), slot("y", platform="Other", vendor_id=vendor)) for vendor in (0, 1)]
    assert [len(list(rounds(scheduler_of(1, *pair)))) for pair in pairs] == [2, 1]


def test_after_a_survey_the_problem_with_most_at_stake_is_last():
    scheduler = scheduler_of(3, slot("x"))
    scheduler.take_survey([Prospect(9), Prospect(1), Prospect(4)])
    started = scheduler.start_next()
    assert (scheduler.upcoming(started), scheduler.finish(started).problem) == (2, 1)
    assert list(rounds(scheduler)) == [{"x": 2}, {"x": 0}]


def test_models_that_take_turns_get_equal_time():
    scheduler, left_s, given_s = scheduler_of(10, slot("x"), slot("cpu", kind="cpu", name="CPU")), 1000.0, []
    while started := scheduler.start_next():
        given_s.append(scheduler.share(scheduler.running[started], left_s).allowance_s)
        left_s -= given_s[-1]
        scheduler.finish(started)
    assert given_s == pytest.approx([50] * 20)


@pytest.mark.parametrize(
    ("other", "allowance_s"),
    [(slot("twin", slot="1"), 50), (slot("other", name="Other"), 25), (slot("cpu", kind="cpu", name="CPU"), 12.5)],
)
def test_time_is_shared_by_the_hardware_that_a_model_has(other, allowance_s):
    scheduler = scheduler_of(4, slot("x"), other)
    assert scheduler.share(scheduler.running[scheduler.start_next()], 100).allowance_s == pytest.approx(allowance_s)
