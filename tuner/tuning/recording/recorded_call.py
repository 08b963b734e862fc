"""Recording a `tune_kernel` call, so that its trials can run again without the script that made it."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.code_traits import traits_of
from tuner.checking.user_references import user_reference
from tuner.core import Candidate, Config, Device, Operation, Tolerance, misfit, with_origin
from tuner.core.identity import tolerance_from_json, tolerance_to_json
from tuner.core.plan import Arrays, Plan
from tuner.errors import InputError
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning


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
