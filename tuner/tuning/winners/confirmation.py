"""Timing a search's finalists afresh until one is the winner."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.core import Candidate, Outcome, describe_config
from tuner.core.campaign import Campaign
from tuner.core.objective import as_time, front
from tuner.runtime.protocol.sampling import LONG_NS, VERY_LONG_NS
from tuner.search.timing_rounds import ENOUGH_ROUNDS, FINALISTS, LEAST_ROUNDS, choose_winner
from tuner.support.units import format_ns
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.recording.trial_log import TrialLog
from tuner.tuning.winners.hidden_faults import Findings

# Past enough rounds, a confirmation of noisy times goes on for up to this part of its search's time, and these seconds.
_FURTHER_SHARE = 0.1
FURTHER_S = 3.0
# A search leaves this part of a problem's time to its confirmation. Where the least rounds of a few entrants need
# more, it leaves up to the second part.
_USUAL_SHARE = 0.1
_MOST_SHARE = 0.35
_FEW_ENTRANTS = 3
# A confirmation may take this long for its finalists even where the time is up.
_SPARE_S = 0.2

# What the inspections of a turn's outputs take, for estimates.
_INSPECTIONS_S = 0.025

# A finalist's cost in the search is at most this multiple of the best. Under a time budget it is the second, since the
# turns of an unlikely winner cost trials.
_CONTENDING = 2
_CONTENDING_ON_A_BUDGET = 1.25
# At most this many configs of a Pareto front are confirmed, evenly along it.
_FRONT = 10

# A finalist that takes so many times its time in the search, beyond a scheduler's jitter, is measured again.
_SLOWED = 2.5
_JITTER_NS = 20e3
_PAUSE_S = 0.5

# Where sanitizing was asked for and Oclgrind cannot run so many winners in a row, it will not run the others.
_MOST_REFUSALS = 3


class Confirmed(NamedTuple):
    """The winner, every entrant's outcome in the last rounds, and what the entry says of the winner's checks."""

    winner: Candidate
    outcomes: Mapping[Candidate, Outcome]
    notes: Mapping[str, Any]


def confirmation_reserve_s(log: TrialLog, default: Candidate, allowance_s: float, simulation_s: float) -> float:
    """Return the time that a search should leave for its confirmation and its winner's simulation.

    A problem's allowance follows what is at stake in it, and so does this.
    """
    turns_s = _entrants_turns_s(log, default, _CONTENDING_ON_A_BUDGET)
    wanted_s = ENOUGH_ROUNDS * sum(turns_s) + simulation_s

    fewer_turns_s = turns_s if len(turns_s) <= _FEW_ENTRANTS else [*turns_s[: _FEW_ENTRANTS - 1], turns_s[-1]]
    least_s = LEAST_ROUNDS * sum(fewer_turns_s) + simulation_s
    return min(wanted_s, max(_USUAL_SHARE * allowance_s, least_s), _MOST_SHARE * allowance_s)


def turn_s(time_ns: float) -> float:
    """Estimate a turn's time. A long checked launch is the warm-up and a sample, and a very long one is the turn."""
    if time_ns >= VERY_LONG_NS:
        launches = 1
    elif time_ns >= LONG_NS:
        launches = 2
    else:
        launches = 4
    return 1e-9 * time_ns * launches + _INSPECTIONS_S


def _entrants_turns_s(log: TrialLog, default: Candidate, contending: float) -> list[float]:
    """Estimate a turn of each finalist, the fastest first, and then of the default where that is none of them."""
    times_ns = [time_ns for time_ns in log.fastest_ns(FINALISTS) if time_ns <= contending * log.best_ns]
    of_default = log.verdicts.get(default)
    if of_default and of_default.ok and of_default.median_ns not in times_ns:
        times_ns.append(of_default.median_ns)
    return [turn_s(time_ns) for time_ns in times_ns]


