"""Trials as CSV."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from tuner.store.records import Tuning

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
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *(map(_as_text, row) for row in sorted(rows, key=lambda row: row[0]))])
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if is_formula else cell
