"""Writing tables. `tuner.lookup` reads them."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from tuner.core import Device, Entry, entry_key
from tuner.errors import InputError
from tuner.lookup import FORMAT, NO_EPILOGUE, VERSION, Table, TableError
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
                before = entries.get(entry_key(entry), {})
                nodes = list(dict.fromkeys([*before.get("nodes", []), *entry.get("nodes", [])]))
                fused = {n: v for n, v in before.get("fused", {}).items() if n not in entry.get("nodes", [])}
                named = {"nodes": nodes, "fused": {**fused, **entry.get("fused", {})}}
                if entry.get("nodes"):
                    entries = {key: _without_nodes_of(other, entry) for key, other in entries.items()}
                entries[entry_key(entry)] = {**entry, **{name: value for name, value in named.items() if value}}
            for entry in drop:
                entries.pop(entry_key(entry), None)
            write_table(path, device, entries.values())
    except OSError as error:
        raise cannot_write(path, error.strerror) if error.strerror else error from None


def _without_nodes_of(entry: Entry, newer: Entry) -> Entry:
    """Take a layer's nodes from its entry under another epilogue, so that a node finds the form last tuned."""
    moved = set(entry.get("nodes", [])).intersection(newer["nodes"])
    ours, theirs = ({**each["problem"], **NO_EPILOGUE, "bias": False} for each in (entry, newer))
    if not moved or ours != theirs or entry["problem"] == newer["problem"]:
        return entry
    kept = {
        "nodes": [node for node in entry["nodes"] if node not in moved],
        "fused": {node: names for node, names in entry.get("fused", {}).items() if node not in moved},
    }
    return {name: kept.get(name, value) for name, value in entry.items() if kept.get(name, True)}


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
    entries = list(entries)
    # A reader of version 1 would take the winner of another objective for the fastest.
    version = VERSION if any("objective" in entry for entry in entries) else 1
    blocks = [
        ",\n".join(f"      {json.dumps(name)}: {json.dumps(value)}" for name, value in entry.items())
        for entry in sorted(entries, key=entry_key)
    ]
    listed = ",".join(f"\n    {{\n{block}\n    }}" for block in blocks)
    head = f'  "format": "{FORMAT}",\n  "version": {version},\n  "device": {json.dumps(about)},'
    write_atomically(path, f'{{\n{head}\n  "entries": [{listed}\n  ]\n}}\n')
