"""What the defaults of kernels that reduce share. A team is the work-items that share one reduction."""

from tuner.core import Device
from tuner.core.device import MESA_CPU_GROUP, is_mesa_cpu

# The work-items in a GPU's work-group. Phones' GPUs allow this many too.
_GPU_GROUP = 256
# Mesa's CPU device may leave a longer loop than this rolled, whatever a pragma says.
_MESA_UNROLLED = 16
# A CPU's work-group should read about this many elements, beside which starting it costs little.
_CPU_GROUP_ELEMENTS = 1 << 14
_MAX_CPU_GROUP = 64


def runs_items_in_turn(device: Device) -> bool:
    """Say whether a core runs a group's work-items one after another, so that a team gains nothing.

    Mesa's CPU device runs them side by side in vector lanes, as a GPU does. It also ends a loop after 65,535 steps,
    which a work-item with a long row to itself would reach.
    """
    return device.kind == "cpu" and not is_mesa_cpu(device)


def rolled_steps(count: int) -> int:
    """Return what a loop that is marked for unrolling adds to a launch's `loop_steps`."""
    return count + 1 if count > _MESA_UNROLLED else 0


def floor_power_of_two(limit: int) -> int:
    """Return the largest power of two up to `limit`, and at least 1."""
    return 1 << (max(1, limit).bit_length() - 1)


def gpu_group(device: Device) -> int:
    """Return the local size for a device that runs work-items side by side."""
    return floor_power_of_two(min(MESA_CPU_GROUP if device.kind == "cpu" else _GPU_GROUP, device.max_work_group_size))


def cpu_group(work_items: int, item_elements: int, device: Device) -> int:
    """Return a local size that spreads a group's cost over enough elements, and leaves each core several groups."""
    for_balance = work_items // (4 * device.compute_units)
    return floor_power_of_two(min(_MAX_CPU_GROUP, _CPU_GROUP_ELEMENTS // item_elements, for_balance))