class Confirmation:
    """The choice of one search's winner.

    The *entrants* are the search's best few, which are the *finalists*, with the default and the previous winners:

        time the entrants in rounds -> check the fastest for hidden faults -> confirmed
              ^                          | it has one: check the next fastest
              +--------------------------+ none is left, or a config that waits looks faster

    Args:
        assembled: The expected times of pipelines that were put together from their best stages, and may never
            have run.
        started: When the problem's tuning began, by `time.monotonic`.

    Attributes:
        warning: What the user should know of the confirmation, if anything, once it has run.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        log: TrialLog,
        assembled: Mapping[Candidate, float],
        campaign: Campaign,
        started: float,
    ) -> None:
        self._evaluator = evaluator
        self._log = log
        self._assembled = assembled
        self._settings = campaign.settings
        self._eligible = campaign.eligible
        self._contending = _CONTENDING_ON_A_BUDGET if campaign.settings.time else _CONTENDING

        self._further_s = min(FURTHER_S, _FURTHER_SHARE * (time.monotonic() - started))
        self._has_measured_again = False
        self.warning = ""

    def run(
        self,
        default: Candidate,
        previous: Sequence[Candidate],
        deadline: float,
        check_winner: Callable[[Candidate], Findings],
    ) -> Confirmed | None:
        """Return the winner, or None where every config fails. `check_winner` makes the checks that are slow."""

        def allowance_s() -> float:
            enough_s = ENOUGH_ROUNDS * sum(_entrants_turns_s(self._log, default, self._contending))
            return min(max(self._further_s, enough_s), deadline - time.monotonic())

        left_s = deadline - time.monotonic()
        check_winner = functools.cache(check_winner)
        refusals = 0

        while entrants := self._hopeful([*self._finalists(left_s), default, *previous]):
            outcomes = self._compare(entrants, allowance_s)
            if not self._has_measured_again and (slowed := self._slowed(outcomes)):
                outcomes = self._measure_again(entrants, slowed, left_s, allowance_s)

            while (winner := self._winner(outcomes, previous)) and (failure := check_winner(winner).failure):
                self._log.record("confirm", winner, failure)
                outcomes[winner] = failure
                if "unsimulated" in failure.evidence:
                    refusals += 1
                if refusals == _MOST_REFUSALS:
                    return None

            # Failures and fresh times have changed the ranking, so there may be new finalists.
            waiting = [finalist for finalist in self._finalists(left_s) if finalist not in outcomes]
            if winner and self._may_win(winner) and all(self._cost(other) >= self._cost(winner) for other in waiting):
                return Confirmed(winner, outcomes, check_winner(winner).notes)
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
        joined = self._hopeful([*entrants, *self._finalists(left_s, without=slowed)])
        outcomes = self._compare(joined, allowance_s)

        if still_slowed := self._slowed(outcomes):
            still = still_slowed[0]
            searched = format_ns(self._expected_ns(still))
            confirmed = format_ns(outcomes[still].median_ns)
            self.warning = (
                f"{describe_config(still.config)} took {searched} in the search and {confirmed} in the confirmation, "
                "also when measured again. The device may be busy or hot, so the winner and its time are in doubt; "
                "the same command confirms them afresh"
            )
        return outcomes

    def _finalists(self, left_s: float, without: Sequence[Candidate] = ()) -> list[Candidate]:
        """Return the best candidates: as many as the least rounds leave time for, and at least one."""
        hopefuls = [each for each in self._hopeful([*self._assembled, *self._log.verdicts]) if each not in without]
        best = sorted(hopefuls, key=self._cost)[:FINALISTS]
        best = [candidate for candidate in best if self._cost(candidate) <= self._contending * self._cost(best[0])]
        if len(self._settings.objectives) > 1:
            best = list(dict.fromkeys([*best, *self._along_front()]))

        totals_s = itertools.accumulate(LEAST_ROUNDS * turn_s(self._expected_ns(candidate)) for candidate in best)
        affordable = sum(total_s <= max(left_s, _SPARE_S) for total_s in totals_s)
        return best[: max(1, affordable)]

    def _along_front(self) -> list[Candidate]:
        """Return configs of the Pareto front, evenly spaced, with both of its ends."""
        candidates = list(self._log.verdicts)
        on_front = [candidates[at] for at in front(list(self._log.verdicts.values()), self._settings.objectives)]
        if not on_front:
            return []
        places = {round(step * (len(on_front) - 1) / (_FRONT - 1)) for step in range(_FRONT)}
        return [on_front[place] for place in sorted(places)]

    def _winner(self, outcomes: Mapping[Candidate, Outcome], previous: Sequence[Candidate]) -> Candidate | None:
        aim = self._settings.objectives[:1]
        costs = {each: as_time(outcome, aim) for each, outcome in outcomes.items() if self._is_eligible(each)}
        return choose_winner(costs, previous)

    def _cost(self, candidate: Candidate) -> float:
        """Return what is known of a candidate's first objective, where less is better."""
        verdict = self._log.verdicts.get(candidate)
        return as_time(verdict, self._settings.objectives[:1]).median_ns if verdict else self._assembled[candidate]

    def _expected_ns(self, candidate: Candidate) -> float:
        verdict = self._log.verdicts.get(candidate)
        return verdict.median_ns if verdict else self._log.best_ns

    def _hopeful(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return those that may win, each once."""
        return [candidate for candidate in dict.fromkeys(candidates) if self._may_win(candidate)]

    def _may_win(self, candidate: Candidate) -> bool:
        has_failed = candidate in self._log.verdicts and not self._log.verdicts[candidate].ok
        return not has_failed and self._is_eligible(candidate)

    def _is_eligible(self, candidate: Candidate) -> bool:
        return self._eligible is None or self._eligible(candidate.config)
