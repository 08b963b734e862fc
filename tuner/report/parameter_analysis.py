"""What a problem's trials say of its space: its routes, the parameters that matter, and local sizes."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tuner.core import PREPARE, Candidate, Trial, describe_config
from tuner.report.metrics import winner_of
from tuner.store.records import LaunchShape, Tuning

LaunchReader = Callable[[Sequence[int]], Mapping[int, Sequence[LaunchShape]]]

LEAST_CONFIGS = 8
_RIDGE = 0.3


def route_name(candidate: Candidate) -> str:
    """Return the kernel, and in a pipeline the choices that its stages share."""
    shared = {name: value for name, value in candidate.config.items() if "." not in name}
    is_pipeline = len(shared) < len(candidate.config)
    return f"{candidate.kernel} {describe_config(shared) if is_pipeline else ''}".strip()


def passed_by_route(tuning: Tuning) -> dict[str, list[Trial]]:
    routes: dict[str, list[Trial]] = {}
    for trial in tuning.verdicts:
        if trial.outcome.ok:
            routes.setdefault(route_name(trial.candidate), []).append(trial)
    return routes


def leading_trials(tuning: Tuning) -> list[Trial]:
    """Return the trials that passed in the winner's route, or before there is a winner, in the fastest."""
    routes, winner = passed_by_route(tuning), winner_of(tuning)
    if winner and route_name(winner) in routes:
        return routes[route_name(winner)]
    return min(routes.values(), key=lambda trials: min(trial.outcome.median_ns for trial in trials), default=[])


def stage_times(trial: Trial) -> dict[str, float]:
    return {stage: time_ns for stage, time_ns in trial.outcome.stages_ns.items() if stage != PREPARE}


def importance(tuning: Tuning) -> dict[str, float]:
    """Return each parameter's part of the variation in log time, the largest first, by an additive model with a term
    for each value. Unlike plain averages, that allows for the search's having tried some values only beside others.
    """
    trials = leading_trials(tuning)
    names = list(trials[0].candidate.config) if len(trials) >= LEAST_CONFIGS else []
    columns = {
        name: np.unique([repr(each.candidate.config.get(name)) for each in trials], return_inverse=True)[1]
        for name in names
    }
    terms = {name: np.eye(codes.max() + 1)[codes] for name, codes in columns.items() if codes.max() > 0}
    if not terms:
        return {}
    design, logs = np.hstack(list(terms.values())), np.log([trial.outcome.median_ns for trial in trials])
    design -= design.mean(axis=0)
    weights = np.linalg.solve(design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T @ (logs - logs.mean()))
    own = np.split(weights, np.cumsum([term.shape[1] for term in terms.values()]))
    variances = {name: float(np.var(term @ w)) for (name, term), w in zip(terms.items(), own, strict=False)}
    total = sum(variances.values()) or 1
    return {name: variances[name] / total for name in sorted(variances, key=lambda name: -variances[name])}


def local_sizes(tuning: Tuning, read_launches: LaunchReader) -> tuple[str, dict[tuple[int, int], float]]:
    """Return the leading route's costliest stage, and its best time at each local size: axis 0, and the others."""
    trials = leading_trials(tuning)
    if not trials:
        return "", {}
    stages = stage_times(min(trials, key=lambda trial: trial.outcome.median_ns))
    stage, launches = max(stages, key=stages.__getitem__, default=""), read_launches([trial.id for trial in trials])
    best_ns: dict[tuple[int, int], float] = {}
    for trial in trials:
        for size in [launch.local_size for launch in launches[trial.id] if launch.stage == stage][:1]:
            if size:
                cell = size[0], math.prod(size[1:])
                time_ns = trial.outcome.stages_ns.get(stage, trial.outcome.median_ns)
                best_ns[cell] = min(time_ns, best_ns.get(cell, math.inf))
    return stage, {cell: time_ns for cell, time_ns in best_ns.items() if time_ns > 0}
