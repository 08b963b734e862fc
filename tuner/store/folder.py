"""Where things are in a tuning folder."""

from dataclasses import dataclass
from pathlib import Path

from tuner.device import Device, file_name


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def database(self) -> Path:
        return self.results / "trials.db"

    @property
    def recordings(self) -> Path:
        return self.results / "data"

    @property
    def report(self) -> Path:
        return self.root / "reports" / "index.html"

    @property
    def tables(self) -> Path:
        return self.results / "tables"

    def table(self, device: Device) -> Path:
        return self.tables / f"{file_name(device)}.json"


def folder_of_table(table: Path, root: Path) -> Folder:
    """The folder whose results/tables the table lies in, unless `root` names another."""
    around = Folder(table.absolute().parent.parent.parent)
    return (
        around
        if root == Path() and around.database.exists() and table.absolute().parent.name == "tables"
        else Folder(root)
    )
