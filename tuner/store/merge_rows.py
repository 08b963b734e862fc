"""Copying one trial database's rows into another.

Ids differ between stores. A run is known by its uid, a tuning by its place in its run, and a trial by its place in its
tuning. Those only ever grow at the end, so a store that was merged while it was being written can be merged again.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

Row = dict[str, Any]


class Rows(NamedTuple):
    """A store's rows by table. Those of the large tables are read as they are used."""

    runs: list[Row]
    tunings: list[Row]
    trials: Iterator[Row]
    stage_times: Iterator[Row]
    sources: Iterator[Row]


class _Match(NamedTuple):
    """A row's id in the other store and in this one, and whether it had to be added here."""

    their_id: int
    our_id: int
    is_new: bool


def read_rows(connection: sqlite3.Connection) -> Rows:
    """Return a store's rows, as `add_rows` takes them. The connection must stay open until then."""

    def read(table: str) -> Iterator[Row]:
        return map(dict, connection.execute(f"SELECT * FROM {table} ORDER BY rowid"))

    rows = Rows(list(read("runs")), list(read("tunings")), read("trials"), read("stage_times"), read("sources"))
    for tuning in rows.tunings:
        # A tuning's id seeded its confirmation's data, and is about to change.
        tuning["details"] = json.dumps({"data_seed": tuning["id"], **json.loads(tuning["details"])})
        tuning["inherited"] = json.loads(tuning["inherited"])
    return rows


def add_rows(connection: sqlite3.Connection, rows: Rows) -> int:
    """Add another store's rows, inside a transaction. Return the count of new trials."""
    connection.executemany("INSERT OR IGNORE INTO sources VALUES (:hash, :text)", rows.sources)

    # Parents go before their children. Each `*_ids` maps the other store's ids to this one's.
    run_ids = {}
    for run in rows.runs:
        known = connection.execute("SELECT id FROM runs WHERE uid = ?", (run["uid"],)).fetchone()
        run_ids[run["id"]] = known[0] if known else _insert(connection, "runs", run)

    without_inherited = [{**tuning, "inherited": "[]"} for tuning in rows.tunings]
    tunings = _add_children(connection, "tunings", "run_id", without_inherited, run_ids)
    tuning_ids = {match.their_id: match.our_id for match in tunings}

    trials = _add_children(connection, "trials", "tuning_id", rows.trials, tuning_ids)
    trial_ids = {match.their_id: match.our_id for match in trials}
    added = {match.their_id for match in trials if match.is_new}

    # The inherited trials have their ids by here. A tuning that was merged before may have finished since.
    for tuning in rows.tunings:
        inherited = json.dumps([trial_ids[theirs] for theirs in tuning["inherited"] if theirs in trial_ids])
        connection.execute(
            "UPDATE tunings SET inherited = ?, entry = coalesce(entry, ?), finished = coalesce(finished, ?) "
            "WHERE id = ?",
            (inherited, tuning["entry"], tuning["finished"], tuning_ids[tuning["id"]]),
        )

    for stage in rows.stage_times:
        if stage["trial_id"] in added:
            _insert(connection, "stage_times", {**stage, "trial_id": trial_ids[stage["trial_id"]]})
    return len(added)


def _add_children(
    connection: sqlite3.Connection, table: str, parent: str, rows: Iterable[Row], parent_ids: Mapping[int, int]
) -> list[_Match]:
    """Pair each parent's rows, in order, with those that it has here, and add the rest. `parent` names the column."""
    unpaired = defaultdict(list)  # By parent, the latest first, so that `pop` gives the earliest.
    for our_id, parent_id in connection.execute(f"SELECT id, {parent} FROM {table} ORDER BY id DESC"):
        unpaired[parent_id].append(our_id)

    matches = []
    for row in rows:
        parent_id = parent_ids[row[parent]]
        if unpaired[parent_id]:
            matches.append(_Match(row["id"], unpaired[parent_id].pop(), is_new=False))
        else:
            our_id = _insert(connection, table, {**row, parent: parent_id})
            matches.append(_Match(row["id"], our_id, is_new=True))
    return matches


def _insert(connection: sqlite3.Connection, table: str, row: Row) -> int:
    """Insert a row and return its id. The column names are this store's, since another's must not reach a query."""
    columns = [name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})") if name != "id"]
    query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    return connection.execute(query, [row[name] for name in columns]).lastrowid or 0
