"""Kernel Tuner's observers, as ours."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core import Device
from tuner.core.campaign import Campaign
from tuner.errors import InputError
from tuner.observers import Energy, Repeat
from tuner.runtime.machine.energy import nvml_celsius
from tuner.tuning.measuring.meter import observers_of

_OBSERVABLES = ("nvml_energy", "nvml_power", "temperature")
# The hooks that need the launch to happen in the script's own process.
_UNSUPPORTED_HOOKS = ("during", "register_configuration", "register_device")
# How many launches a script's observer sees: Kernel Tuner's default `iterations`.
_OBSERVED_LAUNCHES = 7


class NVMLObserver:
    """An observer of an NVIDIA GPU's energy, power and temperature, like Kernel Tuner's of this name.

    Args:
        observables: Any of "nvml_energy" (joules for one launch), "nvml_power" (watts) and "temperature" (°C).
        continuous_duration: For how many seconds each config is launched.
        **others: Kernel Tuner's other options, which are refused.

    Example:
        tune_kernel(..., observers=[NVMLObserver(["nvml_energy"])])
    """

    def __init__(self, observables: Sequence[str], *, continuous_duration: float = 1, **others: Any) -> None:
        unsupported = [*(name for name in observables if name not in _OBSERVABLES), *others]
        if unsupported:
            supported = ", ".join(_OBSERVABLES)
            raise InputError(f"NVMLObserver: {unsupported[0]} is not supported; it can observe {supported}")
        self.names = list(observables)
        self._energy = Energy(continuous_duration)

    def unavailable(self, device: Device) -> str | None:
        """Return why no energy counter can be read for `device`, or None where one can."""
        return self._energy.unavailable(device)

    def observe(self, device: Device, repeat: Repeat) -> dict[str, float]:
        """Return the observables of the config that `repeat` launches on `device`."""
        energy = self._energy.observe(device, repeat)
        found = {"nvml_energy": energy["energy_j"], "nvml_power": energy["power_w"]}
        return {name: nvml_celsius(device) if name == "temperature" else found[name] for name in self.names}


class _BenchmarkObserverAdapter:
    """A script's own BenchmarkObserver, whose hooks are called around launches that another process makes."""

    def __init__(self, observer: Any) -> None:
        self._observer = observer

    def observe(self, device: Device, repeat: Repeat) -> Mapping[str, float]:
        for _ in range(_OBSERVED_LAUNCHES):
            self._call("before_start")
            self._call("after_start")
            repeat(0)
            self._call("after_finish")
        return dict(self._observer.get_results())

    def _call(self, hook: str) -> None:
        if hasattr(self._observer, hook):
            getattr(self._observer, hook)()


def declared_readings(campaign: Campaign) -> set[str]:
    """Return the names that a campaign's observers say they give. One that says none observes each config afresh."""
    declared: set[str] = set()
    for observer in observers_of(campaign):
        names = getattr(observer, "names", ())
        declared.update([names] if isinstance(names, str) else names)
    return declared


def adapt_observers(observers: Sequence[Any] | None) -> list[Any]:
    """Return a script's observers as ours. Raise InputError for one that cannot work here."""
    return [_adapted(observer) for observer in observers or ()]


def _adapted(observer: Any) -> Any:
    kind = type(observer)
    if hasattr(observer, "observe"):
        return observer
    if kind.__name__ == "NVMLObserver":
        return NVMLObserver(observer.observables)

    own_classes = [base for base in kind.__mro__ if not _is_kernel_tuners(base)]
    for hook in _UNSUPPORTED_HOOKS:
        if any(hook in vars(base) for base in own_classes):
            raise InputError(f"observers: {kind.__name__}.{hook} is not supported")
    if _is_kernel_tuners(kind) or not hasattr(observer, "get_results"):
        raise InputError(f"observers: {kind.__name__} is not supported")

    # Messages name an observer by its class, so the adapter takes the name of the script's.
    named_adapter = type(kind.__name__, (_BenchmarkObserverAdapter,), {})
    return named_adapter(observer)


def _is_kernel_tuners(kind: type) -> bool:
    return kind.__module__.startswith("kernel_tuner.")
