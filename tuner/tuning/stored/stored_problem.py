"""Finding a stored problem's operation again, for `retry`, `verify` and exports."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.code_traits import traits_of
from tuner.checking.user_references import user_reference
from tuner.core import Candidate, Config, Device, Operation, Tolerance, misfit, with_origin
from tuner.core.identity import tolerance_from_json, tolerance_to_json
from tuner.core.plan import Arrays, Plan
from tuner.core.problem import BoundProblem, Problem
from tuner.errors import InputError, unknown
from tuner.lookup import Table
from tuner.runtime.trials.runner import Runner
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.store.tables import device_block
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight import check_problems
from tuner.user.catalog import find_operations


def open_stored_problem(
    problem: Problem | None, tuning: Tuning | None, folder: Folder, runner: Runner
) -> "tuple[BoundProblem, TrialData] | tuple[RecordedCall, RecordedCall]":
    """Return the source of plans and the source of data for what `find_stored_problem` found."""
    if problem is None:
        assert tuning
        recorded = RecordedCall(tuning, folder, runner.device)
        return recorded, recorded
    check_problems([problem], runner.device)
    bound = BoundProblem(problem, runner.device)
    return bound, TrialData(bound, runner)


def find_stored_problem(
    values: Mapping[str, Any],
    tuning: Tuning | None,
    folder: Folder,
    files: Sequence[Path],
    notify: Callable[[str], None],
) -> Problem | None:
    """Load a stored problem's operation. Return None for a kernel that was tuned in one call.

    Only the store and the caller name files to run. A table never does, since tables are passed around.
    """
    origin = tuning.details["origin"] if tuning else {"kind": "unknown"}
    named = find_operations(files) if files else {}
    if values["op"] in named and origin["kind"] in ("file", "unknown"):
        return Problem.parse(named[values["op"]], values)
    if origin["kind"] == "call":
        return None
    if origin["kind"] == "t1":
        from tuner.formats.t1 import read_t1

        return read_t1(folder.root / origin["path"]).problems[0]
    paths = [folder.root / origin["path"]] if origin["kind"] == "file" else []
    for path in paths:
        notify(f"loading {path}")
    operations = find_operations(paths)
    if values["op"] not in operations:
        advice = "For your own, give its file as --kernels, or the folder that it was tuned in as --dir"
        raise InputError(f"{unknown('operation', values['op'], operations)}. {advice}")
    return Problem.parse(operations[values["op"]], values)


def winning_tunings(folder: Folder, table: Table) -> Mapping[tuple[str, ...], Tuning]:
    """Return the tunings that found winners by their entries' keys, preferring those of the table's own device."""
    if not folder.database.exists():
        return {}
    with Store(folder.database) as store:
        tunings = store.winning_tunings()

    def is_own(tuning: Tuning) -> bool:
        about = device_block(tuning.run.facts)
        parts = ("platform", "model") if "model" in about and "model" in table.device else ("platform", "name")
        return all(about[part] == table.device.get(part) for part in parts)

    ranked = sorted(tunings, key=lambda tuning: (is_own(tuning), tuning.id))
    # An older table's entry does not say its arguments' sizes.
    return {key: tuning for tuning in ranked for key in (tuning.key.question, tuning.key)}


def from_a_call(operation: Operation, keep_data: bool) -> Operation:
    """Mark an operation as that of one call, whose trials are found again by their stored plans and arrays."""
    if not isinstance(keep_data, bool | np.bool_):
        raise InputError(f"keep_data: give True or False, not {keep_data!r:.60}")
    return with_origin(operation, "call") if keep_data else with_origin(operation, "call", arrays="not kept")


def keeps_arrays(origin: Mapping[str, str]) -> bool:
    return origin["kind"] == "call" and "arrays" not in origin


def recording(case: Case, plan: Plan, tolerance: Tolerance, recordings: Recordings) -> dict[str, Any]:
    """Save a trial's arrays, and return what `RecordedCall` and an export need of it beside its plan.

    `zeroed` names the in-out buffers that start as zero bytes, which is all that an export needs of the arrays.
    """
    inouts = [buffer.name for buffer in plan.buffers if buffer.role == "inout" and not buffer.image]
    expected = {name: reference.expected for name, reference in case.answer.references.items()}
    own = {name: reference for name, reference in case.answer.references.items() if reference.tolerance != tolerance}
    return {
        "inputs": recordings.save(case.inputs),
        "expected": recordings.save(expected),
        "tolerance": tolerance_to_json(tolerance),
        "tolerances": {name: tolerance_to_json(each.tolerance) for name, each in own.items()},
        "has_check": case.answer.check is not None,
        "zeroed": [name for name in inouts if not case.inputs[name].reshape(-1).view(np.uint8).any()],
    }


def remove_arrays_of(problem: Mapping[str, Any], store: Store, recordings: Recordings) -> None:
    """Delete the arrays that earlier calls kept for a problem, except those that another problem keeps too."""

    def files_of(tunings: Iterable[Tuning]) -> set[str]:
        trial_ids = {trial.id for tuning in tunings for trial in tuning.trials}
        stored = (store.plan_and_recording(trial_id)[1] for trial_id in trial_ids)
        return {each[part] for each in stored if each for part in ("inputs", "expected")}

    if not (present := recordings.stored_names()):
        return
    tunings = [*store.latest_tunings(), *store.winning_tunings()]
    if own := present & files_of(each for each in tunings if each.problem == problem):
        others = (each for each in tunings if each.problem != problem and keeps_arrays(each.details["origin"]))
        recordings.remove(own - files_of(others))


class RecordedCall:
    """It stands for a `tune_kernel` call without its script, by reading the stored plans and arrays."""

    is_built_in = False

    def __init__(self, tuning: Tuning, folder: Folder, device: Device) -> None:
        self._folder, self._device = folder, device
        self._trial_ids = {trial.candidate: trial.id for trial in tuning.trials}
        self._recordings = Recordings(folder.recordings, keeps_arrays(tuning.details["origin"]))
        self._cases: dict[Candidate, Case] = {}
        self._stored = functools.cache(self._read)

    def candidate_of(self, kernel: str, config: Config) -> Candidate:
        return Candidate(kernel, config)

    def fits(self, candidate: Candidate) -> bool:
        return candidate in self._trial_ids and misfit(self.plan(candidate), self._device) is None

    def plan(self, candidate: Candidate) -> Plan:
        return self._stored(candidate)[0]

    def lacks_its_check(self, candidate: Candidate) -> bool:
        """Say whether the values were compared by a Python function, which is not stored."""
        return bool(self._stored(candidate)[1]["has_check"])

    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]:
        return self.plan(candidate), self.case(candidate, 0).inputs, False

    def _read(self, candidate: Candidate) -> tuple[Plan, Mapping[str, Any]]:
        with Store(self._folder.database) as store:
            return store.plan_and_recording(self._trial_ids[candidate])

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        if candidate not in self._cases:
            plan, stored = self._stored(candidate)
            tolerance, buffers = (
                tolerance_from_json(stored["tolerance"]),
                {buffer.name: buffer for buffer in plan.buffers},
            )
            inputs, expected = (self._recordings.load(stored[part]) for part in ("inputs", "expected"))
            tolerances = {name: tolerance_from_json(own) for name, own in stored.get("tolerances", {}).items()}
            references = {
                name: user_reference(buffers[name], values, tolerances.get(name, tolerance), inputs, traits_of(plan))
                for name, values in expected.items()
            }
            # A check that passes everything still leaves the search for NaN.
            answer = OutputCheck(references, (lambda outputs: True) if stored["has_check"] else None)
            self._cases[candidate] = Case(inputs, answer)
        return self._cases[candidate]
