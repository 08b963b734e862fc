"""Checking and timing a table's entries on a device, without searching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.core import Device, Entry, entry_key
from tuner.core.campaign import Sanitize, Settings
from tuner.core.identity import is_as_tuned
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.lookup import Table, find_table, is_same_driver
from tuner.report.summary import examination_note
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import select, usable
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.runtime.protocol.sampling import Sampling
from tuner.store.folder import Folder
from tuner.store.tables import load_table, standalone_entries
from tuner.support.labels import entry_label
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import find_devices, open_runner
from tuner.tuning.recording.recorded_call import RecordedCall
from tuner.tuning.stored.stored_problem import find_stored_problem, open_stored_problem, winning_tunings
from tuner.tuning.winners.confirmation import FURTHER_S
from tuner.tuning.winners.entry import measured_part
from tuner.tuning.winners.hidden_faults import find_hidden_faults

# Far from the search's seed and from those of confirmations, which count up from 1.
_DATA_SEED = 1 << 40
# The optional parts of an entry that must not outlive the measurement that made them.
_MEASURED_ANEW = ("sanitized", "unexamined", "stages_ns", "prepare_ns", "prepared_bytes", "measurements")


@dataclass(frozen=True)
class Verified:
    """What became of one entry.

    Attributes:
        old: The entry as the table has it.
        new: The entry with this device's times, or None unless it passed.
        status: A trial's status; or "illegal" where the config does not fit; or "unchecked" where nothing is known.
        detail: The reason for the status, or remarks on an entry that passed.
    """

    old: Entry
    new: Entry | None
    status: str
    detail: str
    label: str


def choose_table(path: Path, placement: Placement, notify: Callable[[str], None]) -> tuple[Table, Device]:
    """Return a table and the device to verify it on. Of a folder, take the table of the first device that has one."""
    if not path.is_dir():
        table = load_table(path)
        return table, _choose_device(table, placement.device, find_devices(placement.remote, notify), notify)

    found = find_devices(placement.remote, notify)
    devices = usable(found) if placement.device is None else select(found, placement.device)
    tables = [(own, device) for device in devices if (own := find_table(path, device))]
    if not tables:
        names = " or ".join(map(str, devices))
        raise InputError(f"{path} has no table for {names}; name a table's file to verify it here")

    # A device's own table goes before that of a namesake under another driver.
    table, device = min(tables, key=lambda pair: not pair[0].is_for(pair[1]))
    return table, _choose_device(table, None, [device], notify)


def verify_table(
    table: Table,
    device: Device,
    folder: Folder,
    settings: Settings,
    files: Sequence[Path],
    notify: Callable[[str], None],
) -> list[Verified]:
    """Verify each entry on a device. `files` has operations of the user's own."""
    if settings.sanitize is True:
        require_simulator()
    tunings = winning_tunings(folder, table)

    results = []
    with exclusive(device, None, notify), open_runner(device, settings, notify=notify) as runner:
        for number, entry in enumerate(standalone_entries(table), 1):
            tuning = tunings.get(entry_key(entry))
            label = entry_label(entry)
            try:
                problem = find_stored_problem(entry["problem"], tuning, folder, files, notify)
                plans, data = open_stored_problem(problem, tuning, folder, runner)
                notify(f"[{number}/{len(table.entries)}] {label}")
                evaluator = Evaluator(plans.plan, data, runner, entry.get("cache", "warm"))
                new, status, detail = _verify(entry, plans, evaluator, settings.sanitize)
                results.append(Verified(entry, new, status, detail, label))
            except InputError as error:
                results.append(Verified(entry, None, "unchecked", str(error), label))
    return results


def _verify(
    entry: Entry, plans: BoundProblem | RecordedCall, evaluator: Evaluator, sanitize: Sanitize
) -> tuple[Entry | None, str, str]:
    """Return `new`, `status` and `detail` of a `Verified`. Raise InputError where the entry cannot be checked."""
    runner = evaluator.runner
    candidate = plans.candidate_of(entry["kernel"], entry["config"])
    if not plans.fits(candidate):
        lacking = isinstance(plans, BoundProblem) and plans.problem.lacking(candidate.kernel, runner.device)
        return None, "illegal", lacking or "the config is not in the kernel's space, or does not fit the device"

    plan = plans.plan(candidate)
    is_changed = not is_as_tuned(entry, plan)
    if isinstance(plans, RecordedCall) and is_changed:
        raise InputError("the stored source is not the one that this entry was tuned with; run its script again")

    # A recorded call does not know its default.
    default = None
    if isinstance(plans, BoundProblem):
        default, _ = evaluator.measure_shrinking(plans, plans.default, Sampling(best_ns=0), _DATA_SEED)
    outcomes = evaluator.compare([candidate, default or candidate], _DATA_SEED, lambda: FURTHER_S)
    outcome = outcomes[candidate]
    if not outcome.ok:
        return None, outcome.status, outcome.evidence["message"]

    failure, notes = find_hidden_faults(candidate, evaluator, _DATA_SEED, sanitize)
    if failure and "unsimulated" in failure.evidence:
        raise InputError(f"it passed on the device, but {failure.evidence['message']}")
    if failure:
        return None, failure.status, failure.evidence["message"]
    if isinstance(plans, RecordedCall) and plans.lacks_its_check(candidate):
        raise InputError("it ran cleanly, but its check is a function in a script; run that to compare its values")

    new = {name: value for name, value in entry.items() if name not in _MEASURED_ANEW} | notes
    new["config"] = dict(candidate.config)
    if isinstance(plans, BoundProblem) and plans.problem.entry_rules:
        new = {name: value for name, value in new.items() if name not in ("rules", "rule_values")}
        new |= plans.problem.entry_rules(candidate.config, runner.device)
    new |= measured_part(outcome, outcomes[default] if default else None, plan, runner.device, runner.clock.timer)

    remarks = ["its source has changed" if is_changed else "", examination_note(notes)]
    return new, "ok", "; ".join(filter(None, remarks))


def _choose_device(
    table: Table, wanted: str | int | None, devices: Sequence[Device], notify: Callable[[str], None]
) -> Device:
    """Return the device that was asked for, or else the table's own, or else any. Say where it is not the table's."""
    about = table.device
    same = [each for each in usable(devices) if table.is_for(each)]
    device = select(devices, wanted)[0] if wanted is not None else (same or usable(devices))[0]

    if device not in same:
        notify(
            f"the table is for {about.get('model', about.get('name'))} ({about.get('platform')}), and this is {device}"
        )
    elif not is_same_driver(device.driver, str(about.get("driver"))):
        notify(f"the table is from driver {about.get('driver')}, and this is {device.driver}")
    return device
