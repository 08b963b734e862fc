"""The inputs and expected outputs of one problem's trials."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from tuner.checking.accuracy import TiedReference
from tuner.checking.case import Case, OutputCheck
from tuner.checking.code_traits import traits_of
from tuner.checking.expected import ExpectedOutputs, host_bytes
from tuner.checking.sample_reference import SampleReference
from tuner.core import Array, Arrays, Candidate, Plan
from tuner.core.identity import FITTED_LIMIT, RECORDED, plan_to_json
from tuner.core.problem import BoundProblem, data_set_name
from tuner.errors import located
from tuner.runtime.trials.runner import Runner
from tuner.support.host import available_host_bytes
from tuner.tuning.measuring.baseline import run_baseline
from tuner.tuning.measuring.spare_memory import SPARE_MEMORY

# The search's inputs do not follow --seed, so that a stored verdict holds under any seed and can be repeated.
SEARCH_DATA_SEED = 0
# Scaling a sum and its activation in float32 moves it by up to this part, and so across a tie that is so near.
_TIE_WIDTH = 4e-6
# Data is made ahead only where that takes no more than this part of the free memory.
_AHEAD_SHARE_OF_FREE = 1 / 8


class TrialData:
    """One problem's inputs and expected outputs, made on demand from a seed.

    The runner's stopwatch counts that time, and the runner launches a baseline that gives the expected outputs.

    Attributes:
        making_s: How long the latest seed's data took to make.
        data_sets: The same for each of a call's further data sets.
    """

    def __init__(self, bound: BoundProblem, runner: Runner) -> None:
        self._bound = bound
        self._problem = bound.problem
        self._runner = runner
        self._held: dict[int, ExpectedOutputs] = {}  # By seed.
        self._ahead: dict[int, Future[ExpectedOutputs]] = {}
        self._baseline: Plan | None = None
        self.making_s = 0.0
        self.data_sets = [TrialData(each, runner) for each in bound.data_sets]

    @property
    def is_built_in(self) -> bool:
        return self._problem.is_built_in

    @property
    def own_launch(self) -> Candidate | None:
        return self._bound.default if self._problem.operation._is_recorded else None

    @functools.cached_property
    def check_kind(self) -> str:
        """What outputs are compared with: a "reference", the user's "function" alone, or a "baseline"."""
        if self._problem.operation.reference is None:
            return "function"
        return "reference" if self._problem.is_built_in or not self._search_data.baseline else "baseline"

    def plan(self, candidate: Candidate) -> Plan:
        return self._bound.plan(candidate)

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        """Return a candidate's inputs, and the check of its outputs."""
        if data_seed not in self._held:
            self._held.clear()  # Only one seed's data is held, since it can take gigabytes.
            is_kept = data_seed == SEARCH_DATA_SEED and not self._problem.is_built_in
            expected = self._search_data if is_kept else self._make(data_seed)
            self._held[data_seed] = self._with_baseline_run(expected)
        return self._case_of(self._held[data_seed], candidate)

    @functools.cached_property
    def can_work_ahead(self) -> bool:
        """Whether its data may be made in another thread, while the device is timed. A user's functions never are."""
        if not (self.is_built_in and self._runner.builders.has_idle_cores):
            return False
        return host_bytes(self._problem) <= _AHEAD_SHARE_OF_FREE * available_host_bytes()

    def make_ahead(self, data_seed: int) -> None:
        """Start making a seed's data on idle cores, where there are any."""
        if data_seed in self._held or data_seed in self._ahead or not self.can_work_ahead:
            return
        default = self._bound.default
        plan = self._bound.plan(default)

        def make() -> ExpectedOutputs:
            expected = self._timed_making(data_seed)
            expected.case(default.config, plan)  # It is kept, and serves every config.
            return expected

        thread = ThreadPoolExecutor(1)
        self._ahead[data_seed] = thread.submit(make)
        thread.shutdown(wait=False)

    def foresee(self, candidate: Candidate) -> None:
        """Read a user's code for what its check needs to know, which is then remembered."""
        if not self.is_built_in:
            traits_of(self._bound.plan(candidate))

    def is_made_ahead(self, data_seed: int) -> bool:
        return data_seed in self._ahead and self._ahead[data_seed].done()

    def drop_ahead(self) -> None:
        """Wait for the data that is being made ahead, and free it."""
        wait(self._ahead.values())
        self._ahead.clear()

    def real_cases(self) -> Iterator[Case]:
        """Yield a case for each of a layer's samples."""
        output = self._problem.buffers[-1]
        tolerance = self._problem.tolerance
        for inputs in self._problem.samples:
            values = self._real_output(inputs)
            if output.dtype.endswith("int8"):
                # A value near a tie may round either way.
                scales = (np.float64(factor) * inputs["y_scale"] for factor in (1 - _TIE_WIDTH, 1 + _TIE_WIDTH))
                either = [self._real_output({**inputs, "y_scale": scale}) for scale in scales]
                tied = TiedReference(output.name, values.astype(output.dtype), tolerance, either)
                yield Case(inputs, OutputCheck({output.name: tied}))
            else:
                yield Case(inputs, OutputCheck({output.name: SampleReference(output, values, tolerance.max_error)}))

    def _real_output(self, inputs: Arrays) -> Array:
        assert self._problem.operation.reference
        with np.errstate(invalid="ignore"):  # A sample may hold infinities.
            outputs: Arrays = self._problem.operation.reference(self._problem.fields, inputs)
        return np.asarray(outputs[self._problem.buffers[-1].name], np.float64)

    def release(self) -> None:
        """Free the held data, unless the host has memory to spare for it. It is made again when it is next needed."""
        self._held = {seed: held for seed, held in self._held.items() if SPARE_MEMORY.claim(held, held.nbytes)}

    def identity(self, candidate: Candidate) -> list[Any]:
        """Return the data's part of a trial's key. A built-in problem's fields already decide its data."""
        if self._problem.is_built_in:
            return []
        plan = self._bound.plan(candidate)
        references = self._case_of(self._with_baseline_run(self._search_data), candidate).answer.references
        baseline = self._baseline and plan_to_json(self._baseline)

        parts: list[Any] = [self._search_data.digest(candidate.config, plan), baseline]
        if not all(reference.is_usual for reference in references.values()):
            parts.append(FITTED_LIMIT)
        if self.own_launch:
            parts.append(RECORDED)
        for number, further in enumerate(self.data_sets):
            with located(data_set_name(number)):
                parts.append([plan_to_json(further.plan(candidate)), *further.identity(candidate)])
        return parts

    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]:
        """Return a plan and inputs to sanitize, and whether they are those of a smaller problem."""
        small = self._bound.kernels[candidate.kernel].small_fields(candidate.config)
        problem = self._problem if small is None else dataclasses.replace(self._problem, fields=small)
        kernel = next(kernel for kernel in problem.operation.kernels if kernel.name == candidate.kernel)

        is_kept = small is None and not self.is_built_in
        expected = self._search_data if is_kept else ExpectedOutputs(problem, SEARCH_DATA_SEED)
        inputs = expected.inputs_of(candidate.config)
        return kernel.plan(problem.fields, dict(candidate.config)), inputs, bool(small)

    @functools.cached_property
    def _search_data(self) -> ExpectedOutputs:
        """The search's data for a user's kernel. It is kept, since every trial's key needs it."""
        return self._make(SEARCH_DATA_SEED)

    def _make(self, data_seed: int) -> ExpectedOutputs:
        with self._runner.stopwatch.spending("references"):
            ahead = self._ahead.pop(data_seed, None)
            return ahead.result() if ahead else self._timed_making(data_seed)

    def _timed_making(self, data_seed: int) -> ExpectedOutputs:
        began = time.monotonic()
        expected = ExpectedOutputs(self._problem, data_seed)
        self.making_s = time.monotonic() - began
        return expected

    def _case_of(self, expected: ExpectedOutputs, candidate: Candidate) -> Case:
        plan = self._bound.plan(candidate)
        with self._runner.stopwatch.spending("references"):
            return expected.case(candidate.config, plan)

    def _with_baseline_run(self, expected: ExpectedOutputs) -> ExpectedOutputs:
        if expected.awaits_baseline:
            self._baseline = run_baseline(self._bound, self._runner, expected)
        return expected
