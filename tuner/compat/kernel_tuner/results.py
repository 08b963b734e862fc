"""Trials as Kernel Tuner returns them: a flat dict for each config, with times in milliseconds."""

import datetime
import functools
import statistics
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tuner.compat.kernel_tuner.agreement import Agreement
from tuner.compat.kernel_tuner.expressions import evaluate
from tuner.core import Device, Outcome, Trial, describe_config
from tuner.core.objective import Objective, front
from tuner.core.space import config_key
from tuner.core.trial import RESULT_COLUMNS
from tuner.errors import InputError
from tuner.store.records import Tuning
from tuner.support.plurals import counted

NS_PER_MS = 1e6
_MS_PER_S = 1e3
# Kernel Tuner's phases, as in `compile_time`, and our word for each.
_ACTIVITY_BY_PHASE = {
    "compile": "building",
    "verification": "checking",
    "benchmark": "timing",
    "strategy": "sampling",
    "framework": "starting",
}
# The readings that are stored with a trial although no observer took them.
_OWN_READINGS = ("temperature_c", "drift")


class ResultMaker:
    """The maker of a script's results, which also works out the script's metrics."""

    def __init__(self, names: Sequence[str], metrics: Mapping[str, Any] | None, agreement: Agreement | None) -> None:
        if not isinstance(metrics, Mapping | None):
            raise InputError("metrics: give a dict of functions or strings by name")
        self.names = names
        self.metrics = metrics or {}
        self._agreement = agreement

    def metrics_among(self, goals: Collection[str]) -> dict[str, Callable[[dict[str, Any]], Any]]:
        """Return the metrics that are objectives, as functions of our trials. The search needs no others."""
        return {name: functools.partial(self._metric_of_trial, name) for name in goals if name in self.metrics}

    def config_of(self, trial: Mapping[str, Any]) -> dict[str, Any]:
        """Return a trial's parameters under the script's names, which may be those of our own columns."""
        return {name: trial[f"{name}_" if name in RESULT_COLUMNS else name] for name in self.names}

    def of_tuning(
        self, tuning: Tuning, observed: Collection[str], order: Mapping[str, Sequence[Any]] | None
    ) -> list[dict[str, Any]]:
        """Return a result for each config: as they were met, or in the `order` of the parameters' values.

        `observed` has the readings that this call's observers declare. A stored trial may hold others, and the metrics
        of earlier calls, which are left out.
        """
        results = []
        for trial in tuning.verdicts:
            stored = trial.outcome.measurements
            shown = set(observed)
            if trial.id not in tuning.inherited:
                shown |= stored.keys() - {*_OWN_READINGS, *self.metrics}
            results.append(self._result(trial, {name: stored[name] for name in stored if name in shown}))

        # Kernel Tuner skips a config that does not build or launch, and would stop at any other failure.
        wrong = [trial for trial in tuning.failures if trial.outcome.status not in ("build_failed", "launch_failed")]
        if wrong:
            first = f"{describe_config(wrong[0].candidate.config)}: {wrong[0].outcome.evidence['message']}"
            configs = counted(len(wrong), "config was", "configs were")
            warnings.warn(f"{configs} wrong, crashed or hung. The first was {first}", stacklevel=3)

        if order:
            results.sort(key=lambda result: [list(order[name]).index(result[name]) for name in order])
        return results

    def _metric_of_trial(self, metric: str, trial: Mapping[str, Any]) -> Any:
        config = self.config_of(trial)
        no_readings = (*RESULT_COLUMNS, *config, "problem_size")
        readings = {name: value for name, value in trial.items() if name not in no_readings}
        return self._with_metrics({**config, **readings, "time": trial["median_ns"] / NS_PER_MS})[metric]

    def _result(self, trial: Trial, readings: Mapping[str, float]) -> dict[str, Any]:
        outcome = trial.outcome
        result = dict(trial.candidate.config)
        for phase, activity in _ACTIVITY_BY_PHASE.items():
            result[f"{phase}_time"] = _MS_PER_S * outcome.spent_s.get(activity, 0)
        result["timestamp"] = str(datetime.datetime.now(datetime.UTC))

        if not outcome.ok:
            failure = "CompilationFailedConfig" if outcome.status == "build_failed" else "RuntimeFailedConfig"
            return {**result, "__error__": failure}

        if self._agreement:
            result["agrees_with_first"] = self._agreement.agrees(result)
        times_ms = [sample / NS_PER_MS for sample in outcome.samples_ns]
        return self._with_metrics({**result, **readings, "time": statistics.fmean(times_ms), "times": times_ms})

    def _with_metrics(self, result: dict[str, Any]) -> dict[str, Any]:
        """Add each metric in turn, so that one may read those before it."""
        for name, metric in self.metrics.items():
            try:
                result[name] = evaluate(metric, result)
            except Exception as error:
                raise InputError(f"the metric {name!r} failed: {error!r}") from error
        return result


def environment_of(results: Sequence[dict[str, Any]], device: Device, taken_s: float) -> dict[str, Any]:
    """Return the part of Kernel Tuner's `env` that describes the device, and where the time went."""
    about = {"platform_name": device.platform, "device_name": device.name, "driver_version": device.driver}
    versions = dict(zip(("platform_version", "device_version", "opencl_c_version"), device.versions, strict=False))

    totals_ms = {}
    for phase in _ACTIVITY_BY_PHASE:
        totals_ms[f"total_{phase}_time"] = sum(result[f"{phase}_time"] for result in results)
    overhead_ms = max(0, _MS_PER_S * taken_s - sum(totals_ms.values()))
    return {**about, **versions, **totals_ms, "overhead_time": overhead_ms}


def best_of(results: Sequence[dict[str, Any]], tuning: Tuning, goals: Mapping[str, bool]) -> Any:
    """Return the confirmed winner's result; or under several objectives, the front's. Return None where none won."""
    if tuning.entry is None:
        return None
    if len(goals) > 1:
        return _front_of(results, goals)

    winner = tuning.entry["config"]
    return next(each for each in results if config_key({name: each[name] for name in winner}) == config_key(winner))


def _front_of(results: Sequence[dict[str, Any]], goals: Mapping[str, bool]) -> list[dict[str, Any]]:
    # The prefix makes each goal a plain reading, even one that is named "time" or "error".
    objectives = [Objective(f"own {name}", is_maximised) for name, is_maximised in goals.items()]

    def as_outcome(result: Mapping[str, Any]) -> Outcome:
        return Outcome("ok", (1,), measurements={f"own {name}": result[name] for name in goals})

    passed = [result for result in results if "__error__" not in result and result.get("agrees_with_first", True)]
    return [passed[place] for place in front(list(map(as_outcome, passed)), objectives)]
