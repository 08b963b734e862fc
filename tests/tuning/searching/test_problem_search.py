"""Time budgets and patience, with launches that take made-up time."""

import dataclasses
import functools
import threading
import time

import pytest

import tuner
from tests.helpers import COL2IM, problem_of, query
from tuner.checking.expected import ExpectedOutputs
from tuner.core import Outcome
from tuner.core.campaign import Campaign, Settings
from tuner.fleet.run import run_campaign
from tuner.runtime.trials.builders import Builders
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import run_rounds
from tuner.store.folder import Folder
from tuner.tuning import device_tuner
from tuner.tuning.measuring import evaluator
from tuner.tuning.placement import Placement
from tuner.tuning.progress import Progress
from tuner.tuning.searching.problem_search import ProblemSearch
from tuner.tuning.winners.confirmation import Confirmation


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


def layers_campaign(*counts, **settings):
    """Make a model of similar layers, each of which occurs so many times."""
    problems = [
        dataclasses.replace(problem_of({**COL2IM, "batch": 4 + at}), nodes=[f"{at}.{n}" for n in range(count)])
        for at, count in enumerate(counts)
    ]
    return Campaign("net", problems, Settings(**settings))


def test_a_layer_with_little_at_stake_is_only_measured(tmp_path, clock):
    tuned = run_campaign(layers_campaign(400, 1, time=100), Placement(), Folder(tmp_path), Progress())
    heavy, light = (each.tuning for each in tuned)
    assert (light.search_count, bool(light.entry)) == (1, True)
    assert heavy.search_count >= 10
    assert clock[0] <= 105


def test_a_winner_is_the_first_trial_of_a_similar_layer(tmp_path, monkeypatch):
    times_ns = {}

    def measure(self, candidate, sampling, data_seed):  # The third config is the best.
        return Outcome("ok", (times_ns.setdefault(candidate, 100 if len(times_ns) == 2 else 1000),), 0.0)

    monkeypatch.setattr(evaluator.Evaluator, "measure", measure)
    monkeypatch.setattr(device_tuner, "find_related_searches", lambda *_: [])
    layer = {"op": "gemm", "n": 64, "k": 64}
    first, second = tuner.tune([{**layer, "m": 64}, {**layer, "m": 128}], trials=3, dir=tmp_path)
    assert first.best.median_ns == second.trials.median_ns[1] == 100


def test_beside_a_gpu_the_next_layer_is_built_during_the_confirmation(tmp_path, monkeypatch):
    prepared, when_confirming = [], []
    opened, confirm = Builders.__init__, Confirmation.run

    def as_beside_a_gpu(self, *arguments):
        opened(self, *arguments)
        self.work_alongside, self.count = True, 12

    def note_and_confirm(self, *arguments):
        when_confirming.append([plan.buffers for plan in prepared])
        return confirm(self, *arguments)

    monkeypatch.setattr(Builders, "__init__", as_beside_a_gpu)
    monkeypatch.setattr(Builders, "open_all", lambda self: None)
    monkeypatch.setattr(Builders, "prepare", lambda self, *plans, **_: prepared.extend(plans))
    monkeypatch.setattr(Confirmation, "run", note_and_confirm)
    monkeypatch.setattr(Runner, "run", lambda *_: Outcome("ok", (1e6,), 0.0))
    tuned = run_campaign(layers_campaign(1, 9, time=600, trials=4), Placement(), Folder(tmp_path), Progress())

    light, heavy = when_confirming[0][:2]  # The survey's two defaults.
    assert when_confirming[0][2:] == [light] * 3 + [heavy] * 3
    assert [each.tuning.search_count for each in tuned] == [4, 4]


def test_beside_a_gpu_the_host_works_while_the_device_does(tmp_path, monkeypatch):
    """Real trials, with the builders' part left to the worker."""
    during_a_launch, data_threads = [], []
    enqueue, make = ProblemSearch._enqueue, ExpectedOutputs.__init__

    def note_and_enqueue(self, *arguments, **options):
        during_a_launch.append(self._runner.supervisor.worker.meanwhile is not None)
        return enqueue(self, *arguments, **options)

    def note_and_make(self, problem, seed):
        data_threads.append((seed, threading.current_thread() is threading.main_thread()))
        make(self, problem, seed)

    monkeypatch.setattr(Builders, "has_idle_cores", True)
    monkeypatch.setattr(Builders, "prepare", lambda *_, **__: None)
    monkeypatch.setattr(ProblemSearch, "_is_worth_building_ahead", lambda *_: False)
    monkeypatch.setattr(ProblemSearch, "_enqueue", note_and_enqueue)
    monkeypatch.setattr(ExpectedOutputs, "__init__", note_and_make)
    (result,) = tuner.tune([COL2IM], trials=4, dir=tmp_path)

    assert list(result.trials.status) == ["ok"] * 4
    assert during_a_launch == [False, True, True, True]
    assert data_threads == [(0, True), (1, False)]  # The search's, and the confirmation's.


def test_patience_ends_a_search_that_gains_nothing(tmp_path, monkeypatch):
    times = iter([900, 500, 700, 499, 800])
    monkeypatch.setattr(Runner, "run", lambda *_: Outcome("ok", (next(times, 600),), 0.0))
    (result,) = tuner.tune([COL2IM], trials=12, patience=3, dir=tmp_path)
    assert len(result.trials) == 5


def test_beside_a_gpu_an_interruption_loses_no_finished_trial(tmp_path, monkeypatch):
    take, stored = ProblemSearch._take_first_built, []

    def take_until_interrupted(self):
        stored.append(len(query(tmp_path, "SELECT id FROM trials")))
        if len(self._log.searched) == 3:
            raise KeyboardInterrupt
        return take(self)

    monkeypatch.setattr(Builders, "has_idle_cores", True)
    monkeypatch.setattr(Builders, "prepare", lambda *_, **__: None)
    monkeypatch.setattr(ProblemSearch, "_take_first_built", take_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        tuner.tune([COL2IM], trials=6, dir=tmp_path)

    # While a trial waits for its build, only the one before it is yet to be committed.
    assert stored == [0, 0, 1, 2]
    assert len(query(tmp_path, "SELECT id FROM trials")) == 3
