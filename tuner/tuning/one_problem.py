"""Tuning one problem on one device: resume, search, confirm."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import threadpoolctl

from tuner.campaign import Settings
from tuner.comparison import Entry
from tuner.kernel import Candidate, first_default
from tuner.runtime.timing import Sampling
from tuner.search.confirm import ENOUGH_ROUNDS, FINALISTS, choose_winner, run_rounds
from tuner.search.schedule import Schedule
from tuner.trial import Outcome
from tuner.tuning.entries import CONFIRM_S, CONFIRM_SAMPLING, measured_part
from tuner.tuning.ledger import Ledger
from tuner.tuning.subject import SEARCH_DATA_SEED

Report = Callable[[str, int, float, float | None], None]
"""Called with the activity, the count of trials, the part of the budget spent, and the best time."""

# When time is up and nothing has worked yet, this many more trials may go into finding an entry.
_GRACE_TRIALS = 10
_FIRST_AHEAD = 6
# With fewer trials to go, a CPU's builders would not earn their start.
_TRIALS_FOR_BATCHES = 16


class ProblemTuner:
    def __init__(self, ledger: Ledger, settings: Settings, report: Report, notify: Callable[[str], None]) -> None:
        self._ledger, self._subject, self._verdicts = ledger, ledger.subject, ledger.verdicts
        self._settings, self._report, self._notify = settings, report, notify
        self._schedule = Schedule(self._subject.kernels.values(), settings.sampler, settings.seed, ledger.relatives())
        for candidate, outcome in self._verdicts.items():
            self._schedule.record(candidate, outcome)
        for borrowed in ledger.borrowed_stages():
            self._schedule.borrow(*borrowed)
        self._data_s = 0.0
        self._learns = settings.sampler in ("gp", "tpe")
        runner, to_go = self._subject.runner, min(settings.trial_limit, self._schedule.size) - len(ledger.searched)
        self._builds_ahead = runner.builders > 0 and (runner.builds_alongside or to_go >= _TRIALS_FOR_BATCHES)

    def run(self, started: float, deadline: float, previous: Sequence[Entry]) -> dict[str, Any] | None:
        """The problem's table entry, or None where nothing works. The times are those of `time.monotonic`."""
        self._search(started, max(1e-3, deadline - started))
        self._tell("confirming", 1.0)
        winners = [self._subject.completed(Candidate(entry["kernel"], entry["config"])) for entry in previous]
        return self._confirm(deadline, [winner for winner in winners if self._subject.fits(winner)])

    def _search(self, started: float, allowance_s: float) -> None:
        limit, subject, searched = self._settings.trial_limit, self._subject, self._ledger.searched
        queued: list[Candidate] = []
        grace, has_data = _GRACE_TRIALS, False
        with contextlib.ExitStack() as limits:
            while True:
                began = time.monotonic()
                spent = (began - started + self._confirmation_s()) / allowance_s
                self._tell("searching", max(len(searched) / limit, spent))
                if spent >= 1 and (self._best_ns() < math.inf or (grace := grace - 1) < 0):
                    return
                self._top_up(queued)
                if not queued:
                    return
                sampling_s = time.monotonic() - began
                if not has_data:
                    subject.truth(SEARCH_DATA_SEED)
                    self._data_s, has_data = time.monotonic() - began - sampling_s, True
                    # BLAS threads go on spinning after the sampler's algebra, on the cores that are being timed.
                    limits.enter_context(threadpoolctl.threadpool_limits(1))
                began = time.monotonic()
                # The default is first in any case.
                candidate = queued.pop(subject.runner.first_built(list(map(subject.plan, queued))) if searched else 0)
                waited_s = time.monotonic() - began
                outcome = subject.measure(candidate, Sampling(best_ns=self._best_ns()))
                own_s = {"sampling": sampling_s, "building": waited_s + outcome.spent_s.get("building", 0)}
                outcome = dataclasses.replace(outcome, spent_s={**outcome.spent_s, **own_s})
                self._ledger.record("search", candidate, outcome)
                self._schedule.record(candidate, outcome)

    def _top_up(self, queued: list[Candidate]) -> None:
        """Propose configs and start their builds: a few at each trial beside a GPU, and in batches on a CPU."""
        runner, measured = self._subject.runner, len(self._ledger.searched)
        if queued and not runner.builds_alongside:
            return
        # Twice the builders keeps them all busy. A sampler that learns starts with fewer, since it chooses them blind.
        ahead = min(2 * runner.builders, _FIRST_AHEAD + measured // 2 if self._learns else math.inf)
        while (
            len(queued) < (ahead if self._builds_ahead else 1) and measured + len(queued) < self._settings.trial_limit
        ):
            if (candidate := self._schedule.propose()) is None:
                return
            self._prepare(candidate)
            queued.append(candidate)

    def _prepare(self, candidate: Candidate) -> None:
        if self._builds_ahead:
            self._subject.runner.prepare(self._subject.plan(candidate))

    def _confirm(self, deadline: float, previous: Sequence[Candidate]) -> dict[str, Any] | None:
        """Where finalists fail, the next best take their places, until none that waits looks faster than the winner."""
        subject, default, data_seed = self._subject, self._schedule.default, self._ledger.confirm_seed
        while entrants := [
            c for c in dict.fromkeys([*self._finalists(), default, *previous]) if not self._has_failed(c)
        ]:
            for entrant in entrants:
                self._prepare(entrant)
            subject.truth(data_seed)
            outcomes = run_rounds(
                entrants,
                lambda candidate: subject.measure(candidate, CONFIRM_SAMPLING, data_seed),
                min(max(CONFIRM_S, self._confirmation_s()), deadline - time.monotonic()),
                self._settings.seed,
            )
            for candidate, outcome in outcomes.items():
                self._ledger.record("confirm", candidate, outcome)
            winner, extras = self._choose(outcomes, previous)
            waiting = [finalist for finalist in self._finalists() if finalist not in outcomes]
            if winner and all(self._expected_ns(other) >= self._expected_ns(winner) for other in waiting):
                measured = measured_part(
                    outcomes[winner], outcomes.get(default), subject.plan(winner), subject.runner.device
                )
                return self._ledger.entry(winner, {**measured, **extras})
        return None

    def _choose(
        self, outcomes: dict[Candidate, Outcome], previous: Sequence[Candidate]
    ) -> tuple[Candidate | None, Mapping[str, str]]:
        """The winner, and what its entry says of sanitizing. A finding takes its config's place in `outcomes`."""
        while (winner := choose_winner(outcomes, previous)) and self._settings.sanitize:
            self._tell("sanitizing", 1.0)
            finding, scope, reason = self._subject.sanitize(winner)
            if finding is None:
                if scope is None:
                    self._notify(f"{self._subject.problem.label}: the winner could not be sanitized: {reason}")
                return winner, {"sanitized": scope} if scope else {}
            self._ledger.record("confirm", winner, finding)
            outcomes[winner] = finding
        return winner, {}

    def _finalists(self) -> list[Candidate]:
        hopefuls = [c for c in dict.fromkeys([*self._schedule.assembled(), *self._verdicts]) if not self._has_failed(c)]
        best = sorted(hopefuls, key=self._expected_ns)[:FINALISTS]
        return [candidate for candidate in best if self._expected_ns(candidate) <= 2 * self._expected_ns(best[0])]

    def _expected_ns(self, candidate: Candidate) -> float:
        if candidate in self._verdicts:
            return self._verdicts[candidate].median_ns
        return self._schedule.assembled()[candidate]

    def _has_failed(self, candidate: Candidate) -> bool:
        return candidate in self._verdicts and not self._verdicts[candidate].ok

    def _best_ns(self) -> float:
        return min((outcome.median_ns for outcome in self._verdicts.values()), default=math.inf)

    def _confirmation_s(self) -> float:
        """An estimate: new data, then enough rounds of turns, each with four launches and two inspections."""
        passed = sorted(outcome.median_ns for outcome in self._verdicts.values() if outcome.ok)[:FINALISTS]
        default = self._verdicts.get(self._schedule.default)
        times_ns = [*passed, default.median_ns] if default and default.ok else passed
        return self._data_s + ENOUGH_ROUNDS * sum(4e-9 * time_ns + 0.025 for time_ns in times_ns)

    def _tell(self, activity: str, done: float) -> None:
        best_ns = self._best_ns()
        self._report(activity, len(self._ledger.searched), min(done, 1.0), best_ns if best_ns < math.inf else None)


def survey(ledger: Ledger, settings: Settings) -> float:
    """A problem's best known time, after measuring its default where that is not stored; 0 where nothing works."""
    subject = ledger.subject
    default = first_default(subject.kernels.values())
    if default not in ledger.verdicts and len(ledger.searched) < settings.trial_limit:
        ledger.record("search", default, subject.measure(default, Sampling()))
        subject.release_data()
    return min((outcome.median_ns for outcome in ledger.verdicts.values() if outcome.ok), default=0.0)
