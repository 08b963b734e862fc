"""The compare command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import note, say, show, show_json, show_table
from tuner.errors import InputError, unknown
from tuner.lookup import Table
from tuner.support.labels import entry_label
from tuner.support.units import format_ns

if TYPE_CHECKING:
    from tuner.report.comparison import Change

_FAULTS = ("slower", "missing", "undecided")


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD")],
    new: Annotated[Path, typer.Argument(metavar="NEW")],
    threshold: Annotated[str, typer.Option(metavar="5%", help="A smaller change counts as the same.")] = "5%",
    fail_on: Annotated[
        str, typer.Option(metavar="LIST", help="What exits with 1: any of slower, missing and undecided, or none.")
    ] = "slower,missing",
    as_json: options.Json = False,
    page: Annotated[
        Path | None, typer.Option("--html", "-o", metavar="FILE", help="Also draw each ratio and interval on a page.")
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Compare the tables' own times, even where their device is at hand.")
    ] = False,
    device: options.Device = None,
    timeout: options.Timeout = None,
    kernels: options.Kernels = None,
    at: options.At = None,
    agent: options.Agent = None,
    dir: options.Dir = Path(),
) -> None:
    """Compare two tables' winners, side by side where their device is at hand. Exits with 1 on a regression."""
    from tuner.core.campaign import Settings
    from tuner.report.comparison import UNDECIDED, compare_tables, parse_threshold
    from tuner.store.folder import folder_of_table
    from tuner.tuning.placement import Placement
    from tuner.tuning.stored.side_by_side import Side, SideBySide, device_at_hand

    if stored and (device or at):
        raise InputError("--stored uses no device, so leave out --device and --at")
    if page and page.suffix.lower() not in (".html", ".htm"):  # So that it can replace no table.
        raise InputError(f"--html: give a name that ends in .html, not {page}")
    settings = Settings().override(timeout=timeout)

    faults = _parse_faults(fail_on)
    old_table = Table.load(old)
    new_table = Table.load(new)
    least_change = parse_threshold(threshold)
    changes = compare_tables(old_table, new_table, least_change)
    remarks = _other_device(old_table, new_table)

    at_hand = None if stored else device_at_hand(old_table, new_table, Placement(device, at, agent), say)
    if at_hand:
        sides = Side(old_table, folder_of_table(old, dir)), Side(new_table, folder_of_table(new, dir))
        changes = SideBySide(*sides, at_hand, settings, kernels or [], say).settle(changes, least_change)
    elif not (stored or remarks):
        remarks.append("their device is not at hand, so the stored times are compared")

    counts = Counter(change.verdict for change in changes)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "both tables are empty"
    if page:
        tables = [("Old", old, old_table.device), ("New", new, new_table.device)]
        _write_page(page, changes, least_change, counts=totals, tables=tables, remarks=remarks)

    if as_json:
        show_json([_as_json(change) for change in changes])
    else:
        show(f"driver {old_table.device.get('driver')} → {new_table.device.get('driver')}")
        headings = "problem", "cache", "verdict", "old", "new", "change", "interval", "notes"
        show_table(headings, map(_row, changes), right=(3, 4, 5))
        show(totals)
    for remark in remarks:
        note(remark)
    if "undecided" in counts:
        note(UNDECIDED)

    if faults & counts.keys():
        raise typer.Exit(1)


def _parse_faults(fail_on: str) -> set[str]:
    faults = set(fail_on.lower().replace(",", " ").split()) - {"none"}
    if strangers := faults.difference(_FAULTS):
        raise unknown("--fail-on verdict", min(strangers), [*_FAULTS, "none"])
    return faults


def _other_device(old: Table, new: Table) -> list[str]:
    key = "model" if "model" in old.device and "model" in new.device else "name"
    old_device, new_device = (f"{table.device.get(key)} ({table.device.get('platform')})" for table in (old, new))
    if old_device == new_device:
        return []
    return [f"the old table is for {old_device}, and the new one for {new_device}"]


def _write_page(page: Path, changes: list["Change"], least_change: float, **context: object) -> None:
    from tuner.report.comparison import ratio_axis
    from tuner.report.rendering import write_page

    write_page(page, "comparison.html", changes=changes, **context, **ratio_axis(changes, least_change))


def _row(change: "Change") -> tuple[str, ...]:
    about = entry_label(change.entry), str(change.entry.get("cache", "warm")), change.verdict
    times = [format_ns(entry["median_ns"] if entry else None) for entry in (change.old, change.new)]
    notes = "; ".join(change.notes)
    if change.ratios is None:
        return *about, *times, "", "", notes

    middle, least, most = (f"{ratio - 1:+.1%}" for ratio in change.ratios)
    return *about, *times, middle, f"{least} to {most}", notes


def _as_json(change: "Change") -> dict[str, object]:
    ratio, *interval = change.ratios or (None,)
    sides = ("old", change.old), ("new", change.new)
    return {
        "problem": change.entry["problem"],
        "cache": change.entry.get("cache", "warm"),
        "verdict": change.verdict,
        "old_ns": change.old and change.old["median_ns"],
        "new_ns": change.new and change.new["median_ns"],
        "ratio": ratio,
        "ratio_interval": interval or None,
        "basis": change.basis,
        "variation": change.variation,
        **{f"{side}_range": entry["range"] for side, entry in sides if entry and "range" in entry},
    }
