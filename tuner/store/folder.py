"""Where things are in a tuning folder."""

import contextlib
from pathlib import Path

from tuner.core.device import Device, file_name
from tuner.errors import InputError
from tuner.lookup import FORMAT, Table, TableError
from tuner.store.connection import APPLICATION_ID


class Folder:
    def __init__(self, root: Path) -> None:
        self.root, self.results, self.report = root, root / "results", root / "reports" / "index.html"
        self.database, self.recordings = self.results / "trials.db", self.results / "data"
        self.tables = self.results / "tables"

    def table(self, device: Device) -> Path:
        return self.tables / f"{file_name(device.platform, device.name)}.json"


def require_not_results(path: Path, may_be_table: bool = False) -> None:
    """Refuse to write over a trial database, its arrays or a table, in whichever folder they are."""
    head = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4096)
    if head.startswith(b"SQLite format 3") and int.from_bytes(head[68:72]) == APPLICATION_ID:
        raise InputError(f"{path}: this is the trial database itself; give another path")
    if head and path.resolve().parent.parts[-2:] == ("results", "data"):
        raise InputError(f"{path}: this holds the arrays of stored trials; give another path")
    if not may_be_table and (path.resolve().parent.parts[-2:] == ("results", "tables") or _is_table(path, head)):
        raise InputError(f"{path}: this is a table or its place, and the export is none; give another path")


def _is_table(path: Path, head: bytes) -> bool:
    with contextlib.suppress(TableError):
        return bool(head and Table.load(path))
    return FORMAT.encode() in head[:200]


def folder_of_table(table: Path, root: Path) -> Folder:
    """Return the folder whose results/tables the table lies in, unless `root` names another."""
    around = Folder(table.absolute().parent.parent.parent)
    is_inside = root == Path() and around.database.exists() and table.absolute().parent.name == "tables"
    return around if is_inside else Folder(root)
