"""Time budgets and patience, with launches that take made-up time."""

import functools
import time

import pytest

import tuner
from tests.helpers import COL2IM, query
from tuner.core import Outcome
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import run_rounds
from tuner.tuning.measuring import evaluator


@pytest.fixture
def clock(monkeypatch):
    """Make each launch take two seconds of a clock that nothing else moves."""
    now = [0.0]

    def run(self, plan, case, sampling, *_):
        samples = [2e9]
        while not sampling.needs_no_more(2e9) and (len(samples) < 2 or not sampling.is_enough(samples, 2)):
            samples.append(2e9)
        now[0] += 2 * len(samples)
        return Outcome("ok", tuple(samples), 0.0)

    monkeypatch.setattr(Runner, "run", run)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(evaluator, "run_rounds", functools.partial(run_rounds, clock=time.monotonic))
    return now


def test_a_slow_kernels_confirmation_takes_a_bounded_share(tmp_path, clock):
    (result,) = tuner.tune([COL2IM], time=60, dir=tmp_path)
    assert len(result.trials) >= 10
    assert clock[0] <= 66
    assert len(query(tmp_path, "SELECT id FROM trials WHERE phase = 'confirm'")) > 1


def test_a_search_that_barely_ran_says_so(tmp_path, clock):
    with pytest.warns(UserWarning, match="had barely begun.*col2im.* got 2 trial"):
        tuner.tune([COL2IM], time=10, dir=tmp_path)


def test_patience_ends_a_search_that_gains_nothing(tmp_path, monkeypatch):
    times = iter([900, 500, 700, 499, 800])
    monkeypatch.setattr(Runner, "run", lambda *_: Outcome("ok", (next(times, 600),), 0.0))
    (result,) = tuner.tune([COL2IM], trials=12, patience=3, dir=tmp_path)
    assert len(result.trials) == 5
