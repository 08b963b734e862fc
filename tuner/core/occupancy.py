"""A guess, before any build, at how well a plan uses a device. It only orders a cold search's first trials."""

import math

from tuner.core.device import Device
from tuner.core.plan import PREPARE, Launch, LocalMemory, Plan

# A GPU runs work-items in lockstep groups of about this many, and needs this many on a compute unit to hide its waits.
_LOCKSTEP = 32
_ENOUGH_RESIDENT = 256
_MOST_RESIDENT_GROUPS = 16


def occupancy(plan: Plan, device: Device) -> float:
    """Return the least, over a plan's launches, of the part of the device that it can keep busy."""
    return min((_busy_part(launch, device) for launch in plan.launches if launch.stage != PREPARE), default=1)


def _busy_part(launch: Launch, device: Device) -> float:
    size = math.prod(launch.local_size or (_LOCKSTEP * 4 if device.kind == "gpu" else 1,))

    # The last wave of work-groups may fill only some of the compute units.
    groups = max(1, math.prod(launch.global_size) // max(1, size)) / device.compute_units
    balance = groups / math.ceil(groups)
    if device.kind != "gpu":
        return balance

    local_bytes = launch.local_bytes + sum(each.nbytes for each in launch.args if isinstance(each, LocalMemory))
    # A compute unit has room for about twice what one work-group may declare.
    resident = min(
        math.ceil(groups), _MOST_RESIDENT_GROUPS, max(1, 2 * device.local_memory_bytes // max(1, local_bytes))
    )

    lanes = size / (_LOCKSTEP * math.ceil(max(1, size) / _LOCKSTEP))
    return balance * lanes * math.sqrt(min(1, resident * max(1, size) / _ENOUGH_RESIDENT))
