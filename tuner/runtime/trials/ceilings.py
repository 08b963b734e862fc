"""A device's highest rates of arithmetic and of memory traffic, which are remembered between runs.

Other work on the machine can only lower a measurement. So the best one is kept, and later runs measure again: soon at
first, and then ever more rarely for as long as an idle machine does no better.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from tuner.core import Ceilings
from tuner.core.device import machine_of
from tuner.runtime.machine.measurement_cache import KEPT_S, keep, recall
from tuner.runtime.trials.supervisor import Supervisor
from tuner.support.host import is_host_busy

# A measurement is trusted for so long at first, and so many times longer after each that bears it out.
_FIRST_TRUST_S = 600.0
_TRUST_GROWTH = 8
# A figure that is better by this factor shows that the earlier ones were disturbed.
_CLEARLY_BETTER = 1.1

Figures = Mapping[str, float]
"""Measurements by name. Each is a rate, but for `launch_ns`."""


class _Remembered(NamedTuple):
    """The best figures so far. `since` and `checked` are the `time.time` of the first measurement and of the last."""

    best: Figures
    since: float
    checked: float
    trust_s: float


class DeviceCeilings:
    """The parent's side of `worker/ceilings.py`. Each method returns None where the device fails at measuring."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._device = supervisor.device
        self._known: dict[object, Figures | None] = {}

    def measure(self) -> Ceilings | None:
        """Measure the ceilings, whatever is remembered."""
        return cast(Ceilings | None, self._supervisor.ask("ceilings"))

    def known(self, stored: Ceilings | None = None) -> Ceilings | None:
        """Return the best ceilings that any folder's run has measured lately, or that a folder has `stored`."""

        def measure() -> Figures | None:
            measured = self.measure()
            return vars(measured) if measured else None

        figures = self._best_known(self._key("best ceilings"), measure)
        if figures is None:
            return stored
        return Ceilings(**(_best_of(figures, vars(stored)) if stored else figures))

    def known_peak(self, feature: str, operand: str) -> float | None:
        """Return the best rate of a feature's arithmetic that any folder's run has measured lately."""

        def measure() -> Figures | None:
            rate = self._supervisor.ask("peak", feature, operand)
            return {"flops_per_ns": rate} if rate else None

        figures = self._best_known(self._key("best peak", feature, operand), measure)
        return figures["flops_per_ns"] if figures else None

    def _best_known(self, key: object, measure: Callable[[], Figures | None]) -> Figures | None:
        """Return the remembered figures, after measuring again where that is due. One run sees them unchanged."""
        if key in self._known:
            return self._known[key]

        now = time.time()
        recalled = recall(self._device, key)
        known = _Remembered(*recalled) if recalled else None
        if known and not 0 <= now - known.since < KEPT_S:
            known = None

        is_due = known is None or now - known.checked >= known.trust_s
        if is_due and (measured := measure()):
            known = _updated(known, measured, now)
            keep(self._device, key, known)

        self._known[key] = known.best if known else None
        return self._known[key]

    def _key(self, *names: str) -> tuple[str, ...]:
        return *names, self._supervisor.clock.timer, machine_of(self._device)


def _updated(known: _Remembered | None, measured: Figures, now: float) -> _Remembered:
    if known is None:
        return _Remembered(measured, now, now, _FIRST_TRUST_S)

    best = _best_of(known.best, measured)
    gains = [max(best[name] / old, old / best[name]) for name, old in known.best.items() if old]
    if max(gains) >= _CLEARLY_BETTER:
        trust_s = _FIRST_TRUST_S
    elif is_host_busy():  # Then it may have been disturbed as much as the others.
        trust_s = known.trust_s
    else:
        trust_s = _TRUST_GROWTH * known.trust_s
    return _Remembered(best, known.since, now, trust_s)


def _best_of(ones: Figures, others: Figures) -> Figures:
    best = {name: max(value, others[name]) for name, value in ones.items()}
    if "launch_ns" in best:  # It is 0 where it was not measured.
        best["launch_ns"] = min(filter(None, (ones["launch_ns"], others["launch_ns"])), default=0.0)
    return best
