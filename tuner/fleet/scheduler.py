"""Which device gets which problem next, and how much time."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core.device import Device, file_name, hardware_name, machine_of
from tuner.search.time_sharing import Prospect, Share, first_share, search_times_s

# A problem that has cost this many devices or workers may be the cause.
MAX_ATTEMPTS = 3
# The lightest problems are negligible while their stakes add up to no more than this part of all.
_NEGLIGIBLE_PART = 0.02


@dataclass(frozen=True)
class DeviceSlot:
    """A device as one worker sees it. Workers on one host can see the same hardware."""

    worker: str
    host: str
    device: Device

    @classmethod
    def of(cls, device: Device, local_name: str = "") -> "DeviceSlot":
        """Return the slot of a device that this process opens, here or through an agent."""
        return cls(device.target.url if device.target else local_name, machine_of(device), device)

    @property
    def device_type(self) -> str:
        """The name that identical devices share, and that their table has."""
        return file_name(self.device.platform, self.device.name)

    @property
    def hardware(self) -> tuple[str, str]:
        """The piece of hardware, whichever worker or runtime sees it."""
        return self.host, hardware_name(self.device)

    def __str__(self) -> str:
        if not self.worker:
            return str(self.device)
        return f"{self.device} {'at' if self.device.target else 'on'} {self.worker}"


class Task(NamedTuple):
    """One problem on one type of device: its tuning, or the timing of other devices' winners for it."""

    device_type: str
    problem: int
    is_cross_timing: bool = False


class Scheduler:
    """The queue of tasks. Each type of device gets every problem, and identical devices share them.

    `costs` has each problem's relative cost, which shares the time until a survey has measured better.
    """

    def __init__(self, costs: Sequence[float]) -> None:
        self._prospects: Sequence[Prospect] = [Prospect(cost) for cost in costs]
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
            self.waiting += [Task(slot.device_type, problem) for problem in range(len(self._prospects))]
        self.slots.insert(0, slot)

    def take_survey(self, prospects: Sequence[Prospect]) -> None:
        """Share the time by measured prospects, and start with the least.

        The problems that matter most then have the others' searches to guide them, and get the time that those leave.
        """
        self._prospects = prospects
        self.waiting.sort(key=lambda task: prospects[task.problem].weight)

    def upcoming(self, slot: DeviceSlot) -> int | None:
        """Return the problem that a slot will tune next, where no other slot can take it."""
        if self.slots != [slot]:
            return None
        return next((task.problem for task in self._waiting_tunings(slot.device_type)), None)

    def leave(self, slot: DeviceSlot) -> None:
        """Take a slot out. What it was doing is the next thing for identical devices."""
        self.slots.remove(slot)
        if task := self.running.pop(slot, None):
            self._attempts[task] += 1
            tasks = self.waiting if self._attempts[task] < MAX_ATTEMPTS else self.abandoned
            tasks.insert(0, task)

    def finish(self, slot: DeviceSlot, overrun_s: float = 0.0) -> Task:
        """Free a slot, whose task took `overrun_s` more than its allowance, and return that task."""
        self._overruns_s[slot.device_type].append(overrun_s)
        self.slots.remove(slot)
        self.slots.append(slot)  # The slot that has waited longest is first.
        return self.running.pop(slot)

    def start_next(self) -> DeviceSlot | None:
        """Start the first waiting task that has a free slot, and return that slot, or None where none can start."""
        for task in self.waiting:
            suitable = (slot for slot in self.slots if slot.device_type == task.device_type)
            if slot := next(filter(self._is_free, suitable), None):
                self.waiting.remove(task)
                self.running[slot] = task
                return slot
        return None

    def neighbours(self, slot: DeviceSlot) -> int:
        """Return the count of GPUs that share the cores of a slot's host."""
        return len({each.hardware for each in self.slots if each.host == slot.host and each.device.kind != "cpu"})

    def share(self, task: Task, left_s: float) -> Share:
        """Return a task's part of the time left, by its prospect and by how much hardware its type of device has."""
        device_type = task.device_type
        prospects = [self._prospects[each.problem] for each in (task, *self._waiting_tunings(device_type))]
        undone = self._undone_weights(task)
        lanes = self._lanes(device_type, undone)

        # Tasks that identical devices are running need their part too, and one task can use only one lane.
        unstarted_part = sum(each.weight for each in prospects) / undone[device_type]
        share = first_share(prospects, left_s * lanes * unstarted_part, self._overruns_s[device_type])
        return dataclasses.replace(share, allowance_s=min(left_s * min(1, lanes), share.allowance_s))

    def expected_searches(self, left_s: float) -> int:
        """Estimate how many of the unfinished tunings will have time for more than their default."""
        tasks = [task for task in (*self.running.values(), *self.waiting) if not task.is_cross_timing]
        prospects = [self._prospects[task.problem] for task in tasks]
        if not prospects:
            return 0

        lanes = len({slot.hardware for slot in self.slots})
        searching_s = max(0.0, left_s * lanes - sum(each.fixed_s for each in prospects))
        times_s = search_times_s(prospects, searching_s)
        return sum(time_s >= each.trial_s for each, time_s in zip(prospects, times_s, strict=True))

    def is_negligible(self, task: Task) -> bool:
        """Say whether a problem is among the lightest, which together have next to nothing to gain."""
        stakes = [each.stake for each in self._prospects]
        lighter = sum(stake for stake in stakes if stake <= stakes[task.problem])
        return lighter <= _NEGLIGIBLE_PART * sum(stakes)

    def _waiting_tunings(self, device_type: str) -> list[Task]:
        return [task for task in self.waiting if task.device_type == device_type and not task.is_cross_timing]

    def _undone_weights(self, starting: Task) -> dict[str, float]:
        """Return the weight of the tuning that each type of device has left. Tasks under way count as half done."""
        undone: dict[str, float] = defaultdict(float)
        for task in (*self.waiting, *self.running.values()):
            if not task.is_cross_timing:
                is_under_way = task != starting and task in self.running.values()
                undone[task.device_type] += self._prospects[task.problem].weight / (2 if is_under_way else 1)
        return undone

    def _lanes(self, device_type: str, undone: dict[str, float]) -> float:
        """Return how many tasks a type of device runs at once, on average.

        Each piece of its hardware is one lane, or a part of one where it must take turns with other types.
        """
        by_hardware = {slot.hardware: slot for slot in self.slots if slot.device_type == device_type}
        lanes = 0.0
        for slot in by_hardware.values():
            competing = {other.device_type for other in self.slots if _interfere(slot, other)}
            lanes += undone[device_type] / sum(undone[each] for each in competing)
        return lanes

    def _is_free(self, slot: DeviceSlot) -> bool:
        if any(_interfere(slot, other) for other in self.running):
            return False
        if slot.device.kind != "cpu":
            return True

        # A CPU stops all other work on its host, so it waits until that host's GPUs have none left.
        wanted = {task.device_type for task in self.waiting}
        gpus = [other for other in self.slots if other.host == slot.host and other.device.kind != "cpu"]
        return not any(gpu.device_type in wanted for gpu in gpus)


def _interfere(one: DeviceSlot, other: DeviceSlot) -> bool:
    """Say whether two slots may not work at once.

    A CPU is timed alone on its host, since a GPU's builds and checks run on it too. Two runtimes' GPUs of one vendor
    may be the same card.
    """
    first, second = one.device, other.device
    may_be_same = first.platform != second.platform and first.vendor_id == second.vendor_id
    return one.hardware == other.hardware or (
        one.host == other.host and ("cpu" in (first.kind, second.kind) or may_be_same)
    )
