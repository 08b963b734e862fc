"""The compare command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say, show, show_json, show_table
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
) -> None:
    """Compare two tables by their intervals. Exits with 1 on a regression."""
    from tuner.report.comparison import compare_tables, parse_threshold, ratio_axis

    faults = set(fail_on.lower().replace(",", " ").split()) - {"none"}
    for word in sorted(faults.difference(_FAULTS)):
        raise unknown("--fail-on verdict", word, [*_FAULTS, "none"])
    tables = Table.load(old), Table.load(new)
    changes = compare_tables(*tables, parse_threshold(threshold))
    naming = "model" if all("model" in each.device for each in tables) else "name"
    devices = [f"{each.device.get(naming)} ({each.device.get('platform')})" for each in tables]
    if devices[0] != devices[1]:
        say(f"note: the old table is for {devices[0]}, and the new one for {devices[1]}")
    counts = Counter(change.verdict for change in changes)
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "both tables are empty"
    if page:
        from tuner.report.page import write_page

        if page.suffix.lower() not in (".html", ".htm"):  # So that it can replace no table.
            raise InputError(f"--html: give a name that ends in .html, not {page}")
        about = zip(("Old", "New"), (old, new), (each.device for each in tables), strict=True)
        axis = ratio_axis(changes, parse_threshold(threshold))
        write_page(page, "comparison.html", changes=changes, counts=totals, tables=about, **axis)
    if as_json:
        show_json([_as_json(change) for change in changes])
    else:
        show(f"driver {tables[0].device.get('driver')} → {tables[1].device.get('driver')}")
        headings = "problem", "cache", "verdict", "old", "new", "change", "interval", "notes"
        show_table(headings, map(_row, changes), right=(3, 4, 5))
        show(totals)
    if faults & counts.keys():
        raise typer.Exit(1)


def _row(change: "Change") -> tuple[str, ...]:
    about = entry_label(change.entry), str(change.entry.get("cache", "warm")), change.verdict
    times = [format_ns(entry["median_ns"] if entry else None) for entry in (change.old, change.new)]
    if not (change.old and change.new and change.ratios):
        return *about, *times, "", "", f"only in the {'old' if change.old else 'new'} table"
    middle, least, most = (f"{ratio - 1:+.1%}" for ratio in change.ratios)
    others = [name for name in ("kernel", "config", "source_hash") if change.old.get(name) != change.new.get(name)]
    others = ["timer"] * (change.old.get("timer", "events") != change.new.get("timer", "events")) + others
    return *about, *times, middle, f"{least} to {most}", f"another {others[0].removesuffix('_hash')}" if others else ""


def _as_json(change: "Change") -> dict[str, object]:
    ratio, *interval = change.ratios or (None,)
    return {
        **{"problem": change.entry["problem"], "cache": change.entry.get("cache", "warm"), "verdict": change.verdict},
        **{"old_ns": change.old and change.old["median_ns"], "new_ns": change.new and change.new["median_ns"]},
        **{"ratio": ratio, "ratio_interval": interval or None},
    }
