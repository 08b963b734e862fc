"""The search loop of one problem on one device."""

import dataclasses
import math
import time
from collections.abc import Callable

import threadpoolctl

from tuner.core import Candidate, Outcome
from tuner.core.campaign import Settings
from tuner.core.identity import stage_conditions
from tuner.core.objective import Objective, as_time, trials_since_gain
from tuner.core.problem import BoundProblem
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.objectives import ObjectiveAllocator
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED, TrialData
from tuner.tuning.recording.trial_log import TrialLog
from tuner.tuning.searching.drift_control import DriftControl
from tuner.tuning.searching.stage_cache import StageCache
from tuner.tuning.winners.confirmation import CONFIRM_SHARE, estimate_s
from tuner.tuning.winners.hidden_faults import expected_simulation_s

# When time is up and nothing has worked yet, this many more trials may go into finding an entry.
_GRACE_TRIALS = 10
_FEW_TRIALS = 10
_FIRST_AHEAD = 6
# With fewer trials to go, a CPU's builders would not earn their start.
_TRIALS_FOR_BATCHES = 16


class ProblemSearch:
    """It measures and logs the allocator's proposals, and owns the queue of those that are being built."""

    def __init__(self, bound: BoundProblem, data: TrialData, log: TrialLog, runner: Runner, settings: Settings) -> None:
        self._bound, self._data, self._log, self._runner, self._settings = bound, data, log, runner, settings
        self._evaluator = Evaluator(bound.plan, data, runner, settings.cache, log.meter)
        self._queued: list[Candidate] = []
        self.control = DriftControl(Evaluator(bound.plan, data, runner, settings.cache))
        self.stages = StageCache(bound, stage_conditions(bound.device, settings.cache, runner.clock.timer))
        self.data_s = 0.0

    def run(
        self, allocator: ObjectiveAllocator, started: float, deadline: float, report: Callable[[float], None]
    ) -> bool:
        """Search until the trials are spent, or only the confirmation's time is left. `report` gets the part spent.

        Return whether the time ran out when the search had barely begun.
        """
        allowance_s = max(1e-3, deadline - started)
        log, limit, grace = self._log, self._settings.trial_limit, _GRACE_TRIALS
        enough = len(log.searched) + _TRIALS_FOR_BATCHES
        builds_ahead = self._runner.builders.work_alongside or (limit >= enough and allocator.has_at_least(enough))
        simulation_s = expected_simulation_s(self._data, self._settings.sanitize)
        # BLAS threads go on spinning after the sampler's algebra, on the cores that are being timed.
        with threadpoolctl.threadpool_limits(None):
            while True:
                began = time.monotonic()
                wanted_s = estimate_s(log, self._bound.default) + simulation_s
                kept_s = self.data_s + min(wanted_s, CONFIRM_SHARE * allowance_s)
                spent = (began - started + kept_s) / allowance_s
                report(min(1, max(len(log.searched) / limit, spent)))
                if spent >= 1 and (log.best_ns < math.inf or (grace := grace - 1) < 0):
                    return len(log.searched) < min(limit, _FEW_TRIALS) and allocator.has_at_least(len(log.searched) + 1)
                if not self._is_settled():
                    self._top_up(allocator, builds_ahead and self._runner.builders.count > 0)
                if not self._queued:
                    return False
                sampling_s = time.monotonic() - began
                if not self.data_s:
                    self._data.case(self._queued[0], SEARCH_DATA_SEED)
                    self.data_s = time.monotonic() - began
                    threadpoolctl.threadpool_limits(1)
                began = time.monotonic()
                # The default is first in any case.
                first = (
                    self._runner.builders.first_built(list(map(self._bound.plan, self._queued))) if log.searched else 0
                )
                proposed, spent_s = (
                    self._queued.pop(first),
                    {"sampling": sampling_s, "building": time.monotonic() - began},
                )
                candidate, outcome = self.trial(proposed, **spent_s)
                allocator.record(candidate, outcome)

    def trial(self, candidate: Candidate, **spent_s: float) -> tuple[Candidate, Outcome]:
        """Measure and log one config. `spent_s` is the time that choosing it and waiting for it took."""
        # Under another objective a slow config may win, so it is timed as well as any.
        is_race = self._settings.objectives == [Objective()] and not self._settings.iterations
        sampling = Sampling(best_ns=self._log.best_ns if is_race else math.inf, exactly=self._settings.iterations)
        candidate, outcome = self._evaluator.measure_shrinking(self._bound, candidate, sampling, SEARCH_DATA_SEED)
        if candidate in self._log.searched:  # A default can shrink to a config that is stored already.
            return candidate, self._log.verdicts[candidate]
        total_s = {name: seconds + outcome.spent_s.get(name, 0) for name, seconds in spent_s.items()}
        outcome = dataclasses.replace(outcome, spent_s={**outcome.spent_s, **total_s})
        if self._runner.heat.is_watched:
            drift = self.control.after(candidate, outcome, len(self._log.searched) + 1 == self._settings.trial_limit)
            outcome = dataclasses.replace(outcome, measurements={**outcome.measurements, **drift})
        try:
            outcome = self._evaluator.with_metrics(candidate, outcome)
        finally:  # The trial is kept where a metric fails.
            self._log.record("search", candidate, outcome, self.stages.times(candidate, outcome))
        return candidate, outcome

    def _is_settled(self) -> bool:
        """Say whether the patience has run out, in every objective."""
        patience, outcomes = self._settings.patience, list(self._log.verdicts.values())
        if patience is None:
            return False
        costs = ([as_time(each, [aim]).median_ns for each in outcomes] for aim in self._settings.objectives)
        return all(trials_since_gain(each) >= patience for each in costs)

    def _top_up(self, allocator: ObjectiveAllocator, builds_ahead: bool) -> None:
        """Propose configs and start their builds: a few at each trial beside a GPU, and in batches on a CPU."""
        runner, queued, measured = self._runner, self._queued, len(self._log.searched)
        if queued and not runner.builders.work_alongside:
            return
        # Twice the builders keeps them all busy. A sampler that learns starts with fewer, since it chooses them blind.
        learns = self._settings.sampler in ("gp", "tpe")
        ahead = (
            min(2 * runner.builders.count, _FIRST_AHEAD + measured // 2 if learns else math.inf) if builds_ahead else 1
        )
        while len(queued) < min(ahead, self._settings.trial_limit - measured) and (candidate := allocator.propose()):
            if builds_ahead:
                runner.builders.prepare(self._bound.plan(candidate))
            queued.append(candidate)
