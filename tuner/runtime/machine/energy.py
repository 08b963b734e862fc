"""Reading a device's energy counter, through NVML or Linux's powercap. No setting is changed."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.core.device import Device, machine_of, pci_slot

Counter = Callable[[], float]
"""A function that gives the joules that have been used since some fixed moment."""


class NoCounter(Exception):
    """A device whose energy cannot be read. The text says why, and what to do."""


def find_counter(device: Device) -> Counter:
    """Return a device's counter. Raises NoCounter where it has none that can be read."""
    if machine_of(device):
        raise NoCounter("it is on another machine")
    if device.platform.startswith("NVIDIA"):
        return _nvml(device)
    if device.kind == "cpu" or (device.shares_host_memory and "Intel" in device.platform):
        return _powercap()
    raise NoCounter("only NVIDIA's GPUs and x86 processors have one that is known")


def nvml_celsius(device: Device) -> float:
    """Return an NVIDIA GPU's temperature."""
    nvml, handle = _nvml_handle(device)
    return float(nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU))


def _nvml(device: Device) -> Counter:
    nvml, handle = _nvml_handle(device)
    return lambda: 1e-3 * float(nvml.nvmlDeviceGetTotalEnergyConsumption(handle))


def _nvml_handle(device: Device) -> tuple[Any, Any]:
    """Return the NVML module and its handle of a device, once the counter is known to work."""
    try:
        import pynvml
    except ImportError:
        raise NoCounter('NVML is needed; install it with: pip install "opencl-tuner[energy]"') from None
    try:
        pynvml.nvmlInit()
        handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        if len(handles) != 1:
            slots = [pci_slot(at.domain, at.bus, at.device) for at in map(pynvml.nvmlDeviceGetPciInfo, handles)]
            handles = [handle for handle, slot in zip(handles, slots, strict=True) if slot == device.slot]
        if len(handles) != 1:
            raise NoCounter("NVML does not list it at its bus address")
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handles[0])
    except pynvml.NVMLError as error:
        raise NoCounter(f"NVML says: {error}") from None
    return pynvml, handles[0]


def _powercap() -> Counter:
    """Sum the processor packages. Each one's counter wraps, after some minutes."""
    root = Path(os.environ.get("TUNER_POWERCAP_FOLDER", "/sys/class/powercap"))
    try:
        zones = [each for each in sorted(root.glob("*")) if re.fullmatch(r"intel-rapl:\d+", each.name)]
        zones = [each for each in zones if (each / "name").read_text().startswith("package")]
        ranges = {zone: int((zone / "max_energy_range_uj").read_text()) + 1 for zone in zones}
        last = {zone: int((zone / "energy_uj").read_text()) for zone in zones}
    except (OSError, ValueError) as error:
        raise NoCounter(f"{root} cannot be read ({error}); on most systems only root may read energy_uj") from None
    if not zones:
        raise NoCounter(f"{root} lists no processor package, as in most virtual machines")

    total_uj = 0

    def read() -> float:
        nonlocal total_uj
        for zone, before in last.items():
            last[zone] = int((zone / "energy_uj").read_text())
            total_uj += (last[zone] - before) % ranges[zone]
        return 1e-6 * total_uj

    return read
