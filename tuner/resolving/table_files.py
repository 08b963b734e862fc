"""The table that a caller's `table=` stands for on a device."""

import functools
import os
import warnings
from pathlib import Path

from tuner.core import Device
from tuner.lookup import Table, TableWarning, find_table
from tuner.store.tables import load_table

TableSource = Table | str | os.PathLike[str]


def table_for(given: TableSource, device: Device, stacklevel: int) -> Table | None:
    """Return a Table, the one in a file, or a folder's table for a device.

    Where a folder has none, warn once and return None. `stacklevel` is as for a warning in this function's caller.
    """
    if isinstance(given, Table):
        return given
    path = Path(given)
    files = sorted(path.glob("*.json")) if path.is_dir() else [each for each in [path] if each.exists()]
    return _loaded(path.absolute(), device, tuple(file.stat().st_mtime_ns for file in files), stacklevel + 2)


@functools.lru_cache(maxsize=8)
def _loaded(path: Path, device: Device, modified_ns: tuple[int, ...], stacklevel: int) -> Table | None:
    """Load a table. `modified_ns` is only part of the cache's key, so that a changed file is read again."""
    if not path.is_dir():
        return load_table(path)
    table = find_table(path, device)
    if table is None:
        warnings.warn(f"{path} has no table for {device}, so the defaults run", TableWarning, stacklevel=stacklevel)
    return table
