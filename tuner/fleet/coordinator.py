"""Running a campaign on a pool of devices, into one store, a table for each type of device, and one report."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tuner.core import Candidate, Entry
from tuner.core.campaign import Campaign
from tuner.errors import DeviceError, WrongModel
from tuner.fleet.assignment import Assignment
from tuner.fleet.events import (
    Declined,
    Done,
    Event,
    Failed,
    Handler,
    Joined,
    Lost,
    ModelChecked,
    Notice,
    Progressed,
    Surveyed,
)
from tuner.fleet.report_helpers import ReportHelpers
from tuner.fleet.scheduler import DeviceSlot, Scheduler, Task
from tuner.fleet.whole_model import WholeModelStage
from tuner.model.whole_campaign import WholeCampaign
from tuner.report.metrics import is_only_measured, winner_of
from tuner.search.time_sharing import Share
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.model_runs import ModelRun
from tuner.store.ranged_entries import is_ranged
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.tuning.progress import Position, Progress
from tuner.tuning.whole.finalists import Finalists
from tuner.tuning.winners.table_publisher import TablePublisher

# With several types of device, this part of a time budget is kept for timing each one's winners on the others.
_CROSS_TIMING_PART = 0.08
# The report takes so long for each problem, and so much longer for one that was searched, whose figures it draws.
# Both are kept back from a time budget. On one core of a 2.6 GHz Xeon they were 2.4 ms, and 0.08 to 0.18 s.
_REPORT_TEXT_S = 0.005
_REPORT_FIGURES_S = 0.2
# Helpers are left with the last problem's figures, and with the overviews, which take as long as two more.
_DRAWN_LAST = 3
# A message names at most this many problems.
_NAMED = 5


class Tuned(NamedTuple):
    """One problem's finished tuning on one type of device, and the path of that device's table.

    A step of a whole model has that model's check on the device, unless the device was lost before it.
    """

    tuning: Tuning
    table: Path
    model_run: ModelRun | None = None


def require_right_models(tuned: Sequence[Tuned]) -> None:
    """Raise WrongModel where a whole model has failed its check on some device."""
    runs = {each.table: each.model_run for each in tuned}
    faults = [f"{run.name} on {run.device}: {run.fault}" for run in runs.values() if run and run.fault]
    if faults:
        raise WrongModel("\n".join([*faults, "No table was published for that. The trials are stored."]))


class DevicePool(Protocol):
    """Devices that carry out assignments. `patience_s` is how long to wait for a device that is needed."""

    patience_s: float

    @property
    def is_expecting(self) -> bool:
        """Say whether a worker is about to say what devices it has."""

    def start(self, assignment: Assignment) -> None:
        """Hand an assignment to its device, without waiting for it."""

    def poll(self, handle: Handler) -> None:
        """Pass on the events that have come, after waiting a moment for the first."""


class Unfinished(DeviceError):
    """The error of a run that lost devices with work undone. `tuned` is what was done."""

    def __init__(self, message: str, tuned: list[Tuned]) -> None:
        super().__init__(message)
        self.tuned = tuned


class Coordinator:
    """The loop of a run: it gives problems and time to devices, publishes each winner, and writes the report.

    `previous` has earlier winners to time again, beside those of each device's own table. The winners of a whole
    model's steps are held back, and published by the `WholeModelStage` at the end. With `report_helpers`, most of
    the report is made during the run.
    """

    def __init__(
        self,
        campaign: Campaign,
        pool: DevicePool,
        store: Store,
        folder: Folder,
        progress: Progress,
        previous: Sequence[Entry],
        report_helpers: ReportHelpers | None = None,
    ) -> None:
        self._campaign = campaign
        self._pool = pool
        self._store = store
        self._folder = folder
        self._progress = progress
        self._previous = previous
        self._report_helpers = report_helpers

        self._scheduler = Scheduler([problem.cost or 1 for problem in campaign.problems])
        self._deadline = math.inf
        self._publishers: dict[str, TablePublisher] = {}
        self._tuned: dict[Task, Tuning] = {}
        self._whole_model = WholeModelStage(campaign, store) if isinstance(campaign, WholeCampaign) else None
        self._searched = 0  # How many finished tunings have figures to draw.
        self._cross_timed: set[tuple[Task, Candidate]] = set()
        # For each busy slot, how far it has come, and when its allowance ends.
        self._positions: dict[DeviceSlot, Position] = {}
        self._due: dict[DeviceSlot, float] = {}

        # What the user is told.
        self._cut_short: list[Tuning] = []
        self._losses: list[str] = []
        self._notices: set[str] = set()

    def run(
        self, started: float, writes_report: bool = True, on_tuned: Callable[[], None] = lambda: None
    ) -> list[Tuned]:
        """Tune every problem on every type of device.

        Args:
            started: The `time.monotonic` value from which the time budget counts.
            writes_report: Whether to write the report at the end.
            on_tuned: Called after the last trial, before the report is drawn.

        Raises:
            Unfinished: Devices were lost, or declined a problem, with work undone.
            DeviceError: No device ever joined.
        """
        self._deadline = started + (self._campaign.settings.time or math.inf)
        self._progress.deadline = self._deadline
        self._progress.marks["opened"] = time.monotonic()

        self._work_until_done()
        if self._whole_model:
            self._check_whole_models(self._whole_model)
        tuned = self._results()
        self._warn_of_short_searches()
        if not self._scheduler.device_types:
            raise DeviceError("no worker offered a device; start one with `dask worker ADDRESS`, or raise --wait")

        self._progress.marks["tuned"] = time.monotonic()
        on_tuned()
        if writes_report and not (self._report_helpers and self._report_helpers.write_page()):
            from tuner.report.page import write_report  # Its libraries are slow to import.

            write_report(self._store, self._folder.report)

        if undone := self._undone([*self._scheduler.abandoned, *self._scheduler.waiting]) or self._unchecked():
            raise Unfinished("\n".join([*self._losses, *undone, "The same command resumes."]), tuned)
        return tuned

    def _work_until_done(self) -> None:
        """Handle events and start tasks, until no problem is left or no device has come for those that are."""
        scheduler = self._scheduler
        last_active = time.monotonic()
        while True:
            self._pool.poll(self._handle)
            self._assign()
            if not scheduler.running:
                self._plan_cross_timings()
                self._assign()

            is_done = scheduler.device_types and all(task.is_cross_timing for task in scheduler.waiting)
            if scheduler.running or self._pool.is_expecting:
                last_active = time.monotonic()
            elif is_done or time.monotonic() > last_active + self._pool.patience_s:
                return

    def _check_whole_models(self, stage: WholeModelStage) -> None:
        """Have each type of device that has tuned every step check its model, one after another."""
        scheduler = self._scheduler
        complete = list(filter(stage.is_complete, scheduler.device_types))
        for place, device_type in enumerate(complete):
            # A device that is lost leaves the scheduler, and an identical one takes over.
            for slot in [slot for slot in scheduler.slots if slot.device_type == device_type]:
                self._progress.say(f"Settling, checking and timing the whole model on {slot}")
                share = Share(max(0.0, self._left_s()) / (len(complete) - place))
                entrants = stage.entrants(device_type, self._publishers[device_type])
                self._pool.start(Assignment(slot, 0, share, scheduler.neighbours(slot), whole_model=entrants))

                while slot in scheduler.slots and device_type not in stage.runs:
                    self._pool.poll(self._handle)
                if device_type in stage.runs:
                    break

    def _unchecked(self) -> list[str]:
        """Return a line for each type of device that was lost before it had checked the whole model."""
        if not self._whole_model:
            return []
        devices = self._scheduler.device_types
        unchecked = [device for device_type, device in devices.items() if device_type not in self._whole_model.runs]
        return [f"the whole model was not checked on {device}, so its table is as it was" for device in unchecked]

    def _warn_of_short_searches(self) -> None:
        if self._cut_short:
            some = [f"{each.label} got {counted(each.search_count, 'trial')}" for each in self._cut_short[:_NAMED]]
            problems = counted(len(self._cut_short), "problem")
            self._progress.notify(
                f"the time ran out when the search of {problems} had barely begun, so better "
                f"configs are likely: {'; '.join(some)}. Give more time; the same command goes on from here"
            )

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
            case Surveyed(prospects):
                scheduler.take_survey(prospects)
                if self._whole_model:
                    self._whole_model.take_survey(prospects)
            case Lost(slot, cause) if slot in scheduler.slots:
                self._losses.append(f"{slot} is out: {cause}")
                self._progress.notify(self._losses[-1])
                self._positions.pop(slot, None)
                scheduler.leave(slot)
            case Progressed(slot, position) if slot in scheduler.running:
                self._positions[slot] = position
                for row in position.latest:
                    self._progress.trial(row)
            case Done(slot, tuning_id, is_cut_short, shift_s, finalists) if slot in scheduler.running:
                self._positions.pop(slot, None)
                task = scheduler.running[slot]
                if not task.is_cross_timing:
                    self._take_winner(task, self._store.tuning(tuning_id), finalists)
                    if is_cut_short:
                        self._cut_short.append(self._tuned[task])
                scheduler.finish(slot, overrun_s=time.monotonic() - self._due[slot] - shift_s)
            case ModelChecked(slot, verdict) if self._whole_model:
                concluded = self._whole_model.conclude(slot, verdict, self._publishers[slot.device_type])
                self._tuned |= concluded
                for tuning in concluded.values():
                    self._draft_report(tuning)
            case Declined(slot, cause) if slot not in scheduler.running and self._whole_model:
                self._handle(Lost(slot, cause))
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

    def _take_winner(self, task: Task, tuning: Tuning, finalists: Finalists | None) -> None:
        """Publish a tuning's winner, or hold it back where it is a step of a whole model."""
        if self._whole_model and finalists:
            tuning = self._whole_model.hold(task, tuning, finalists)
        else:
            self._publishers[task.device_type].publish(tuning)
            self._draft_report(tuning)
        self._tuned[task] = tuning
        if tuning.search_count > 1:
            self._searched += 1

    def _draft_report(self, tuning: Tuning) -> None:
        if self._report_helpers and tuning.search_count > 1:
            self._report_helpers.draft(tuning.id)

    def _left_s(self) -> float:
        """Return the time that is left of the budget, less what the report will take."""
        scheduler = self._scheduler
        left_s = self._deadline - time.monotonic()
        problems = len(scheduler.device_types) * len(self._campaign.problems)
        searches = self._searched + scheduler.expected_searches(left_s)
        return left_s - _REPORT_TEXT_S * problems - _REPORT_FIGURES_S * self._drawn_in_turn(searches)

    def _drawn_in_turn(self, searches: int) -> int:
        """Return how many searches' figures will be drawn one after another, once all is tuned."""
        if self._report_helpers is None:
            return searches
        if self._whole_model:  # Its tunings are finished all at once.
            return math.ceil(searches / self._report_helpers.count)
        return min(searches, _DRAWN_LAST)

    def _assign(self) -> None:
        """Start a task on each device that is free for one."""
        scheduler = self._scheduler
        while slot := scheduler.start_next():
            task = scheduler.running[slot]
            self._due[slot] = time.monotonic()
            left_s = self._left_s()
            if self._whole_model:
                left_s -= self._whole_model.reserve_s(scheduler.device_types.values())

            if task.is_cross_timing:
                self._start_cross_timing(slot, task, left_s)
            else:
                self._start_tuning(slot, task, left_s)

    def _start_tuning(self, slot: DeviceSlot, task: Task, left_s: float) -> None:
        scheduler = self._scheduler
        settings = self._campaign.settings
        if len(scheduler.device_types) > 1:
            left_s -= _CROSS_TIMING_PART * (settings.time or 0)
        share = scheduler.share(task, max(0, left_s))
        if self._whole_model and not (settings.time or settings.trials) and scheduler.is_negligible(task):
            share = Share(allowance_s=0.0, search_s=0.0)
        self._due[slot] += share.allowance_s

        problem = self._campaign.problems[task.problem]
        previous = self._publishers[task.device_type].previous(problem, settings, self._previous)
        tunings = [tuning for done, tuning in self._tuned.items() if done.device_type == task.device_type]
        plain = [tuning for tuning in tunings if not is_ranged(tuning.entry)]
        lenders = [tuning.entry for tuning in plain if tuning.entry and not is_only_measured(tuning)]

        neighbours = scheduler.neighbours(slot)
        self._pool.start(Assignment(slot, task.problem, share, neighbours, previous, lenders, scheduler.upcoming(slot)))

    def _start_cross_timing(self, slot: DeviceSlot, task: Task, left_s: float) -> None:
        """Have a device time the other devices' winners beside its own, where there are any and time is left."""
        tuned_task = task._replace(is_cross_timing=False)
        tuning = self._tuned[tuned_task]
        foreign = self._foreign_winners(tuned_task)
        self._cross_timed |= {(tuned_task, each) for each in foreign}

        if foreign and left_s > 0 and (winner := winner_of(tuning)):
            neighbours = self._scheduler.neighbours(slot)
            winners = [winner, *foreign]
            assignment = Assignment(
                slot, task.problem, Share(left_s), neighbours, foreign_winners=winners, tuning_id=tuning.id
            )
            self._pool.start(assignment)
        else:
            self._scheduler.finish(slot)

    def _plan_cross_timings(self) -> None:
        scheduler = self._scheduler
        tasks = [task._replace(is_cross_timing=True) for task in sorted(self._tuned) if self._foreign_winners(task)]
        scheduler.waiting += [task for task in tasks if task not in (*scheduler.waiting, *scheduler.abandoned)]

    def _foreign_winners(self, task: Task) -> list[Candidate]:
        """Return the other devices' winners that this one has yet to time beside its own."""
        own = self._tuned[task]
        if not own.entry or is_ranged(own.entry):  # A range has no one winner to compare.
            return []

        winners: list[Candidate] = []
        for device_type in self._scheduler.device_types:
            other = self._tuned.get(task._replace(device_type=device_type))
            if other and (winner := winner_of(other)) and winner not in winners:
                winners.append(winner)

        failed = {trial.candidate for trial in own.trials if not trial.outcome.ok}
        fresh = (trial for trial in own.trials if trial.id not in own.inherited)
        settled = failed | {trial.candidate for trial in fresh if trial.phase == "confirm"}
        return [each for each in winners if each not in settled and (task, each) not in self._cross_timed]

    def _undone(self, tasks: Sequence[Task]) -> list[str]:
        """Return a line for each type of device that has problems among `tasks`."""
        labels: dict[str, list[str]] = {}
        for task in sorted(task for task in tasks if not task.is_cross_timing):
            labels.setdefault(task.device_type, []).append(self._campaign.problems[task.problem].label)

        lines = []
        for device_type, own in labels.items():
            some = "; ".join(own if len(own) <= _NAMED else [*own[:_NAMED], "..."])
            problems = counted(len(own), "problem is", "problems are")
            lines.append(f"{problems} unfinished on {self._scheduler.device_types[device_type]}: {some}")
        return lines

    def _results(self) -> list[Tuned]:
        """Return the finished tunings by type of device, in the order those joined, and then by problem."""
        joined = list(self._scheduler.device_types)
        tasks = sorted(self._tuned, key=lambda task: (joined.index(task.device_type), task.problem))
        runs = self._whole_model.runs if self._whole_model else {}
        return [
            Tuned(self._tuned[task], self._publishers[task.device_type].path, runs.get(task.device_type))
            for task in tasks
        ]
