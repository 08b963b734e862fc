"""A report's tables as plain rows, for its CSV files and its DataFrames."""

import json
from collections.abc import Sequence
from typing import Any

from tuner.core import Trial
from tuner.core.trial import RESULT_COLUMNS
from tuner.report.metrics import cross_device_times, share_of, speed_up_interval
from tuner.store.records import Tuning

Rows = tuple[Sequence[str], list[tuple[Any, ...]]]

_SUMMARY_COLUMNS = (
    *("device", "driver", "cache", "problem", "state", "kernel", "config", "median_ns", "low_ns", "high_ns"),
    *("default_ns", "speed_up", "speed_up_low", "speed_up_high", "share", "ceiling", "error", "check"),
    *("nodes", "flops", "bytes", "trials", "failures"),
)


def summary_rows(tunings: Sequence[Tuning]) -> Rows:
    rows = [(number, *map(_summary(tuning).get, _SUMMARY_COLUMNS)) for number, tuning in enumerate(tunings, 1)]
    return ["number", *_SUMMARY_COLUMNS], rows


def trial_rows(tunings: Sequence[Tuning]) -> Rows:
    """Return a row for each config. `number` is its problem's in the summary, and `config` is JSON."""
    rows = [
        (number, *about, trial.id, trial.candidate.kernel, json.dumps(trial.candidate.config), *result_of(trial))
        for number, tuning in enumerate(tunings, 1)
        for about in [(tuning.run.device, tuning.run.cache, tuning.label)]
        for trial in tuning.verdicts
    ]
    return ["number", "device", "cache", "problem", "id", "kernel", "config", *RESULT_COLUMNS[:4]], rows


def portability_rows(tunings: Sequence[Tuning]) -> Rows:
    rows = [
        (each.target.label, each.target.run.cache, each.target.run.device, each.origin.run.device, *each[2:])
        for each in cross_device_times(tunings)
    ]
    return ["problem", "cache", "device", "winner_of", "status", "ratio"], rows


def result_of(trial: Trial) -> tuple[Any, ...]:
    outcome = trial.outcome
    return outcome.status, outcome.median_ns if outcome.ok else None, outcome.error, outcome.evidence.get("message", "")


def _summary(tuning: Tuning) -> dict[str, Any]:
    run, entry = tuning.run, tuning.entry
    row = {
        **{"device": run.device, "driver": run.driver, "cache": run.cache, "problem": tuning.label},
        "state": "unfinished" if not tuning.finished else "confirmed" if entry else "nothing works",
        **{"nodes": len(tuning.details["nodes"]), "flops": tuning.details["flops"], "bytes": tuning.details["bytes"]},
        **{"trials": tuning.search_count, "failures": len(tuning.failures), "check": tuning.details["check"]},
    }
    if entry:
        row |= {name: entry[name] for name in ("kernel", "median_ns", "default_ns", "error")}
        row["config"], (row["low_ns"], row["high_ns"]) = json.dumps(entry["config"]), entry["interval_ns"]
        row["speed_up"] = entry["default_ns"] and entry["default_ns"] / entry["median_ns"]
        row |= zip(("speed_up_low", "speed_up_high"), speed_up_interval(tuning) or (), strict=False)
        row |= zip(("share", "ceiling"), share_of(tuning) or (), strict=False)
    return row
