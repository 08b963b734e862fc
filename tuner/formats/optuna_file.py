"""Trials as an Optuna database, for optuna-dashboard and `optuna.load_study`."""

import contextlib
import dataclasses
import functools
import itertools
import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json

from tuner.core import Trial
from tuner.core.ranges import describe_sizes
from tuner.errors import InputError
from tuner.search.study import quiet_optuna
from tuner.store.records import Tuning
from tuner.support.files import pieces_of
from tuner.version import __version__

# The user attribute that marks a study as exported.
_MARK = "opencl-tuner"
# In characters. Optuna's column takes 512, which leaves room for a suffix that tells equal names apart.
_MAX_NAME = 400
# What a user may have added to an exported file, with the condition that finds the studies concerned.
_USERS_OWN = {
    "the study": f"study_id NOT IN (SELECT study_id FROM study_user_attributes WHERE key = '{_MARK}')",
    "trials of your own in the study": "study_id IN (SELECT study_id FROM trials WHERE trial_id NOT IN "
    "(SELECT trial_id FROM trial_user_attributes WHERE key = 'status'))",
    "optuna-dashboard's notes on the study": "study_id IN "
    "(SELECT study_id FROM study_system_attributes WHERE key LIKE 'dashboard:%note%')",
}

_Insert = Callable[..., int | None]
"""A function that takes a table's name and a row's values, inserts the row, and returns its id."""


def trials_optuna(tunings: Iterable[Tuning]) -> Iterator[bytes]:
    """Yield a database in pieces. It has a study for each problem and kernel, of the search's median nanoseconds.

    A study's values must compare, so each size of a range is a problem of its own.
    """
    with tempfile.TemporaryDirectory() as folder, quiet_optuna():
        path = Path(folder, "studies.db")

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(path)
            connection.execute("PRAGMA synchronous = OFF")  # The file is temporary.
            return connection

        # Optuna makes the empty tables.
        storage = optuna.storages.RDBStorage(f"sqlite:///{path}", engine_kwargs={"creator": connect})
        now = _time_as_stored(storage, connect)
        storage.remove_session()
        storage.engine.dispose()

        names: set[str] = set()
        with contextlib.closing(connect()) as connection, connection:
            for tuning in itertools.chain.from_iterable(map(_single_sizes, tunings)):
                for kernel in dict.fromkeys(trial.candidate.kernel for trial in tuning.verdicts):
                    name = f"{tuning.label}: {kernel} on {tuning.run.device}, {tuning.run.cache}"[:_MAX_NAME]
                    if name in names:
                        name += f" ({tuning.id}, {len(names)})"
                    names.add(name)
                    _insert_study(functools.partial(_insert, connection), name, tuning, kernel, now)

        with path.open("rb") as file:
            yield from pieces_of(file)


def require_replaceable(path: Path) -> None:
    """Refuse to export over a file that has studies, trials or notes of the user's own."""
    if not path.is_file():
        return
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as connection:
        for what, condition in _USERS_OWN.items():
            if rows := connection.execute(f"SELECT study_name FROM studies WHERE {condition}").fetchall():
                (name,) = rows[0]
                raise InputError(f"{path}: it has {what} {name!r}, which an export would replace; give another path")


def _single_sizes(tuning: Tuning) -> Iterator[Tuning]:
    """Yield a tuning with its trials in memory; or for a ranged one, a tuning for each size that it measured."""
    tuning = tuning.loaded()
    if not tuning.is_ranged:
        yield tuning
        return

    trials = tuning.timed_verdicts
    pieces = tuning.entry["pieces"] if tuning.entry else []
    for size in sorted({tuple(trial.sizes.values()) for trial in trials}):
        own = [trial for trial in trials if tuple(trial.sizes.values()) == size]
        sizes = own[0].sizes
        yield dataclasses.replace(
            tuning,
            problem={**tuning.problem, **sizes},
            details={**tuning.details, "label": f"{tuning.label} at {describe_sizes(sizes)}"},
            entry=next((piece for piece in pieces if piece["sizes"] == sizes), None),
            trials=own,
        )


