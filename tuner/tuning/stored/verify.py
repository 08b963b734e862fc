"""Checking and timing a table's entries on a device, without searching."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner.core import Device, Entry, entry_key
from tuner.core.campaign import Settings
from tuner.core.trial import variation
from tuner.errors import InputError
from tuner.lookup import Table, find_table, is_same_driver
from tuner.report.comparison import is_same_program
from tuner.report.range_comparison import timed_sizes
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.devices.selection import select, usable
from tuner.runtime.oclgrind.sanitizer import require_simulator
from tuner.store.folder import Folder
from tuner.store.ranged_entries import is_ranged
from tuner.store.tables import load_table, standalone_entries
from tuner.support.labels import entry_label
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import find_devices, open_runner
from tuner.tuning.stored.stored_problem import find_stored_problem, open_stored_problem, winning_tunings
from tuner.tuning.stored.verify_entry import Verified, verify_entry
from tuner.tuning.stored.verify_range import RangeVerifier, with_pieces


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
                notify(f"[{number}/{len(table.entries)}] {label}")
                if is_ranged(entry):
                    results.append(RangeVerifier(entry, problem, tuning, folder, runner, settings.sanitize).verify())
                    continue

                plans, data = open_stored_problem(problem, tuning, folder, runner)
                evaluator = Evaluator(plans.plan, data, runner, entry.get("cache", "warm"))
                new, status, detail = verify_entry(entry, plans, evaluator, settings.sanitize)
                results.append(Verified(entry, new, status, detail, label))
            except InputError as error:
                results.append(Verified(entry, None, "unchecked", str(error), label))
    return _with_variations(results, is_own_device=not table.other_device(device))


def _with_variations(results: Sequence[Verified], is_own_device: bool) -> list[Verified]:
    """Give each new entry the variation between the two runs, which shows wherever a program is as it was.

    An entry whose program has changed takes the largest of the others', unless it knew of a larger one.
    """
    own = [_variation_shown(result) if is_own_device else None for result in results]
    of_others = max(filter(None, own), default=0)

    renewed = []
    for result, shown in zip(results, own, strict=True):
        known = max(of_others, result.old.get("variation", 0)) if shown is None else shown
        renewed.append(dataclasses.replace(result, new=result.new and {**result.new, "variation": known}))
    return renewed


def _variation_shown(result: Verified) -> float | None:
    """Return how far an entry's times have moved, or None unless its program and its driver are the same."""
    if not result.new:
        return None
    old_sizes = {entry_key(each): each for each in timed_sizes([result.old])}
    pairs = [(old_sizes.get(entry_key(new)), new) for new in timed_sizes([result.new])]
    alike = [(old["median_ns"], new["median_ns"]) for old, new in pairs if old and is_same_program(old, new)]
    return max(map(variation, alike), default=None)


def entry_after(result: Verified, keeps_unchecked: bool) -> Entry | None:
    """Return what a new table has of an entry. What could not be checked may keep its old time and driver."""
    if not keeps_unchecked:
        return result.new
    if unchecked := [each.old for each in result.pieces if each.status == "unchecked"]:
        return with_pieces(result.old, result.new, unchecked)
    return result.old if result.status == "unchecked" else result.new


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
