"""Keeping a problem's data between its trials, and accounting for its time."""

import time

import numpy as np

from tests.helpers import COL2IM, problem_of
from tuner.checking.expected import ExpectedOutputs
from tuner.core.problem import BoundProblem
from tuner.tuning.measuring import trial_data
from tuner.tuning.measuring.spare_memory import SpareMemory
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData


def test_released_data_is_kept_while_there_is_room_and_other_seeds_are_fresh(runner, monkeypatch):
    bound = BoundProblem(problem_of(COL2IM), runner.device)
    first, second = TrialData(bound, runner), TrialData(bound, runner)
    inputs = first.case(bound.default, SEARCH_DATA_SEED).inputs
    (name,) = inputs
    room_for_one = 3 * inputs[name].nbytes
    monkeypatch.setattr(trial_data, "SPARE_MEMORY", SpareMemory(room_for_one))

    def is_kept(data):
        before = data.case(bound.default, SEARCH_DATA_SEED).inputs
        data.release()
        after = data.case(bound.default, SEARCH_DATA_SEED).inputs
        assert np.array_equal(before[name], after[name])
        return before is after

    assert is_kept(first)
    assert not is_kept(second)
    assert not np.array_equal(first.case(bound.default, 1).inputs[name], inputs[name])
    assert is_kept(second)  # The first's confirmation has freed its search's data.


def test_the_time_to_make_data_is_in_the_next_outcome(runner, monkeypatch):
    def slowly(problem, seed):
        time.sleep(0.05)
        return ExpectedOutputs(problem, seed)

    monkeypatch.setattr(trial_data, "ExpectedOutputs", slowly)
    bound = BoundProblem(problem_of(COL2IM), runner.device)
    data = TrialData(bound, runner)
    outcome = runner.run(bound.plan(bound.default), data.case(bound.default, 1), None)
    assert outcome.spent_s["references"] >= 0.05
    assert data.making_s >= 0.05
