"""Where things are in a tuning folder."""

from pathlib import Path

from tuner.core.device import Device, file_name


class Folder:
    def __init__(self, root: Path) -> None:
        self.root, self.results, self.report = root, root / "results", root / "reports" / "index.html"
        self.database, self.recordings = self.results / "trials.db", self.results / "data"
        self.tables = self.results / "tables"

    def table(self, device: Device) -> Path:
        return self.tables / f"{file_name(device.platform, device.name)}.json"


def folder_of_table(table: Path, root: Path) -> Folder:
    """Return the folder whose results/tables the table lies in, unless `root` names another."""
    around = Folder(table.absolute().parent.parent.parent)
    is_inside = root == Path() and around.database.exists() and table.absolute().parent.name == "tables"
    return around if is_inside else Folder(root)
