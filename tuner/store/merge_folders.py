"""Joining folders that were tuned apart: their trials, their kept arrays and their tables.

Each folder brings its winners. For each model of device and each problem the latest stays, since times from different
hosts do not rank configs. A *device type* is a platform and a model, written as the stem of its table's file.
`run_devices.py` says what an *older* run is; an older table likewise lacks its device's model.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tuner.core import Entry, entry_key
from tuner.core.device import file_name
from tuner.core.trial import EntryKey
from tuner.errors import InputError
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.node_names import uses_of, with_uses
from tuner.store.recordings import Recordings
from tuner.store.run_devices import Facts, older_identity
from tuner.store.tables import device_block, load_table, settled, standalone_entries, tables_lock, write_table
from tuner.support.files import cannot_write

Key = tuple[str, EntryKey]
"""A device type and an entry's key. Winners with the same one are rivals."""


class _Winner(NamedTuple):
    """One folder's winner for a problem.

    Attributes:
        finished: The time of day at which its tuning finished.
        is_after_store: Whether it is in a table but not in its store, as after `verify -o`. It then counts as just
            later than that store's last, whose `finished` it has.
        identity: The text that its entry has alike in a store and in a table.
        device: A table's `device` block.
        run: The uid of a run that tells the model, where `device` may not.
        table: The file that it came from, unless several models shared that.
    """

    finished: str
    is_after_store: bool
    identity: str
    device: Mapping[str, Any]
    entry: Entry
    run: str = ""
    table: Path | None = None

    @property
    def recency(self) -> tuple[str, bool, str]:
        """A sort key that puts the latest last. The identity settles a tie alike in any order of merging."""
        return self.finished, self.is_after_store, self.identity


def merge_folders(folder: Folder, others: Sequence[Folder]) -> tuple[list[int], list[Path]]:
    """Merge other folders into one. Return the count of new trials from each, and the paths of the tables.

    Nothing changes where one cannot be opened.
    """
    for other in others:
        if not other.database.is_file():
            raise InputError(f"{other.root}: there is no results/trials.db in it; give the folder that holds results/")

    with contextlib.ExitStack() as held:
        sources = [held.enter_context(Store(other.database)) for other in others]
        theirs = []
        for other, source in zip(others, sources, strict=True):
            theirs += _winners(other, source)

        store = held.enter_context(Store(folder.database, create=True))
        try:
            recordings = Recordings(folder.recordings)
            recordings.protect()
            for other in others:
                recordings.copy_from(other.recordings)

            with tables_lock(folder.tables):
                ours = _winners(folder, store)
                counts = [store.absorb(source) for source in sources]
                return counts, _write_tables(folder, store, [*ours, *theirs])
        except OSError as error:
            raise cannot_write(error.filename, error.strerror) if error.strerror else error from None


def _winners(folder: Folder, store: Store) -> list[_Winner]:
    """Return the winners of a folder's tables, and those of its store for a device that has no table.

    What was taken out of a table stays out.
    """
    devices = store.devices()
    history = [
        _Winner(when, False, _identity(entry), device_block(devices[uid]), entry, uid)
        for uid, entry, when in store.all_entries()
    ]
    stored = {_key(each.device, each.entry): each for each in history}

    in_tables = []
    types_with_table = set()
    for path in sorted(folder.tables.glob("*.json")):
        table = load_table(path)
        writers = _writers(table.device, history, devices)
        types = {_device_type(each.device) for each in writers} or {_device_type(table.device)}
        is_shared = len(types) > 1
        if not is_shared:
            types_with_table |= types
        for entry in standalone_entries(table):
            winner = _from_table(table.device, entry, writers, stored)
            in_tables.append(winner if is_shared else winner._replace(table=path))

    without_table = [each for (device_type, _), each in stored.items() if device_type not in types_with_table]
    return without_table + in_tables


def _writers(about: Mapping[str, Any], history: Sequence[_Winner], devices: Mapping[str, Facts]) -> list[_Winner]:
    """Return the stored winners that may have gone into an older table, whose name alone does not give its model."""
    if "model" in about:
        return []

    def may_have_written(winner: _Winner) -> bool:
        run = devices[winner.run]
        has_its_name = all(winner.device[part] == about.get(part) for part in ("platform", "name"))
        return bool(has_its_name and run.get("is_older") and (run["reported_name"] or run["is_open"]))

    return list(filter(may_have_written, history))


