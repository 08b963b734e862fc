"""Trials as DataFrames."""

import math
from collections.abc import Sequence

import pandas as pd

from tuner.core.objective import front
from tuner.core.trial import RESULT_COLUMNS
from tuner.report.rows import Rows, portability_rows, result_of, summary_rows, trial_rows
from tuner.store.records import Tuning

_NUMBERS = (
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
    """Return a row for each config, in the order they were met. A parameter named like another column gets an
    underscore.
    """
    trials = tuning.verdicts
    rows = [dict(trial.candidate.config) for trial in trials]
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
    objectives, trials = tuning.run.objectives, tuning.verdicts
    places = front([trial.outcome for trial in trials], objectives)
    own = {t.candidate: t.outcome for t in tuning.trials if t.phase == "confirm" and t.id not in tuning.inherited}
    frame, confirmed = configs_frame(tuning).iloc[places].copy(), [own.get(trials[at].candidate) for at in places]
    for objective in objectives:
        name = "median_ns" if objective.name == "time" else objective.name
        frame[f"confirmed_{name}"] = [objective.value(outcome) if outcome else math.nan for outcome in confirmed]
    return frame


def summary_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    frame = _frame(summary_rows(tunings)).set_index("number")
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in _NUMBERS})


def trials_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    return _frame(trial_rows(tunings)).astype({"median_ns": float, "error": float})


def portability_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    return _frame(portability_rows(tunings)).astype({"ratio": float})


def _frame(table: Rows) -> pd.DataFrame:
    return pd.DataFrame(table[1], columns=list(table[0]))
