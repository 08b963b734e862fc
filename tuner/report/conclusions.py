"""What a problem's trials show, in sentences: why the winner won, what bounds it, what to choose, and whether to go
on.
"""

import math

from tuner.core import Trial
from tuner.core.campaign import DEFAULT_TRIALS
from tuner.core.objective import as_time, trials_since_gain
from tuner.report.metrics import finalists_of, share_of, winner_of
from tuner.report.parameter_analysis import LEAST_CONFIGS, importance, leading_trials, passed_by_route, route_name
from tuner.report.summary import objective_note
from tuner.store.records import Tuning
from tuner.support.units import format_ns

# A ceiling explains a time where it accounts for this part of it.
_EXPLAINS = 0.4
# A parameter matters where it has this part of the variation, and a value is good within this factor of the best.
_MATTERS, _GOOD = 0.15, 1.05
# A search has settled where no trial in this last part of it gained this much.
_LAST_PART, _GAIN, _LEAST_TRIALS = 0.25, 0.02, 10
_MATRIX_UNITS = "it uses the matrix units"
_ADVANTAGES = {
    **{"wgmma": _MATRIX_UNITS, "mma": _MATRIX_UNITS, "half": "it multiplies in half precision"},
    **dict.fromkeys(("avx2", "dp4a", "dot_arm", "dot_qcom", "dot_khr"), "it multiplies several bytes at once"),
    **{"winograd": "it does fewer multiplications", "thin": "it reads the weights only once"},
    "planar": "its vectors run along the pixels, as the layout does",
    "gather": "it has no idle columns where output channels are few",
}


def conclusions(tuning: Tuning) -> list[str]:
    parts = (why_it_won, what_bounds_it, good_values, whether_settled) if tuning.entry else ()
    return [sentence for part in parts if (sentence := part(tuning))]


def best_by_route(tuning: Tuning) -> dict[str, Trial]:
    """Return each algorithm's best trial, a confirmed one where there is any. The winner's is first, then by time."""
    best = {name: min(trials, key=lambda t: t.outcome.median_ns) for name, trials in passed_by_route(tuning).items()}
    best |= {route_name(f.trial.candidate): f.trial for f in reversed(finalists_of(tuning)) if f.trial.outcome.ok}
    winner = winner_of(tuning)
    return dict(sorted(best.items(), key=lambda pair: (pair[1].candidate != winner, pair[1].outcome.median_ns)))


def why_it_won(tuning: Tuning) -> str:
    if tuning.run.objectives[0].key:
        return f"The winner was {objective_note(tuning)}."
    finalists = finalists_of(tuning)
    if not finalists:
        return ""
    winner, tied = finalists[0].trial, [each.trial for each in finalists if each.ties]
    name, others = route_name(winner.candidate), list(best_by_route(tuning).items())[1:]
    if rivals := [route for route in dict.fromkeys(route_name(each.candidate) for each in tied) if route != name]:
        sentence = f"{name} ties with {' and '.join(rivals)}: their confirmed intervals overlap."
    elif others and (ratio := others[0][1].outcome.median_ns / winner.outcome.median_ns) > 1:
        rival, trial = others[0]
        cause = _advantage(tuning, winner, trial)
        unconfirmed = ", by that one's time in the search" * (trial.phase != "confirm")
        sentence = f"{name} is {ratio:.2f}× as fast as the next algorithm, {rival}{unconfirmed}{cause}."
    elif tied:
        sentence = f"The winner ties with {len(tied)} other finalist(s): their confirmed intervals overlap."
    elif finalists[1:] and finalists[1].trial.outcome.ok:
        ratio = finalists[1].trial.outcome.median_ns / winner.outcome.median_ns
        kept = "A previous winner keeps its place, since no finalist beat it in enough rounds."
        sentence = f"The winner is {ratio:.2f}× as fast as the next finalist." if ratio > 1 else kept
    else:
        sentence = ""
    searched = [each for each in tuning.trials if each.phase == "search" and each.outcome.ok]
    first = min(searched, key=lambda each: each.outcome.median_ns, default=winner)
    if (looked := route_name(first.candidate)) != name:
        sentence += f" {looked} looked faster in the search, whose times are rougher than the confirmation's."
    elif shorter := [n for n, t in others if t.phase != "confirm" and t.outcome.median_ns < winner.outcome.median_ns]:
        sentence += (
            f" {shorter[0]} has a shorter time only from the search, where {name} took"
            f" {format_ns(first.outcome.median_ns)}; the confirmation ran slower."
        )
    return sentence.strip()


