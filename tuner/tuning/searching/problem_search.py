"""The search loop of one problem on one device."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import threadpoolctl

from tuner.core import Candidate, Outcome
from tuner.core.campaign import Settings
from tuner.core.identity import stage_conditions
from tuner.core.objective import Objective, as_time, trials_since_gain
from tuner.core.problem import BoundProblem
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.objectives import ObjectiveAllocator
from tuner.search.time_sharing import Share
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.recording.trial_log import TrialLog
from tuner.tuning.searching.drift_control import DriftControl
from tuner.tuning.searching.prospects import expected_trial_s
from tuner.tuning.searching.stage_cache import StageCache
from tuner.tuning.winners.confirmation import confirmation_reserve_s
from tuner.tuning.winners.hidden_faults import expected_simulation_s

# When time is up and nothing has worked yet, this many more trials may go into finding an entry.
_GRACE_TRIALS = 10
# A search that the clock ends with fewer trials has barely begun.
_FEW_TRIALS = 10
# A sampler that learns has at most so many configs building at first, since it chooses them blind.
_FIRST_AHEAD = 6
# With fewer trials to go, a CPU's builders would not earn their start.
_TRIALS_FOR_BATCHES = 16


class SearchEnd(NamedTuple):
    """How a search ended.

    It `is_cut_short` where the time ran out when it had barely begun. `shift_s` is how far it moved its deadline.
    """

    is_cut_short: bool = False
    shift_s: float = 0.0


class ProblemSearch:
    """The loop that measures and logs an allocator's proposals.

    Proposals wait in a queue while they are built, so that builds overlap each other and, beside a GPU, the timing:

        allocator.propose -> queue -> the first that is built -> trial -> log.record, allocator.record

    Beside a GPU, the last trial is committed, and the queue refilled, while the worker runs a trial.
    """

    def __init__(self, bound: BoundProblem, data: TrialData, log: TrialLog, runner: Runner, settings: Settings) -> None:
        self._bound = bound
        self._data = data
        self._log = log
        self._runner = runner
        self._settings = settings

        self._evaluator = Evaluator(bound.plan, data, runner, settings.cache, log.meter)
        self.control = DriftControl(Evaluator(bound.plan, data, runner, settings.cache))
        self.stages = StageCache(bound, stage_conditions(bound.device, settings.cache, runner.clock.timer))

        # Under another objective a slow config may win, so it is timed as well as any.
        self._is_race = settings.objectives == [Objective()] and not settings.iterations
        self._queued: list[Candidate] = []
        self._making_data_s = 0.0  # The confirmation will need as long again, for its own data.

    def start_building(self, allocator: ObjectiveAllocator) -> None:
        """Propose the first configs and start their builds, while another problem still has the device."""
        self._top_up(allocator, builds_ahead=True, trials_in_time=math.inf)

    def run(
        self,
        allocator: ObjectiveAllocator,
        started: float,
        share: Share,
        floor_ns: float,
        report: Callable[[float], None],
    ) -> SearchEnd:
        """Search until the trials are spent, or only the confirmation's time is left of the `share`.

        `floor_ns` is the least time that the device's ceilings allow. `report` gets the part of the budget spent.
        """
        grace_trials = _GRACE_TRIALS
        builds_ahead = self._is_worth_building_ahead(allocator)
        simulation_s = expected_simulation_s(self._data, self._settings.sanitize)
        first_best_ns = self._log.best_ns
        times_ns: list[float] = []
        first_began = time.monotonic()

        is_beside_gpu = self._runner.builders.has_idle_cores and not self._bound.device.target
        deferring = self._log.deferring() if is_beside_gpu else contextlib.nullcontext()

        # This block sets no limit itself. It undoes, at its end, the one that `_make_data` sets.
        with threadpoolctl.threadpool_limits(None), deferring:
            while True:
                began = time.monotonic()
                shift_s = share.shift_s(floor_ns, first_best_ns, times_ns) if self._is_race else 0.0
                allowance_s = max(1e-3, share.allowance_s + shift_s)
                taken_s = began - started + self._reserve_s(allowance_s, simulation_s)
                trials_spent = len(self._log.searched) / self._settings.trial_limit
                report(min(1, max(trials_spent, taken_s / allowance_s)))
                if taken_s >= allowance_s:
                    if self._log.best_ns < math.inf or not grace_trials:
                        return SearchEnd(self._has_barely_begun(allocator), shift_s)
                    grace_trials -= 1

                trials_in_time = 0.0
                if not self._is_settled():
                    trial_s = self._trial_s(len(times_ns), began - first_began - self._making_data_s)
                    trials_in_time = (allowance_s - taken_s) / trial_s
                    self._top_up(allocator, builds_ahead and self._runner.builders.count > 0, trials_in_time)
                if not self._queued:
                    return SearchEnd(False, shift_s)
                sampling_s = time.monotonic() - began

                if not self._making_data_s:
                    self._make_data(began)

                began = time.monotonic()
                proposed = self._take_first_built()
                building_s = time.monotonic() - began

                refill = functools.partial(self._refill, allocator, trials_in_time)
                with self._runner.measurer.meanwhile(store=self._log.commit_deferred, choose=refill):
                    candidate, outcome = self.trial(proposed, sampling=sampling_s, building=building_s)
                allocator.record(candidate, outcome)
                times_ns.append(outcome.median_ns)

    def trial(self, candidate: Candidate, **spent_s: float) -> tuple[Candidate, Outcome]:
        """Measure and log one config. `spent_s` is the time that choosing it and waiting for it took."""
        sampling = Sampling(best_ns=self._log.best_ns if self._is_race else math.inf, exactly=self._settings.iterations)
        candidate, outcome = self._evaluator.measure_shrinking(self._bound, candidate, sampling, SEARCH_DATA_SEED)
        if candidate in self._log.searched:  # A default can shrink to a config that is stored already.
            return candidate, self._log.verdicts[candidate]

        total_s = {name: seconds + outcome.spent_s.get(name, 0) for name, seconds in spent_s.items()}
        outcome = dataclasses.replace(outcome, spent_s={**outcome.spent_s, **total_s})
        if self._runner.heat.is_watched:
            is_last = len(self._log.searched) + 1 == self._settings.trial_limit
            drift = self.control.after(candidate, outcome, is_last)
            outcome = dataclasses.replace(outcome, measurements={**outcome.measurements, **drift})

        try:
            outcome = self._evaluator.with_metrics(candidate, outcome)
        finally:  # The trial is kept where a metric fails.
            self._log.record("search", candidate, outcome, self.stages.times(candidate, outcome))
        return candidate, outcome

    def _is_worth_building_ahead(self, allocator: ObjectiveAllocator) -> bool:
        if self._runner.builders.work_alongside:
            return True
        enough = len(self._log.searched) + _TRIALS_FOR_BATCHES
        return self._settings.trial_limit >= enough and allocator.has_at_least(enough)

    def _reserve_s(self, allowance_s: float, simulation_s: float) -> float:
        """Return the time to leave for the confirmation: its data, its rounds and the winner's simulation."""
        making_data_s = 0.0 if self._data.is_made_ahead(self._log.tuning_id) else self._making_data_s
        return making_data_s + confirmation_reserve_s(self._log, self._bound.default, allowance_s, simulation_s)

    def _trial_s(self, trials: int, spent_s: float) -> float:
        """Return the time of a trial: the mean of the `trials` so far, and of an estimate that counts as one more."""
        return (expected_trial_s(self._log.best_ns, self._runner.builders) + max(0, spent_s)) / (trials + 1)

    def _has_barely_begun(self, allocator: ObjectiveAllocator) -> bool:
        measured = len(self._log.searched)
        return measured < min(self._settings.trial_limit, _FEW_TRIALS) and allocator.has_at_least(measured + 1)

    def _make_data(self, began: float) -> None:
        """Compute the expected values on every core, and then leave BLAS one thread.

        Its threads go on spinning after the sampler's algebra, on the cores that are being timed.
        """
        self._data.case(self._queued[0], SEARCH_DATA_SEED)
        self._making_data_s = max(time.monotonic() - began, self._data.making_s)  # The survey may have made it.
        threadpoolctl.threadpool_limits(1)
        self._data.make_ahead(self._log.tuning_id)  # The confirmation's.

    def _take_first_built(self) -> Candidate:
        if not self._log.searched:  # The default is first in any case.
            return self._queued.pop(0)
        plans = [self._bound.plan(candidate) for candidate in self._queued]
        return self._queued.pop(self._runner.builders.first_built(plans))

    def _is_settled(self) -> bool:
        """Say whether the patience has run out, in every objective."""
        patience = self._settings.patience
        if patience is None:
            return False
        for objective in self._settings.objectives:
            costs = [as_time(outcome, [objective]).median_ns for outcome in self._log.verdicts.values()]
            if trials_since_gain(costs) < patience:
                return False
        return True

    def _top_up(self, allocator: ObjectiveAllocator, builds_ahead: bool, trials_in_time: float) -> None:
        """Propose configs and start their builds: a few at each trial beside a GPU, and in batches on a CPU.

        No more are started than the time left can run, since the next problem would wait for their builds.
        """
        builders = self._runner.builders
        if self._queued and not builders.work_alongside:
            return

        trials_left = self._settings.trial_limit - len(self._log.searched)
        length = self._queue_length(len(self._log.searched)) if builds_ahead else 1
        while len(self._queued) < min(length, trials_left, max(1, trials_in_time)):
            if not self._enqueue(allocator, builds_ahead):
                break

    def _refill(self, allocator: ObjectiveAllocator, trials_in_time: float) -> None:
        """During a trial, make one of the proposals that `_top_up` would make after it, or else prepare a check."""
        trials = len(self._log.searched) + 1
        if len(self._queued) < min(self._queue_length(trials), self._settings.trial_limit - trials, trials_in_time - 1):
            self._enqueue(allocator, builds_ahead=True)
        elif self._queued:
            self._data.foresee(self._queued[0])

    def _enqueue(self, allocator: ObjectiveAllocator, builds_ahead: bool) -> bool:
        """Add a proposal to the queue, and say whether there was one."""
        candidate = allocator.propose()
        if candidate is None:
            return False
        if builds_ahead:
            self._runner.builders.prepare(self._bound.plan(candidate))
        self._queued.append(candidate)
        return True

    def _queue_length(self, trials: int) -> int:
        """Return how many configs to have building after so many trials. Twice the builders keeps them all busy."""
        full = 2 * self._runner.builders.count
        learns = self._settings.sampler in ("gp", "tpe")
        return min(full, _FIRST_AHEAD + trials // 2) if learns else full
