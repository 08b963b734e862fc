"""Running a campaign on one device, a problem at a time."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.campaign import Campaign, Settings
from tuner.comparison import Entry
from tuner.device import Device
from tuner.errors import DeviceError, InputError
from tuner.lookup import Table
from tuner.problem import Problem
from tuner.report.page import write_report
from tuner.runtime.drivers import install_advice
from tuner.runtime.locks import exclusive
from tuner.runtime.process import Deadlines
from tuner.runtime.runner import Runner
from tuner.runtime.sanitizer import require_simulator
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.budget import allowance_s
from tuner.tuning.ledger import Ledger
from tuner.tuning.one_problem import ProblemTuner, survey
from tuner.tuning.preflight import check_problems, choose_devices, naming
from tuner.tuning.progress import Position, Progress
from tuner.tuning.shelf import Shelf, table_entries
from tuner.tuning.subject import Subject
from tuner.units import format_number

# What drawing one problem's part of the report takes, kept back from a time budget.
REPORT_S = 0.3


class Tuned(NamedTuple):
    tuning: Tuning
    table: Path


def run_campaign(
    campaign: Campaign, device: str | int | None, folder: Folder, progress: Progress, previous: Table | None = None
) -> list[Tuned]:
    """`previous` has entries that count as previous winners, beside those of the device's own table."""
    started, choices = time.monotonic(), checked_devices(campaign, device, folder)
    if len(choices) > 1:
        raise InputError(f"device: {device!r} is {len(choices)} devices; call this once for each")
    return run_on_one(campaign, choices[0], folder, progress, previous.entries if previous else [], started)


def checked_devices(campaign: Campaign, device: str | int | None, folder: Folder) -> list[list[Device]]:
    """Those of `choose_devices`, once all that can be refused before a launch has been."""
    if campaign.settings.sanitize:
        require_simulator()
    choices = choose_devices(device)
    for wanted, *_ in choices:
        check_problems(campaign.problems, wanted, campaign.settings.max_scratch)
        table_entries(folder.table(wanted))
    return choices


def run_on_one(
    campaign: Campaign,
    devices: Sequence[Device],
    folder: Folder,
    progress: Progress,
    previous: Sequence[Entry],
    started: float,
) -> list[Tuned]:
    """On the first of the devices that works."""
    with Store(folder.database, create=True) as store, contextlib.ExitStack() as held:
        run = _Run(campaign, folder, store, progress, started)
        results = run.on_device(run.open_first_working(devices, held), previous)
        # Still under the device's lock, since drawing would disturb another run's CPU times.
        write_report(store, folder.report)
    return results


def open_runner(device: Device, settings: Settings, neighbours: int = 1) -> Runner:
    return Runner(device, Deadlines(settings.build_timeout, settings.timeout), neighbours=neighbours)


def report_clock(runner: Runner, notify: Callable[[str], None]) -> None:
    if runner.clock_scale != 1:
        scale = format_number(runner.clock_scale)
        notify(f"event times on {runner.device} disagree with the wall clock; multiplying them by {scale}")


class _Run:
    def __init__(self, campaign: Campaign, folder: Folder, store: Store, progress: Progress, started: float) -> None:
        self._campaign, self._folder, self._store, self._progress = campaign, folder, store, progress
        self._deadline = started + (campaign.settings.time or math.inf) - REPORT_S * len(campaign.problems)

    def open_first_working(self, devices: Sequence[Device], held: contextlib.ExitStack) -> Runner:
        """A driver can list a device on which it builds nothing."""
        failures: list[str] = []
        for device in devices:
            if failures:
                self._progress.notify(f"{failures[-1]}; trying {device}")
                check_problems(self._campaign.problems, device, self._campaign.settings.max_scratch)
            with contextlib.ExitStack() as attempt:
                asked = time.monotonic()
                attempt.enter_context(exclusive(device, self._folder.results, self._progress.notify))
                self._deadline += time.monotonic() - asked
                try:
                    runner = attempt.enter_context(open_runner(device, self._campaign.settings))
                except DeviceError as error:
                    failures.append(str(error))
                    continue
                held.enter_context(attempt.pop_all())
                return runner
        raise DeviceError("\n".join([*failures, install_advice()]))

    def on_device(self, runner: Runner, previous: Sequence[Entry]) -> list[Tuned]:
        device, problems, settings = runner.device, self._campaign.problems, self._campaign.settings
        self._progress.start(str(device))
        report_clock(runner, self._progress.notify)
        shelf = Shelf(self._folder, self._store, device, self._progress.notify)
        run_id = self._store.begin_run(self._campaign, device, self._store.ceilings(device) or runner.ceilings())
        results, surveyed = [], self._survey(runner, run_id)
        costs = [cost for _, cost in surveyed.values()] or [1.0] * len(problems)
        overruns_s: list[float] = []
        for number, problem in enumerate(problems, 1):
            started = time.monotonic()
            until = started + max(0.0, allowance_s(self._deadline - started, costs[number - 1 :], overruns_s))
            with naming(problem):
                ledger = surveyed.pop(number)[0] if surveyed else self._ledger(problem, runner, run_id)
                report = functools.partial(self._report, number, problem.label)
                tuner = ProblemTuner(ledger, settings, report, self._progress.notify)
                tuning = ledger.finish(tuner.run(started, until, shelf.previous(problem, settings.cache, previous)))
            shelf.publish(tuning)
            results.append(Tuned(tuning, shelf.path))
            overruns_s.append(time.monotonic() - until)
        return results

    def _survey(self, runner: Runner, run_id: int) -> dict[int, tuple[Ledger, float]]:
        """Where a model's time is to be shared: each layer's ledger, and its part of the model's time."""
        problems, settings = self._campaign.problems, self._campaign.settings
        if not settings.time or not all(problem.nodes for problem in problems):
            return {}
        self._progress.say(f"Timing the defaults of {len(problems)} layers, to share the budget by their cost")
        surveyed = {}
        for number, problem in enumerate(problems, 1):
            with naming(problem):
                ledger = self._ledger(problem, runner, run_id)
                surveyed[number] = ledger, survey(ledger, settings) * len(problem.nodes)
        return surveyed

    def _ledger(self, problem: Problem, runner: Runner, run_id: int) -> Ledger:
        settings = self._campaign.settings
        return Ledger(Subject(problem, runner, settings.cache, settings.max_scratch), self._store, self._folder, run_id)

    def _report(self, number: int, label: str, activity: str, trials: int, done: float, best_ns: float | None) -> None:
        self._progress.update(Position(number, len(self._campaign.problems), label, activity, trials, done, best_ns))