def _advantage(tuning: Tuning, winner: Trial, rival: Trial) -> str:
    own, other = (_ADVANTAGES.get(each.candidate.kernel) for each in (winner, rival))
    if _is_built_in(tuning) and own and own != other:
        return f": {own}"
    launches = [max(1, len(each.outcome.stages_ns.keys() - {"prepare"})) for each in (winner, rival)]
    return f": it has {launches[0]} stage(s), against {launches[1]}" if launches[0] < launches[1] else ""


def _is_built_in(tuning: Tuning) -> bool:
    return bool(tuning.details.get("origin", {}).get("kind") == "built-in")


def what_bounds_it(tuning: Tuning) -> str:
    share, ceilings, entry = share_of(tuning), tuning.run.ceilings, tuning.entry
    if not (share and ceilings and entry):
        return ""
    launches = max(1, len(entry.get("stages_ns", ())))
    launching = launches * ceilings.launch_ns / entry["median_ns"]
    reached = f"{share.part:.0%} of the " + ("copy rate" if share.ceiling == "copy" else f"rate of {share.ceiling}")
    if launching >= max(_EXPLAINS, share.part):
        return f"Launches bound it: {launches} empty one(s) would take {format_ns(launches * ceilings.launch_ns)}."
    # The share counts a direct convolution's FLOPs, which Winograd does not do.
    if _is_built_in(tuning) and entry["kernel"] == "winograd" and "gemm" in (stages := entry.get("stages_ns", {})):
        if (products := stages["gemm"] / sum(stages.values())) >= 0.5:
            return f"Its matrix products bound it: they take {products:.0%} of its stages' time."
        return f"Its transforms, which mostly move memory, bound it: they take {1 - products:.0%} of its stages' time."
    if share.part >= _EXPLAINS:
        return f"{'Memory' if share.ceiling == 'copy' else 'Arithmetic'} bounds it: it reaches {reached}."
    if not tuning.details["flops"]:
        return f"Memory does not bound it: it reaches {reached}. It counts no FLOPs, so arithmetic may."
    return f"No one ceiling bounds it: it reaches only {reached}, which is the nearer."


def good_values(tuning: Tuning) -> str:
    trials = leading_trials(tuning)
    if tuning.run.objectives[0].key or not (trials and trials[0].candidate.config) or len(tuning.verdicts) < 2:
        return ""
    if len(trials) < LEAST_CONFIGS:
        return f"With {len(trials)} working config(s) of its algorithm, there are too few to tell which values matter."
    least, clauses = min(each.outcome.median_ns for each in trials), []
    if max(each.outcome.median_ns for each in trials) <= _GOOD * least:
        return f"No parameter matters: all {len(trials)} working configs are within {_GOOD - 1:.0%} of the best."
    for name in [name for name, part in importance(tuning).items() if part >= _MATTERS][:2]:
        best_ns: dict[object, float] = {}
        for trial in trials:
            value = trial.candidate.config.get(name)
            best_ns[value] = min(trial.outcome.median_ns, best_ns.get(value, math.inf))
        good = sorted((v for v in best_ns if best_ns[v] <= _GOOD * least), key=best_ns.__getitem__)
        if len(good) < len(best_ns):
            loss = min(time_ns for value, time_ns in best_ns.items() if value not in good) / least - 1
            clauses.append(f"{name} = {' or '.join(map(str, good[:4]))} (other values tried lose {loss:.0%} or more)")
    return f"Choose {', and '.join(clauses)}." if clauses else "No single parameter decides the time."


def whether_settled(tuning: Tuning) -> str:
    settings, count = tuning.run.settings, len(tuning.verdicts)
    limit = settings.get("trials") or (math.inf if settings.get("sampler") == "exhaustive" else DEFAULT_TRIALS)
    if not tuning.finished:
        return ""
    if tuning.search_count < limit and not (settings.get("time") or settings.get("patience")):
        return "The search ran out of configs to try, so a longer run would find nothing new."
    if count < _LEAST_TRIALS:
        return f"With {count} trial(s), there are too few to tell whether the search had settled."
    costs = [as_time(each.outcome, tuning.run.objectives[:1]).median_ns for each in tuning.verdicts]
    since = trials_since_gain(costs, _GAIN)
    if since < _LAST_PART * count:
        return (
            f"The search had not settled: trial {count - since} of {count} still gained, so a longer run may gain more."
        )
    return f"The search had settled: its last {since} trials of {count} gained under {_GAIN:.0%}."
