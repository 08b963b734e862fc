"""The inputs and expected outputs of one problem's trials."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.checking.expected import ExpectedOutputs
from tuner.core import Arrays, Baseline, Candidate, Plan, Tolerance, describe_config, first_default
from tuner.core.identity import FITTED_LIMIT, plan_to_json
from tuner.core.problem import BoundProblem
from tuner.errors import InputError
from tuner.runtime.runner import Runner
from tuner.support.source import load_source

# The search's inputs do not follow --seed, so that a stored verdict holds under any seed and can be repeated.
SEARCH_DATA_SEED = 0


class TrialData:
    """It owns a problem's data under the latest seed. It uses the runner only where a baseline gives that data."""

    def __init__(self, bound: BoundProblem, runner: Runner) -> None:
        self._bound, self._problem, self._runner = bound, bound.problem, runner
        self._held: dict[int, ExpectedOutputs] = {}

    @functools.cached_property
    def check_kind(self) -> str:
        """This says what outputs are compared with: a reference, the user's function alone, or a baseline."""
        if self._problem.operation.reference is None:
            return "function"
        return "reference" if self._problem.is_built_in or not self._searched.baseline else "baseline"

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        if data_seed not in self._held:
            self.release()  # Only one seed's data is held, since it can take gigabytes.
            is_kept = data_seed == SEARCH_DATA_SEED and not self._problem.is_built_in
            expected = self._searched if is_kept else ExpectedOutputs(self._problem, data_seed)
            self._held[data_seed] = self._completed(expected)
        return self._held[data_seed].case(candidate.config, self._bound.plan(candidate))

    def real_cases(self) -> Iterator[Case]:
        """Yield a case for each of a layer's samples. One whose output overflows its dtype can judge nothing."""
        output = self._problem.buffers[-1]
        for inputs in self._problem.samples:
            assert self._problem.operation.reference
            values = self._problem.operation.reference(self._problem.fields, inputs)[output.name]
            if np.abs(values).max() <= np.finfo(output.dtype).max:
                yield Case(inputs, OutputCheck({output.name: Reference.of_users(output, values, Tolerance(), {})}))

    def release(self) -> None:
        self._held.clear()

    def identity(self, candidate: Candidate) -> list[Any]:
        """Return the data's part of a trial's key. A built-in problem's fields already decide its data."""
        if self._problem.is_built_in:
            return []
        baseline = self._searched.baseline and plan_to_json(self._baseline[1])
        plan = self._bound.plan(candidate)
        references = self._completed(self._searched).case(candidate.config, plan).answer.references
        is_usual = all(reference.is_usual for reference in references.values())
        return [self._searched.digest(candidate.config, plan), baseline, *([] if is_usual else [FITTED_LIMIT])]

    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]:
        """Return a plan and inputs to sanitize, and whether they are those of a smaller problem."""
        small = self._bound.kernels[candidate.kernel].small_fields(candidate.config)
        problem = self._problem if small is None else dataclasses.replace(self._problem, fields=small)
        kernel = next(kernel for kernel in problem.operation.kernels if kernel.name == candidate.kernel)
        inputs = ExpectedOutputs(problem, SEARCH_DATA_SEED).inputs
        return kernel.plan(problem.fields, dict(candidate.config)), inputs, bool(small)

    @functools.cached_property
    def _searched(self) -> ExpectedOutputs:
        return ExpectedOutputs(self._problem, SEARCH_DATA_SEED)

    @functools.cached_property
    def _baseline(self) -> tuple[Candidate, Plan]:
        baseline, kernels = self._searched.baseline or Baseline(), self._bound.kernels
        candidate = first_default(kernels.values(), baseline.config)
        if not baseline.config.items() <= candidate.config.items():
            objection = kernels[candidate.kernel].objection({**candidate.config, **baseline.config})
            raise InputError(f"the baseline {dict(baseline.config)} cannot run: {objection}")
        plan = self._bound.plan(candidate)
        if baseline.source is None:
            return candidate, plan
        # The other source may name parameters that the kernel's own does not.
        text, macros = load_source(baseline.source), {n: v for n, v in candidate.config.items() if "." not in n}
        launches = [
            dataclasses.replace(each, source=text, defines={**macros, **each.defines}) for each in plan.launches
        ]
        return candidate, Plan(plan.buffers, launches)

    def _completed(self, expected: ExpectedOutputs) -> ExpectedOutputs:
        if expected.awaits_baseline:
            self._run_baseline(expected)
        return expected

    def _run_baseline(self, expected: ExpectedOutputs) -> None:
        """Run the baseline twice. The second run is checked, with other poison, so it shows unwritten elements too."""
        (candidate, plan), inputs = self._baseline, expected.inputs
        outputs: dict[str, Any] = {}
        outcome = self._runner.run(plan, Case(inputs, OutputCheck(check=outputs.update)), None)
        name, fault = f"the baseline {describe_config(candidate.config)}", f"is {outcome.status}"
        if outcome.ok:
            expected.adopt(outputs)
            outcome, fault = self._runner.run(plan, expected.case(candidate.config, plan), None), "does not repeat"
        if not outcome.ok:
            detail = f"{outcome.evidence['message']}\n{outcome.evidence.get('log', '')}".strip()
            raise InputError(f"{name} {fault}, so nothing can be compared with it: {detail}")
        if all(each in inputs and np.array_equal(values, inputs[each]) for each, values in outputs.items()):
            raise InputError(
                f"{name} changes no output, so a kernel that does nothing would pass; give it other inputs"
            )
