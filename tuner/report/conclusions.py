"""What a problem's trials show, in sentences: why the winner won, what bounds it, what to choose, whether to go on."""

import math

from tuner.core import Candidate, Trial
from tuner.report.bounds import what_bounds_it
from tuner.report.built_ins import built_in_kernel
from tuner.report.metrics import Finalist, finalists_of, winner_of
from tuner.report.parameter_analysis import (
    LEAST_CONFIGS,
    LaunchReader,
    fastest,
    importance,
    leading_trials,
    passed_by_route,
    route_name,
    stage_times,
)
from tuner.report.range_findings import range_conclusions
from tuner.report.search_state import search_state
from tuner.report.summary import objective_note
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_ns

# A parameter matters where it has this part of the variation in time.
_IMPORTANT_PART = 0.15
# A value is good where its best time is within this factor of the best of all.
_GOOD_FACTOR = 1.05


def conclusions(tuning: Tuning, read_launches: LaunchReader | None = None) -> list[str]:
    """Return the sentences that there is evidence for. A problem without a winner has none."""
    if not tuning.entry:
        return []
    bound = what_bounds_it(tuning, read_launches)
    if tuning.is_ranged:
        sentences = [*range_conclusions(tuning.entry), bound]
    else:
        sentences = [why_it_won(tuning), bound, good_values(tuning), search_state(tuning).sentence]
    return [sentence for sentence in sentences if sentence]


def best_by_route(tuning: Tuning) -> dict[str, Trial]:
    """Return each algorithm's best trial, a confirmed one where there is any. The winner's is first, then by time."""
    best = {name: fastest(trials) for name, trials in passed_by_route(tuning).items()}
    for finalist in reversed(finalists_of(tuning)):  # Reversed, so that a route's first finalist is the one that stays.
        if finalist.trial.outcome.ok:
            best[route_name(finalist.trial.candidate)] = finalist.trial

    winner = winner_of(tuning)
    return dict(sorted(best.items(), key=lambda pair: (pair[1].candidate != winner, pair[1].outcome.median_ns)))


def why_it_won(tuning: Tuning) -> str:
    """Say by how much the winner leads, and explain any shorter time that the page shows beside it."""
    if tuning.run.objectives[0].key:
        return f"The winner was {objective_note(tuning)}."
    finalists = finalists_of(tuning)
    if not finalists:
        return ""

    other_routes = dict(list(best_by_route(tuning).items())[1:])
    lead = _winners_lead(tuning, finalists, other_routes)
    caveat = _search_caveat(tuning, finalists[0].trial, other_routes)
    return f"{lead} {caveat}".strip()


def _winners_lead(tuning: Tuning, finalists: list[Finalist], other_routes: dict[str, Trial]) -> str:
    """Set the winner against the next algorithm; or where that says nothing, against the next finalist."""
    winner = finalists[0].trial
    name = route_name(winner.candidate)
    tied = [each.trial for each in finalists if each.ties]

    tied_routes = [route for route in dict.fromkeys(route_name(each.candidate) for each in tied) if route != name]
    if tied_routes:
        return f"{name} ties with {' and '.join(tied_routes)}: their confirmed intervals overlap."

    if other_routes:
        rival_name, rival = next(iter(other_routes.items()))
        ratio = rival.outcome.median_ns / winner.outcome.median_ns
        if ratio > 1:
            unconfirmed = "" if rival.phase == "confirm" else ", by that one's time in the search"
            cause = _advantage(tuning, winner, rival)
            return f"{name} is {ratio:.2f}× as fast as the next algorithm, {rival_name}{unconfirmed}{cause}."

    if tied:
        return f"The winner ties with {counted(len(tied), 'other finalist')}: their confirmed intervals overlap."
    if len(finalists) < 2 or not finalists[1].trial.outcome.ok:
        return ""
    ratio = finalists[1].trial.outcome.median_ns / winner.outcome.median_ns
    if ratio > 1:
        return f"The winner is {ratio:.2f}× as fast as the next finalist."
    return "A previous winner keeps its place, since no finalist beat it in enough rounds."


def _search_caveat(tuning: Tuning, winner: Trial, other_routes: dict[str, Trial]) -> str:
    """Explain why another algorithm's time from the search is shorter than the winner's, where one is."""
    name = route_name(winner.candidate)
    searched = [each for each in tuning.trials if each.phase == "search" and each.outcome.ok]
    leader = fastest(searched) if searched else winner
    if (leading := route_name(leader.candidate)) != name:
        return f"{leading} looked faster in the search, whose times are rougher than the confirmation's."

    for other, trial in other_routes.items():
        if trial.phase != "confirm" and trial.outcome.median_ns < winner.outcome.median_ns:
            return (
                f"{other} has a shorter time only from the search, where {name} took"
                f" {format_ns(leader.outcome.median_ns)}; the confirmation ran slower."
            )
    return ""


def _advantage(tuning: Tuning, winner: Trial, rival: Trial) -> str:
    """Return a clause on why one algorithm is faster than another, or nothing where no reason is known."""
    own = built_in_kernel(tuning, winner.candidate.kernel)
    other = built_in_kernel(tuning, rival.candidate.kernel)
    if own and own.advantage and not (other and other.advantage == own.advantage):
        return f": {own.advantage}"

    own_stages, other_stages = (max(1, len(stage_times(each))) for each in (winner, rival))
    return f": it has {counted(own_stages, 'stage')}, against {other_stages}" if own_stages < other_stages else ""


def good_values(tuning: Tuning) -> str:
    """Recommend values for the two parameters that matter most in the winner's algorithm."""
    trials = leading_trials(tuning)
    has_parameters = bool(trials and trials[0].candidate.config)
    if tuning.run.objectives[0].key or not has_parameters or len(tuning.verdicts) < 2:
        return ""
    if len(trials) < LEAST_CONFIGS:
        configs = counted(len(trials), "working config")
        return f"With {configs} of its algorithm, there are too few to tell which values matter."

    times_ns = [each.outcome.median_ns for each in trials]
    if max(times_ns) <= _GOOD_FACTOR * min(times_ns):
        within = f"{_GOOD_FACTOR - 1:.0%}"
        return f"No parameter matters: all {len(trials)} working configs are within {within} of the best."

    important = [name for name, part in importance(tuning).items() if part >= _IMPORTANT_PART]
    clauses = [clause for name in important[:2] if (clause := _recommendation(name, trials, winner_of(tuning)))]
    return f"Choose {', and '.join(clauses)}." if clauses else "No single parameter decides the time."


def _recommendation(name: str, trials: list[Trial], winner: Candidate | None) -> str:
    """Return a parameter's good values and what the others lose, or nothing where all are good.

    The winner's value is first, and the others are judged against it: the search's own fastest may have been luck.
    """
    best_ns: dict[object, float] = {}
    for trial in trials:
        value = trial.candidate.config.get(name)
        best_ns[value] = min(trial.outcome.median_ns, best_ns.get(value, math.inf))

    own = winner.config.get(name) if winner else None
    if own not in best_ns:
        return ""
    good = [value for value in best_ns if best_ns[value] <= _GOOD_FACTOR * best_ns[own]]
    if len(good) == len(best_ns):
        return ""

    good.sort(key=lambda value: (value != own, best_ns[value]))
    loss = min(time_ns for value, time_ns in best_ns.items() if value not in good) / best_ns[own] - 1
    return f"{name} = {' or '.join(map(str, good))} (other values tried lose {loss:.0%} or more)"
