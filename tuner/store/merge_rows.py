"""Copying one trial database's rows into another.

Ids differ between stores. A run is known by its uid, a tuning by its place in its run, and a trial by its place in its
tuning. Those only ever grow at the end, so a store that was merged while it was being written can be merged again.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

Row = dict[str, Any]
Rows = Mapping[str, list[Row]]


def read_rows(connection: sqlite3.Connection) -> Rows:
    tables = "runs", "tunings", "trials", "stage_times", "sources"
    rows = {table: list(map(dict, connection.execute(f"SELECT * FROM {table} ORDER BY rowid"))) for table in tables}
    for tuning in rows["tunings"]:
        tuning["details"] = json.dumps({"data_seed": tuning["id"], **json.loads(tuning["details"])})
        tuning["inherited"] = json.loads(tuning["inherited"])
    return rows


def add_rows(connection: sqlite3.Connection, rows: Rows) -> int:
    """Add another store's rows, inside a transaction. Gives the count of new trials."""
    connection.executemany("INSERT OR IGNORE INTO sources VALUES (:hash, :text)", rows["sources"])
    run_ids = {}
    for run in rows["runs"]:
        known = connection.execute("SELECT id FROM runs WHERE uid = ?", (run["uid"],)).fetchone()
        run_ids[run["id"]] = known[0] if known else _insert(connection, "runs", run)
    tunings = [{**tuning, "inherited": "[]"} for tuning in rows["tunings"]]
    tuning_ids = {old: new for old, new, _ in _children(connection, "tunings", "run_id", tunings, run_ids)}
    trials = list(_children(connection, "trials", "tuning_id", rows["trials"], tuning_ids))
    trial_ids, added = {old: new for old, new, _ in trials}, {old for old, _, is_new in trials if is_new}
    for tuning in rows["tunings"]:
        inherited = json.dumps([trial_ids[old] for old in tuning["inherited"] if old in trial_ids])
        connection.execute(
            "UPDATE tunings SET inherited = ?, entry = coalesce(entry, ?), finished = coalesce(finished, ?) "
            "WHERE id = ?",
            (inherited, tuning["entry"], tuning["finished"], tuning_ids[tuning["id"]]),
        )
    for stage in rows["stage_times"]:
        if stage["trial_id"] in added:
            _insert(connection, "stage_times", {**stage, "trial_id": trial_ids[stage["trial_id"]]})
    return len(added)


def _children(
    connection: sqlite3.Connection, table: str, parent: str, rows: list[Row], parent_ids: Mapping[int, int]
) -> Iterator[tuple[int, int, bool]]:
    """Yield each row's old id, its id here, and whether it had to be added."""
    known = defaultdict(list)
    for own_id, parent_id in connection.execute(f"SELECT id, {parent} FROM {table} ORDER BY id DESC"):
        known[parent_id].append(own_id)
    for row in rows:
        if siblings := known[parent_ids[row[parent]]]:
            yield row["id"], siblings.pop(), False
        else:
            yield row["id"], _insert(connection, table, {**row, parent: parent_ids[row[parent]]}), True


def _insert(connection: sqlite3.Connection, table: str, row: Row) -> int:
    """The columns are this store's, since another's names must not reach a query."""
    columns = [name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})") if name != "id"]
    query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    return connection.execute(query, [row[name] for name in columns]).lastrowid or 0
