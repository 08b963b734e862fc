"""Trials as DataFrames."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tuner.core import Trial
from tuner.core.objective import front
from tuner.core.trial import RESULT_COLUMNS
from tuner.report.metrics import cross_device_times, share_of, speed_up_interval
from tuner.store.records import Tuning

_SUMMARY_COLUMNS = (
    *("device", "driver", "cache", "problem", "state", "kernel", "config", "median_ns", "low_ns", "high_ns"),
    *("default_ns", "speed_up", "speed_up_low", "speed_up_high", "share", "ceiling", "error", "check"),
    *("nodes", "flops", "bytes", "trials", "failures"),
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
    results = [(*_result(trial), tuning.details["check"], trial.candidate.kernel, trial.id) for trial in trials]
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
    rows = [_summary(tuning) for tuning in tunings]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="number"), list(_SUMMARY_COLUMNS))


def trials_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    """Return a row for each config. `number` is its problem's in the summary, and `config` is JSON."""
    rows = [
        (number, *about, trial.id, trial.candidate.kernel, json.dumps(trial.candidate.config), *_result(trial))
        for number, tuning in enumerate(tunings, 1)
        for about in [(tuning.run.device, tuning.run.cache, tuning.label)]
        for trial in tuning.verdicts
    ]
    columns = ["number", "device", "cache", "problem", "id", "kernel", "config", *RESULT_COLUMNS[:4]]
    return pd.DataFrame(rows, columns=columns).astype({"median_ns": float, "error": float})


def portability_frame(tunings: Sequence[Tuning]) -> pd.DataFrame:
    rows = [
        (each.target.label, each.target.run.cache, each.target.run.device, each.origin.run.device, *each[2:])
        for each in cross_device_times(tunings)
    ]
    columns = ["problem", "cache", "device", "winner_of", "status", "ratio"]
    return pd.DataFrame(rows, columns=columns).astype({"ratio": float})


def _result(trial: Trial) -> tuple[Any, ...]:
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
