"""The trial database. Each write is one transaction, so a kill loses only the trial in flight.

    run                one command on one device
      tuning           that run's work on one problem; it ends with a table entry, or none
        trial          one config's verdict and time
          stage time   one stage of a pipeline that passed

`schema.sql` describes the columns, and `records.py` what the queries return.
"""

import contextlib
import dataclasses
import datetime
import functools
import importlib.metadata
import json
import sqlite3
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tuner.core import Candidate, Ceilings, Device, Outcome, Plan, Trial
from tuner.core.campaign import Campaign
from tuner.core.device import device_record
from tuner.core.identity import plan_from_json, plan_to_json, text_digest
from tuner.core.invocation import Invocation
from tuner.errors import InputError
from tuner.lookup import is_range
from tuner.store.connection import connect, damaged, explained, temporary_copy, transaction
from tuner.store.merge_rows import add_rows, read_rows
from tuner.store.model_runs import ModelRun
from tuner.store.places import Place, last_of_each_place, latest_with_standing_entries
from tuner.store.records import LaunchShape, Run, Search, StageTime, StoredTrials, Tuning, Use
from tuner.store.run_devices import Facts, is_of, with_models
from tuner.version import __version__

# The fields of an outcome that are stored as JSON objects.
_JSON_FIELDS = "evidence", "stages_ns", "spent_s", "measurements"
_TRIAL_COLUMNS = f"trials.id, key, phase, kernel, config, status, error, samples_ns, {', '.join(_JSON_FIELDS)}"
# The columns of a run that name its device.
_DEVICE_COLUMNS = "platform", "name", "driver"
_TUNINGS = "SELECT tunings.id AS tuning_id, * FROM tunings JOIN runs ON runs.id = run_id"
# Tunings are ordered by time and not by id, so that stores that were merged in any order read alike.
_ORDER = "started, uid, tuning_id"
# A tuning's own trials and its inherited ones, up to an id.
_OF_A_TUNING = "WHERE (tuning_id = ? OR id IN (SELECT value FROM json_each(?))) AND id <= ?"
# How many trials `all_trials` reads at a time. Between those reads, a run may write.
_BATCH_TRIALS = 1000

# In the queries, `IN (SELECT value FROM json_each(?))` passes a list of any length as one JSON parameter.


