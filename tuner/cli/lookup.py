"""The lookup command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tuner.cli import options
from tuner.cli.output import say, show, show_json, show_table
from tuner.lookup import Match, RangedEntry, Table, did_you_mean, is_range, ranges_of
from tuner.support.label_reading import read_question
from tuner.support.labels import entry_label
from tuner.support.units import format_ns


def lookup(
    table: Annotated[Path, typer.Argument(metavar="TABLE")],
    op: Annotated[str, typer.Argument(metavar="OP", help="Or a problem's name, as `tuner run` prints it.")],
    fields: Annotated[list[str] | None, typer.Argument(metavar="field=value ...")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Take only an entry of this very size.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a table's config for a problem, its range or the nearest size. Exits with 1 where it has none."""
    loaded = Table.load(table)
    op, values = read_question(loaded, [op, *(fields or [])])
    if any(map(is_range, values.values())):
        _show_ranged_entry(table, loaded, op, values, as_json)
        return
    match = loaded.exact(op, **values) if exact else loaded.lookup(op, **values)

    if as_json:
        show_json(match and match._asdict())
    elif match:
        _show_match(loaded, match)

    if match is None:
        say(f"{table} has {_what_is_missing(loaded, op, values, exact)}")
        raise typer.Exit(1)


def _what_is_missing(table: Table, op: str, fields: dict[str, Any], exact: bool) -> str:
    ops = sorted({entry["problem"]["op"] for entry in table.entries})
    if op not in ops:
        return f"no entry for {op!r}; {did_you_mean(op, ops)}"

    holding = _ranges_holding(table, op, fields)
    serving = [ranged for ranged, values in holding if ranged.serving(values)]
    if serving and exact:
        return f"no entry of this very size. Without --exact, {entry_label(table.standalone(serving[0].entry))} answers"
    if holding and not serving:
        ranged, _ = holding[0]
        return f"no config for this size: {entry_label(table.standalone(ranged.entry))} has none that works there"
    return "no entry for this problem"


def _ranges_holding(table: Table, op: str, fields: dict[str, Any]) -> list[tuple[RangedEntry, dict[str, Any]]]:
    """Return the ranged entries that a question is one of the sizes of, each with the question as it spells that."""
    holding = []
    for index in table.indexes(op):
        own = {name: value for name, value in fields.items() if name in index.fields}
        if index.required <= own.keys():
            values = index.values(own)
            holding += [(ranged, values) for ranged in index.ranges_holding(values)]
    return holding


def _show_match(table: Table, match: Match) -> None:
    show(f"kernel  {match.kernel}")
    show(f"config  {_assignments(match.config)}")
    show(f"time    {_time(match.entry)}")
    show(f"match   {match.how}")

    label = entry_label(table.standalone(match.entry))
    if match.how == "range":
        from tuner.store.ranged_entries import describe_bounds

        show(f"from    {label}, where it serves {describe_bounds(match.entry['bounds'])}")
    if match.how == "nearest":
        show(f"from    {label}, whose time that is; it was not checked on this problem")
    if match.entry.get("check") == "baseline":
        show("check   weaker: against a baseline config's output, not a reference")


def _show_ranged_entry(path: Path, table: Table, op: str, fields: dict[str, Any], as_json: bool) -> None:
    """Print every piece of the entry that a question with ranges names, and the sizes that have no config."""
    from tuner.store.ranged_entries import describe_bounds, gaps_of

    ranges = {name: value for name, value in fields.items() if is_range(value)}
    largest = fields | {name: each["high"] for name, each in ranges.items()}
    objective = table.objective_key(fields.get("objective"))
    entries = [
        ranged.entry
        for ranged, _ in _ranges_holding(table, op, largest)
        if ranges_of(ranged.entry) == ranges
        and ranged.entry.get("objective", "") == objective
        and fields.get("cache") in (None, ranged.entry.get("cache"))
    ]
    entry = min(entries, key=lambda each: each.get("cache") == "cold", default=None)

    if as_json:
        show_json(entry)
    elif entry:
        rows = [
            (describe_bounds(piece["bounds"]), piece["kernel"], _time(piece), _assignments(piece["config"]))
            for piece in entry["pieces"]
        ]
        rows += [(describe_bounds(gap), "-", "-", "none") for gap in gaps_of(entry)]
        partly_served = entry.get("partly_served", [])
        rows += [(describe_bounds(box), "-", "-", "none where its rules do not hold") for box in partly_served]
        show_table(("sizes", "kernel", "time", "config"), rows)

    if entry is None:
        say(f"{path} has no entry for this range; ask for one size of it")
        raise typer.Exit(1)


def _time(record: dict[str, Any]) -> str:
    """Return the time of an entry, or that of a piece with the size that it is for."""
    time = format_ns(record["median_ns"])
    return f"{time} at {_assignments(record['sizes'])}" if "bounds" in record else time


def _assignments(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
