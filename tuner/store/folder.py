"""Where things are in a tuning folder.

results/trials.db     the trial database
results/data/         the arrays of kernels that were tuned in one call
results/tables/       a table for each model of device
reports/index.html    the report
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.core.device import Device, file_name
from tuner.errors import InputError
from tuner.lookup import FORMAT, Table, TableError
from tuner.store.connection import APPLICATION_ID
from tuner.store.database import Store
from tuner.store.run_devices import is_of

# An SQLite file opens with this text, and has its application id at these bytes (sqlite.org/fileformat.html).
_SQLITE_MAGIC = b"SQLite format 3"
_APPLICATION_ID_BYTES = slice(68, 72)


class Folder:
    """The paths inside a tuning folder, which need not exist yet."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.results = root / "results"
        self.database = self.results / "trials.db"
        self.recordings = self.results / "data"
        self.tables = self.results / "tables"
        self.report = root / "reports" / "index.html"

    def table(self, device: Device) -> Path:
        """Return the path of a device's table. It is named for the model, unless one of another name serves it."""
        own = self.tables / f"{file_name(device.platform, device.name)}.json"
        if own.exists() or not device.reported_name:
            return own

        fitting = self._tables_for(device)
        for path, about in fitting.items():
            if "model" in about:
                return path

        # The rest give only a reported name, which several models can share. Prefer this device's, then the newest.
        def preference(path: Path) -> tuple[bool, float]:
            return fitting[path].get("name") == device.reported_name, path.stat().st_mtime

        free = [path for path, about in fitting.items() if not self._may_hold_another_model(about.get("name"), device)]
        return max(free, key=preference, default=own)

    def _tables_for(self, device: Device) -> dict[Path, Mapping[str, Any]]:
        """Return the `device` block of each readable table that fits a device."""
        found: dict[Path, Mapping[str, Any]] = {}
        for path in sorted(self.tables.glob("*.json")):
            with contextlib.suppress(TableError):
                if (table := Table.load(path)).is_for(device):
                    found[path] = table.device
        return found

    def _may_hold_another_model(self, name: object, device: Device) -> bool:
        """Say whether the store shows that another model wrote to the table that has only this reported name."""
        if not self.database.exists():
            return False
        with Store(self.database, check=False) as store:
            devices = store.devices()
            writers = [devices[uid] for uid, _, _ in store.all_entries() if devices[uid].get("is_older")]

        for writer in writers:
            reported = writer["platform"], writer["reported_name"] or writer["name"]
            if reported == (device.platform, name) and not is_of(writer, device):
                return True
        return False


def folder_of_table(table: Path, root: Path) -> Folder:
    """Return the folder whose results/tables the table lies in, or is, unless `root` names another."""
    tables = table.absolute() if table.is_dir() else table.absolute().parent
    around = Folder(tables.parent.parent)
    is_inside = root == Path() and around.database.exists() and tables.name == "tables"
    return around if is_inside else Folder(root)


def require_not_results(path: Path, may_be_table: bool = False) -> None:
    """Refuse to write over a trial database, its arrays or a table, in whichever folder they are."""
    head = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(4096)

    if head.startswith(_SQLITE_MAGIC) and int.from_bytes(head[_APPLICATION_ID_BYTES]) == APPLICATION_ID:
        raise InputError(f"{path}: this is the trial database itself; give another path")
    if head and _lies_in(path, "results", "data"):
        raise InputError(f"{path}: this holds the arrays of stored trials; give another path")
    if not may_be_table and (_lies_in(path, "results", "tables") or _is_table(path, head)):
        raise InputError(f"{path}: this is a table or its place, and the export is none; give another path")


def _lies_in(path: Path, *folders: str) -> bool:
    return path.resolve().parent.parts[-len(folders) :] == folders


def _is_table(path: Path, head: bytes) -> bool:
    """Say whether a file is a table, even a damaged one. `head` has its first bytes."""
    with contextlib.suppress(TableError):
        return bool(head and Table.load(path))
    return FORMAT.encode() in head[:200]
