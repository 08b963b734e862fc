"""What a problem's trials say of its space: its routes, the parameters that matter, and local sizes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tuner.core import PREPARE, Candidate, Trial, describe_config
from tuner.report.metrics import winner_of
from tuner.store.records import LaunchShape, Tuning

LaunchReader = Callable[[Sequence[int]], Mapping[int, Sequence[LaunchShape]]]
"""A function that gives the stored launches of trials, by their ids."""

# With fewer working configs than this, no parameter is said to matter.
LEAST_CONFIGS = 8
# The penalty on the importance model's weights, which keeps it solvable where two values always occur together.
_RIDGE = 0.3


def fastest(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.outcome.median_ns)


def route_name(candidate: Candidate) -> str:
    """Return the kernel, and in a pipeline the choices that its stages share."""
    shared = {name: value for name, value in candidate.config.items() if "." not in name}
    is_pipeline = len(shared) < len(candidate.config)
    return f"{candidate.kernel} {describe_config(shared) if is_pipeline else ''}".strip()


def passed_by_route(tuning: Tuning) -> dict[str, list[Trial]]:
    """Group the trials that passed by their route's name."""
    routes: dict[str, list[Trial]] = {}
    for trial in tuning.verdicts:
        if trial.outcome.ok:
            routes.setdefault(route_name(trial.candidate), []).append(trial)
    return routes


def leading_trials(tuning: Tuning) -> list[Trial]:
    """Return the trials that passed in the winner's route, or before there is a winner, in the fastest."""
    routes = passed_by_route(tuning)
    winner = winner_of(tuning)
    if winner and route_name(winner) in routes:
        return routes[route_name(winner)]
    return min(routes.values(), key=lambda trials: fastest(trials).outcome.median_ns, default=[])


def stage_times(trial: Trial) -> dict[str, float]:
    """Return each stage's nanoseconds, without the preparation. A kernel of one launch has none."""
    return {stage: time_ns for stage, time_ns in trial.outcome.stages_ns.items() if stage != PREPARE}


def importance(tuning: Tuning) -> dict[str, float]:
    """Return each parameter's part of the variation in log time, the largest first.

    It fits log time as a sum of one weight for each parameter's value, by ridge regression. Unlike plain averages,
    that allows for a search which tried some values only beside others.
    """
    trials = leading_trials(tuning)
    if len(trials) < LEAST_CONFIGS or tuning.is_ranged:  # A range's times vary by size, more than by parameter.
        return {}

    # For each parameter that varies, a matrix with a row for each trial and a 1 in the column of its value.
    one_hot = {}
    for name in trials[0].candidate.config:
        values, codes = np.unique([repr(each.candidate.config.get(name)) for each in trials], return_inverse=True)
        if len(values) > 1:
            one_hot[name] = np.eye(len(values))[codes]
    if not one_hot:
        return {}

    design = np.hstack(list(one_hot.values()))
    design -= design.mean(axis=0)
    log_times = np.log([trial.outcome.median_ns for trial in trials])
    penalty = _RIDGE * np.eye(design.shape[1])
    weights = np.linalg.solve(design.T @ design + penalty, design.T @ (log_times - log_times.mean()))

    # A parameter's part is the variance of what its own weights add to the trials.
    variances = {}
    start = 0
    for name, columns in one_hot.items():
        end = start + columns.shape[1]
        variances[name] = float(np.var(columns @ weights[start:end]))
        start = end

    total = sum(variances.values()) or 1
    return {name: variances[name] / total for name in sorted(variances, key=lambda name: -variances[name])}


def local_sizes(tuning: Tuning, read_launches: LaunchReader) -> tuple[str, dict[tuple[int, int], float]]:
    """Return the leading route's costliest stage, and that stage's best time at each local size.

    A local size is given as its work-items on axis 0, and the product of those on the other axes.
    """
    trials = leading_trials(tuning)
    if not trials:
        return "", {}
    stages = stage_times(fastest(trials))
    stage = max(stages, key=stages.__getitem__, default="")
    launches = read_launches([trial.id for trial in trials])

    best_ns: dict[tuple[int, int], float] = {}
    for trial in trials:
        size = next((launch.local_size for launch in launches[trial.id] if launch.stage == stage), None)
        if size:
            cell = size[0], math.prod(size[1:])
            time_ns = trial.outcome.stages_ns.get(stage, trial.outcome.median_ns)
            best_ns[cell] = min(time_ns, best_ns.get(cell, math.inf))
    return stage, {cell: time_ns for cell, time_ns in best_ns.items() if time_ns > 0}
