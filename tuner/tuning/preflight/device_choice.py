"""Finding, choosing and opening devices."""

import re
from collections.abc import Callable, Sequence

from tuner.core import Device
from tuner.core.campaign import Settings
from tuner.runtime.agent.targets import HERE, Remote
from tuner.runtime.devices.selection import by_preference, list_devices, select, usable
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

# One or more indices of devices, such as "0,1".
_INDICES = re.compile(r"(\s*\d{1,2}\s*,?)+")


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
    by_target = {}
    for target in dict.fromkeys(device.target for device in devices):
        by_target[target] = [device for device in devices if device.target == target]

    if wanted is None:
        # With no device at all, `usable` raises the error that says how to get one.
        return [usable(group) for group in by_target.values() or [[]]]

    chosen = select(devices, wanted)
    if len(by_target) > 1 and not _INDICES.fullmatch(str(wanted)):
        matches = select(devices, wanted, each=True)
        for group in by_target.values():
            own_matches = [device for device in group if device in matches]
            chosen += own_matches[:1]
    return [[device] for device in dict.fromkeys(chosen)]


def open_runner(
    device: Device, settings: Settings, neighbours: int = 1, notify: Callable[[str], None] = lambda message: None
) -> Runner:
    """Return a runner with the settings' deadlines and heat limit. `neighbours` runners share this host."""
    deadlines = Deadlines(settings.build_timeout, settings.timeout)
    return Runner(device, deadlines, neighbours=neighbours, max_celsius=settings.max_temperature, notify=notify)
