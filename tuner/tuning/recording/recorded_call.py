"""Recording a `tune_kernel` call, so that its trials can run again without the script that made it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.code_traits import traits_of
from tuner.checking.recorded_reference import recorded_reference
from tuner.checking.user_references import user_reference
from tuner.checking.viewed_reference import through_views
from tuner.core import Candidate, Config, Device, Operation, Tolerance, Trial, misfit, with_origin
from tuner.core.identity import plan_from_json, plan_to_json, text_digest, tolerance_from_json, tolerance_to_json
from tuner.core.plan import Arrays, Plan
from tuner.core.views import regions_by_buffer
from tuner.errors import InputError
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.recordings import Recordings
from tuner.store.records import Tuning
from tuner.tuning.measuring.evaluator import CaseSource

# In its evidence, this marks a check at an end of a range's piece.
AT_AN_END = "at_an_end"


def from_a_call(operation: Operation, keep_data: bool) -> Operation:
    """Mark an operation as that of one call, whose trials are found again by their stored plans and arrays."""
    if not isinstance(keep_data, bool | np.bool_):
        raise InputError(f"keep_data: give True or False, not {keep_data!r:.60}")
    return with_origin(operation, "call") if keep_data else with_origin(operation, "call", arrays="not kept")


def keeps_arrays(origin: Mapping[str, str]) -> bool:
    """Say whether an origin is that of a call whose arrays are kept on disk."""
    return origin["kind"] == "call" and "arrays" not in origin


def has_arrays(trial: Trial) -> bool:
    """Say whether a call records a trial's arrays. Of a range's many passed checks, only the pieces' ends have any."""
    return trial.phase != "check" or not trial.outcome.ok or AT_AN_END in trial.outcome.evidence


def record_trial(
    candidate: Candidate, data: CaseSource, data_seed: int, tolerance: Tolerance, recordings: Recordings
) -> dict[str, Any]:
    """Save a trial's arrays, and return what `RecordedCall` and an export need of it beside its plan.

    Under `data_sets`, each further one has the same, with its own `plan` and the `sources` that the first lacks.
    """
    plan = data.plan(candidate)
    recording = record_case(data.case(candidate, data_seed), plan, tolerance, recordings)

    for further in data.data_sets:
        own_plan = further.plan(candidate)
        stored = record_case(further.case(candidate, data_seed), own_plan, tolerance, recordings)
        stored["plan"] = plan_to_json(own_plan)
        stored["sources"] = {name: text for name, text in _sources(own_plan).items() if name not in _sources(plan)}
        recording.setdefault("data_sets", []).append(stored)
        recording["zeroed"] = [name for name in recording["zeroed"] if name in stored["zeroed"]]
    return recording


def _sources(plan: Plan) -> dict[str, str]:
    return {text_digest(launch.source): launch.source for launch in plan.launches}


def record_case(case: Case, plan: Plan, tolerance: Tolerance, recordings: Recordings) -> dict[str, Any]:
    """Save one data set's arrays, and return their names with the rest of its check.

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

    present = recordings.stored_names()
    if not present:
        return

    tunings = [*store.latest_tunings(), *store.winning_tunings()]
    if own := present & store.recordings_of(each for each in tunings if each.problem == problem):
        others = (each for each in tunings if each.problem != problem and keeps_arrays(each.details["origin"]))
        recordings.remove(own - store.recordings_of(others))


class RecordedCall:
    """A stand-in for a `tune_kernel` call without its script, which reads the stored plans and arrays.

    It gives plans as a `BoundProblem` does, and data as `TrialData` does, for the configs that the call measured.
    With `data_set`, they are those of the further data set of that number.
    """

    is_built_in = False

    def __init__(self, tuning: Tuning, folder: Folder, device: Device, data_set: int | None = None) -> None:
        self._data_set = data_set
        self._folder = folder
        self._device = device
        trials = sorted(tuning.trials, key=has_arrays)  # The last of a config's trials stands for it.
        self._trial_ids = {trial.candidate: trial.id for trial in trials}
        self._recordings = Recordings(folder.recordings, keeps_arrays(tuning.details["origin"]))
        self._cases: dict[Candidate, Case] = {}
        self._stored = functools.cache(self._read)

        own = tuning.details.get("own_launch")
        self._own_launch = Candidate(own["kernel"], own["config"]) if own else None

        further = tuning.details.get("further_data_sets", 0) if data_set is None else 0
        self.data_sets = [RecordedCall(tuning, folder, device, number) for number in range(further)]

    @property
    def own_launch(self) -> Candidate | None:
        return self._own_launch if self._own_launch and self.fits(self._own_launch) else None

    def candidate_of(self, kernel: str, config: Config) -> Candidate:
        return Candidate(kernel, config)

    def fits(self, candidate: Candidate) -> bool:
        if candidate not in self._trial_ids:
            return False
        return all(misfit(each.plan(candidate), self._device) is None for each in (self, *self.data_sets))

    def plan(self, candidate: Candidate) -> Plan:
        plan, _ = self._stored(candidate)
        return plan

    def lacks_its_check(self, candidate: Candidate) -> bool:
        """Say whether the values were compared by a Python function, which is not stored."""
        _, recording = self._stored(candidate)
        return recording["has_check"] or any(each.lacks_its_check(candidate) for each in self.data_sets)

    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]:
        return self.plan(candidate), self.case(candidate, 0).inputs, False

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        """Return the case of a candidate's last trial, whatever the seed."""
        if candidate not in self._cases:
            self._cases[candidate] = self._load_case(*self._stored(candidate))
        return self._cases[candidate]

    def _read(self, candidate: Candidate) -> tuple[Plan, Mapping[str, Any]]:
        with Store(self._folder.database, check=False) as store:
            plan, recording = store.plan_and_recording(self._trial_ids[candidate])
        if self._data_set is None:
            return plan, recording
        further = recording["data_sets"][self._data_set]
        return plan_from_json(further["plan"], _sources(plan) | further["sources"]), further

    def _load_case(self, plan: Plan, recording: Mapping[str, Any]) -> Case:
        if not recording:
            raise InputError("the arrays of a range's passed checks are not kept; run its script again")
        inputs = self._recordings.load(recording["inputs"])
        expected = self._recordings.load(recording["expected"])
        buffers = {buffer.name: buffer for buffer in plan.buffers}

        make = through_views(recorded_reference if self._own_launch else user_reference, regions_by_buffer(plan))
        references = {}
        for name, values in expected.items():
            tolerance = tolerance_from_json(recording.get("tolerances", {}).get(name, recording["tolerance"]))
            references[name] = make(buffers[name], values, tolerance, inputs, traits_of(plan))

        # The user's function is not stored. One that passes everything still leaves the search for NaN.
        check = (lambda outputs: True) if recording["has_check"] else None
        return Case(inputs, OutputCheck(references, check))
