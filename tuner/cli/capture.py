"""The capture command."""

import contextlib
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.output import note, say, show, show_table
from tuner.errors import InputError, TunerError, located
from tuner.support.units import format_bytes, format_ns, parse_bytes

if TYPE_CHECKING:
    from tuner.capture.case_folder import CaseFolder
    from tuner.capture.command import Listed
    from tuner.core import Device

_DEFAULT_TOP = 5
_DEFAULT_MAX_SIZE = "2GiB"
_LEAST_MAX_BYTES = 64 << 10
_MOST_MAX_BYTES = 1 << 60
# So many kernels are shown beside those that were chosen. kernels.json has all.
_MOST_ROWS = 20

_PROGRAM_HELP = "The program and its arguments. Without one, the folder's recording is read again."
_KERNEL_HELP = "Record only the kernels of such names. Repeats."
_TOP_HELP = f"Write scripts for so many of the costliest kernels. Default: {_DEFAULT_TOP}, or all that --kernel names."
_SKIP_HELP = "Record none of each kernel's first N launches."
_SIZE_HELP = "The most that the recording may take on disk."
_DEVICE_HELP = "Write the scripts for this device, in place of the program's."
_CPU_HELP = "Show the program the runtime of the `cpu` extra, in place of the system's drivers."


def capture(
    program: Annotated[list[str] | None, typer.Argument(metavar="-- PROGRAM ...", help=_PROGRAM_HELP)] = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")] = Path("case"),
    kernel: Annotated[list[str] | None, typer.Option("--kernel", metavar="GLOB", help=_KERNEL_HELP)] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=0, help=_TOP_HELP)] = None,
    skip: Annotated[int, typer.Option(metavar="N", min=0, help=_SKIP_HELP)] = 0,
    max_size: Annotated[str, typer.Option(metavar="SIZE", help=_SIZE_HELP)] = _DEFAULT_MAX_SIZE,
    device: Annotated[str | None, typer.Option("--device", metavar="D", help=_DEVICE_HELP)] = None,
    cpu_extra: Annotated[bool, typer.Option("--cpu-extra", help=_CPU_HELP)] = False,
    cc: Annotated[str, typer.Option(metavar="COMPILER", help="The C compiler that builds the layer.")] = "cc",
) -> None:
    """Run an unchanged program, list its kernels by device time, and write a tune.py for each of the costliest."""
    from tuner.capture.case_folder import CaseFolder
    from tuner.capture.command import prepare, record
    from tuner.capture.recording import Recording
    from tuner.runtime.devices.selection import list_devices, select
    from tuner.runtime.layer.launching import LayerSettings, end_like

    patterns = kernel or []
    if top is None and not patterns:
        top = _DEFAULT_TOP
    folder = CaseFolder(output)
    wanted = None if device is None else select(list_devices(), device)[0]

    if not program:
        if skip or cpu_extra or max_size != _DEFAULT_MAX_SIZE:
            raise InputError("--skip, --max-size and --cpu-extra are for recording; give the program, after --")
        Recording(folder.recording)  # Refuses a folder without one, before anything is made there.
        with folder.opened():
            _write_up(folder, patterns, top, wanted)
        return

    settings = LayerSettings(folder.recording, _limit_bytes(max_size), patterns, skip)
    variables = prepare(program[0], settings, cc, cpu_extra)
    with folder.opened():
        status = record(program, settings, variables)
        try:
            # Standard output is the program's alone.
            with contextlib.redirect_stdout(sys.stderr):
                _write_up(folder, patterns, top, wanted)
        except TunerError as error:
            say(f"error: {error}")
            status = status or error.exit_status
    end_like(status)


def _limit_bytes(text: str) -> int:
    with located("--max-size"):
        limit_bytes = parse_bytes(text)
        if limit_bytes < _LEAST_MAX_BYTES:
            raise InputError(f"give at least {format_bytes(_LEAST_MAX_BYTES)}")
    return min(limit_bytes, _MOST_MAX_BYTES)


def _write_up(folder: "CaseFolder", patterns: Sequence[str], top: int | None, device: "Device | None") -> None:
    """Write a recording's scripts, and show its kernels."""
    from tuner.capture.command import ScriptWriter
    from tuner.capture.reasons import matches, why_no_kernels
    from tuner.capture.recording import Recording

    recording = Recording(folder.recording)
    listing = ScriptWriter(recording, folder, device, note).write(patterns, top)
    if recording.unlisted_launches:
        note(f"{recording.unlisted_launches:,} launches are not listed, for lack of room; raise --max-size")
    elif not listing:
        note(why_no_kernels(recording))
    if not listing:
        return

    _show_listing(listing, folder)
    for pattern in patterns:
        if not any(matches(each.kernel.name, [pattern]) for each in listing):
            note(f"--kernel {pattern} matches none of these kernels")
    for edited in folder.edited:
        note(f"{edited} has changes of yours, so it is left as it is")

    scripts = [each.script for each in listing if each.script]
    if scripts:
        show(f"next: python {shlex.quote(str(scripts[0]))}")


def _show_listing(listing: Sequence["Listed"], folder: "CaseFolder") -> None:
    shown = [each for place, each in enumerate(listing) if place < _MOST_ROWS or each.script or each.refusal]

    rows = []
    for each in shown:
        kernel = each.kernel
        times = [f"{each.share:.1%}", format_ns(kernel.total_ns), format_ns(kernel.total_ns / kernel.launches)]
        script = each.script or ("none; see below" if each.refusal else "")
        rows.append([kernel.name, f"{kernel.launches:,}", *(times if kernel.total_ns else ["-", "-", "-"]), script])
    show_table(["kernel", "launches", "share", "device time", "each", "script"], rows, right=range(1, 5))
    if len(shown) < len(listing):
        show(f"and {len(listing) - len(shown):,} more, in {folder.listing}")

    for each in shown:
        if each.refusal:
            show(f"{each.kernel.name} cannot be replayed: {each.refusal}")
        if each.warning:
            show(f"warning: {each.script}, when tried, did not repeat the program's launch: {each.warning}")
