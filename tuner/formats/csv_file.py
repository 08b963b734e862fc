"""Trials as CSV."""

import json
from collections.abc import Iterable
from typing import Any

from tuner.core import Trial
from tuner.store.records import Tuning
from tuner.support.spreadsheet import csv_text

COLUMNS = (
    *("id", "device", "driver", "op", "problem", "kernel", "config", "phase", "status", "median_ns"),
    *("samples", "error", "cache", "check", "evidence"),
)


def trials_csv(tunings: Iterable[Tuning]) -> str:
    """Return a row for each trial, in the order of their ids."""
    rows = [_row(tuning, trial) for tuning in tunings for trial in tuning.trials]
    rows.sort(key=lambda row: row["id"])
    return csv_text(COLUMNS, [tuple(row[column] for column in COLUMNS) for row in rows])


def _row(tuning: Tuning, trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    return {
        "id": trial.id,
        "device": tuning.run.device,
        "driver": tuning.run.driver,
        "op": tuning.problem["op"],
        "problem": json.dumps(tuning.problem),
        "kernel": trial.candidate.kernel,
        "config": json.dumps(trial.candidate.config),
        "phase": trial.phase,
        "status": outcome.status,
        "median_ns": outcome.median_ns if outcome.ok else None,
        "samples": len(outcome.samples_ns),
        "error": outcome.error,
        "cache": tuning.run.cache,
        "check": tuning.details["check"],
        "evidence": outcome.evidence.get("message"),
    }
