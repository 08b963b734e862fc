"""Running a campaign on a pool of devices, into one store, a table for each type of device, and one report."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tuner.core import Candidate, Entry
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError
from tuner.fleet.assignment import Assignment
from tuner.fleet.events import Declined, Done, Event, Failed, Handler, Joined, Lost, Notice, Progressed, Surveyed
from tuner.fleet.scheduler import DeviceSlot, Scheduler, Task
from tuner.report.metrics import winner_of
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.progress import Position, Progress
from tuner.tuning.winners.table_publisher import TablePublisher

# With several types of device, this part of a time budget is kept for timing each one's winners on the others.
_CROSS_TIMING_PART = 0.08
# Drawing one problem's part of the report takes this long, which is kept back from a time budget.
_REPORT_S = 0.2
_NAMED = 5


class Tuned(NamedTuple):
    tuning: Tuning
    table: Path


class DevicePool(Protocol):
    """A pool carries out assignments. `patience_s` is how long to wait for a device that is needed."""

    patience_s: float

    @property
    def is_expecting(self) -> bool:
        """Say whether a worker is about to say what devices it has."""

    def start(self, assignment: Assignment) -> None: ...
    def poll(self, handle: Handler) -> None:
        """Pass on the events that have come, after waiting a moment for the first."""


class Unfinished(DeviceError):
    """Devices were lost with work undone. `tuned` is what was done."""

    def __init__(self, message: str, tuned: list[Tuned]) -> None:
        super().__init__(message)
        self.tuned = tuned


class Coordinator:
    """It assigns problems and time to a pool's devices, publishes each winner, and writes the report."""

    def __init__(
        self,
        campaign: Campaign,
        pool: DevicePool,
        store: Store,
        folder: Folder,
        progress: Progress,
        previous: Sequence[Entry],
    ) -> None:
        self._campaign, self._pool, self._store, self._folder = campaign, pool, store, folder
        self._progress, self._previous = progress, previous
        self._scheduler = Scheduler([problem.cost or 1 for problem in campaign.problems])
        self._publishers: dict[str, TablePublisher] = {}
        self._tuned: dict[Task, Tuning] = {}
        self._cross_timed: set[tuple[Task, Candidate]] = set()
        self._positions: dict[DeviceSlot, Position] = {}
        self._due: dict[DeviceSlot, float] = {}
        self._cut_short: list[Tuning] = []
        self._losses: list[str] = []
        self._notices: set[str] = set()

    def run(
        self, started: float, writes_report: bool = True, on_tuned: Callable[[], None] = lambda: None
    ) -> list[Tuned]:
        self._deadline = self._progress.deadline = started + (self._campaign.settings.time or math.inf)
        scheduler, active = self._scheduler, time.monotonic()
        self._progress.marks["opened"] = active
        while True:
            self._pool.poll(self._handle)
            self._assign()
            if not scheduler.running:
                self._plan_cross_timings()
                self._assign()
            is_done = scheduler.device_types and all(task.is_cross_timing for task in scheduler.waiting)
            if scheduler.running or self._pool.is_expecting:
                active = time.monotonic()
            elif is_done or time.monotonic() > active + self._pool.patience_s:
                break
        tuned = self._results()
        if self._cut_short:
            some = [f"{each.label} got {each.search_count} trial(s)" for each in self._cut_short[:_NAMED]]
            self._progress.notify(
                f"the time ran out when the search of {len(self._cut_short)} problem(s) had barely begun, so better "
                f"configs are likely: {'; '.join(some)}. Give more time; the same command goes on from here"
            )
        if not scheduler.device_types:
            raise DeviceError("no worker offered a device; start one with `dask worker ADDRESS`, or raise --wait")
        self._progress.marks["tuned"] = time.monotonic()
        on_tuned()
        if writes_report:
            from tuner.report.page import write_report

            write_report(self._store, self._folder.report)
        if undone := self._undone([*scheduler.abandoned, *scheduler.waiting]):
            raise Unfinished("\n".join([*self._losses, *undone, "The same command resumes."]), tuned)
        return tuned

    def _handle(self, event: Event) -> None:
        scheduler = self._scheduler
        match event:
            case Joined(slot):
                if slot.device_type not in self._publishers:
                    self._publishers[slot.device_type] = TablePublisher(
                        self._campaign, self._folder, self._store, slot.device, self._progress.notify
                    )
                scheduler.join(slot)
                self._progress.start(str(slot))
            case Surveyed(costs):
                scheduler.costs = costs
            case Lost(slot, cause) if slot in scheduler.slots:
                self._losses.append(f"{slot} is out: {cause}")
                self._progress.notify(self._losses[-1])
                self._positions.pop(slot, None)
                scheduler.leave(slot)
            case Progressed(slot, position) if slot in scheduler.running:
                self._positions[slot] = position
                for row in position.latest:
                    self._progress.trial(row)
            case Done(slot, tuning_id, is_cut_short) if slot in scheduler.running:
                self._positions.pop(slot, None)
                task = scheduler.finish(slot, overrun_s=time.monotonic() - self._due[slot])
                if not task.is_cross_timing:
                    self._tuned[task] = self._store.tuning(tuning_id)
                    self._publishers[task.device_type].publish(self._tuned[task])
                    self._cut_short += [self._tuned[task]] * is_cut_short
            case Declined(slot, cause) if slot in scheduler.running:
                self._losses.append(f"on {slot}: {cause}")
                self._progress.notify(self._losses[-1])
                scheduler.abandoned.append(scheduler.finish(slot))
            case Notice(message) if message not in self._notices:
                self._notices.add(message)
                self._progress.notify(message)
            case Failed(error):
                raise error
        if not isinstance(event, Notice):
            total = len(scheduler.device_types) * len(self._campaign.problems)
            self._progress.update(len(self._tuned), total, {str(slot): at for slot, at in self._positions.items()})

    def _assign(self) -> None:
        scheduler, problems, settings = self._scheduler, self._campaign.problems, self._campaign.settings
        while slot := scheduler.start_next():
            task = scheduler.running[slot]
            neighbours = scheduler.neighbours(slot)
            self._due[slot] = time.monotonic()
            left_s = self._deadline - time.monotonic() - _REPORT_S * len(scheduler.device_types) * len(problems)
            if not task.is_cross_timing:
                kept_s = _CROSS_TIMING_PART * (settings.time or 0) * (len(scheduler.device_types) > 1)
                previous = self._publishers[task.device_type].previous(problems[task.problem], settings, self._previous)
                allowance_s = scheduler.allowance_s(task, max(0, left_s - kept_s))
                self._due[slot] += allowance_s
                self._pool.start(Assignment(slot, task.problem, allowance_s, neighbours, previous))
                continue
            own = task._replace(is_cross_timing=False)
            foreign_winners = self._foreign_winners(own)
            self._cross_timed |= {(own, each) for each in foreign_winners}
            if foreign_winners and left_s > 0 and (winner := winner_of(tuning := self._tuned[own])):
                self._pool.start(
                    Assignment(slot, task.problem, left_s, neighbours, (), [winner, *foreign_winners], tuning.id)
                )
            else:
                scheduler.finish(slot)

    def _plan_cross_timings(self) -> None:
        scheduler = self._scheduler
        tasks = [task._replace(is_cross_timing=True) for task in sorted(self._tuned) if self._foreign_winners(task)]
        scheduler.waiting += [task for task in tasks if task not in (*scheduler.waiting, *scheduler.abandoned)]

    def _foreign_winners(self, task: Task) -> list[Candidate]:
        """Return the other devices' winners that this one's confirmation did not have."""
        own = self._tuned[task]
        others = (
            self._tuned.get(task._replace(device_type=device_type)) for device_type in self._scheduler.device_types
        )
        winners = dict.fromkeys(filter(None, (winner_of(other) for other in others if other)))
        met = {
            t.candidate for t in own.trials if not t.outcome.ok or (t.phase == "confirm" and t.id not in own.inherited)
        }
        return [each for each in winners if own.entry and each not in met and (task, each) not in self._cross_timed]

    def _undone(self, tasks: Sequence[Task]) -> list[str]:
        labels: dict[str, list[str]] = {}
        for task in sorted(task for task in tasks if not task.is_cross_timing):
            labels.setdefault(task.device_type, []).append(self._campaign.problems[task.problem].label)
        lines = []
        for device_type, own in labels.items():
            some = "; ".join(own if len(own) <= _NAMED else [*own[:_NAMED], "..."])
            lines.append(f"{len(own)} problem(s) are unfinished on {self._scheduler.device_types[device_type]}: {some}")
        return lines

    def _results(self) -> list[Tuned]:
        """Return the finished tunings by type of device, in the order those joined, and then by problem."""
        assignment = list(self._scheduler.device_types)
        tasks = sorted(self._tuned, key=lambda task: (assignment.index(task.device_type), task.problem))
        return [Tuned(self._tuned[task], self._publishers[task.device_type].path) for task in tasks]
