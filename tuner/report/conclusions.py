"""What a problem's trials show, in sentences: why the winner won, what bounds it, what to choose, whether to go on."""

import math

from tuner.core import Trial
from tuner.core.campaign import DEFAULT_TRIALS
from tuner.core.objective import as_time, trials_since_gain
from tuner.report.built_ins import built_in_kernel
from tuner.report.metrics import Finalist, finalists_of, share_of, winner_of
from tuner.report.parameter_analysis import (
    LEAST_CONFIGS,
    fastest,
    importance,
    leading_trials,
    passed_by_route,
    route_name,
    stage_times,
)
from tuner.report.range_findings import range_conclusions
from tuner.report.summary import objective_note
from tuner.store.records import Tuning
from tuner.support.units import format_ns

# A ceiling explains a time where it accounts for this part of it.
_EXPLAINING_PART = 0.4
# A parameter matters where it has this part of the variation in time.
_IMPORTANT_PART = 0.15
# A value is good where its best time is within this factor of the best of all.
_GOOD_FACTOR = 1.05
# A search of at least _LEAST_TRIALS has settled where no trial in its _LAST_PART gained as much as _GAIN.
_LEAST_TRIALS = 10
_LAST_PART = 0.25
_GAIN = 0.02


def conclusions(tuning: Tuning) -> list[str]:
    """Return the sentences that there is evidence for. A problem without a winner has none."""
    if not tuning.entry:
        return []
    if tuning.is_ranged:
        return range_conclusions(tuning.entry)
    sentences = [why_it_won(tuning), what_bounds_it(tuning), good_values(tuning), whether_settled(tuning)]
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
        return f"The winner ties with {len(tied)} other finalist(s): their confirmed intervals overlap."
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
    return f": it has {own_stages} stage(s), against {other_stages}" if own_stages < other_stages else ""


def what_bounds_it(tuning: Tuning) -> str:
    """Say whether launches, memory or arithmetic account for the winner's time."""
    share = share_of(tuning)
    ceilings = tuning.run.ceilings
    entry = tuning.entry
    if not (share and ceilings and entry):
        return ""

    launches = max(1, len(entry.get("stages_ns", ())))
    launching_ns = launches * ceilings.launch_ns
    if launching_ns / entry["median_ns"] >= max(_EXPLAINING_PART, share.part):
        return f"Launches bound it: {launches} empty one(s) would take {format_ns(launching_ns)}."

    # The share counts the operation's FLOPs, and a kernel that does fewer has its own explanation.
    kernel = built_in_kernel(tuning, entry["kernel"])
    if kernel and (explanation := kernel.explain_stages(entry.get("stages_ns", {}))):
        return explanation

    reached = f"{share.part:.0%} of the " + ("copy rate" if share.ceiling == "copy" else f"rate of {share.ceiling}")
    if share.part >= _EXPLAINING_PART:
        return f"{'Memory' if share.ceiling == 'copy' else 'Arithmetic'} bounds it: it reaches {reached}."
    if not tuning.details["flops"]:
        return f"Memory does not bound it: it reaches {reached}. It counts no FLOPs, so arithmetic may."
    return f"No one ceiling bounds it: it reaches only {reached}, which is the nearer."


def good_values(tuning: Tuning) -> str:
    """Recommend values for the two parameters that matter most in the winner's algorithm."""
    trials = leading_trials(tuning)
    has_parameters = bool(trials and trials[0].candidate.config)
    if tuning.run.objectives[0].key or not has_parameters or len(tuning.verdicts) < 2:
        return ""
    if len(trials) < LEAST_CONFIGS:
        return f"With {len(trials)} working config(s) of its algorithm, there are too few to tell which values matter."

    times_ns = [each.outcome.median_ns for each in trials]
    if max(times_ns) <= _GOOD_FACTOR * min(times_ns):
        within = f"{_GOOD_FACTOR - 1:.0%}"
        return f"No parameter matters: all {len(trials)} working configs are within {within} of the best."

    important = [name for name, part in importance(tuning).items() if part >= _IMPORTANT_PART]
    clauses = [clause for name in important[:2] if (clause := _recommendation(name, trials))]
    return f"Choose {', and '.join(clauses)}." if clauses else "No single parameter decides the time."


def _recommendation(name: str, trials: list[Trial]) -> str:
    """Return a parameter's good values and what the others lose, or nothing where all are good."""
    best_ns: dict[object, float] = {}
    for trial in trials:
        value = trial.candidate.config.get(name)
        best_ns[value] = min(trial.outcome.median_ns, best_ns.get(value, math.inf))

    least_ns = min(best_ns.values())
    good = sorted((value for value in best_ns if best_ns[value] <= _GOOD_FACTOR * least_ns), key=best_ns.__getitem__)
    if len(good) == len(best_ns):
        return ""
    loss = min(time_ns for value, time_ns in best_ns.items() if value not in good) / least_ns - 1
    return f"{name} = {' or '.join(map(str, good[:4]))} (other values tried lose {loss:.0%} or more)"


def whether_settled(tuning: Tuning) -> str:
    """Say whether a longer search is likely to find a better config."""
    if not tuning.finished:
        return ""

    # A search that stopped under its limit of trials, and had no other limit, had nothing left to try.
    settings = tuning.run.settings
    limit = settings.get("trials") or (math.inf if settings.get("sampler") == "exhaustive" else DEFAULT_TRIALS)
    if tuning.search_count < limit and not (settings.get("time") or settings.get("patience")):
        return "The search ran out of configs to try, so a longer run would find nothing new."

    count = len(tuning.verdicts)
    if count < _LEAST_TRIALS:
        return f"With {count} trial(s), there are too few to tell whether the search had settled."
    costs = [as_time(each.outcome, tuning.run.objectives[:1]).median_ns for each in tuning.verdicts]
    since = trials_since_gain(costs, _GAIN)
    if since < _LAST_PART * count:
        return (
            f"The search had not settled: trial {count - since} of {count} still gained, so a longer run may gain more."
        )
    return f"The search had settled: its last {since} trials of {count} gained under {_GAIN:.0%}."
