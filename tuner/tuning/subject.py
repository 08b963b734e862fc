"""One problem on one device: its plans, its data, and the keys of its trials."""

import dataclasses
import functools
import os
from typing import Any

from tuner.case import Case, make_case
from tuner.kernel import Candidate
from tuner.lookup import DEFAULT_MAX_ERROR
from tuner.plan import Plan, digest, plan_to_json
from tuner.problem import Problem
from tuner.runtime.runner import Runner
from tuner.runtime.timing import Sampling
from tuner.trial import Outcome

# The search's inputs do not follow --seed, so that a stored verdict holds under any seed and can be repeated.
SEARCH_DATA_SEED = 0


class Subject:
    def __init__(self, problem: Problem, runner: Runner, cache: str) -> None:
        self.problem, self.runner, self.cache = problem, runner, cache
        self.kernels = problem.kernels(runner.device)
        self._cases: dict[int, Case] = {}

    def fits(self, candidate: Candidate) -> bool:
        return candidate.kernel in self.kernels and self.kernels[candidate.kernel].fits(candidate.config)

    def plan(self, candidate: Candidate) -> Plan:
        return self.kernels[candidate.kernel].plan(candidate.config)

    def key(self, candidate: Candidate) -> str:
        """It leaves out the space's value lists, so that widening a space keeps what was measured."""
        return digest([self._context, candidate.kernel, dict(candidate.config), plan_to_json(self.plan(candidate))])

    def case(self, data_seed: int) -> Case:
        if data_seed not in self._cases:
            self._cases.clear()  # Only one is held, since a case can take gigabytes.
            self._cases[data_seed] = make_case(self.problem, data_seed)
        return self._cases[data_seed]

    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int = SEARCH_DATA_SEED) -> Outcome:
        sampling = dataclasses.replace(sampling, cold=self.cache == "cold")
        return self.runner.run(self.plan(candidate), self.case(data_seed), sampling)

    @functools.cached_property
    def _context(self) -> list[Any]:
        device = self.runner.device
        return [
            [device.platform, device.name, device.driver, self.cache],
            [os.environ.get(name, "") for name in ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")],
            [self.problem.as_dict(), dataclasses.asdict(self.problem.tolerance), DEFAULT_MAX_ERROR],
        ]
