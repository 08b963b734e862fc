"""Timing two tables' winners against each other, for `tuner compare`.

Stored times come from different moments, so they differ even where nothing has changed. Where the tables' device and
driver are at hand, each pair of winners is settled now instead:

    the same program      nothing has changed, so there is nothing to time
    two programs          timed in turns; a source that has changed since comes from the store
    one cannot be run     the stored times stand, with the reason
"""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core import Candidate, Device, Entry, Plan, entry_key, interval
from tuner.core.campaign import Settings
from tuner.core.identity import build_hash, is_as_tuned, source_hash
from tuner.core.problem import BoundProblem
from tuner.core.ranged_problem import RangedProblem
from tuner.errors import DeviceError, InputError
from tuner.lookup import Table, is_range, is_same_driver
from tuner.report.comparison import Change, is_same_program, judge_ratio, worst_first
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import select, usable
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.paired_timing import time_in_pairs
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.support.labels import entry_label
from tuner.tuning.measuring.evaluator import CaseSource, Evaluator
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import find_devices, open_runner
from tuner.tuning.recording.recorded_call import RecordedCall
from tuner.tuning.stored.stored_problem import find_stored_problem, open_stored_problem, winning_tunings
from tuner.tuning.stored.verify_entry import DATA_SEED

# How long one pair is timed, unless it is decided sooner. Most are within a second.
_ALLOWANCE_S = 10
_TURN = Sampling(allowance_s=0.005, least=3, is_turn=True)


@dataclass(frozen=True)
class Side:
    """One of the two tables, and the folder whose store may know its winners."""

    table: Table
    folder: Folder

    @functools.cached_property
    def _tunings(self) -> Mapping[tuple[str, ...], Tuning]:
        return winning_tunings(self.folder, self.table)

    def tuning_of(self, entry: Entry) -> Tuning | None:
        """Return the tuning that last found a winner for an entry's problem, if the store has one."""
        key = entry_key(entry)
        return self._tunings.get(key) or self._tunings.get(key.question)


def device_at_hand(old: Table, new: Table, placement: Placement, notify: Callable[[str], None]) -> Device | None:
    """Return a device that both tables are for, or None. Raise InputError where one that was asked for is not."""
    is_asked_for = placement.device is not None or bool(placement.remote.urls)
    try:
        found = find_devices(placement.remote, notify)
        devices = usable(found) if placement.device is None else select(found, placement.device)
    except DeviceError:
        if is_asked_for:
            raise
        return None

    own = [device for device in devices if not old.other_device(device) and not new.other_device(device)]
    if is_asked_for and not own:
        raise InputError(f"these tables are not both for {devices[0]}; give --stored to compare their own times")
    return own[0] if own else None