def _from_table(
    about: Mapping[str, Any], entry: Entry, writers: Sequence[_Winner], stored: Mapping[Key, _Winner]
) -> _Winner:
    """Return a table's entry as a winner. In an older table it is of the model that found it, or that wrote last."""
    identity = _identity(entry)
    if finders := [each for each in writers if each.identity == identity]:
        return finders[-1]._replace(entry=entry)

    run = ""
    if fitting := [each for each in writers if about.get("compute_units") in (None, each.device["compute_units"])]:
        about = fitting[-1].device
        run = fitting[-1].run

    last = stored.get(_key(about, entry))
    finished = last.finished if last else ""
    is_after_store = last is None or last.identity != identity
    return _Winner(finished, is_after_store, identity, about, entry, run)


def _write_tables(folder: Folder, store: Store, winners: Sequence[_Winner]) -> list[Path]:
    """Write a table for each device type, with the latest winner of each problem. Return their paths."""
    devices = store.devices()  # A run of one folder may have been adopted in another.
    winners = [each._replace(device=device_block(devices[each.run])) if each.run else each for each in winners]

    # A table is headed by the device and the driver of its latest winner.
    rivals: dict[Key, list[_Winner]] = defaultdict(list)
    headings = {}
    for winner in sorted(winners, key=lambda each: each.recency):
        rivals[_key(winner.device, winner.entry)].append(winner)
        driver = winner.entry.get("driver", winner.device.get("driver"))
        headings[_device_type(winner.device)] = {**winner.device, "driver": driver}

    entries = _latest_entries(rivals, store)
    paths = _table_paths(folder, headings, winners)
    for device_type, heading in headings.items():
        write_table(paths[device_type], heading, settled(entries[device_type]))
    return [paths[device_type] for device_type in sorted(headings)]


def _latest_entries(rivals: Mapping[Key, Sequence[_Winner]], store: Store) -> defaultdict[str, list[Entry]]:
    """Return by device type the last of each list of rivals, with the nodes of all, unless it has failed since."""
    tunings = {(_device_type(device_block(each.run.facts)), each.key): each for each in store.latest_tunings()}

    entries = defaultdict(list)
    for key in sorted(rivals, key=lambda key: rivals[key][-1].recency):
        latest = rivals[key][-1]
        if key in tunings and tunings[key].loaded().has_failed(latest.entry):
            continue
        device_type, _ = key
        uses = [use for rival in rivals[key] for use in uses_of(rival.entry)]
        entries[device_type].append(with_uses(latest.entry, uses))
    return entries


def _table_paths(
    folder: Folder, headings: Mapping[str, Mapping[str, Any]], winners: Sequence[_Winner]
) -> dict[str, Path]:
    """Return each device type's file. One that has its table under the name that its driver reports keeps that."""
    owners = {}
    for winner in winners:
        if winner.table and winner.table.parent == folder.tables:
            owners[winner.table] = _device_type(winner.device)

    paths = {}
    for device_type, about in headings.items():
        by_model = folder.tables / f"{device_type}.json"
        by_reported_name = folder.tables / f"{file_name(str(about.get('platform')), str(about.get('name')))}.json"
        spare = folder.tables / f"{device_type}--older.json"

        own = [path for path in (by_model, by_reported_name, spare) if owners.get(path) == device_type]
        if about.get("model", about.get("name")) != about.get("name"):
            own += [path for path, owner in owners.items() if owner == device_type]

        if own:
            paths[device_type] = own[0]
        else:
            paths[device_type] = spare if by_model in owners else by_model
    return paths


def _device_type(device: Mapping[str, Any]) -> str:
    return file_name(str(device.get("platform")), str(device.get("model") or older_identity(device).model))


def _key(device: Mapping[str, Any], entry: Entry) -> Key:
    return _device_type(device), entry_key(entry)


def _identity(entry: Entry) -> str:
    """Return what an entry has alike in a store and in a table, which adds a description and other models' nodes."""
    added = "nodes", "fused", "names", "operation"
    return json.dumps({name: value for name, value in entry.items() if name not in added}, sort_keys=True)
