"""Finding a stored problem's operation again, for `retry`, `verify` and exports."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.accuracy import Reference, Tolerance
from tuner.case import Answer, Case
from tuner.comparison import entry_key
from tuner.device import misfit
from tuner.errors import InputError, unknown
from tuner.formats.t1 import read_t1
from tuner.kernel import Candidate
from tuner.lookup import Table
from tuner.plan import Plan, has_padding_lane
from tuner.problem import Problem
from tuner.runtime.runner import Runner
from tuner.runtime.sanitizer import Sanitized, sanitize
from tuner.runtime.timing import Sampling
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.trial import Outcome
from tuner.tuning.preflight import check_problems
from tuner.tuning.subject import Runnable, Subject
from tuner.user.catalog import find_operations


def recall(
    values: Mapping[str, Any],
    tuning: Tuning | None,
    folder: Folder,
    runner: Runner,
    cache: str,
    files: Sequence[Path],
    notify: Callable[[str], None],
) -> Runnable:
    problem = recall_problem(values, tuning, folder, files, notify)
    if problem is None:
        assert tuning
        return Recorded(tuning, folder, runner, cache)
    check_problems([problem], runner.device)
    return Subject(problem, runner, cache)


def recall_problem(
    values: Mapping[str, Any],
    tuning: Tuning | None,
    folder: Folder,
    files: Sequence[Path],
    notify: Callable[[str], None],
) -> Problem | None:
    """None for a kernel that was tuned in one call, of which there is only the store's record.

    Only the store and the caller name files to run. A table never does, since tables are passed around.
    """
    origin = tuning.details["origin"] if tuning else {"kind": "unknown"}
    named = find_operations(files) if files else {}
    if values["op"] in named and origin["kind"] in ("file", "unknown"):
        return Problem.parse(named[values["op"]], values)
    if origin["kind"] == "call":
        return None
    if origin["kind"] == "t1":
        return read_t1(folder.root / origin["path"]).problems[0]
    paths = [folder.root / origin["path"]] if origin["kind"] == "file" else []
    for path in paths:
        notify(f"loading {path}")
    operations = find_operations(paths)
    if values["op"] not in operations:
        advice = "For your own, give its file as --kernels, or the folder that it was tuned in as --dir"
        raise InputError(f"{unknown('operation', values['op'], operations)}. {advice}")
    return Problem.parse(operations[values["op"]], values)


def winning_tunings(folder: Folder, table: Table) -> dict[tuple[str, str, str], Tuning]:
    """By the key of their entries, preferring those of the table's own device."""
    if not folder.database.exists():
        return {}
    with Store(folder.database) as store:
        tunings = store.winning_tunings()
    own = table.device.get("platform"), table.device.get("name")
    ranked = sorted(tunings, key=lambda tuning: ((tuning.run.platform, tuning.run.name) == own, tuning.id))
    return {entry_key(tuning.entry): tuning for tuning in ranked if tuning.entry}


def recording(subject: Subject, candidate: Candidate, data_seed: int, recordings: Recordings) -> dict[str, Any]:
    """What `Recorded` needs of a trial, beside its plan."""
    case = subject.case(candidate, data_seed)
    expected = {name: reference.expected for name, reference in case.answer.references.items()}
    return {
        "inputs": recordings.save(case.inputs),
        "expected": recordings.save(expected),
        "tolerance": dataclasses.asdict(subject.problem.tolerance),
        "has_check": case.answer.check is not None,
    }


class Recorded:
    """A kernel that was tuned in one call: its stored plans, on its stored arrays."""

    def __init__(self, tuning: Tuning, folder: Folder, runner: Runner, cache: str) -> None:
        self._folder, self._runner, self._cache = folder, runner, cache
        self._trial_ids = {trial.candidate: trial.id for trial in tuning.trials}
        self._recordings = Recordings(folder.recordings)
        self._cases: dict[Candidate, Case] = {}

    def completed(self, candidate: Candidate) -> Candidate:
        return candidate

    def fits(self, candidate: Candidate) -> bool:
        return candidate in self._trial_ids and misfit(self.plan(candidate), self._runner.device) is None

    def plan(self, candidate: Candidate) -> Plan:
        return self._stored(candidate)[0]

    def lacks_its_check(self, candidate: Candidate) -> bool:
        """A Python function is not stored."""
        return bool(self._stored(candidate)[1]["has_check"])

    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int) -> Outcome:
        sampling = dataclasses.replace(sampling, cold=self._cache == "cold")
        return self._runner.run(self.plan(candidate), self._case(candidate), sampling)

    def sanitize(self, candidate: Candidate) -> Sanitized:
        return sanitize(self.plan(candidate), self._case(candidate).inputs, self._runner.device)

    def _stored(self, candidate: Candidate) -> tuple[Plan, Mapping[str, Any]]:
        with Store(self._folder.database) as store:
            return store.plan_and_recording(self._trial_ids[candidate])

    def _case(self, candidate: Candidate) -> Case:
        if candidate not in self._cases:
            plan, stored = self._stored(candidate)
            tolerance, padded = Tolerance(**stored["tolerance"]), {b.name: has_padding_lane(b) for b in plan.buffers}
            expected = self._recordings.load(stored["expected"])
            references = {name: Reference(name, values, tolerance, padded[name]) for name, values in expected.items()}
            # A check that passes everything still leaves the search for NaN.
            answer = Answer(references, (lambda outputs: True) if stored["has_check"] else None)
            self._cases[candidate] = Case(self._recordings.load(stored["inputs"]), answer)
        return self._cases[candidate]
