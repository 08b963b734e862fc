"""A recorded program's own launch, which is its call's default config, as the witness for a winner.

A recording's data cannot be chosen, and its kernel was not written for the tuner. So the own launch answers two
questions: what the outputs are on other data, and which faults the program has already.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tuner.checking.case import Case, OutputCheck
from tuner.checking.check_validation import weaknesses_of
from tuner.checking.code_traits import traits_of
from tuner.checking.recorded_reference import recorded_reference
from tuner.checking.varied_inputs import varied_inputs
from tuner.checking.viewed_reference import through_views
from tuner.core import Arrays, Buffer, Candidate, Outcome, Plan, Tolerance
from tuner.core.views import regions_by_buffer
from tuner.runtime.oclgrind.log import Fault, fault_of
from tuner.runtime.oclgrind.sanitizer import Sanitized
from tuner.runtime.oclgrind.simulator import Tolerates
from tuner.runtime.protocol.failures import TrialFailure
from tuner.tuning.measuring.closer_look import run_for_outputs
from tuner.tuning.measuring.evaluator import Evaluator

# Two failures on the device are the same where their evidence agrees in these.
_MARKS_OF_A_FAILURE = ("buffer", "index", "got")
# The own launch must agree with itself on other data so often, before a winner is held to it.
_REPEATS = 3

Simulate = Callable[[Candidate, Tolerates | None], Sanitized]


class OwnLaunch:
    """The comparison of one winner with the program's own launch, which collects what its entry says of that."""

    def __init__(self, own: Candidate, winner: Candidate, evaluator: Evaluator, data_seed: int) -> None:
        self._own = own
        self._winner = winner
        self._evaluator = evaluator
        self._data_seed = data_seed
        self._weaknesses: list[str] = []
        self._faults: list[str] = []

    @property
    def notes(self) -> dict[str, Any]:
        """The entry's `weak_check` and `program_faults`, either of which may be empty."""
        return {"weak_check": "; ".join(self._weaknesses), "program_faults": "; ".join(dict.fromkeys(self._faults))}

    def compare_on_other_data(self) -> Outcome | None:
        """Return a failure where the winner differs from the own launch on data that show more than the recording."""
        plan, case = self._trial_of(self._winner)
        self._weaknesses = weaknesses_of(case, plan)
        if self._winner == self._own:
            return None

        agreed = []
        if self._takes_the_same_data():
            for words, inputs in varied_inputs(case, plan, bool(self._weaknesses)):
                if (varied := self._case_on(inputs, case)) is None:
                    continue
                outcome = self._evaluator.closer_look.run(plan, varied)
                if not outcome.ok:
                    message = f"on {words}, it differs from the program's own launch: {outcome.evidence['message']}"
                    return Outcome(outcome.status, evidence={**outcome.evidence, "message": message, "examined": True})
                agreed.append(words)

        if self._weaknesses and agreed:
            self._weaknesses.append(f"the winner agrees with the program's own launch on {' and '.join(agreed)}")
        elif self._weaknesses:
            self._weaknesses.append("the winner could not be compared with the program's own launch on other data")
        return None

    def shares(self, failure: Outcome, examine: Callable[[Plan, Case], Outcome | None], is_exact: bool = True) -> bool:
        """Say whether the own launch fails an examination as the winner has, and note that as the program's fault.

        With `is_exact`, the same element must have the same value. Otherwise the same output must suffer.
        """
        own = failure if self._winner == self._own else examine(*self._trial_of(self._own))
        marks = _MARKS_OF_A_FAILURE if is_exact else _MARKS_OF_A_FAILURE[:1]
        if own is None or not own.status == failure.status == "wrong":
            return False
        if any(own.evidence.get(mark) != failure.evidence.get(mark) for mark in marks):
            return False
        self._faults.append(own.evidence["message"])
        return True

    def sanitize(self, simulate: Simulate) -> Sanitized:
        """Simulate the winner. Only a fault that the own launch lacks is a finding."""
        own_faults: dict[Fault, str] = {}

        def collect(report: TrialFailure) -> bool:
            own_faults.setdefault(fault_of(report.evidence), report.evidence["message"])
            return True

        def is_shared(report: TrialFailure) -> bool:
            if message := own_faults.get(fault_of(report.evidence)):
                self._faults.append(message)
            return message is not None

        if self._winner == self._own:
            simulated = simulate(self._own, collect)
            self._faults += own_faults.values()
            return simulated

        simulated = simulate(self._winner, None)
        if simulated.finding is None or "sanitizer" not in simulated.finding.evidence:
            return simulated
        simulate(self._own, collect)
        if fault_of(simulated.finding.evidence) not in own_faults:
            return simulated
        self._faults.append(own_faults[fault_of(simulated.finding.evidence)])
        return simulate(self._winner, is_shared)

    def _trial_of(self, candidate: Candidate) -> tuple[Plan, Case]:
        return self._evaluator.plan(candidate), self._evaluator.data.case(candidate, self._data_seed)

    def _takes_the_same_data(self) -> bool:
        """Say whether no input or output follows the config."""
        (plan, case), (own_plan, own_case) = self._trial_of(self._winner), self._trial_of(self._own)
        if _without_scratch(plan) != _without_scratch(own_plan):
            return False
        pairs = ((values, own_case.inputs[name]) for name, values in case.inputs.items())
        return all(ours is theirs or ours.tobytes() == theirs.tobytes() for ours, theirs in pairs)

    def _case_on(self, inputs: Arrays, recorded: Case) -> Case | None:
        """Return a case with the own launch's outputs, or None where it cannot take such inputs, or does not repeat."""
        own_plan = self._evaluator.plan(self._own)
        launched, outputs = run_for_outputs(self._evaluator.runner, own_plan, inputs)
        if not launched.ok:
            return None

        code = traits_of(self._evaluator.plan(self._winner))
        make = through_views(recorded_reference, regions_by_buffer(own_plan))
        references = {}
        for buffer in own_plan.buffers:
            if reference := recorded.answer.references.get(buffer.name):
                expected = outputs[buffer.name]
                if reference.expected.dtype.names:
                    expected = expected.reshape(-1).view(reference.expected.dtype).reshape(reference.expected.shape)
                references[buffer.name] = make(buffer, expected, reference.tolerance, inputs, code)
            elif buffer.name in outputs and not recorded.answer.references:  # Only a function judges the recording.
                references[buffer.name] = make(buffer, outputs[buffer.name], Tolerance(), inputs, code)

        case = Case(inputs, OutputCheck(references))
        repeats = all(self._evaluator.closer_look.run(own_plan, case).ok for _ in range(_REPEATS))
        return case if repeats else None


