"""Timing a search's finalists afresh until one is the winner, and making its entry."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import Candidate, Outcome, describe_config
from tuner.core.campaign import Campaign
from tuner.core.objective import as_time, front
from tuner.runtime.protocol.sampling import VERY_LONG_NS
from tuner.search.timing_rounds import ENOUGH_ROUNDS, FINALISTS, LEAST_ROUNDS, choose_winner
from tuner.support.units import format_ns
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.recording.trial_log import TrialLog

# Past enough rounds, a confirmation of noisy times goes on for up to this part of its search's time, and these seconds.
_FURTHER_SHARE, FURTHER_S = 0.1, 3.0
# A search leaves at most this part of a problem's time to its confirmation.
CONFIRM_SHARE = 0.35
# A confirmation may take this long for its finalists even where the time is up.
_SPARE_S = 0.2
# At most this many configs of a front are confirmed, evenly along it.
_FRONT = 10
# A finalist that takes so many times its time in the search, beyond a scheduler's jitter, is measured again.
_SLOWED, _JITTER_NS, _PAUSE_S = 2.5, 20e3, 0.5
# Where sanitizing was asked for and Oclgrind cannot run so many winners in a row, it will not run the others.
_MOST_REFUSALS = 3


class Confirmed(NamedTuple):
    winner: Candidate
    outcomes: Mapping[Candidate, Outcome]
    examined: Mapping[str, Any]


def estimate_s(log: TrialLog, default: Candidate) -> float:
    """Estimate the time that a confirmation would like: enough rounds of the finalists and the default."""
    verdict, fastest_ns = log.verdicts.get(default), log.fastest_ns(FINALISTS)
    is_apart = verdict and verdict.ok and verdict.median_ns not in fastest_ns
    times_ns = [*fastest_ns, *([verdict.median_ns] if verdict and is_apart else [])]
    return ENOUGH_ROUNDS * sum(map(_turn_s, times_ns))


def _turn_s(time_ns: float) -> float:
    """Estimate a turn, which has two inspections and, unless they are very long, four launches."""
    return 1e-9 * time_ns * (4 if time_ns < VERY_LONG_NS else 1) + 0.025


class Confirmation:
    """Chooses a search's winner. `assembled` has the expected times of pipelines that may never have run.

    Afterwards `note` has what the user should know of it, if anything.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        log: TrialLog,
        assembled: Mapping[Candidate, float],
        campaign: Campaign,
        started: float,
    ) -> None:
        self._further_s = min(FURTHER_S, _FURTHER_SHARE * (time.monotonic() - started))
        self._evaluator, self._log, self._assembled = evaluator, log, assembled
        self._settings, self._eligible = campaign.settings, campaign.eligible
        self._has_measured_again = False
        self.note = ""

    def run(
        self,
        default: Candidate,
        previous: Sequence[Candidate],
        deadline: float,
        examine: Callable[[Candidate], Outcome | Mapping[str, Any]],
    ) -> Confirmed | None:
        """Let the next best replace finalists that fail, until none that waits looks faster than the winner.

        `examine` puts a winner to further checks. It gives a failure, or what the entry is to say of them.
        """

        def allowance_s() -> float:
            return min(max(self._further_s, estimate_s(self._log, default)), deadline - time.monotonic())

        left_s, refusals = deadline - time.monotonic(), 0
        examine = functools.cache(examine)
        while entrants := list(filter(self._may_win, dict.fromkeys([*self._finalists(left_s), default, *previous]))):
            outcomes = self._compare(entrants, allowance_s)
            if not self._has_measured_again and (slowed := self._slowed(outcomes)):
                outcomes = self._measure_again(entrants, slowed, left_s, allowance_s)

            finding: Outcome | Mapping[str, Any] = {}
            while (winner := self._winner(outcomes, previous)) and isinstance(finding := examine(winner), Outcome):
                self._log.record("confirm", winner, finding)
                outcomes[winner] = finding
                refusals += "unsimulated" in finding.evidence
                if refusals == _MOST_REFUSALS:
                    return None

            waiting = [finalist for finalist in self._finalists(left_s) if finalist not in outcomes]
            if winner and self._may_win(winner) and all(self._cost(other) >= self._cost(winner) for other in waiting):
                return Confirmed(winner, outcomes, {} if isinstance(finding, Outcome) else finding)
        return None

    def _compare(self, entrants: Sequence[Candidate], allowance_s: Callable[[], float]) -> dict[Candidate, Outcome]:
        outcomes = self._evaluator.compare(entrants, self._log.tuning_id, allowance_s, self._settings.seed)
        for candidate, outcome in outcomes.items():
            self._log.record("confirm", candidate, outcome)
        return outcomes

    def _slowed(self, outcomes: Mapping[Candidate, Outcome]) -> list[Candidate]:
        """Return the entrants that took several times as long as in the search, the best of that search first."""
        timed = sorted((each for each in outcomes if outcomes[each].ok), key=self._expected_ns)
        return [each for each in timed if outcomes[each].median_ns > _SLOWED * self._expected_ns(each) + _JITTER_NS]

    def _measure_again(
        self,
        entrants: Sequence[Candidate],
        slowed: Sequence[Candidate],
        left_s: float,
        allowance_s: Callable[[], float],
    ) -> dict[Candidate, Outcome]:
        """Let a slow spell pass. In case it was the search that erred, the next best configs join in."""
        self._has_measured_again = True
        time.sleep(min(_PAUSE_S, max(0, left_s)))
        joined = dict.fromkeys([*entrants, *self._finalists(left_s, without=slowed)])
        outcomes = self._compare(list(filter(self._may_win, joined)), allowance_s)
        for still in self._slowed(outcomes)[:1]:
            searched, confirmed = format_ns(self._expected_ns(still)), format_ns(outcomes[still].median_ns)
            self.note = (
                f"{describe_config(still.config)} took {searched} in the search and {confirmed} in the confirmation, "
                "also when measured again. The device may be busy or hot, so the winner and its time are in doubt; "
                "the same command confirms them afresh"
            )
        return outcomes

    def _finalists(self, left_s: float, without: Sequence[Candidate] = ()) -> list[Candidate]:
        """Return the best candidates: as many as the least rounds leave time for, and at least one."""
        hopefuls = filter(self._may_win, dict.fromkeys([*self._assembled, *self._log.verdicts]))
        best = sorted((each for each in hopefuls if each not in without), key=self._cost)[:FINALISTS]
        best = [candidate for candidate in best if self._cost(candidate) <= 2 * self._cost(best[0])]
        if len(objectives := self._settings.objectives) > 1:
            candidates, places = list(self._log.verdicts), front(list(self._log.verdicts.values()), objectives)
            spread = {round(step * (len(places) - 1) / (_FRONT - 1)) for step in range(_FRONT * bool(places))}
            best = list(dict.fromkeys([*best, *(candidates[places[at]] for at in sorted(spread))]))
        totals_s = itertools.accumulate(LEAST_ROUNDS * _turn_s(self._expected_ns(candidate)) for candidate in best)
        return best[: max(1, sum(total_s <= max(left_s, _SPARE_S) for total_s in totals_s))]

    def _winner(self, outcomes: Mapping[Candidate, Outcome], previous: Sequence[Candidate]) -> Candidate | None:
        first = self._settings.objectives[:1]
        eligible = filter(self._is_eligible, outcomes)
        return choose_winner({candidate: as_time(outcomes[candidate], first) for candidate in eligible}, previous)

    def _cost(self, candidate: Candidate) -> float:
        verdict = self._log.verdicts.get(candidate)
        return as_time(verdict, self._settings.objectives[:1]).median_ns if verdict else self._assembled[candidate]

    def _expected_ns(self, candidate: Candidate) -> float:
        verdict = self._log.verdicts.get(candidate)
        return verdict.median_ns if verdict else self._log.best_ns

    def _may_win(self, candidate: Candidate) -> bool:
        has_failed = candidate in self._log.verdicts and not self._log.verdicts[candidate].ok
        return not has_failed and self._is_eligible(candidate)

    def _is_eligible(self, candidate: Candidate) -> bool:
        return self._eligible is None or self._eligible(candidate.config)
