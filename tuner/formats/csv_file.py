"""Trials as CSV."""

import json
from collections.abc import Iterable

from tuner.store.records import Tuning
from tuner.support.spreadsheet import csv_text

COLUMNS = (
    *("id", "device", "driver", "op", "problem", "kernel", "config", "phase", "status", "median_ns"),
    *("samples", "error", "cache", "check", "evidence"),
)


def trials_csv(tunings: Iterable[Tuning]) -> str:
    rows = [
        (
            *(trial.id, tuning.run.device, tuning.run.driver, tuning.problem["op"], json.dumps(tuning.problem)),
            *(trial.candidate.kernel, json.dumps(trial.candidate.config), trial.phase, trial.outcome.status),
            *(trial.outcome.median_ns if trial.outcome.ok else None, len(trial.outcome.samples_ns)),
            *(trial.outcome.error, tuning.run.cache, tuning.details["check"], trial.outcome.evidence.get("message")),
        )
        for tuning in tunings
        for trial in tuning.trials
    ]
    return csv_text(COLUMNS, sorted(rows, key=lambda row: row[0]))
