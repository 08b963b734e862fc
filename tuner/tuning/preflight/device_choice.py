"""Choosing and opening devices, and refusing what cannot fit before anything is allocated or launched."""

import re
from collections.abc import Callable, Sequence

from tuner.core import Device
from tuner.core.campaign import Settings
from tuner.runtime.agent.targets import HERE, Remote
from tuner.runtime.devices.selection import by_preference, list_devices, select, usable
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner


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
