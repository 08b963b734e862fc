"""The report command."""

from pathlib import Path

from tuner.cli import options
from tuner.cli.output import show


def report(dir: options.Dir = Path()) -> None:
    """Make reports/index.html from the stored trials."""
    show(str(remake_report(dir)))


def remake_report(root: Path) -> Path:
    """Write the report of the results under a folder, and return its path."""
    from tuner.report.page import write_report
    from tuner.store.database import Store
    from tuner.store.folder import Folder

    folder = Folder(root)
    with Store(folder.database) as store:
        write_report(store, folder.report)
    return folder.report