class SideBySide:
    """The settling of two tables' changes on their device.

    Args:
        files: Python files that define operations of the user's own.
    """

    def __init__(
        self,
        old: Side,
        new: Side,
        device: Device,
        settings: Settings,
        files: Sequence[Path],
        notify: Callable[[str], None],
    ) -> None:
        self._old = old
        self._new = new
        self._device = device
        self._settings = settings
        self._files = files
        self._notify = notify
        self._opened = contextlib.ExitStack()

    def settle(self, changes: Sequence[Change], threshold: float) -> list[Change]:
        """Return the changes, with a verdict from the device wherever it can give one."""
        with self._opened:
            return worst_first([self._settled(change, threshold) for change in changes])

    @functools.cached_property
    def _runner(self) -> Runner:
        """The open device. It is neither locked nor opened until there is something to time."""
        self._opened.enter_context(exclusive(self._device, None, self._notify))
        return self._opened.enter_context(open_runner(self._device, self._settings, notify=self._notify))

    def _settled(self, change: Change, threshold: float) -> Change:
        old, new = change.old, change.new
        if not (old and new and change.ratios):
            return change
        if not all(is_same_driver(str(entry.get("driver")), self._device.driver) for entry in (old, new)):
            return dataclasses.replace(change, remark="another driver")
        if is_same_program(old, new):
            return dataclasses.replace(change, verdict="same", basis="same program")

        self._notify(f"timing {entry_label(new)}")
        try:
            old_turn_ns = self._turn_of("old", old, [self._old, self._new])
            new_turn_ns = self._turn_of("new", new, [self._new, self._old])
            times = time_in_pairs(old_turn_ns, new_turn_ns, threshold, _ALLOWANCE_S)
        except InputError as error:
            return dataclasses.replace(change, remark=f"not timed side by side: {error}")

        verdict = judge_ratio(times.ratio, threshold)
        timed_old, timed_new = _with_times(old, times.old_ns), _with_times(new, times.new_ns)
        return Change(verdict, timed_old, timed_new, basis="side by side", paired=times.ratio)

    def _turn_of(self, name: str, entry: Entry, sides: Sequence[Side]) -> Callable[[], float]:
        """Return a function that checks and times an entry's winner once. Raise InputError where that cannot run."""
        candidate, plan, data = self._find_program(name, entry, sides)
        evaluator = Evaluator(lambda _: plan, data, self._runner, entry.get("cache", "warm"))

        def turn_ns() -> float:
            outcome = evaluator.measure(candidate, _TURN, DATA_SEED)
            if not outcome.ok:
                raise InputError(f"the {name} winner fails here: {outcome.evidence['message']}")
            return min(outcome.samples_ns)  # Other work on the machine can only stretch a launch.

        turn_ns()  # It builds the program and makes the data, outside the allowance.
        return turn_ns

    def _find_program(self, name: str, entry: Entry, sides: Sequence[Side]) -> tuple[Candidate, Plan, CaseSource]:
        """Return the very plan that an entry was timed with, and its data. Either side's folder may have them."""
        whole = entry.get("range", entry["problem"])
        sizes = {field: entry["problem"][field] for field in whole if is_range(whole[field])}
        as_tuned = {**entry, "problem": whole}
        side = next((each for each in sides if each.tuning_of(as_tuned)), sides[0])
        tuning = side.tuning_of(as_tuned)

        # The operation as it is today may still make that plan.
        problem = find_stored_problem(whole, tuning, side.folder, self._files, lambda message: None)
        if isinstance(problem, RangedProblem):
            problem = problem.at(sizes)
        plans, data = open_stored_problem(problem, tuning and tuning.at(sizes), side.folder, self._runner)
        candidate = plans.candidate_of(entry["kernel"], entry["config"])
        if plans.fits(candidate) and _is_plan_of(entry, plans.plan(candidate)):
            return candidate, plans.plan(candidate), data

        # Otherwise a store may have kept it.
        for each in sides:
            if stored := self._stored_plan(entry, sizes, each.folder):
                plan, its_tuning = stored
                if not isinstance(plans, BoundProblem):
                    return candidate, plan, RecordedCall(its_tuning.at(sizes), each.folder, self._device)
                if plans.fits(candidate):
                    return candidate, plan, data
                # A built-in problem's data does not follow the config, so a config that is gone can still run on it.
                if plans.problem.is_built_in:
                    return plans.default, plan, data
        raise InputError(f"the {name} winner's program has changed, and no store has it; --dir names its folder")

    def _stored_plan(self, entry: Entry, sizes: dict[str, int], folder: Folder) -> tuple[Plan, Tuning] | None:
        """Return an entry's plan from a store, with the latest tuning that ran it."""
        if not folder.database.exists():
            return None
        candidate = Candidate(entry["kernel"], entry["config"])
        with Store(folder.database) as store:
            trials = store.history(self._device, entry.get("range", entry["problem"]), entry.get("cache", "warm"))
            for trial in reversed(trials):
                if trial.candidate == candidate and trial.sizes == sizes and trial.outcome.ok:
                    plan, _ = store.plan_and_recording(trial.id)
                    if _is_plan_of(entry, plan):
                        return plan, store.find_trial(trial.id)[1]
        return None


def _is_plan_of(entry: Entry, plan: Plan) -> bool:
    """Say whether a plan would be built and launched as an entry's was. A piece's hashes are those of another size."""
    if "range" in entry:
        return bool(entry.get("source_hash") == source_hash(plan))
    return is_as_tuned(entry, plan) and entry.get("build_hash", build_hash(plan)) == build_hash(plan)


def _with_times(entry: Entry, samples_ns: Sequence[float]) -> Entry:
    return {**entry, "median_ns": statistics.median(samples_ns), "interval_ns": list(interval(samples_ns))}
