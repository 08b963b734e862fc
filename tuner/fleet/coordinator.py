"""Running a campaign on a crew of devices, into one store, a table for each model, and one report."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from tuner.campaign import Campaign
from tuner.comparison import Entry
from tuner.errors import DeviceError
from tuner.fleet.job import Declined, Done, Event, Failed, Joined, Lost, Moved, Order, Said
from tuner.fleet.roster import Roster, Seat, Task
from tuner.kernel import Candidate
from tuner.problem import Problem
from tuner.report.answers import winner_of
from tuner.report.page import write_report
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.progress import Position, Progress
from tuner.tuning.run import REPORT_S, Tuned
from tuner.tuning.shelf import Shelf

# Of a time budget, where there are several models: for timing each one's winners on the others.
_VISITS_PART = 0.08
# What moving a byte costs in FLOPs, for sharing a model's time among its layers.
_BYTE_FLOPS = 12
_NAMED = 5


class Crew(Protocol):
    """`patience_s` is how long to wait for a device, where there is work but none to do it."""

    patience_s: float

    @property
    def is_expecting(self) -> bool:
        """Whether a worker is about to say what devices it has."""

    def start(self, order: Order) -> None: ...
    def events(self) -> Iterator[Event]:
        """Waits a moment for the first."""


class Unfinished(DeviceError):
    """Devices were lost with work undone. `tuned` is what was done."""

    def __init__(self, message: str, tuned: list[Tuned]) -> None:
        super().__init__(message)
        self.tuned = tuned


class Coordinator:
    def __init__(
        self,
        campaign: Campaign,
        crew: Crew,
        store: Store,
        folder: Folder,
        progress: Progress,
        previous: Sequence[Entry],
    ) -> None:
        self._campaign, self._crew, self._store, self._folder = campaign, crew, store, folder
        self._progress, self._previous = progress, previous
        self._roster = Roster(list(map(_cost, campaign.problems)))
        self._shelves: dict[str, Shelf] = {}
        self._tuned: dict[Task, Tuning] = {}
        self._visited: set[tuple[Task, Candidate]] = set()
        self._positions: dict[Seat, Position] = {}
        self._losses: list[str] = []
        self._said: set[str] = set()

    def run(self, started: float) -> list[Tuned]:
        self._deadline = started + (self._campaign.settings.time or math.inf)
        roster, active = self._roster, time.monotonic()
        while True:
            for event in self._crew.events():
                self._handle(event)
            self._assign()
            if not roster.running:
                self._plan_visits()
                self._assign()
            is_done = roster.models and all(task.is_visit for task in roster.waiting)
            if roster.running or self._crew.is_expecting:
                active = time.monotonic()
            elif is_done or time.monotonic() > active + self._crew.patience_s:
                break
        tuned = self._results()
        if not roster.models:
            raise DeviceError("no worker offered a device; start one with `dask worker ADDRESS`, or raise --wait")
        write_report(self._store, self._folder.report)
        if undone := self._undone([*roster.abandoned, *roster.waiting]):
            raise Unfinished("\n".join([*self._losses, *undone, "The same command resumes."]), tuned)
        return tuned

    def _handle(self, event: Event) -> None:
        roster = self._roster
        match event:
            case Joined(seat):
                if seat.model not in self._shelves:
                    self._shelves[seat.model] = Shelf(self._folder, self._store, seat.device, self._progress.notify)
                roster.join(seat)
                self._progress.say(f"Tuning on {seat}")
            case Lost(seat, cause) if seat in roster.seats:
                self._losses.append(f"{seat} is out: {cause}")
                self._progress.notify(self._losses[-1])
                self._positions.pop(seat, None)
                roster.leave(seat)
            case Moved(seat, position) if seat in roster.running:
                self._positions[seat] = position
            case Done(seat, tuning_id) if seat in roster.running:
                self._positions.pop(seat, None)
                task = roster.finish(seat)
                if not task.is_visit:
                    self._tuned[task] = self._store.tuning(tuning_id)
                    self._shelves[task.model].publish(self._tuned[task])
            case Declined(seat, cause) if seat in roster.running:
                self._losses.append(f"on {seat}: {cause}")
                self._progress.notify(self._losses[-1])
                roster.abandoned.append(roster.finish(seat))
            case Said(message) if message not in self._said:
                self._said.add(message)
                self._progress.notify(message)
            case Failed(error):
                raise error
        total = len(roster.models) * len(self._campaign.problems)
        self._progress.update_all(len(self._tuned), total, {str(seat): at for seat, at in self._positions.items()})

    def _assign(self) -> None:
        roster, problems, settings = self._roster, self._campaign.problems, self._campaign.settings
        while seat := roster.start_next():
            task = roster.running[seat]
            neighbours = roster.neighbours(seat)
            left_s = self._deadline - time.monotonic() - REPORT_S * len(roster.models) * len(problems)
            if not task.is_visit:
                kept_s = _VISITS_PART * (settings.time or 0) * (len(roster.models) > 1)
                previous = self._shelves[task.model].previous(problems[task.problem], settings.cache, self._previous)
                allowance_s = roster.allowance_s(task, max(0, left_s - kept_s))
                self._crew.start(Order(seat, task.problem, allowance_s, neighbours, previous))
                continue
            own = task._replace(is_visit=False)
            guests = self._guests(own)
            self._visited |= {(own, guest) for guest in guests}
            if guests and left_s > 0 and (winner := winner_of(tuning := self._tuned[own])):
                self._crew.start(Order(seat, task.problem, left_s, neighbours, (), [winner, *guests], tuning.id))
            else:
                roster.finish(seat)

    def _plan_visits(self) -> None:
        roster = self._roster
        visits = [task._replace(is_visit=True) for task in sorted(self._tuned) if self._guests(task)]
        roster.waiting += [visit for visit in visits if visit not in (*roster.waiting, *roster.abandoned)]

    def _guests(self, task: Task) -> list[Candidate]:
        """The other models' winners that this one's confirmation did not have."""
        own = self._tuned[task]
        others = (self._tuned.get(task._replace(model=model)) for model in self._roster.models)
        winners = dict.fromkeys(filter(None, (winner_of(other) for other in others if other)))
        met = {
            t.candidate for t in own.trials if not t.outcome.ok or (t.phase == "confirm" and t.id not in own.inherited)
        }
        return [each for each in winners if own.entry and each not in met and (task, each) not in self._visited]

    def _undone(self, tasks: Sequence[Task]) -> list[str]:
        labels: dict[str, list[str]] = {}
        for task in sorted(task for task in tasks if not task.is_visit):
            labels.setdefault(task.model, []).append(self._campaign.problems[task.problem].label)
        lines = []
        for model, own in labels.items():
            some = "; ".join(own if len(own) <= _NAMED else [*own[:_NAMED], "..."])
            lines.append(f"{len(own)} problem(s) are unfinished on {self._roster.models[model]}: {some}")
        return lines

    def _results(self) -> list[Tuned]:
        """By model, in the order they joined, and then by problem."""
        order = list(self._roster.models)
        tasks = sorted(self._tuned, key=lambda task: (order.index(task.model), task.problem))
        return [Tuned(self._tuned[task], self._shelves[task.model].path) for task in tasks]


def _cost(problem: Problem) -> float:
    """A model's layers get time by their size, and other problems evenly."""
    return len(problem.nodes) * (problem.flops + _BYTE_FLOPS * problem.bytes_moved) or 1