def why_not_replayed(own: Candidate, failure: Outcome, evaluator: Evaluator, data_seed: int) -> str:
    """Return a warning for a program whose own launch fails on its recording, with the likely cause."""
    warning = f"the program's own launch is {failure.status} on its recording: {failure.evidence['message']}"
    evaluator = evaluator.data_sets.get(failure.evidence.get("data_set", ""), evaluator)
    case = evaluator.data.case(own, data_seed)
    reference = case.answer.references.get(failure.evidence.get("buffer", ""))
    if failure.status != "wrong" or reference is None:
        return warning

    launched, outputs = run_for_outputs(evaluator.runner, evaluator.plan(own), case.inputs)
    if launched.ok and _is_reordered(outputs[reference.name], reference.as_stored):
        advice = "as where atomics deal out places; give a check= that sorts them, and None as their expected values"
        return f"{warning}. It gives the recorded values in another order, {advice}"
    if reference.name not in case.inputs and "poisoned" in failure.evidence["message"]:
        return f"{warning}. Give an output that is written only in part as tuner.InOut, with the values it had before"
    return warning


def _is_reordered(got: Any, want: Any) -> bool:
    ours, theirs = np.ravel(got), np.ravel(want)
    is_same = np.array_equal(ours, theirs, equal_nan=True)
    return not is_same and np.array_equal(np.sort(ours), np.sort(theirs), equal_nan=True)


def _without_scratch(plan: Plan) -> Sequence[Buffer]:
    return [buffer for buffer in plan.buffers if buffer.role != "scratch"]
