"""Choosing and opening devices, and refusing what cannot fit before anything is allocated or launched."""

from collections.abc import Sequence

from tuner.checking.expected import host_bytes
from tuner.core import Device, buffers_misfit, first_default
from tuner.core.campaign import Settings
from tuner.core.problem import Problem
from tuner.errors import InputError, located
from tuner.runtime.devices import list_devices, select, usable
from tuner.runtime.process import Deadlines
from tuner.runtime.runner import Runner
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes

_ADVICE = "reduce the problem's sizes, such as batch"


def choose_devices(wanted: str | int | None) -> list[list[Device]]:
    """Return, for each device to tune on, the one wanted and then its fallbacks. Only the default has any."""
    devices = list_devices()
    return [usable(devices)] if wanted is None else [[device] for device in select(devices, wanted)]


def open_runner(device: Device, settings: Settings, neighbours: int = 1) -> Runner:
    return Runner(device, Deadlines(settings.build_timeout, settings.timeout), neighbours=neighbours)


def check_problems(problems: Sequence[Problem], device: Device, max_scratch: int | None = None) -> None:
    available = available_host_bytes()
    for problem in problems:
        with located(problem.where or problem.label):
            _check(problem, device, available)
            first_default(problem.kernels(device, max_scratch).values())


def _check(problem: Problem, device: Device, available: int) -> None:
    for buffer in problem.buffers:
        if min(buffer.shape, default=1) < 1:
            raise InputError(f"{buffer.name} has the shape {list(buffer.shape)}, and OpenCL has no empty buffers")
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"too large for the device: {objection}; {_ADVICE}")
    # A CPU device's buffers, and their copies for screening, are host memory too.
    needed = host_bytes(problem) + (2 * problem.bytes_moved if device.kind == "cpu" else 0)
    if needed > available:
        sizes = f"checking it takes {format_bytes(needed)} of memory, and {format_bytes(available)} is free"
        raise InputError(f"too large for the host: {sizes}; {_ADVICE}")
