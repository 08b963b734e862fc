"""Tuning one problem on one device: resume, search, confirm."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import threadpoolctl

from tuner.campaign import Settings
from tuner.kernel import Candidate
from tuner.plan import source_hash
from tuner.runtime.timing import Sampling
from tuner.search.confirm import ENOUGH_ROUNDS, FINALISTS, choose_winner, interval, run_rounds
from tuner.search.schedule import Schedule
from tuner.store.database import Store
from tuner.trial import Outcome, Phase, Trial
from tuner.tuning.subject import SEARCH_DATA_SEED, Subject
from tuner.version import __version__

Report = Callable[[str, int, float, float | None], None]
"""Called with the activity, the count of trials, the part of the budget spent, and the best time."""

# When time is up and nothing has worked yet, this many more trials may go into finding an entry.
_GRACE_TRIALS = 10
_CONFIRM_S = 3.0
_CONFIRM_SAMPLING = Sampling(allowance_s=0.01, least=2)


class ProblemTuner:
    def __init__(self, subject: Subject, store: Store, run_id: int, settings: Settings, report: Report) -> None:
        self._subject, self._store, self._settings, self._report = subject, store, settings, report
        self._start = time.monotonic()
        self._schedule = Schedule(subject.kernels.values(), settings.sampler, settings.seed)
        inherited = self._inherit()
        self._searched = {trial.candidate for trial in inherited if trial.phase == "search"}
        self.verdicts: dict[Candidate, Outcome] = {}
        for trial in inherited:
            self._note(trial)
        for candidate, outcome in self.verdicts.items():
            self._schedule.record(candidate, outcome)
        problem = subject.problem
        details = {"label": problem.label, "flops": problem.flops, "bytes": problem.bytes_moved, "check": "reference"}
        self.tuning_id = store.begin_tuning(run_id, problem.as_dict(), details, inherited)
        self._data_s = 0.0

    def run(self, allowance_s: float, previous: Sequence[Candidate]) -> dict[str, Any] | None:
        """The problem's table entry, or None where nothing works."""
        self._search(allowance_s)
        self._tell("confirming", 1.0)
        entry = self._confirm(self._start + allowance_s, [winner for winner in previous if self._subject.fits(winner)])
        self._store.finish_tuning(self.tuning_id, entry)
        return entry

    def _inherit(self) -> list[Trial]:
        """The stored trials that still hold: in the space, with the same key, and not cut short by a deadline."""
        subject = self._subject
        stored = self._store.history(subject.runner.device, subject.problem.as_dict(), subject.cache)
        keys = {
            candidate: subject.key(candidate) for candidate in {t.candidate for t in stored} if subject.fits(candidate)
        }
        return [trial for trial in stored if keys.get(trial.candidate) == trial.key and not self._was_cut_short(trial)]

    def _was_cut_short(self, trial: Trial) -> bool:
        evidence = trial.outcome.evidence
        deadlines = self._subject.runner.deadlines
        return trial.outcome.status == "timeout" and deadlines.of(evidence["step"]) > evidence["deadline_s"]

    def _search(self, allowance_s: float) -> None:
        limit, subject = self._settings.trial_limit, self._subject
        queued: collections.deque[Candidate] = collections.deque()
        grace, has_data = _GRACE_TRIALS, False
        with contextlib.ExitStack() as limits:
            while True:
                spent = (time.monotonic() - self._start + self._confirmation_s()) / allowance_s
                self._tell("searching", max(len(self._searched) / limit, spent))
                if spent >= 1 and (self._best_ns() < math.inf or (grace := grace - 1) < 0):
                    return
                while len(queued) <= subject.runner.lookahead and len(self._searched) + len(queued) < limit:
                    if (candidate := self._schedule.propose()) is None:
                        break
                    subject.runner.prepare(subject.plan(candidate))
                    queued.append(candidate)
                if not queued:
                    return
                if not has_data:
                    began = time.monotonic()
                    subject.case(SEARCH_DATA_SEED)
                    self._data_s, has_data = time.monotonic() - began, True
                    # BLAS threads go on spinning after the sampler's algebra, on the cores that are being timed.
                    limits.enter_context(threadpoolctl.threadpool_limits(1))
                candidate = queued.popleft()
                outcome = subject.measure(candidate, Sampling(best_ns=self._best_ns()))
                self._record("search", candidate, outcome)
                self._schedule.record(candidate, outcome)
                self._searched.add(candidate)

    def _confirm(self, deadline: float, previous: Sequence[Candidate]) -> dict[str, Any] | None:
        """Where finalists fail, the next best take their places, until a round of them has no failure or all fail."""
        default = self._schedule.default
        while True:
            entrants = [c for c in dict.fromkeys([*self._finalists(), default, *previous]) if not self._has_failed(c)]
            if not entrants:
                return None
            data_seed = self.tuning_id  # New for each tuning, and never the search's.
            for entrant in entrants:
                self._subject.runner.prepare(self._subject.plan(entrant))
            self._subject.case(data_seed)
            outcomes = run_rounds(
                entrants,
                lambda candidate: self._subject.measure(candidate, _CONFIRM_SAMPLING, self.tuning_id),
                min(max(_CONFIRM_S, self._confirmation_s()), deadline - time.monotonic()),
                self._settings.seed,
            )
            for candidate, outcome in outcomes.items():
                self._record("confirm", candidate, outcome)
            winner = choose_winner(outcomes, previous)
            waiting = [finalist for finalist in self._finalists() if finalist not in outcomes]
            if winner and all(self._expected_ns(other) >= self._expected_ns(winner) for other in waiting):
                return self._entry(winner, outcomes[winner], outcomes.get(default))

    def _finalists(self) -> list[Candidate]:
        hopefuls = [c for c in dict.fromkeys([*self._schedule.assembled(), *self.verdicts]) if not self._has_failed(c)]
        best = sorted(hopefuls, key=self._expected_ns)[:FINALISTS]
        return [candidate for candidate in best if self._expected_ns(candidate) <= 2 * self._expected_ns(best[0])]

    def _expected_ns(self, candidate: Candidate) -> float:
        if candidate in self.verdicts:
            return self.verdicts[candidate].median_ns
        return self._schedule.assembled()[candidate]

    def _has_failed(self, candidate: Candidate) -> bool:
        return candidate in self.verdicts and not self.verdicts[candidate].ok

    def _best_ns(self) -> float:
        return min((outcome.median_ns for outcome in self.verdicts.values()), default=math.inf)

    def _confirmation_s(self) -> float:
        """An estimate: new data, then enough rounds of turns, each with four launches and two inspections."""
        passed = sorted(outcome.median_ns for outcome in self.verdicts.values() if outcome.ok)[:FINALISTS]
        default = self.verdicts.get(self._schedule.default)
        times_ns = [*passed, default.median_ns] if default and default.ok else passed
        return self._data_s + ENOUGH_ROUNDS * sum(4e-9 * time_ns + 0.025 for time_ns in times_ns)

    def _record(self, phase: Phase, candidate: Candidate, outcome: Outcome) -> None:
        key, plan = self._subject.key(candidate), self._subject.plan(candidate)
        self._note(self._store.add_trial(self.tuning_id, key, phase, candidate, plan, outcome))

    def _note(self, trial: Trial) -> None:
        if trial.overrules(trial.candidate in self.verdicts):
            self.verdicts[trial.candidate] = trial.outcome

    def _tell(self, activity: str, done: float) -> None:
        best_ns = self._best_ns()
        self._report(activity, len(self._searched), min(done, 1.0), best_ns if best_ns < math.inf else None)

    def _entry(self, winner: Candidate, outcome: Outcome, default: Outcome | None) -> dict[str, Any]:
        subject = self._subject
        low, high = interval(outcome.samples_ns)
        stages = {stage: round(time_ns) for stage, time_ns in outcome.stages_ns.items()}
        return {
            "problem": subject.problem.as_dict(),
            "kernel": winner.kernel,
            "config": dict(winner.config),
            "median_ns": math.ceil(outcome.median_ns),
            "interval_ns": [math.floor(low), math.ceil(high)],
            "default_ns": math.ceil(default.median_ns) if default and default.ok else None,
            **({"stages_ns": stages} if stages else {}),
            "error": float(f"{outcome.error:.3g}"),
            "source_hash": source_hash(subject.plan(winner)),
            "driver": subject.runner.device.driver,
            "cache": subject.cache,
            "tuner_version": __version__,
        }
