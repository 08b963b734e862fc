"""Joining folders that were tuned apart: their trials, their kept arrays and their tables."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.comparison import Entry, entry_key
from tuner.device import model_file_name
from tuner.errors import InputError
from tuner.files import cannot_write, write_atomically
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.tables import load_table, tables_lock, write_table

Held = tuple[Mapping[str, Any], Entry]


def merge_folders(folder: Folder, others: Sequence[Folder]) -> tuple[list[int], list[Path]]:
    """The count of new trials from each, and the tables. Nothing is changed where one of them cannot be opened."""
    for other in others:
        if not other.database.is_file():
            raise InputError(f"{other.root}: there is no results/trials.db in it; give the folder that holds results/")
    with contextlib.ExitStack() as held:
        sources = [held.enter_context(Store(other.database)) for other in others]
        theirs = [pair for other in others for pair in _table_entries(other)]
        _table_entries(folder)
        store = held.enter_context(Store(folder.database, create=True))
        try:
            for path in (path for other in others for path in other.recordings.glob("*.npz")):
                if not (folder.recordings / path.name).exists():
                    write_atomically(folder.recordings / path.name, path.read_bytes())
            counts = [store.absorb(source) for source in sources]
            with tables_lock(folder.tables):
                return counts, _write_tables(folder, store, [*_table_entries(folder), *theirs])
        except OSError as error:
            raise cannot_write(error.filename, error.strerror) if error.strerror else error from None


def _table_entries(folder: Folder) -> list[Held]:
    tables = map(load_table, sorted(folder.tables.glob("*.json")))
    return [(table.device, entry) for table in tables for entry in table.entries]


def _write_tables(folder: Folder, store: Store, from_tables: Sequence[Held]) -> list[Path]:
    """The latest winner of each problem stays, since times from different hosts do not rank configs. One that is in
    a table but no store, as after `verify -o`, counts as later than all.
    """
    stored = store.all_entries()
    ages = {_identity(entry): age for age, (_, entry) in enumerate(stored)}
    latest = {
        (
            model_file_name(each.run.platform, each.run.name),
            entry_key({"problem": each.problem, "cache": each.run.cache}),
        ): each
        for each in store.latest_tunings()
    }
    models: dict[str, dict[tuple[str, str, str], list[Held]]] = defaultdict(lambda: defaultdict(list))
    for device, entry in (*stored, *from_tables):
        models[model_file_name(str(device.get("platform")), str(device.get("name")))][entry_key(entry)].append(
            (device, entry)
        )

    def rank(pair: Held) -> tuple[float, float, str]:
        return ages.get(_identity(pair[1]), math.inf), -pair[1]["median_ns"], _identity(pair[1])

    paths = []
    for model, problems in sorted(models.items()):
        entries = []
        for key, rivals in problems.items():
            entry = max(rivals, key=rank)[1]
            if not ((model, key) in latest and latest[model, key].has_failed(entry)):
                entries.append(_with_nodes(entry, [each.get("nodes", []) for _, each in rivals]))
        device, last = max((pair for rivals in problems.values() for pair in rivals), key=rank)
        paths.append(folder.tables / f"{model}.json")
        write_table(paths[-1], {**device, "driver": last.get("driver", device.get("driver"))}, entries)
    return paths


def _identity(entry: Entry) -> str:
    """A table adds the nodes of other models to an entry."""
    return json.dumps({name: value for name, value in entry.items() if name != "nodes"}, sort_keys=True)


def _with_nodes(entry: Entry, lists: Sequence[Sequence[str]]) -> Entry:
    nodes = {node for listed in lists for node in listed}
    is_alike = all(listed == lists[0] for listed in lists)
    return entry if is_alike else {**{name: entry[name] for name in entry if name != "nodes"}, "nodes": sorted(nodes)}
