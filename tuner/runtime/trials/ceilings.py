"""A device's highest rates of arithmetic and of memory traffic, measured once and then remembered."""

from typing import cast

from tuner.core import Ceilings
from tuner.core.device import machine_of
from tuner.runtime.machine.measurement_cache import keep, recall
from tuner.runtime.trials.supervisor import Supervisor


class DeviceCeilings:
    """The parent's side of `worker/ceilings.py`. Each method returns None where the device fails at measuring."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._device = supervisor.device
        self._peaks: dict[object, float | None] = {}

    def measure(self) -> Ceilings | None:
        """Measure the ceilings, whatever is remembered."""
        return cast(Ceilings | None, self._supervisor.ask("ceilings"))

    def known(self) -> Ceilings | None:
        """Return the ceilings that any folder's run has measured lately, or else measure them."""
        key = self._key("ceilings")
        if recalled := recall(self._device, key):
            return Ceilings(**recalled)

        if measured := self.measure():
            keep(self._device, key, vars(measured))
        return measured

    def known_peak(self, feature: str, operand: str) -> float | None:
        """Return the rate of a feature's arithmetic that any folder's run has measured lately, or else measure it."""
        key = self._key("peak", feature, operand)
        if key not in self._peaks:
            self._peaks[key] = recall(self._device, key)
            if not self._peaks[key] and (measured := self._supervisor.ask("peak", feature, operand)):
                keep(self._device, key, measured)
                self._peaks[key] = measured
        return self._peaks[key]

    def _key(self, *names: str) -> tuple[str, ...]:
        return *names, self._supervisor.clock.timer, machine_of(self._device)
