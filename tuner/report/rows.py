"""A report's tables as plain rows, for its CSV files and its DataFrames."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tuner.core import Entry, Trial
from tuner.core.trial import RESULT_COLUMNS
from tuner.report.metrics import CrossDeviceTime, is_only_measured, share_of, speed_up_interval
from tuner.report.range_summary import range_speed_up
from tuner.store.records import Tuning

SUMMARY_COLUMNS = (
    "number",
    *("device", "driver", "cache", "problem", "state", "kernel", "config", "median_ns", "low_ns", "high_ns"),
    *("default_ns", "speed_up", "speed_up_low", "speed_up_high", "share", "ceiling", "error", "check"),
    *("nodes", "flops", "bytes", "trials", "failures", "only_measured"),
)
TRIAL_COLUMNS = ("number", "device", "cache", "problem", "id", "kernel", "config", *RESULT_COLUMNS[:4], "sizes")


class Rows(NamedTuple):
    """A table: its columns' names, and a tuple of values for each row."""

    columns: Sequence[str]
    rows: list[tuple[Any, ...]]


def summary_rows(tunings: Sequence[Tuning]) -> Rows:
    """Return a numbered row for each tuning. What it lacks, as without a winner, is None."""
    rows = [tuple(summary_of(number, tuning).values()) for number, tuning in enumerate(tunings, 1)]
    return Rows(SUMMARY_COLUMNS, rows)


def summary_of(number: int, tuning: Tuning) -> dict[str, Any]:
    """Return a tuning's row of the summary, by column."""
    return dict.fromkeys(SUMMARY_COLUMNS) | {"number": number} | _summary(tuning)


def trial_rows(tunings: Sequence[Tuning]) -> Rows:
    """Return a row for each config. `number` is its problem's in the summary. `config` and `sizes` are JSON."""
    rows = [row for number, tuning in enumerate(tunings, 1) for row in trial_rows_of(number, tuning)]
    return Rows(TRIAL_COLUMNS, rows)


def trial_rows_of(number: int, tuning: Tuning) -> list[tuple[Any, ...]]:
    """Return one tuning's rows under TRIAL_COLUMNS."""
    problem = number, tuning.run.device, tuning.run.cache, tuning.label
    rows = []
    for trial in tuning.verdicts:
        config = json.dumps(trial.candidate.config)
        sizes = json.dumps(trial.sizes) if trial.sizes else ""
        rows.append((*problem, trial.id, trial.candidate.kernel, config, *result_of(trial), sizes))
    return rows


def portability_rows(times: Iterable[CrossDeviceTime]) -> Rows:
    """Return a row for each problem, device and other device whose winner it might run."""
    rows = [
        (target.label, target.run.cache, target.run.device, origin.run.device, status, ratio)
        for target, origin, status, ratio in times
    ]
    return Rows(["problem", "cache", "device", "winner_of", "status", "ratio"], rows)


def result_of(trial: Trial) -> tuple[Any, ...]:
    """Return a trial's values for the first four of RESULT_COLUMNS."""
    outcome = trial.outcome
    return outcome.status, outcome.median_ns if outcome.ok else None, outcome.error, outcome.evidence.get("message", "")


def _summary(tuning: Tuning) -> dict[str, Any]:
    run = tuning.run
    row = {
        "device": run.device,
        "driver": run.driver,
        "cache": run.cache,
        "problem": tuning.label,
        "state": _state(tuning),
        "check": tuning.details["check"],
        "nodes": len(tuning.details["nodes"]),
        "flops": tuning.details["flops"],
        "bytes": tuning.details["bytes"],
        "trials": tuning.search_count,
        "failures": len(tuning.failures),
        "only_measured": is_only_measured(tuning),
    }
    entry = tuning.entry
    if not entry:
        return row
    if tuning.is_ranged:
        return row | _ranged_summary(entry)

    row |= {name: entry[name] for name in ("kernel", "median_ns", "default_ns", "error")}
    row["config"] = json.dumps(entry["config"])
    row["low_ns"], row["high_ns"] = entry["interval_ns"]
    row["speed_up"] = entry["default_ns"] and entry["default_ns"] / entry["median_ns"]
    if ends := speed_up_interval(tuning):
        row["speed_up_low"], row["speed_up_high"] = ends
    if share := share_of(tuning):
        row["share"], row["ceiling"] = share
    return row


def _ranged_summary(entry: Entry) -> dict[str, Any]:
    """Return a ranged entry's columns. It has no one time, and its `config` lists its pieces."""
    pieces = entry["pieces"]
    return {
        "kernel": ", ".join(dict.fromkeys(piece["kernel"] for piece in pieces)),
        "config": json.dumps([{name: piece[name] for name in ("bounds", "kernel", "config")} for piece in pieces]),
        "speed_up": range_speed_up(entry),
        "error": max(piece["error"] for piece in pieces),
    }


def _state(tuning: Tuning) -> str:
    if not tuning.finished:
        return "unfinished"
    return "confirmed" if tuning.entry else "nothing works"
