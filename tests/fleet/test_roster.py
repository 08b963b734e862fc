import dataclasses

import pytest

from tests.support import PAPER_GPU
from tuner.fleet.roster import MAX_ATTEMPTS, Roster, Seat


def seat(worker, host="a", **device):
    return Seat(worker, host, dataclasses.replace(PAPER_GPU, **device))


def roster_of(problems, *seats):
    roster = Roster([1] * problems)
    for each in seats:
        roster.join(each)
    return roster


def rounds(roster):
    """Who works on what, where all tasks take equally long."""
    while started := list(iter(roster.start_next, None)):
        yield {each.worker: roster.finish(each).problem for each in started}


def test_twins_share_the_problems_and_each_model_gets_them_all():
    first, second = rounds(roster_of(2, seat("x"), seat("twin", slot="1"), seat("other", name="Other")))
    assert ({first["x"], first["twin"]}, first["other"], second) == ({0, 1}, 0, {"other": 1})


def test_workers_that_see_one_device_take_turns():
    assert list(rounds(roster_of(2, seat("x"), seat("y")))) == [{"y": 0}, {"x": 1}]
    assert len(list(rounds(roster_of(2, seat("x"), seat("y", "b"))))) == 1


def test_a_cpu_is_timed_alone_on_its_host_and_after_its_gpus():
    cpus = [seat(name, host, kind="cpu", name=name) for name, host in (("pocl", "a"), ("intel", "a"), ("far", "b"))]
    order = [sorted(each) for each in rounds(roster_of(2, *cpus, seat("gpu")))]
    assert order == [["far", "gpu"], ["far", "gpu"], ["pocl"], ["pocl"], ["intel"], ["intel"]]


def test_a_lost_task_goes_to_a_twin_but_not_for_ever():
    roster = roster_of(2, *(seat(str(slot), slot=str(slot)) for slot in range(MAX_ATTEMPTS + 1)))
    for _ in range(MAX_ATTEMPTS):
        lost = roster.start_next()
        assert roster.running[lost].problem == 0
        roster.leave(lost)
    assert ([task.problem for task in roster.abandoned], list(rounds(roster))) == ([0], [{"0": 1}])


def test_one_vendors_gpus_under_two_runtimes_take_turns():
    pairs = [(seat("x"), seat("y", platform="Other", vendor_id=vendor)) for vendor in (0, 1)]
    assert [len(list(rounds(roster_of(1, *pair)))) for pair in pairs] == [2, 1]


def test_models_that_take_turns_get_equal_time():
    roster, left_s, given_s = roster_of(10, seat("x"), seat("cpu", kind="cpu", name="CPU")), 1000.0, []
    while started := roster.start_next():
        given_s.append(roster.allowance_s(roster.running[started], left_s))
        left_s -= given_s[-1]
        roster.finish(started)
    assert given_s == pytest.approx([50] * 20)


@pytest.mark.parametrize(
    ("other", "allowance_s"),
    [(seat("twin", slot="1"), 50), (seat("other", name="Other"), 25), (seat("cpu", kind="cpu", name="CPU"), 12.5)],
)
def test_time_is_shared_by_the_hardware_that_a_model_has(other, allowance_s):
    roster = roster_of(4, seat("x"), other)
    assert roster.allowance_s(roster.running[roster.start_next()], 100) == pytest.approx(allowance_s)