def _time_as_stored(storage: optuna.storages.RDBStorage, connect: Callable[[], sqlite3.Connection]) -> str:
    """Return the current time as Optuna writes it for a trial: UTC or local time, according to its release."""
    study_id = storage.create_new_study([optuna.study.StudyDirection.MINIMIZE])
    storage.create_new_trial(study_id)
    with contextlib.closing(connect()) as connection:
        ((now,),) = connection.execute("SELECT datetime_start FROM trials").fetchall()
    storage.delete_study(study_id)
    return str(now)


def _insert(connection: sqlite3.Connection, table: str, **values: Any) -> int | None:
    """Write a row of Optuna's tables directly, since its own calls make several queries for each value."""
    query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    return connection.execute(query, tuple(values.values())).lastrowid


def _insert_study(insert: _Insert, name: str, tuning: Tuning, kernel: str, now: str) -> None:
    study_id = insert("studies", study_name=name)
    insert("study_directions", study_id=study_id, direction="MINIMIZE", objective=0)

    about = {_MARK: __version__, "objective": "median_ns", "problem": tuning.problem, "driver": tuning.run.driver}
    if tuning.entry and tuning.entry["kernel"] == kernel:
        about["confirmed"] = {key: tuning.entry[key] for key in ("config", "median_ns", "interval_ns")}
    for key, value in about.items():
        insert("study_user_attributes", study_id=study_id, key=key, value_json=json.dumps(value))

    _insert_trials(insert, study_id, [trial for trial in tuning.verdicts if trial.candidate.kernel == kernel], now)


def _insert_trials(insert: _Insert, study_id: int | None, trials: Sequence[Trial], now: str) -> None:
    configs = _distinct_configs(trials)
    choices = _distributions(configs)
    texts = {name: distribution_to_json(each) for name, each in choices.items()}
    times = dict.fromkeys(("datetime_start", "datetime_complete"), now)

    for number, (trial, config) in enumerate(zip(trials, configs, strict=True)):
        outcome = trial.outcome
        state = "COMPLETE" if outcome.ok else "FAIL"
        trial_id = insert("trials", number=number, study_id=study_id, state=state, **times)
        for name, value in config.items():
            place = choices[name].to_internal_repr(value)
            insert("trial_params", trial_id=trial_id, param_name=name, param_value=place, distribution_json=texts[name])

        attributes: dict[str, Any] = {"id": trial.id, "status": outcome.status}
        if outcome.ok:
            insert("trial_values", trial_id=trial_id, objective=0, value=outcome.median_ns, value_type="FINITE")
        else:
            attributes["evidence"] = outcome.evidence["message"]
        for key, value in attributes.items():
            insert("trial_user_attributes", trial_id=trial_id, key=key, value_json=json.dumps(value))


def _distinct_configs(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the trials' configs, with text for a parameter whose values Optuna would confuse, as 1 and 1.0."""
    configs = [trial.candidate.config for trial in trials]

    # Equal values share a key here, however they are spelled.
    spellings: dict[tuple[str, Any], set[str]] = {}
    for config in configs:
        for name, value in config.items():
            spellings.setdefault((name, value), set()).add(str(value))
    confused = {name for (name, _), texts in spellings.items() if len(texts) > 1}

    return [{name: str(value) if name in confused else value for name, value in each.items()} for each in configs]


def _distributions(configs: Sequence[dict[str, Any]]) -> dict[str, BaseDistribution]:
    """Return each parameter's choices. The store keeps no value lists, so they are the values that were tried."""
    values: dict[str, set[Any]] = {}
    for config in configs:
        for name, value in config.items():
            values.setdefault(name, set()).add(value)
    return {
        name: CategoricalDistribution(sorted(tried, key=lambda value: (isinstance(value, str), value)))
        for name, tried in values.items()
    }
