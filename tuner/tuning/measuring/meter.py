"""The observers' readings and the user's metrics, which become an outcome's measurements."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.core import Candidate, Device, Outcome, describe_config
from tuner.core.campaign import Campaign
from tuner.core.objective import TIME, Objective
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem
from tuner.core.trial import RESULT_COLUMNS, trial_row
from tuner.errors import DeviceError, InputError, TunerError, unknown
from tuner.observers import Energy
from tuner.runtime.protocol.failures import TrialFailure
from tuner.runtime.trials.trial import Repeat


def observers_of(campaign: Campaign) -> list[Any]:
    """Return a campaign's observers. Energy is among them where a setting asks for it and nothing else gives it."""
    wanted = set(campaign.settings.objective)
    if campaign.settings.observers:
        wanted.update(Energy.names)

    given = set(campaign.metrics)
    for observer in campaign.observers:
        given.update(_names(observer))

    lacks_energy = wanted.intersection(Energy.names) - given
    return [*campaign.observers, Energy()] if lacks_energy else list(campaign.observers)


def require_measurable(campaign: Campaign) -> None:
    """Raise InputError for metrics, observers or objectives that could not work on any device."""
    has_ranges = any(isinstance(problem, RangedProblem) for problem in campaign.problems)
    if has_ranges and campaign.settings.objectives != [Objective()]:
        raise InputError(
            "objective: a range of sizes is tuned for the least time alone; fix or sweep its sizes instead"
        )

    metrics = campaign.metrics
    if not isinstance(metrics, Mapping) or not all(isinstance(n, str) and callable(f) for n, f in metrics.items()):
        raise InputError('metrics: give functions by name, such as {"GBps": lambda t: 8 * n / t["median_ns"]}')
    for observer in campaign.observers:
        if isinstance(observer, type) or not callable(getattr(observer, "observe", None)):
            raise InputError(f"observers: {observer!r:.60} is no object with `observe`, as tuner.observers.Energy() is")

    observed = [name for observer in observers_of(campaign) for name in _names(observer)]
    names = [*metrics, *observed]
    for name in names:
        if name in (*RESULT_COLUMNS, TIME) or names.count(name) > 1:
            raise InputError(f"metrics and observers: the name {name!r} is taken; choose another")

    # An observer that does not list its names may give any.
    are_all_named = all(map(_names, campaign.observers))
    known = [TIME, "error", *dict.fromkeys([*names, *Energy.names])]
    for objective in campaign.settings.objectives:
        if objective.name not in known and are_all_named:
            raise unknown("objective", objective.name, known)


class Meter:
    """A campaign's observers and metrics, applied to the trials of one problem on one device.

    An observer that cannot work on the device is left out with a notice, unless an objective needs it.
    """

    def __init__(self, campaign: Campaign, problem: Problem, device: Device, notify: Callable[[str], None]) -> None:
        self._fields = {name: value for name, value in problem.as_dict().items() if name != "op"}
        self._metrics = campaign.metrics
        self._device = device
        self._iterations = campaign.settings.iterations

        self._observers = []
        for observer in observers_of(campaign):
            reason = observer.unavailable(device) if hasattr(observer, "unavailable") else None
            if not reason:
                self._observers.append(observer)
            elif set(campaign.settings.objective).intersection(_names(observer)):
                raise DeviceError(str(reason))
            else:
                notify(f"{reason}. The trials will have no {' or '.join(_names(observer))}")

    @property
    def has_observers(self) -> bool:
        return bool(self._observers)

    def observe(self, repeat: Repeat) -> dict[str, float]:
        """Return every observer's readings. `repeat` keeps launching the config while one reads."""
        readings: dict[str, float] = {}
        for observer in self._observers:
            what = f"the observer {type(observer).__name__}"
            try:
                found = observer.observe(self._device, repeat)
            except (TrialFailure, TunerError):
                raise
            except Exception as error:
                raise InputError(f"{what} failed: {error!r}") from error
            if not isinstance(found, Mapping) or not found.keys() >= set(_names(observer)):
                raise InputError(f"{what} must return a dict with each of its names, not {found!r:.60}")
            readings |= {str(name): _number(what, value) for name, value in found.items()}
        return readings

    def accepts(self, outcome: Outcome, is_searched: bool) -> bool:
        """Say whether a stored outcome has all that this run would measure."""
        if not outcome.ok:
            return True
        is_observed = all(_names(each) and outcome.measurements.keys() >= set(_names(each)) for each in self._observers)
        is_sampled = not self._iterations or (is_searched and len(outcome.samples_ns) == self._iterations)
        return is_observed and is_sampled

    def with_metrics(self, candidate: Candidate, outcome: Outcome) -> Outcome:
        """Return an outcome with its metrics. Each sees the problem's fields, the trial, and the metrics before it."""
        if not (outcome.ok and self._metrics):
            return outcome

        values = {name: value for name, value in outcome.measurements.items() if name not in self._metrics}
        for name, metric in self._metrics.items():
            if name in candidate.config:
                raise InputError(f"metrics: {name!r} is a parameter; choose another name")
            row = {**self._fields, **trial_row(candidate, dataclasses.replace(outcome, measurements=values))}
            try:
                value = metric(row)
            except Exception as error:
                known = f". A trial has {', '.join(row)}" if isinstance(error, KeyError) else ""
                config = describe_config(candidate.config)
                raise InputError(f"the metric {name!r} failed on {config}: {error!r}{known}") from error
            values[name] = _number(f"the metric {name!r}", value)
        return dataclasses.replace(outcome, measurements=values)


def _names(observer: Any) -> list[str]:
    names = getattr(observer, "names", ())
    return [names] if isinstance(names, str) else list(names)


def _number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_ | None):
        raise InputError(f"{what} gave {value!r:.60}, which is not a number")
    return math.nan if value is None else float(value)
