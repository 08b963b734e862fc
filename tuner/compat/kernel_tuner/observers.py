"""Kernel Tuner's observers, as ours."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.errors import InputError
from tuner.observers import Energy
from tuner.runtime.machine.energy import nvml_celsius
from tuner.tuning.measuring.meter import observers_of

_OBSERVABLES = ("nvml_energy", "nvml_power", "temperature")
_TURNS = 7


class NVMLObserver:
    """It gives the `observables` among nvml_energy in joules, nvml_power in watts, and temperature in °C."""

    def __init__(self, observables: Sequence[str], *, continuous_duration: float = 1, **others: Any) -> None:
        for name in [*(each for each in observables if each not in _OBSERVABLES), *others]:
            raise InputError(f"NVMLObserver: {name} is not supported; it can observe {', '.join(_OBSERVABLES)}")
        self.names, self._energy = list(observables), Energy(continuous_duration)
        self.unavailable = self._energy.unavailable

    def observe(self, device: Device, repeat: Callable[[float], tuple[int, float]]) -> dict[str, float]:
        energy = self._energy.observe(device, repeat)
        found = {"nvml_energy": energy["energy_j"], "nvml_power": energy["power_w"]}
        return {name: nvml_celsius(device) if name == "temperature" else found[name] for name in self.names}


class _Hooks:
    """This is a script's own BenchmarkObserver. Its hooks are called around launches that another process makes."""

    def __init__(self, observer: Any) -> None:
        self._observer = observer

    def observe(self, device: Device, repeat: Callable[[float], tuple[int, float]]) -> Mapping[str, float]:
        for _ in range(_TURNS):
            self._call("before_start", "after_start")
            repeat(0)
            self._call("after_finish")
        return dict(self._observer.get_results())

    def _call(self, *hooks: str) -> None:
        for hook in hooks:
            getattr(self._observer, hook, lambda: None)()


def declared_readings(campaign: Campaign) -> set[str]:
    """Return the names that a campaign's observers say they give. One that says none observes each config afresh."""
    declared = (getattr(observer, "names", ()) for observer in observers_of(campaign))
    return {name for names in declared for name in ([names] if isinstance(names, str) else names)}


def adapt_observers(observers: Sequence[Any] | None) -> list[Any]:
    adapted = []
    for observer in observers or ():
        kind = type(observer)
        own = [vars(base) for base in kind.__mro__ if not base.__module__.startswith("kernel_tuner.")]
        lacking = [
            hook for hook in ("during", "register_configuration", "register_device") if any(hook in v for v in own)
        ]
        if hasattr(observer, "observe"):
            adapted.append(observer)
        elif kind.__name__ == "NVMLObserver":
            adapted.append(NVMLObserver(observer.observables))
        elif lacking or kind.__module__.startswith("kernel_tuner.") or not hasattr(observer, "get_results"):
            raise InputError(f"observers: {'.'.join([kind.__name__, *lacking[:1]])} is not supported")
        else:  # The class is named after the script's, for messages.
            adapted.append(type(kind.__name__, (_Hooks,), {})(observer))
    return adapted
