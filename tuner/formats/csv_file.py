"""Trials as CSV."""

import json
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.core import Trial
from tuner.store.records import Tuning
from tuner.support.spreadsheet import csv_lines

COLUMNS = (
    *("id", "device", "driver", "op", "problem", "kernel", "config", "phase", "status", "median_ns"),
    *("samples", "error", "cache", "check", "evidence", "range"),
)


def trials_csv(trials: Iterable[tuple[Tuning, Trial]]) -> Iterator[str]:
    """Yield the heading, and then a line for each trial, which comes after the tuning that measured it."""
    yield from csv_lines([COLUMNS])
    rows = (_row(tuning, trial) for tuning, trial in trials)
    yield from csv_lines(map(operator.itemgetter(*COLUMNS), rows))


def _row(tuning: Tuning, trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    return {
        "id": trial.id,
        "device": tuning.run.device,
        "driver": tuning.run.driver,
        "op": tuning.problem["op"],
        "problem": json.dumps({**tuning.problem, **trial.sizes}),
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
        "range": json.dumps(tuning.ranges) if tuning.is_ranged else None,
    }
