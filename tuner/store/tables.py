"""Writing tables. `tuner.lookup` reads them."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from tuner.core import Device, Entry, entry_key
from tuner.core.device import device_record
from tuner.errors import InputError
from tuner.lookup import FORMAT, VERSION, Table, TableError, description_of
from tuner.store.node_names import (
    Use,
    uses_of,
    with_offered_names,
    with_one_entry_for_each_node,
    with_uses,
    without_changed_files,
)
from tuner.support.files import NO_LOCKS, cannot_write, write_atomically

# The facts of a device that decide which configs are legal on it.
_LIMITS = (
    "kind",
    "vendor_id",
    "vector_width",
    "max_work_group_size",
    "max_work_item_sizes",
    "local_memory_bytes",
    "has_own_local_memory",
    "shares_host_memory",
    "global_memory_bytes",
    "max_buffer_bytes",
    "max_image_sizes",
    "image_formats",
    "features",
)


def load_table(path: Path) -> Table:
    """Read a table, and raise InputError where it is missing or damaged."""
    try:
        return Table.load(path)
    except TableError as error:
        raise InputError(str(error)) from None


def standalone_entries(table: Table) -> list[Entry]:
    """Return a table's entries as a store has them, and as `write_table` takes them."""
    return [table.standalone(entry) for entry in table.entries]


def table_of(entries: Iterable[Entry], device: Device | None = None) -> Table:
    """Return a table of standalone entries, in memory. It is for no device, unless one is given."""
    operations: dict[str, Any] = {}
    models: list[Mapping[str, Any]] = []
    written = [_with_references(entry, operations, models) for entry in entries]
    heading = {"format": FORMAT, "version": VERSION, "device": device_block(device_record(device)) if device else {}}
    return Table({**heading, "operations": operations, "models": models, "entries": written})


def update_table(
    path: Path,
    device: Device,
    *,
    put: Sequence[Entry] = (),
    restore: Sequence[Entry] = (),
    drop: Sequence[Entry] = (),
    offer: Sequence[tuple[Mapping[str, Any], Use]] = (),
) -> None:
    """Change some entries of a table on disk, under its lock. Every other entry stays.

    Args:
        path: The table, which need not exist.
        device: The device that heads it.
        put: Entries to add, each in place of the one with its key.
        restore: Entries to add only where the table has none with their key.
        drop: Entries whose keys are to leave.
        offer: Problems of a model that were not tuned in this run, with their uses. Their entries get those names
            that no entry has.
    """
    try:
        with tables_lock(path.parent):
            write_table(path, device, updated_entries(path, put=put, restore=restore, drop=drop, offer=offer))
    except OSError as error:
        raise cannot_write(path, error.strerror) if error.strerror else error from None


def updated_entries(
    path: Path,
    *,
    put: Sequence[Entry] = (),
    restore: Sequence[Entry] = (),
    drop: Sequence[Entry] = (),
    offer: Sequence[tuple[Mapping[str, Any], Use]] = (),
) -> list[Entry]:
    """Return the entries that `update_table` would write."""
    on_disk = standalone_entries(load_table(path)) if path.exists() else []
    present = {entry_key(entry): entry for entry in on_disk}
    missing = [entry for entry in restore if entry_key(entry) not in present]
    missing = without_changed_files(missing, [use for entry in restore for use in uses_of(entry)])
    entries = {entry_key(entry): entry for entry in missing} | present

    for entry in put:
        # A layer may be in several models, and in a campaign that names no node.
        before = entries.pop(entry_key(entry), {})
        entries[entry_key(entry)] = with_uses(entry, [*uses_of(before), *uses_of(entry)])
    for entry in drop:
        entries.pop(entry_key(entry), None)

    newest = [use for entry in put for use in uses_of(entry)]
    current = settled(without_changed_files(list(entries.values()), newest))
    return with_offered_names(current, offer) if offer else current


def settled(entries: Sequence[Entry]) -> list[Entry]:
    """Return entries without what later ones have taken over: nodes, and calls whose arguments' sizes were unknown."""
    sized = {entry_key(entry).question for entry in entries if "arguments" in entry}
    if sized:
        entries = [entry for entry in entries if entry_key(entry) not in sized]
    return with_one_entry_for_each_node(entries)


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
    """Write a table in a stable order, with a line for each part of an entry, so that it diffs well.

    Entries that a lookup cannot tell apart keep their order, since the later one answers.
    """
    operations: dict[str, Any] = {}
    models: list[Mapping[str, Any]] = []
    ordered = sorted(entries, key=lambda entry: entry_key(entry).question)
    written = [_with_references(entry, operations, models) for entry in ordered]

    described = _members(operations)
    blocks = list(map(_entry_text, written))
    heading = device_block(device_record(device)) if isinstance(device, Device) else device
    parts = [
        f'"format": "{FORMAT}"',
        f'"version": {VERSION}',
        f'"device": {json.dumps(heading)}',
        f'"operations": {_lines("{}", described, 1)}',
        f'"models": {_lines("[]", map(json.dumps, models), 1)}',
        f'"entries": {_lines("[]", blocks, 1)}',
    ]
    write_atomically(path, _lines("{}", parts, 0) + "\n")


def device_block(known: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a table keeps of a device's facts. With the `limits`, an export can choose configs without it."""
    block = {"platform": known.get("platform"), "name": known.get("reported_name") or known.get("name")}
    if not known.get("is_open"):
        block["model"] = known.get("name")
    block["driver"] = known.get("driver")
    block["compute_units"] = known.get("compute_units")
    block["limits"] = {name: known[name] for name in _LIMITS if name in known}
    return block


def _with_references(entry: Entry, operations: dict[str, Any], models: list[Mapping[str, Any]]) -> dict[str, Any]:
    """Return an entry as a file has it. Its description and its models join the table's, where they are new."""
    written = {part: value for part, value in entry.items() if part not in ("operation", "names")}

    op = entry["problem"]["op"]
    name = _add_description(operations, op, description_of(entry))
    if name != op:
        written["operation"] = name

    names = []
    for use in uses_of(entry):
        if use["model"]:
            if use["model"] not in models:
                models.append(use["model"])
            names.append({**use, "model": models.index(use["model"])})
    if names:
        written["names"] = names
    return written


def _add_description(operations: dict[str, Any], op: str, description: Mapping[str, Any]) -> str:
    """Put a description in `operations` and return its name: that of its op, or "op 2" and so on where they differ."""
    name = op
    number = 1
    while operations.setdefault(name, description) != description:
        number += 1
        name = f"{op} {number}"
    return name


def _entry_text(entry: Entry) -> str:
    """Return an entry with a line for each part, and for each piece and timing of a ranged one."""
    parts = []
    for name, value in entry.items():
        text = _lines("[]", map(json.dumps, value), 3) if name in ("pieces", "timings") else json.dumps(value)
        parts.append(f"{json.dumps(name)}: {text}")
    return _lines("{}", parts, 2)


def _members(values: Mapping[str, Any]) -> list[str]:
    return [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items()]


def _lines(brackets: str, items: Iterable[str], depth: int) -> str:
    """Return a JSON object or array, as `brackets` says, with an item on each line."""
    opening, closing = brackets[0], brackets[1]
    indent = "  " * depth
    listed = ",".join(f"\n{indent}  {item}" for item in items)
    return f"{opening}{listed}\n{indent}{closing}" if listed else brackets
