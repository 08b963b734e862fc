"""The merge command."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.output import show
from tuner.cli.report import remake_report


def merge(
    others: Annotated[list[Path], typer.Argument(metavar="OTHER_DIR ...", help="Folders that hold results/.")],
    dir: options.Dir = Path(),
) -> None:
    """Add other folders' trials and tables to this one's. It can be repeated, and its order does not matter."""
    from tuner.store.folder import Folder
    from tuner.store.merge_folders import merge_folders

    counts, tables = merge_folders(Folder(dir), list(map(Folder, others)))
    for other, count in zip(others, counts, strict=True):
        show(f"{other}: {count:,} new trials")

    report = remake_report(dir)
    for table in tables:
        show(f"table:  {table}")
    show(f"report: {report}")
