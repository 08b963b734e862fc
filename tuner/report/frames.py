"""Trials as DataFrames."""

import math
from collections.abc import Sequence

import pandas as pd

from tuner.core.objective import front
from tuner.core.trial import RESULT_COLUMNS
from tuner.errors import InputError
from tuner.report.metrics import cross_device_times, own_trials
from tuner.report.rows import Rows, portability_rows, result_of, summary_rows, trial_rows
from tuner.store.records import Tuning

# The summary's columns that hold None where there is no winner, which must become NaN.
_NUMERIC_COLUMNS = (
    "median_ns",
    "low_ns",
    "high_ns",
    "default_ns",
    "speed_up",
    "speed_up_low",
    "speed_up_high",
    "share",
    "error",
)


def configs_frame(tuning: Tuning) -> pd.DataFrame:
    """Return a row for each config, in the order they were met.

    The columns are its parameters, its result and its measurements. A parameter that is named like a column of the
    result gets an underscore. A range has a row for each size that a config ran at, which its first columns give.
    """
    trials = tuning.verdicts
    rows = [{**trial.sizes, **trial.candidate.config} for trial in trials]
    configs = pd.DataFrame(rows)
    for name in map(str, configs.select_dtypes(float)):
        if {int, float} <= {type(row.get(name)) for row in rows}:  # A float column would show 1 as 1.0.
            configs[name] = pd.Series([row.get(name) for row in rows], dtype=object)

    results = [(*result_of(trial), tuning.details["check"], trial.candidate.kernel, trial.id) for trial in trials]
    frame = pd.DataFrame(results, columns=list(RESULT_COLUMNS)).astype({"median_ns": float, "error": float})
    measured = pd.DataFrame([trial.outcome.measurements for trial in trials]).drop(columns="drift", errors="ignore")
    return pd.concat([configs.rename(columns={name: f"{name}_" for name in RESULT_COLUMNS}), frame, measured], axis=1)


def front_frame(tuning: Tuning) -> pd.DataFrame:
    """Return the configs that no other beats, with each objective's confirmed value where there is one."""
    objectives = tuning.run.objectives
    trials = tuning.verdicts
    if any(trial.sizes for trial in trials):
        raise InputError("a range of sizes has no front; `pieces` has its winners")
    places = front([trial.outcome for trial in trials], objectives)
    frame = configs_frame(tuning).iloc[places].copy()

    outcomes = {trial.candidate: trial.outcome for trial in own_trials(tuning) if trial.phase == "confirm"}
    confirmed = [outcomes.get(trials[place].candidate) for place in places]
    for objective in objectives:
        name = "median_ns" if objective.name == "time" else objective.name
        frame[f"confirmed_{name}"] = [objective.value(outcome) if outcome else math.nan for outcome in confirmed]
    return frame


def summary_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    frame = _frame(summary_rows(tunings)).set_index("number")
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in _NUMERIC_COLUMNS})


def trials_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    return _frame(trial_rows(tunings)).astype({"median_ns": float, "error": float})


def portability_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    return _frame(portability_rows(cross_device_times(tunings))).astype({"ratio": float})


def _frame(table: Rows) -> pd.DataFrame:
    return pd.DataFrame(table.rows, columns=list(table.columns))
