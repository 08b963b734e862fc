"""Running a campaign: its devices in turn, and each device's problems in turn."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.campaign import Campaign, Settings
from tuner.comparison import Entry, entry_key
from tuner.device import Device
from tuner.errors import DeviceError, InputError
from tuner.kernel import Candidate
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
from tuner.store.tables import load_table, update_table
from tuner.tuning.budget import allowance_s
from tuner.tuning.ledger import Ledger
from tuner.tuning.one_problem import ProblemTuner, survey
from tuner.tuning.preflight import check_problems, choose_devices
from tuner.tuning.progress import Position, Progress
from tuner.tuning.subject import Subject
from tuner.units import format_number

# What drawing one problem's part of the report takes, kept back from a time budget.
_REPORT_S = 0.3


class Tuned(NamedTuple):
    tuning: Tuning
    table: Path


def run_campaign(
    campaign: Campaign,
    device: str | int | None,
    folder: Folder,
    progress: Progress,
    previous: Table | None = None,
    one_device: bool = False,
) -> list[Tuned]:
    """`previous` has entries that count as previous winners, beside those of the device's own table."""
    started = time.monotonic()
    if campaign.settings.sanitize:
        require_simulator()
    choices = choose_devices(device)
    if one_device and len(choices) > 1:
        raise InputError(f"device: {device!r} is {len(choices)} devices; call this once for each")
    for wanted, *_ in choices:
        check_problems(campaign.problems, wanted, campaign.settings.max_scratch)
        _table_entries(folder, wanted)
    results: list[Tuned] = []
    with Store(folder.database, create=True) as store:
        run = _Run(campaign, folder, store, progress, started, len(choices), previous.entries if previous else [])
        for devices in choices:
            with contextlib.ExitStack() as held:
                results += run.on_device(run.open_first_working(devices, held))
                # Still under the device's lock, since drawing would disturb another run's CPU times.
                write_report(store, folder.report)
    return results


def open_runner(device: Device, settings: Settings) -> Runner:
    return Runner(device, Deadlines(settings.build_timeout, settings.timeout))


class _Run:
    def __init__(
        self,
        campaign: Campaign,
        folder: Folder,
        store: Store,
        progress: Progress,
        started: float,
        device_count: int,
        previous: Sequence[Entry],
    ) -> None:
        self._campaign, self._folder, self._store, self._progress = campaign, folder, store, progress
        self._previous = previous
        self._devices_left = device_count
        report_s = _REPORT_S * device_count * len(campaign.problems)
        self._deadline = started + (campaign.settings.time or math.inf) - report_s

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

    def on_device(self, runner: Runner) -> list[Tuned]:
        device, problems, settings = runner.device, self._campaign.problems, self._campaign.settings
        table = self._folder.table(device)
        self._progress.start(str(device))
        if runner.clock_scale != 1:
            scale = format_number(runner.clock_scale)
            self._progress.notify(f"event times on {device} disagree with the wall clock; multiplying them by {scale}")
        stored = self._store.entries(device)
        own = {entry_key(entry): entry for entry in (*stored, *_table_entries(self._folder, device))}
        self._report_other_drivers(device, list(own.values()))
        run_id = self._store.begin_run(self._campaign, device, self._store.ceilings(device) or runner.ceilings())
        tunings, surveyed = [], self._survey(runner, run_id)
        costs = [cost for _, cost in surveyed.values()] or [1.0] * len(problems)
        # Each device left gets an equal part of the time.
        deadline = time.monotonic() + (self._deadline - time.monotonic()) / self._devices_left
        self._devices_left -= 1
        overruns_s: list[float] = []
        for number, problem in enumerate(problems, 1):
            key = entry_key({"problem": problem.as_dict(), "cache": settings.cache})
            entries = [entry for entry in (own.get(key), *self._previous) if entry and entry_key(entry)[:2] == key[:2]]
            started = time.monotonic()
            until = started + max(0.0, allowance_s(deadline - started, costs[number - 1 :], overruns_s))
            with _naming(problem):
                ledger = surveyed.pop(number)[0] if surveyed else self._ledger(problem, runner, run_id)
                report = functools.partial(self._report, number, problem.label)
                tuner = ProblemTuner(ledger, settings, report, self._progress.notify)
                tuning = ledger.finish(tuner.run(started, until, [_candidate(ledger, entry) for entry in entries]))
            if tuning.entry:
                update_table(table, device, put=[tuning.entry], restore=stored)
            elif key in own and _candidate(ledger, own[key]) in ledger.verdicts:
                self._progress.notify(f"{problem.label}: the previous winner now fails, so it leaves the table")
                stored = [entry for entry in stored if entry_key(entry) != key]
                update_table(table, device, drop=[own[key]])
            tunings.append(tuning)
            overruns_s.append(time.monotonic() - until)
        return [Tuned(tuning, table) for tuning in tunings]

    def _survey(self, runner: Runner, run_id: int) -> dict[int, tuple[Ledger, float]]:
        """Where a model's time is to be shared: each layer's ledger, and its part of the model's time."""
        problems, settings = self._campaign.problems, self._campaign.settings
        if not settings.time or not all(problem.nodes for problem in problems):
            return {}
        self._progress.say(f"Timing the defaults of {len(problems)} layers, to share the budget by their cost")
        surveyed = {}
        for number, problem in enumerate(problems, 1):
            with _naming(problem):
                ledger = self._ledger(problem, runner, run_id)
                surveyed[number] = ledger, survey(ledger, settings) * len(problem.nodes)
        return surveyed

    def _ledger(self, problem: Problem, runner: Runner, run_id: int) -> Ledger:
        settings = self._campaign.settings
        return Ledger(Subject(problem, runner, settings.cache, settings.max_scratch), self._store, self._folder, run_id)

    def _report(self, number: int, label: str, activity: str, trials: int, done: float, best_ns: float | None) -> None:
        self._progress.update(Position(number, len(self._campaign.problems), label, activity, trials, done, best_ns))

    def _report_other_drivers(self, device: Device, entries: Sequence[Entry]) -> None:
        drivers = sorted({str(entry.get("driver")) for entry in entries} - {device.driver})
        if drivers:
            self._progress.notify(
                f"the table has entries from driver {', '.join(drivers)}, and this is {device.driver}. They stay "
                "usable; the problems of this campaign are measured again"
            )


@contextlib.contextmanager
def _naming(problem: Problem) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{problem.where or problem.operation.name}: {error}") from error.__cause__


def _candidate(ledger: Ledger, entry: Entry) -> Candidate:
    return ledger.subject.completed(Candidate(entry["kernel"], entry["config"]))


def _table_entries(folder: Folder, device: Device) -> Sequence[Entry]:
    path = folder.table(device)
    return load_table(path).entries if path.exists() else []
