"""Observers take further readings of each config that passes, such as its energy."""

import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from tuner.core import Device
from tuner.errors import DeviceError, InputError
from tuner.runtime.machine.energy import Counter, NoCounter, find_counter
from tuner.support.units import parse_seconds

__all__ = ["Energy", "Observer"]

# A device's power takes this part of the time to settle. NVML's counter moves ten times a second.
_SETTLING, _POLL_S, _LEAST_S = 0.3, 0.004, 0.5


class Observer(Protocol):
    """An observer is any object with these two members. It runs in the caller's process.

    It may also have `unavailable(device)`, which returns why it cannot observe that device, or None.
    """

    @property
    def names(self) -> Sequence[str]:
        """These name its readings. A stored trial that lacks one is measured again."""

    def observe(self, device: Device, repeat: Callable[[float], tuple[int, float]]) -> Mapping[str, float]:
        """Return its readings of one config. `repeat(seconds)` launches that back to back for at least so long, and
        returns the count of launches and the seconds that they took.
        """


class Energy:
    """It gives `energy_j`, the joules that the whole device uses for one launch, and `power_w`.

    Each config is launched for `seconds`, since counters are far slower than kernels.
    """

    names: Sequence[str] = ("energy_j", "power_w")

    def __init__(self, seconds: float | str = 1.0) -> None:
        self._seconds, self._counters = parse_seconds(seconds), dict[Device, Counter]()
        if self._seconds < _LEAST_S:
            raise InputError(f"Energy: give at least {_LEAST_S} seconds, since a counter may move only every 0.1 s")

    def unavailable(self, device: Device) -> str | None:
        try:
            self._counters[device] = find_counter(device)
        except NoCounter as error:
            return f"no energy counter can be read for {device}: {error}"
        return None

    def observe(self, device: Device, repeat: Callable[[float], tuple[int, float]]) -> dict[str, float]:
        counter, is_done = self._counters.get(device) or find_counter(device), threading.Event()

        def watch() -> list[tuple[float, float]]:
            readings = []
            while not is_done.wait(_POLL_S):
                joules = counter()
                readings.append((time.perf_counter(), joules))
            return readings

        with ThreadPoolExecutor(1) as thread:
            watching, start = thread.submit(watch), time.perf_counter()
            try:
                count, seconds = repeat(self._seconds)
            finally:
                is_done.set()
        watts = steady_power([(at - start, joules) for at, joules in watching.result()], seconds)
        if watts is None:
            raise DeviceError(f"the energy counter of {device} did not move; give Energy more seconds")
        return {"energy_j": watts * seconds / count, "power_w": watts}


def steady_power(readings: Sequence[tuple[float, float]], seconds: float) -> float | None:
    """Return the watts between the first and the last moment at which a counter was seen to move, once it had
    settled.
    """
    moves = [now for before, now in itertools.pairwise(readings) if now[1] != before[1]]
    moves = [(at, joules) for at, joules in moves if _SETTLING * seconds <= at <= seconds]
    return (moves[-1][1] - moves[0][1]) / (moves[-1][0] - moves[0][0]) if len(moves) > 1 else None
