"""Observers, which take further readings of each config that passes, such as its energy."""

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

Repeat = Callable[[float], tuple[int, float]]
"""Launches a config back to back for at least so many seconds. Returns the count of launches and their seconds."""

# The share of the launches' time in which a device's power is still settling.
_SETTLING_SHARE = 0.3
# NVML's counter moves ten times a second. It is polled far more often, to see when, and must move several times.
_POLL_S = 0.004
_LEAST_S = 0.5


class Observer(Protocol):
    """Any object with `names` and `observe`. It need not inherit from this class, and runs in the caller's process.

    It may also have `unavailable(device)`, which returns why it cannot observe that device, or None.

    Example:
        class HostLoad:
            names = ("load",)

            def observe(self, device, repeat):
                repeat(0.05)
                return {"load": os.getloadavg()[0]}

        tuner.tune("demo", observers=[HostLoad()])
    """

    @property
    def names(self) -> Sequence[str]:
        """The names of its readings. A stored trial that lacks one is measured again."""

    def observe(self, device: Device, repeat: Repeat) -> Mapping[str, float]:
        """Return the readings of one config, by name.

        Args:
            device: The device that the config runs on.
            repeat: `repeat(seconds)` launches the config back to back for at least so long, and returns the count of
                launches and the seconds that they took.
        """


class Energy:
    """An observer of `energy_j`, the joules that the whole device uses for one launch, and of `power_w`, its watts.

    It reads NVML on an NVIDIA GPU, and Linux's powercap on an x86 CPU or Intel's integrated GPU.

    Args:
        seconds: How long each config is launched for, since counters are far slower than kernels. At least 0.5.

    Example:
        tuner.tune("demo", observers=[tuner.observers.Energy()], objective="energy_j")
    """

    names: Sequence[str] = ("energy_j", "power_w")

    def __init__(self, seconds: float | str = 1.0) -> None:
        self._seconds = parse_seconds(seconds)
        if self._seconds < _LEAST_S:
            raise InputError(f"Energy: give at least {_LEAST_S} seconds, since a counter may move only every 0.1 s")
        self._counters: dict[Device, Counter] = {}

    def unavailable(self, device: Device) -> str | None:
        """Return why no energy counter can be read for `device`, or None where one can."""
        try:
            self._counters[device] = find_counter(device)
        except NoCounter as error:
            return f"no energy counter can be read for {device}: {error}"
        return None

    def observe(self, device: Device, repeat: Repeat) -> dict[str, float]:
        """Return `energy_j` and `power_w` of the config that `repeat` launches on `device`.

        Raises:
            DeviceError: The counter did not move while the config ran.
        """
        counter = self._counters.get(device) or find_counter(device)

        is_done = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            polling = thread.submit(_poll, counter, is_done)
            start = time.perf_counter()
            try:
                launches, seconds = repeat(self._seconds)
            finally:
                is_done.set()

        readings = [(moment - start, joules) for moment, joules in polling.result()]
        watts = steady_power(readings, seconds)
        if watts is None:
            raise DeviceError(f"the energy counter of {device} did not move; give Energy more seconds")
        return {"energy_j": watts * seconds / launches, "power_w": watts}


def _poll(counter: Counter, is_done: threading.Event) -> list[tuple[float, float]]:
    """Read a counter until the event is set. Return each reading's time and joules."""
    readings = []
    while not is_done.wait(_POLL_S):
        joules = counter()
        readings.append((time.perf_counter(), joules))
    return readings


def steady_power(readings: Sequence[tuple[float, float]], seconds: float) -> float | None:
    """Return the watts between a counter's first and last move, once the power had settled; or None without two.

    Each of the `readings` is a time and the counter's joules. The launches ran from time 0 until `seconds`.
    """
    moves = [
        (moment, joules)
        for (_, joules_before), (moment, joules) in itertools.pairwise(readings)
        if joules != joules_before and _SETTLING_SHARE * seconds <= moment <= seconds
    ]
    if len(moves) < 2:
        return None

    first_s, first_joules = moves[0]
    last_s, last_joules = moves[-1]
    return (last_joules - first_joules) / (last_s - first_s)
