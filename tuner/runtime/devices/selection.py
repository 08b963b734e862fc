"""Listing devices and choosing among them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from tuner.core import Device
from tuner.errors import DeviceError, InputError
from tuner.runtime.machine.drivers import install_advice
from tuner.runtime.processes.worker_process import Worker
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.protocol.failures import TrialFailure

_KINDS = ("gpu", "accelerator", "cpu", "simulator")


def list_devices(environment: Mapping[str, str] | None = None, in_order: bool = False) -> list[Device]:
    """Return this machine's devices, by preference, or `in_order` as the loader lists them.

    A worker asks the drivers, so this process loads none.
    """
    with contextlib.closing(Worker(Deadlines(), environment)) as worker:
        return devices_of(worker) if in_order else by_preference(devices_of(worker))


def devices_of(worker: Worker, with_features: bool = True) -> list[Device]:
    """Return the devices that a worker sees, in the loader's order."""
    try:
        return list(worker.call("devices", with_features))
    except TrialFailure as failure:
        detail = f"{failure}. {failure.evidence.get('log', '')}".strip()
        raise DeviceError(f"the OpenCL drivers could not be listed: {detail}\n{install_advice()}") from None


def by_preference(devices: Iterable[Device]) -> list[Device]:
    """Sort devices, GPUs first. Among CPU runtimes Intel's is first, since it builds several times faster than PoCL."""

    def rank(device: Device) -> tuple[int, bool]:
        return _KINDS.index(device.kind), device.kind == "cpu" and "Intel" not in device.platform

    return sorted(devices, key=rank)


def usable(devices: Sequence[Device]) -> list[Device]:
    """Return the devices whose times mean something, or else a simulator that the caller started an agent for.

    Raises DeviceError where there is none.
    """
    real = [device for device in devices if device.kind != "simulator"] or [each for each in devices if each.target]
    if not real:
        raise DeviceError(f"no OpenCL device was found. {install_advice()}")
    return real


def select(devices: Sequence[Device], wanted: str | int, each: bool = False) -> list[Device]:
    """Return the devices for `--device`: an index, a part of a name, a kind, `all`, or a list of those.

    With `each`, as on a fleet's host, a name or a kind is every such device, and need not be here.
    """
    real = usable(devices)
    text = str(wanted).strip().lower()
    # A name may hold a comma itself.
    parts = [text] if any(text in str(device).lower() for device in real) else text.split(",")
    chosen = [device for part in parts for device in _matches(devices, real, part.strip(), each)]
    return list(dict.fromkeys(chosen))


def _matches(devices: Sequence[Device], real: list[Device], part: str, each: bool) -> list[Device]:
    if not part:
        raise InputError("--device: an empty name; give an index from `tuner devices`, a name, gpu, cpu or all")
    if part == "all":
        return real

    if part.isdecimal() and int(part) < len(devices):
        found = [devices[int(part)]]
    elif part in _KINDS:
        found = [device for device in real if device.kind == part]
    else:
        is_index = part.isdecimal() and len(part) < 3  # "4090" is a name
        found = [device for device in real if part in _names(device) and not is_index]

    if each:
        return found
    if not found:
        listing = "; ".join(f"{index}: {device}" for index, device in enumerate(devices))
        raise DeviceError(f"no device matches {part!r}. There are: {listing}")
    return found[:1]


def _names(device: Device) -> str:
    """Return the text in which a part of a name is sought."""
    return f"{device} {'pocl' if device.platform == 'Portable Computing Language' else ''}".lower()
