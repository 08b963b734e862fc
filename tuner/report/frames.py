"""Trials as DataFrames."""

import pandas as pd

from tuner.store.records import Tuning

_COLUMNS = ("status", "median_ns", "error", "evidence", "check", "kernel", "id")


def configs_frame(tuning: Tuning, *, parameters: bool = True) -> pd.DataFrame:
    """A row for each config, in the order they were met. A parameter named like another column gets an underscore."""
    trials = tuning.verdicts
    configs = pd.DataFrame([dict(trial.candidate.config) if parameters else {} for trial in trials])
    results = [
        (
            *(trial.outcome.status, trial.outcome.median_ns if trial.outcome.ok else None, trial.outcome.error),
            *(trial.outcome.evidence.get("message", ""), tuning.details["check"], trial.candidate.kernel, trial.id),
        )
        for trial in trials
    ]
    frame = pd.DataFrame(results, columns=list(_COLUMNS)).astype({"median_ns": float, "error": float})
    return pd.concat([configs.rename(columns={name: f"{name}_" for name in _COLUMNS}), frame], axis=1)
