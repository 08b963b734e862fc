"""The verify command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import say, show, show_table
from tuner.support.units import format_ns

if TYPE_CHECKING:
    from tuner.core import Device
    from tuner.tuning.stored.verify_entry import Verified


def verify(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A table, or a folder that has this device's.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="NEW", help="Write a table with the new times.")
    ] = None,
    sanitize: options.Sanitize = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
    kernels: options.Kernels = None,
    at: options.At = None,
    agent: options.Agent = None,
    max_temperature: options.MaxTemperature = None,
    dir: options.Dir = Path(),
) -> None:
    """Check and time a table's entries on this device and driver. Exits with 1 where one fails."""
    from tuner.core.campaign import Settings
    from tuner.store.folder import folder_of_table, require_not_results
    from tuner.store.tables import write_table
    from tuner.tuning.placement import Placement
    from tuner.tuning.stored.verify import choose_table, entry_after, verify_table

    placement = Placement(device, at, agent)
    settings = Settings().override(timeout=timeout, sanitize=sanitize, max_temperature=max_temperature)
    if output:
        require_not_results(output, may_be_table=True)

    loaded, used = choose_table(table, placement, say)
    results = verify_table(loaded, used, folder_of_table(table, dir), settings, kernels or [], say)
    _show_verified(used, results)

    if output:
        # An entry that could not be checked keeps its old time and driver, but only on the table's own device.
        entries = [entry_after(each, keeps_unchecked=loaded.is_for(used)) for each in results]
        write_table(output, used, filter(None, entries))

    faults = {result.status for result in results} - {"ok"}
    if faults:
        raise typer.Exit(2 if faults == {"unchecked"} else 1)


def _show_verified(device: "Device", results: Sequence["Verified"]) -> None:
    from tuner.report.summary import weak_check_note

    rows = []
    for result in results:
        for part in result.pieces or [result]:
            old_time = format_ns(part.old.get("median_ns"))
            new_time = format_ns(part.new["median_ns"] if part.new else None)
            notes = filter(None, [part.detail, weak_check_note(result.old.get("check"))])
            rows.append((part.label, part.status, old_time, new_time, "; ".join(notes)))

    show(f"{device}, driver {device.driver}")
    show_table(("problem", "status", "table", "now", "notes"), rows, right=(2, 3))
