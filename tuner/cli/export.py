"""The export command."""

import enum
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import note, say, show
from tuner.errors import InputError
from tuner.support.files import write_atomically

if TYPE_CHECKING:
    from tuner.store.database import Store


class ExportFormat(enum.StrEnum):
    csv = "csv"
    t4 = "t4"
    optuna = "optuna"
    c = "c"


def export(
    format: Annotated[
        ExportFormat, typer.Argument(metavar="FORMAT", case_sensitive=False, help="csv, t4, optuna or c")
    ],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="PATH", help="For c, a folder. csv and t4 can use standard output."),
    ] = None,
    table: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="For c. Repeats. Default: all in results/tables.")
    ] = None,
    prefix: Annotated[str | None, typer.Option(metavar="tuned", help="For c: what its names start with.")] = None,
    runner: Annotated[
        bool, typer.Option("--runner", help="For c: also write a header that builds, caches and runs entries.")
    ] = False,
    kernels: options.Kernels = None,
    dir: options.Dir = Path(),
) -> None:
    """Write the stored trials in another format, or tables' winners as a C header."""
    path = None if str(output) in ("-", "/dev/stdout") else output
    if format == ExportFormat.c:
        _export_c(path, table or [], "tuned" if prefix is None else prefix, kernels or [], dir, runner)
    elif table or prefix or kernels or runner:
        raise InputError("--table, --prefix, --runner and --kernels are for `tuner export c`")
    else:
        _export_trials(format, path, dir)


def _export_c(
    output: Path | None, tables: list[Path], prefix: str, files: list[Path], root: Path, runner: bool
) -> None:
    from tuner.formats.c_header import c_header, require_prefix, runner_header
    from tuner.store.folder import Folder
    from tuner.tuning.stored.export_plans import gather_entries

    prefix = require_prefix(prefix)
    if output is None or output.is_file():
        raise InputError("give the folder to write the header into, such as: -o build")

    folder = Folder(root)
    tables = tables or sorted(folder.tables.glob("*.json"))
    if not tables:
        raise InputError(f"{folder.tables} has no tables; run a campaign first, or give one as --table")
    exported = gather_entries(tables, root, files, note)

    _write_and_name(output / f"{prefix}_tables.h", c_header(exported, prefix))
    if count := sum(any(buffer.image for buffer in each.plan.buffers) for each in exported):
        note(f"{count} entry(s) have images, which the --runner header creates, and code of your own must too")
    if runner:
        _write_and_name(output / f"{prefix}_runner.h", runner_header(prefix))


def _write_and_name(path: Path, text: str) -> None:
    write_atomically(path, text)
    show(str(path))


def _export_trials(format: ExportFormat, path: Path | None, root: Path) -> None:
    """Write the trials to a file, or to standard output where there is no path."""
    from tuner.store.database import Store
    from tuner.store.folder import Folder, require_not_results

    if path:
        require_not_results(path)
    writers = {ExportFormat.csv: _write_csv, ExportFormat.t4: _write_t4, ExportFormat.optuna: _write_optuna}
    with Store(Folder(root).database) as store:
        writers[format](store, path)


def _write_csv(store: "Store", path: Path | None) -> None:
    from tuner.formats.csv_file import trials_csv
    from tuner.support.spreadsheet import csv_bytes

    if path:
        write_atomically(path, csv_bytes(trials_csv(store.all_trials())))
    else:
        sys.stdout.writelines(trials_csv(store.all_trials()))


def _write_t4(store: "Store", path: Path | None) -> None:
    from tuner.formats.t4 import trials_t4

    if path:
        write_atomically(path, trials_t4(store.latest_tunings()))
    else:
        sys.stdout.writelines(trials_t4(store.latest_tunings()))


def _write_optuna(store: "Store", path: Path | None) -> None:
    from tuner.formats.optuna_file import require_replaceable, trials_optuna

    if path is None or path.parts[:1] == ("sqlite:",):
        raise InputError("give the file to write as a plain path, such as: -o studies.db")
    require_replaceable(path)

    write_atomically(path, trials_optuna(store.latest_tunings()))
    say(f"To look at it: optuna-dashboard {shlex.quote(f'sqlite:///{path}')}")
