"""Trials as a T4 file, the Autotuning Association's JSON format for results."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.core import Outcome, Trial
from tuner.store.records import Tuning
from tuner.version import __version__

# T4's word for each of a trial's statuses.
_INVALIDITY = {
    "ok": "correct",
    "build_failed": "compile",
    "launch_failed": "runtime",
    "crashed": "runtime",
    "wrong": "correctness",
    "out_of_bounds": "correctness",
    "timeout": "timeout",
}


def trials_t4(tunings: Iterable[Tuning]) -> Iterator[str]:
    """Yield a file in pieces, with a result for each config, or in a range for each config and size.

    T4 has one flat list, so each result also names its device and problem.
    """
    metadata = {"timeunit": "milliseconds", "environment": {"requirements": [f"opencl-tuner=={__version__}"]}}
    without_results = json.dumps({"schema_version": "1.0.0", "metadata": metadata, "results": []}, indent=1)
    before, _, after = without_results.rpartition("[]")

    yield f"{before}["
    separator = ""
    for tuning in tunings:
        for trial in tuning.loaded().timed_verdicts:
            lines = "\n" + json.dumps(_result(tuning, trial), indent=1)
            yield separator + lines.replace("\n", "\n  ")  # A result lies two levels deep.
            separator = ","
    closing = "\n ]" if separator else "]"
    yield f"{closing}{after}\n"


def _result(tuning: Tuning, trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    activities = ("building", "checking", "references", "starting", "sampling")
    spent_ms = {activity: 1e3 * outcome.spent_s.get(activity, 0) for activity in activities}
    objectives = [objective.name for objective in tuning.run.objectives]
    return {
        "timestamp": tuning.run.started,
        "configuration": dict(trial.candidate.config),
        "times": {
            # The schema has the first name, and Kernel Tuner reads the second.
            "compilation_time": spent_ms["building"],
            "compilation": spent_ms["building"],
            "validation": spent_ms["checking"] + spent_ms["references"],
            "framework": spent_ms["starting"],
            "search_algorithm": spent_ms["sampling"],
            "runtimes": [sample / 1e6 for sample in outcome.samples_ns],
        },
        "invalidity": _INVALIDITY[outcome.status],
        "correctness": int(outcome.ok),
        "objectives": objectives,
        "measurements": _measurements(outcome, objectives),
        # The keys from here on are not in T4's schema.
        "device": tuning.run.device,
        "problem": {**tuning.problem, **trial.sizes},
        **({"range": tuning.ranges} if tuning.is_ranged else {}),
        "kernel": trial.candidate.kernel,
        "status": outcome.status,
        "cache": tuning.run.cache,
        "check": tuning.details["check"],
    }


def _measurements(outcome: Outcome, objectives: list[str]) -> list[dict[str, Any]]:
    """Return the time, then the other objectives, then whatever else was measured."""
    # The Autotuning Association's reader knows only Kernel Tuner's words for a failure.
    failure = "CompilationFailedConfig" if outcome.status == "build_failed" else "RuntimeFailedConfig"

    values = {name: value for name, value in outcome.measurements.items() if math.isfinite(value)}
    if outcome.ok and "error" in objectives:
        values["error"] = outcome.error or 0

    names = [name for name in dict.fromkeys([*objectives, *values]) if name != "time"]
    return [
        {"name": "time", "value": outcome.median_ns / 1e6 if outcome.ok else failure, "unit": "ms"},
        *({"name": name, "value": values.get(name, failure), "unit": ""} for name in names),
    ]
