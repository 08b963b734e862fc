"""The lookup command."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say, show, show_json
from tuner.lookup import Match, Table, did_you_mean
from tuner.support.label_reading import read_question
from tuner.support.labels import entry_label
from tuner.support.units import format_ns


def lookup(
    table: Annotated[Path, typer.Argument(metavar="TABLE")],
    op: Annotated[str, typer.Argument(metavar="OP", help="Or a problem's name, as `tuner run` prints it.")],
    fields: Annotated[list[str] | None, typer.Argument(metavar="field=value ...")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Do not borrow the nearest size's entry.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a table's config for a problem, or for the nearest size. Exits with 1 where it has neither."""
    loaded = Table.load(table)
    op, values = read_question(loaded, [op, *(fields or [])])
    match = loaded.exact(op, **values) if exact else loaded.lookup(op, **values)

    if as_json:
        show_json(match and match._asdict())
    elif match:
        _show_match(loaded, match)

    if match is None:
        ops = sorted({entry["problem"]["op"] for entry in loaded.entries})
        missing = "this problem" if op in ops else f"{op!r}; {did_you_mean(op, ops)}"
        say(f"{table} has no entry for {missing}")
        raise typer.Exit(1)


def _show_match(table: Table, match: Match) -> None:
    config = " ".join(f"{name}={value}" for name, value in match.config.items())
    show(f"kernel  {match.kernel}")
    show(f"config  {config}")
    show(f"time    {format_ns(match.entry['median_ns'])}")
    show(f"match   {match.how}")

    if match.how == "nearest":
        lender = entry_label(table.standalone(match.entry))
        show(f"from    {lender}, whose time that is; it was not checked on this problem")
    if match.entry.get("check") == "baseline":
        show("check   weaker: against a baseline config's output, not a reference")
