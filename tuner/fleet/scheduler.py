"""Which device gets which problem next, and how much time."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core.device import Device, file_name, hardware_name, machine_of

# A problem that has cost this many devices or workers may be the cause.
MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class DeviceSlot:
    """This is a device as one worker sees it. Workers on one host can see the same hardware."""

    worker: str
    host: str
    device: Device

    @classmethod
    def of(cls, device: Device, local_name: str = "") -> "DeviceSlot":
        """Return the slot of a device that this process opens, here or through an agent."""
        return cls(device.target.url if device.target else local_name, machine_of(device), device)

    @property
    def device_type(self) -> str:
        return file_name(self.device.platform, self.device.name)

    @property
    def hardware(self) -> tuple[str, str]:
        return self.host, hardware_name(self.device)

    def __str__(self) -> str:
        return (
            f"{self.device} {'at' if self.device.target else 'on'} {self.worker}" if self.worker else str(self.device)
        )


class Task(NamedTuple):
    """A task tunes a problem, by its place in the campaign, or times other devices' winners for it."""

    device_type: str
    problem: int
    is_cross_timing: bool = False


class Scheduler:
    """It gives each type of device every problem. Identical devices share them."""

    def __init__(self, costs: Sequence[float]) -> None:
        self.costs = costs
        self._overruns_s: dict[str, list[float]] = defaultdict(list)
        self.device_types: dict[str, Device] = {}
        self.slots: list[DeviceSlot] = []
        self.running: dict[DeviceSlot, Task] = {}
        self.waiting: list[Task] = []
        self.abandoned: list[Task] = []
        self._attempts: Counter[Task] = Counter()

    def join(self, slot: DeviceSlot) -> None:
        if slot.device_type not in self.device_types:
            self.device_types[slot.device_type] = slot.device
            self.waiting += [Task(slot.device_type, problem) for problem in range(len(self.costs))]
        self.slots.insert(0, slot)

    def leave(self, slot: DeviceSlot) -> None:
        """Take a slot out. What it was doing is the next thing for identical devices."""
        self.slots.remove(slot)
        if task := self.running.pop(slot, None):
            self._attempts[task] += 1
            (self.waiting if self._attempts[task] < MAX_ATTEMPTS else self.abandoned).insert(0, task)

    def finish(self, slot: DeviceSlot, overrun_s: float = 0.0) -> Task:
        self._overruns_s[slot.device_type].append(overrun_s)
        self.slots.remove(slot)
        self.slots.append(slot)  # The slot that has waited longest is first.
        return self.running.pop(slot)

    def start_next(self) -> DeviceSlot | None:
        """Return a slot that now has a task in `running`, or None where none can start. One type of device's tasks stay
        together.
        """
        for task in self.waiting:
            slot = next(
                (slot for slot in self.slots if slot.device_type == task.device_type and self._is_free(slot)), None
            )
            if slot:
                self.waiting.remove(task)
                self.running[slot] = task
                return slot
        return None

    def neighbours(self, slot: DeviceSlot) -> int:
        """Return the count of GPUs that share the cores of a slot's host."""
        return len({each.hardware for each in self.slots if each.host == slot.host and each.device.kind != "cpu"})

    def allowance_s(self, task: Task, left_s: float) -> float:
        """Return a task's part of the time left, by its cost and by how much hardware its type of device has."""
        own = [
            task,
            *(each for each in self.waiting if each.device_type == task.device_type and not each.is_cross_timing),
        ]
        undone: dict[str, float] = defaultdict(float)
        for each in (*self.waiting, *self.running.values()):
            # Those that were running before are taken to be half done.
            is_older = each != task and each in self.running.values()
            undone[each.device_type] += self.costs[each.problem] * (not each.is_cross_timing) / (1 + is_older)
        lanes = 0.0
        for slot in {slot.hardware: slot for slot in self.slots if slot.device_type == task.device_type}.values():
            competing = {other.device_type for other in self.slots if _interfere(slot, other)}
            lanes += undone[task.device_type] / sum(undone[device_type] for device_type in competing)
        costs = [self.costs[each.problem] for each in own]
        own_s = allowance_s(left_s * lanes, costs, self._overruns_s[task.device_type])
        return max(0.0, min(left_s * min(1, lanes), own_s * sum(costs) / undone[task.device_type]))

    def _is_free(self, slot: DeviceSlot) -> bool:
        if any(_interfere(slot, other) for other in self.running):
            return False
        wanted = {task.device_type for task in self.waiting} if slot.device.kind == "cpu" else set()
        return not any(o.host == slot.host and o.device.kind != "cpu" and o.device_type in wanted for o in self.slots)


def _interfere(one: DeviceSlot, other: DeviceSlot) -> bool:
    """A CPU is timed alone on its host, since a GPU's builds and checks run on it too. Two runtimes' GPUs of one
    vendor may be the same card.
    """
    first, second = one.device, other.device
    may_be_same = first.platform != second.platform and first.vendor_id == second.vendor_id
    return one.hardware == other.hardware or (
        one.host == other.host and ("cpu" in (first.kind, second.kind) or may_be_same)
    )


# This part of the time is shared evenly, so that a light layer still gets a search and a confirmation.
_EVEN_PART = 0.35


def first_share(costs: Sequence[float]) -> float:
    """Return the first problem's part of the time that is left for them all. Time that it leaves goes to the rest."""
    even = 1 / len(costs)
    return _EVEN_PART * even + (1 - _EVEN_PART) * (costs[0] / sum(costs) if sum(costs) else even)


def allowance_s(left_s: float, costs: Sequence[float], overruns_s: Sequence[float]) -> float:
    """Return the first problem's time. What the earlier ones took beyond theirs is kept back for each that is left, or
    else the last would pay for all.
    """
    expected_s = max(0.0, statistics.median(overruns_s)) if overruns_s else 0.0
    return (left_s - expected_s * len(costs)) * first_share(costs)
