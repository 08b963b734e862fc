"""Writing tables. `tuner.lookup` reads them."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from tuner.core import Device, Entry, entry_key
from tuner.errors import InputError
from tuner.lookup import FORMAT, VERSION, Table, TableError
from tuner.support.files import NO_LOCKS, cannot_write, write_atomically


def load_table(path: Path) -> Table:
    try:
        return Table.load(path)
    except TableError as error:
        raise InputError(str(error)) from None


def update_table(
    path: Path, device: Device, *, put: Iterable[Entry] = (), restore: Iterable[Entry] = (), drop: Iterable[Entry] = ()
) -> None:
    """`put` replaces entries, `restore` only fills gaps, and `drop` removes. Every other entry stays."""
    try:
        with tables_lock(path.parent):
            old = load_table(path).entries if path.exists() else []
            entries = {entry_key(entry): entry for entry in (*restore, *old)}
            for entry in put:
                # A layer may be in several models, and in a campaign that names no node.
                nodes = [*entries.get(entry_key(entry), {}).get("nodes", []), *entry.get("nodes", [])]
                entries[entry_key(entry)] = {**entry, "nodes": list(dict.fromkeys(nodes))} if nodes else entry
            for entry in drop:
                entries.pop(entry_key(entry), None)
            write_table(path, device, entries.values())
    except OSError as error:
        raise cannot_write(path, error.strerror) if error.strerror else error from None


@contextlib.contextmanager
def tables_lock(folder: Path) -> Iterator[None]:
    """Hold a folder's tables, which runs on two identical devices share. Some network file systems have no locks."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder.parent / ".locks" / "tables.lock", mode=0o666))
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        yield


def write_table(path: Path, device: Device | Mapping[str, Any], entries: Iterable[Entry]) -> None:
    """Write a table in a stable order, with a line for each part of an entry, so that it diffs well."""
    known = vars(device) if isinstance(device, Device) else device
    about = {name: known.get(name) for name in ("platform", "name", "driver", "compute_units")}
    blocks = [
        ",\n".join(f"      {json.dumps(name)}: {json.dumps(value)}" for name, value in entry.items())
        for entry in sorted(entries, key=entry_key)
    ]
    listed = ",".join(f"\n    {{\n{block}\n    }}" for block in blocks)
    head = f'  "format": "{FORMAT}",\n  "version": {VERSION},\n  "device": {json.dumps(about)},'
    write_atomically(path, f'{{\n{head}\n  "entries": [{listed}\n  ]\n}}\n')