class Store:
    """An open trial database, with every query but those of a merge. As a context manager, it closes itself.

    With `create`, a missing database is made, and one of an earlier version is migrated in place. Opening reads the
    whole file for damage; a command that has opened it once passes `check=False` from then on.
    """

    def __init__(self, path: Path, *, create: bool = False, check: bool = True) -> None:
        self.path = path
        self._connection = connect(path, create, check)
        self._is_closed = False
        self._absolute_path = path.absolute()
        self._known_devices: dict[str, Facts] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._is_closed = True

    def begin_run(
        self, campaign: Campaign, device: Device, ceilings: Ceilings | None = None, timer: str = "events"
    ) -> int:
        """Store a run, and return its id. It adopts the runs of an unsettled model that fit its device."""
        measured = {"ceilings": ceilings and vars(ceilings), "timer": timer}
        invocation = dataclasses.asdict(campaign.invocation)
        with self._writing():
            return self._add_run(campaign, device, {**measured, "invocation": invocation})

    def add_model_run(
        self, campaign: Campaign, device: Device, run: ModelRun, entries: Mapping[int, Mapping[str, Any] | None]
    ) -> None:
        """Store a whole model's check, and with it finish the tunings whose `entries` it has passed, by their ids."""
        with self._writing():
            self._add_run(campaign, device, {"model_run": dataclasses.asdict(run)})
            for tuning_id, entry in entries.items():
                self._finish(tuning_id, entry)

    def _add_run(self, campaign: Campaign, device: Device, measured: Mapping[str, Any]) -> int:
        about = {**device_record(device), **measured, "libraries": _libraries()}
        adopted = [uid for uid, each in self._devices().items() if each.get("is_open") and is_of(each, device)]
        if adopted:
            about["adopted"] = adopted
        return self._insert(
            "runs",
            uid=uuid.uuid4().hex,
            started=_now(),
            campaign=campaign.name,
            platform=device.platform,
            name=device.name,
            driver=device.driver,
            cache=campaign.settings.cache,
            device=about,
            settings=dataclasses.asdict(campaign.settings),
            layers=sum(len(problem.nodes) for problem in campaign.problems),
            left_out=[*({"coverage": line} for line in campaign.coverage), *campaign.left_out],
            tuner_version=__version__,
        )

    def begin_tuning(
        self, run_id: int, problem: Mapping[str, Any], details: Mapping[str, Any], inherited: Sequence[Trial]
    ) -> int:
        """Store the start of a tuning, and return its id. `inherited` has the stored trials that still hold."""
        with self._writing():
            ids = [trial.id for trial in inherited]
            return self._insert("tunings", run_id=run_id, problem=_canonical(problem), details=details, inherited=ids)

    def add_trial(
        self, tuning_id: int, trial: Trial, plan: Plan, recording: Mapping[str, Any] | None, stages: Sequence[StageTime]
    ) -> Trial:
        """Store a trial with its plan, its sources and its stages' times. Return the trial with its id."""
        with self._writing():
            sources = [(text_digest(launch.source), launch.source) for launch in plan.launches]
            self._connection.executemany("INSERT OR IGNORE INTO sources VALUES (?, ?)", sources)
            trial_id = self._insert(
                "trials",
                tuning_id=tuning_id,
                created=_now(),
                key=trial.key,
                phase=trial.phase,
                kernel=trial.candidate.kernel,
                config=trial.candidate.config,
                median_ns=trial.outcome.median_ns if trial.outcome.ok else None,
                plan=plan_to_json(plan),
                recording=recording,
                **{field.name: getattr(trial.outcome, field.name) for field in dataclasses.fields(Outcome)},
            )
            for stage in stages:
                self._insert("stage_times", trial_id=trial_id, **vars(stage))
        return dataclasses.replace(trial, id=trial_id)

    def replace_measurements(self, by_trial: Mapping[int, Mapping[str, float]]) -> None:
        """Overwrite the measurements of trials, by their ids, as where a metric's function has changed."""
        with self._writing():
            rows = [(json.dumps(values), trial_id) for trial_id, values in by_trial.items()]
            self._connection.executemany("UPDATE trials SET measurements = ? WHERE id = ?", rows)

    def finish_tuning(self, tuning_id: int, entry: Mapping[str, Any] | None) -> None:
        """Mark a tuning as finished, with its table entry, or None where nothing worked."""
        with self._writing():
            self._finish(tuning_id, entry)

    def _finish(self, tuning_id: int, entry: Mapping[str, Any] | None) -> None:
        values = _now(), entry and json.dumps(entry), tuning_id
        self._connection.execute("UPDATE tunings SET finished = ?, entry = ? WHERE id = ?", values)

    def absorb(self, other: "Store") -> int:
        """Add what another store has and this one lacks, all or nothing. Return the count of new trials."""
        # The rows are read as they are written. From a copy, they keep no lock on a store that may be in use.
        with contextlib.ExitStack() as held:
            with other._reading():
                copy = held.enter_context(contextlib.closing(temporary_copy(other._connection)))
                rows = read_rows(copy)
            with self._writing():
                return add_rows(self._connection, rows)

    def all_entries(self) -> list[tuple[str, Mapping[str, Any], str]]:
        """Return every winner that there has been, with its run's uid and its time of day, the oldest first."""
        with self._reading():
            rows = self._connection.execute(f"{_TUNINGS} WHERE entry IS NOT NULL ORDER BY finished, {_ORDER}")
            return [(row["uid"], json.loads(row["entry"]), row["finished"]) for row in rows]

    def devices(self) -> Mapping[str, Facts]:
        """Return the device of each run, by the run's uid."""
        with self._reading():
            return self._devices()

    def model_runs(self) -> list[ModelRun]:
        """Return the last check of each whole model on each device, for its shapes and options; the latest first."""
        runs = [ModelRun.from_json(each["model_run"]) for each in self.devices().values() if "model_run" in each]
        latest: dict[str, ModelRun] = {}
        for run in reversed(runs):
            place = [run.device, run.model["path"], run.model["shapes"], run.model["options"]]
            latest.setdefault(json.dumps(place, sort_keys=True), run)
        return list(latest.values())

    def history(self, device: Device, problem: Mapping[str, Any], cache: str) -> list[Trial]:
        """Return every trial of a problem on this device and driver, oldest first. Keys say which still hold."""
        with self._reading():
            return self._trials(
                "JOIN tunings ON tunings.id = tuning_id JOIN runs ON runs.id = run_id "
                "WHERE problem = ? AND cache = ? AND uid IN (SELECT value FROM json_each(?))",
                (_canonical(problem), cache, json.dumps(self._runs_of(device, device.driver))),
            )

    def searches(self, op: str) -> list[Search]:
        """Return an operation's last tuning of over three trials, for each fixed problem, device and cache mode."""
        query = (
            "SELECT tunings.id, uid, problem, cache FROM tunings JOIN runs ON runs.id = run_id "
            "WHERE json_extract(problem, '$.op') = ? "
            "AND json_array_length(inherited) + (SELECT count(*) FROM trials WHERE tuning_id = tunings.id) > 3 "
            "ORDER BY started, tunings.id"
        )
        with self._reading():
            last = {}
            for row in self._with_devices(query, (op,)):
                key = row["problem"], row["platform"], row["name"], row["driver"], row["cache"]
                problem = json.loads(row["problem"])
                if not any(map(is_range, problem.values())):
                    last[key] = Search(row["id"], problem, row["device"], row["cache"])
        return [last[key] for key in sorted(last)]

    def ceilings(self, device: Device, timer: str) -> Ceilings | None:
        """Return the ceilings last measured on this device and driver."""
        with self._reading():
            devices = self._devices()
            runs = [devices[uid] for uid in self._runs_of(device, device.driver)]
            return _last_ceilings(runs, device_record(device), timer)

    def launch_shapes(self, trial_ids: Sequence[int]) -> dict[int, list[LaunchShape]]:
        """Return the stage and the sizes of each launch, by trial id."""
        query = "SELECT id, plan FROM trials WHERE id IN (SELECT value FROM json_each(?))"
        shapes = {}
        with self._reading():
            for trial_id, plan in self._connection.execute(query, (json.dumps(trial_ids),)):
                launches = json.loads(plan)["launches"]
                shapes[trial_id] = [LaunchShape(*(launch[name] for name in LaunchShape._fields)) for launch in launches]
        return shapes

    def stage_times(self, identity: str, other_than: Mapping[str, Any]) -> list[StageTime]:
        """Return what other problems measured of a stage: each config's first time."""
        query = (
            "SELECT signature, stage_times.config, time_ns, min(trial_id) FROM stage_times "
            "JOIN trials ON trials.id = trial_id JOIN tunings ON tunings.id = tuning_id "
            "WHERE identity = ? AND problem != ? GROUP BY signature ORDER BY trial_id"
        )
        with self._reading():
            rows = self._connection.execute(query, (identity, _canonical(other_than)))
            return [StageTime(identity, row["signature"], json.loads(row["config"]), row["time_ns"]) for row in rows]

    def entries(self, device: Device) -> list[dict[str, Any]]:
        """Return a device's winner for each problem and cache mode, from the last tuning that finished."""
        with self._reading():
            clause = "WHERE uid IN (SELECT value FROM json_each(?)) AND finished IS NOT NULL"
            query = f"{_TUNINGS} {clause} ORDER BY finished, {_ORDER}"
            found = self._connection.execute(query, (json.dumps(self._runs_of(device)),))
            rows = [{**row, "name": device.name} for row in found]
            return [json.loads(row["entry"]) for row in last_of_each_place(rows) if row["entry"]]

    def tuning(self, tuning_id: int) -> Tuning:
        """Return one tuning, with its trials in memory."""
        with self._reading():
            tuning = self._tuning(self._with_devices(f"{_TUNINGS} WHERE tunings.id = ?", (tuning_id,))[0])
        return tuning.loaded()

    def latest_tunings(self) -> list[Tuning]:
        """Return the last tuning of each device, problem and cache mode, whose trials are read when they are used.

        One that is unfinished shows the winner of the one before it.
        """
        with self._reading():
            rows = self._with_devices(f"{_TUNINGS} ORDER BY {_ORDER}")
            uses = self._uses_by_place(rows)
            latest = latest_with_standing_entries(rows)
            return [dataclasses.replace(self._tuning(row), uses=uses[Place.of(row)]) for row in latest]

    def winning_tunings(self) -> list[Tuning]:
        """Return the last tuning that found a winner, for each device, problem and cache mode, as `latest_tunings`."""
        with self._reading():
            rows = self._with_devices(f"{_TUNINGS} WHERE entry IS NOT NULL ORDER BY {_ORDER}")
            return [self._tuning(row) for row in last_of_each_place(rows)]

    def all_trials(self) -> Iterator[tuple[Tuning, Trial]]:
        """Yield every trial in the order of their ids, each after the tuning that measured it."""
        with self._reading():
            tunings = {
                row["tuning_id"]: self._tuning({**row, "inherited": "[]"}) for row in self._with_devices(_TUNINGS)
            }
            last_id = self._last_trial_id()

        query = f"SELECT tuning_id, {_TRIAL_COLUMNS} FROM trials WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        reached_id = 0
        while reached_id < last_id:
            with self._reading():
                rows = self._connection.execute(query, (reached_id, last_id, _BATCH_TRIALS)).fetchall()
                batch = [(tunings[row["tuning_id"]], _trial(row)) for row in rows]
            reached_id = rows[-1]["id"]
            yield from batch

    def find_trial(self, trial_id: int) -> tuple[Trial, Tuning]:
        """Return a trial and the tuning that measured it. Raise InputError where there is none of that id."""
        with self._reading():
            row = self._connection.execute("SELECT tuning_id FROM trials WHERE id = ?", (str(trial_id),)).fetchone()
        if row is None:
            raise InputError(f"{self.path}: there is no trial {trial_id}; `tuner export csv` lists their ids")
        tuning = self.tuning(row[0])
        return next(trial for trial in tuning.trials if trial.id == trial_id), tuning

    def plan_and_recording(self, trial_id: int) -> tuple[Plan, Mapping[str, Any]]:
        """Return a trial's plan, and its recording, which is empty unless its kernel was tuned in one call."""
        with self._reading():
            row = self._connection.execute("SELECT plan, recording FROM trials WHERE id = ?", (trial_id,)).fetchone()
            plan = json.loads(row["plan"])

            hashes = [launch["source"] for launch in plan["launches"]]
            query = "SELECT hash, text FROM sources WHERE hash IN (SELECT value FROM json_each(?))"
            sources = {each["hash"]: each["text"] for each in self._connection.execute(query, (json.dumps(hashes),))}
            return plan_from_json(plan, sources), json.loads(row["recording"] or "{}")

    def recordings_in_use(self) -> set[str]:
        """Return the files of arrays that the trials of the latest tunings, and of the latest winners, name."""
        # Only the trials of a call have arrays.
        origin = "coalesce(json_extract(details, '$.origin.kind'), 'call')"
        query = f"SELECT DISTINCT problem FROM tunings WHERE {origin} = 'call'"
        with self._reading():
            called = {problem for (problem,) in self._connection.execute(query)}
        tunings = [*self.latest_tunings(), *self.winning_tunings()]
        return self.recordings_of(tuning for tuning in tunings if _canonical(tuning.problem) in called)

    def recordings_of(self, tunings: Iterable[Tuning]) -> set[str]:
        """Return the files of arrays that the trials of some tunings name."""
        query = f"SELECT DISTINCT recording FROM trials {_OF_A_TUNING} AND recording IS NOT NULL"
        files: set[str] = set()
        with self._reading():
            for tuning in tunings:
                values = tuning.id, json.dumps(list(tuning.inherited)), self._last_trial_id()
                for (text,) in self._connection.execute(query, values):
                    recording = json.loads(text)
                    for data_set in (recording, *recording.get("data_sets", ())):
                        files.update((data_set["inputs"], data_set["expected"]))
        return files

    def _tuning(self, row: Mapping[str, Any]) -> Tuning:
        """Return a row's tuning. Its trials stay in the store, and those that are added later are not among them."""
        inherited = frozenset(json.loads(row["inherited"]))
        values = row["tuning_id"], row["inherited"], self._last_trial_id()
        query = "SELECT count(*) FROM trials WHERE tuning_id = ?"
        (own_count,) = self._connection.execute(query, (row["tuning_id"],)).fetchone()
        return Tuning(
            id=row["tuning_id"],
            run=self._run(row),
            problem=json.loads(row["problem"]),
            details=json.loads(row["details"]),
            finished=row["finished"] is not None,
            entry=json.loads(row["entry"] or "null"),
            trials=StoredTrials(len(inherited) + own_count, functools.partial(self._trials_of_a_tuning, values)),
            inherited=inherited,
        )

    def _uses_by_place(self, rows: Iterable[Mapping[str, Any]]) -> dict[Place, list[Use]]:
        runs: dict[str, Run] = {}
        uses: dict[Place, list[Use]] = {}
        for row in rows:
            if row["uid"] not in runs:
                runs[row["uid"]] = self._run(row)
            details = json.loads(row["details"])
            use = Use(runs[row["uid"]], details.get("model", {}), details.get("nodes", ()))
            uses.setdefault(Place.of(row), []).append(use)
        return uses

    def _trials_of_a_tuning(self, values: Sequence[Any]) -> list[Trial]:
        """Read a tuning's trials, which may be wanted after this store is closed. `values` are for `_OF_A_TUNING`."""
        if self._is_closed:
            with Store(self._absolute_path, check=False) as reopened:
                return reopened._trials_of_a_tuning(values)
        with self._reading():
            return self._trials(_OF_A_TUNING, values)

    def _last_trial_id(self) -> int:
        (last_id,) = self._connection.execute("SELECT max(id) FROM trials").fetchone()
        return last_id or 0

    def _run(self, row: Mapping[str, Any]) -> Run:
        plain_columns = "platform", "name", "driver", "cache", "campaign", "started", "layers", "tuner_version"
        device = {"timer": "events", **row["device"]}
        invocation = Invocation.from_json(device.pop("invocation")) if "invocation" in device else Invocation()
        own_name = [row[column] for column in _DEVICE_COLUMNS]
        alike = (each for each in self._devices().values() if [each[column] for column in _DEVICE_COLUMNS] == own_name)
        notes = json.loads(row["left_out"])
        return Run(
            **{name: row[name] for name in plain_columns},
            settings=json.loads(row["settings"]),
            left_out=[note for note in notes if isinstance(note, str)],
            coverage=[note["coverage"] for note in notes if isinstance(note, dict)],
            libraries=device.get("libraries", ""),
            ceilings=_last_ceilings(alike, device, device["timer"]),
            facts=device,
            invocation=invocation,
            timer=device["timer"],
        )

    def _devices(self) -> dict[str, Facts]:
        """Return each run's device. Runs are only ever added, so they are read again only where there are more."""
        (count,) = self._connection.execute("SELECT count(*) FROM runs").fetchone()
        if count != len(self._known_devices):
            stored = {}
            for row in self._connection.execute("SELECT * FROM runs ORDER BY started, uid"):
                stored[row["uid"]] = json.loads(row["device"]) | {column: row[column] for column in _DEVICE_COLUMNS}
            self._known_devices = with_models(stored)
        return self._known_devices

    def _runs_of(self, device: Device, driver: str | None = None) -> list[str]:
        """Return the uids of a model's runs, under one driver or any, the oldest first."""
        return [
            uid for uid, each in self._devices().items() if is_of(each, device) and driver in (None, each["driver"])
        ]

    def _with_devices(self, query: str, values: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Return a query's rows, each with its run's `device` as facts, and with the model and release as columns."""
        devices = self._devices()
        rows = []
        for row in self._connection.execute(query, values):
            device = devices[row["uid"]]
            names = {column: device[column] for column in _DEVICE_COLUMNS}
            rows.append({**row, **names, "device": device})
        return rows

    def _trials(self, clause: str, values: Sequence[Any]) -> list[Trial]:
        rows = self._connection.execute(
            f"SELECT {_TRIAL_COLUMNS} FROM trials {clause} ORDER BY created, trials.id", values
        )
        return [_trial(row) for row in rows]

    def _insert(self, table: str, **values: Any) -> int:
        """Insert a row, with its containers as JSON, and return its id."""
        stored = [json.dumps(value) if isinstance(value, dict | list | tuple) else value for value in values.values()]
        query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        return self._connection.execute(query, stored).lastrowid or 0

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with explained(self.path), transaction(self._connection):
            yield

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with explained(self.path), transaction(self._connection, "DEFERRED"):
                yield
        except (json.JSONDecodeError, IndexError) as error:
            raise damaged(self.path, f"a record cannot be read: {error}") from None


def _last_ceilings(runs: Iterable[Facts], device: Facts, timer: str) -> Ceilings | None:
    """Return the ceilings of the last run that measured them with a device's compute units, and with this timer."""
    for run in reversed(list(runs)):
        has_same_units = run.get("compute_units") == device.get("compute_units")
        if run.get("ceilings") and has_same_units and run.get("timer", "events") == timer:
            return Ceilings(**run["ceilings"])
    return None


def _libraries() -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("pyopencl", "optuna"))


def _trial(row: sqlite3.Row) -> Trial:
    details = {name: _json_object(row[name]) for name in _JSON_FIELDS}
    outcome = Outcome(row["status"], tuple(json.loads(row["samples_ns"])), row["error"], **details)
    return Trial(row["id"], row["key"], row["phase"], Candidate(row["kernel"], _json_object(row["config"])), outcome)


def _json_object(text: str) -> dict[str, Any]:
    """Parse an object whose names recur in thousands of trials, which then share one copy of each."""
    return {sys.intern(name): value for name, value in json.loads(text).items()}


def _canonical(problem: Mapping[str, Any]) -> str:
    """Return a problem as text that is equal for equal problems."""
    return json.dumps(problem, sort_keys=True)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
