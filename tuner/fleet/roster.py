"""Which device gets which problem next. Pure logic."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.device import Device, file_name, hardware_name
from tuner.tuning.budget import first_share

# A problem that has cost this many devices or workers may be the cause.
MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Seat:
    """A device as one worker sees it. Workers on one host can see the same hardware."""

    worker: str
    host: str
    device: Device

    @property
    def model(self) -> str:
        return file_name(self.device)

    @property
    def hardware(self) -> tuple[str, str]:
        return self.host, hardware_name(self.device)

    def __str__(self) -> str:
        return f"{self.device} on {self.worker}"


class Task(NamedTuple):
    """Tuning a problem, by its place in the campaign; or as a visit, timing other models' winners for it."""

    model: str
    problem: int
    is_visit: bool = False


class Roster:
    """Every model gets every problem, and the devices of one model share them."""

    def __init__(self, costs: Sequence[float]) -> None:
        self._costs = costs
        self.models: dict[str, Device] = {}
        self.seats: list[Seat] = []
        self.running: dict[Seat, Task] = {}
        self.waiting: list[Task] = []
        self.abandoned: list[Task] = []
        self._attempts: Counter[Task] = Counter()

    def join(self, seat: Seat) -> None:
        if seat.model not in self.models:
            self.models[seat.model] = seat.device
            self.waiting += [Task(seat.model, problem) for problem in range(len(self._costs))]
        self.seats.insert(0, seat)

    def leave(self, seat: Seat) -> None:
        """What it was doing is the next thing for its twins."""
        self.seats.remove(seat)
        if task := self.running.pop(seat, None):
            self._attempts[task] += 1
            (self.waiting if self._attempts[task] < MAX_ATTEMPTS else self.abandoned).insert(0, task)

    def finish(self, seat: Seat) -> Task:
        self.seats.remove(seat)
        self.seats.append(seat)  # The seat that has waited longest is first.
        return self.running.pop(seat)

    def start_next(self) -> Seat | None:
        """A seat that now has a task in `running`, or None where none can start. A model's tasks stay together."""
        for task in self.waiting:
            seat = next((seat for seat in self.seats if seat.model == task.model and self._is_free(seat)), None)
            if seat:
                self.waiting.remove(task)
                self.running[seat] = task
                return seat
        return None

    def neighbours(self, seat: Seat) -> int:
        """The count of GPUs that share the cores of a seat's host."""
        return len({each.hardware for each in self.seats if each.host == seat.host and each.device.kind != "cpu"})

    def allowance_s(self, task: Task, left_s: float) -> float:
        """A task's part of the time that is left, by its cost and by how much hardware its model has to itself."""
        own = [task, *(each for each in self.waiting if each.model == task.model and not each.is_visit)]
        undone: dict[str, float] = defaultdict(float)
        for each in (*self.waiting, *self.running.values()):
            # Those that were running before are taken to be half done.
            is_older = each != task and each in self.running.values()
            undone[each.model] += self._costs[each.problem] * (not each.is_visit) / (1 + is_older)
        lanes = 0.0
        for seat in {seat.hardware: seat for seat in self.seats if seat.model == task.model}.values():
            rivals = {other.model for other in self.seats if _clash(seat, other)}
            lanes += undone[task.model] / sum(undone[model] for model in rivals)
        costs = [self._costs[each.problem] for each in own]
        return min(left_s * min(1, lanes), left_s * lanes * first_share(costs) * sum(costs) / undone[task.model])

    def _is_free(self, seat: Seat) -> bool:
        if any(_clash(seat, other) for other in self.running):
            return False
        wanted = {task.model for task in self.waiting} if seat.device.kind == "cpu" else set()
        return not any(o.host == seat.host and o.device.kind != "cpu" and o.model in wanted for o in self.seats)


def _clash(one: Seat, other: Seat) -> bool:
    """A CPU is timed alone on its host, since a GPU's builds and checks run on it too. Two runtimes' GPUs of one
    vendor may be the same card.
    """
    first, second = one.device, other.device
    may_be_same = first.platform != second.platform and first.vendor_id == second.vendor_id
    return one.hardware == other.hardware or (
        one.host == other.host and ("cpu" in (first.kind, second.kind) or may_be_same)
    )
