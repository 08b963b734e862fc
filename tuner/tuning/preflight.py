"""Choosing and opening devices, and refusing what cannot fit before anything is allocated or launched."""

import re
from collections.abc import Callable, Sequence

from tuner.checking.expected import host_bytes
from tuner.core import Device, buffers_misfit, first_default
from tuner.core.campaign import Settings
from tuner.core.device import machine_of
from tuner.core.plan import NO_LIMITS, MemoryLimits
from tuner.core.problem import Problem
from tuner.errors import InputError, located
from tuner.runtime.agent.targets import HERE, Remote
from tuner.runtime.devices.selection import by_preference, list_devices, select, usable
from tuner.runtime.processes.protocol import Deadlines
from tuner.runtime.trials.runner import Runner
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes

_ADVICE = "reduce the problem's sizes, such as batch"


def find_devices(remote: Remote, notify: Callable[[str], None]) -> list[Device]:
    """Return the targets' devices, or this machine's where there is no target, in order of preference."""
    return by_preference(remote.devices(notify)) if remote.urls else list_devices()


def choose_devices(
    wanted: str | int | None,
    remote: Remote = HERE,
    notify: Callable[[str], None] = lambda message: None,
    found: Sequence[Device] | None = None,
) -> list[list[Device]]:
    """Return, for each device to tune on, the one wanted and then its fallbacks. Only the default has any.

    Each target gives its own first device, or its own first match. `found` has the devices where they are listed
    already.
    """
    devices = find_devices(remote, notify) if found is None else by_preference(found)
    groups = [
        [each for each in devices if each.target == target] for target in dict.fromkeys(d.target for d in devices)
    ]
    if wanted is None:
        return [usable(group) for group in groups or [[]]]
    chosen = select(devices, wanted)
    if len(groups) > 1 and not re.fullmatch(r"(\s*\d{1,2}\s*,?)+", str(wanted)):
        matches = select(devices, wanted, each=True)
        chosen += [first for group in groups for first in [each for each in group if each in matches][:1]]
    return [[device] for device in dict.fromkeys(chosen)]


def open_runner(
    device: Device, settings: Settings, neighbours: int = 1, notify: Callable[[str], None] = lambda message: None
) -> Runner:
    deadlines = Deadlines(settings.build_timeout, settings.timeout)
    return Runner(device, deadlines, neighbours=neighbours, max_celsius=settings.max_temperature, notify=notify)


def check_problems(problems: Sequence[Problem], device: Device, memory: MemoryLimits = NO_LIMITS) -> None:
    available = available_host_bytes()
    for problem in problems:
        with located(problem.where or problem.label):
            _check(problem, device, available)
            first_default(problem.kernels(device, memory).values())


def _check(problem: Problem, device: Device, available: int) -> None:
    for buffer in problem.buffers:
        if min(buffer.shape, default=1) < 1:
            raise InputError(f"{buffer.name} has the shape {list(buffer.shape)}, and OpenCL has no empty buffers")
    if objection := buffers_misfit(problem.buffers, device):
        raise InputError(f"too large for the device: {objection}; {_ADVICE}")
    # A CPU device's buffers, and their copies for screening, are host memory too.
    needed = host_bytes(problem) + (2 * problem.bytes_moved if device.kind == "cpu" and not machine_of(device) else 0)
    if needed > available:
        sizes = f"checking it takes {format_bytes(needed)} of memory, and {format_bytes(available)} is free"
        raise InputError(f"too large for the host: {sizes}; {_ADVICE}")
