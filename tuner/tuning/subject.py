"""One problem on one device: its plans, its data, and the keys of its trials."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Container, Iterator
from typing import Any, Protocol

import numpy as np

from tuner.case import Answer, Case
from tuner.errors import InputError
from tuner.kernel import Candidate, first_default
from tuner.lookup import DEFAULT_MAX_ERROR
from tuner.operation import Baseline
from tuner.plan import Arrays, Plan, digest, plan_to_json
from tuner.problem import Problem
from tuner.runtime.runner import Runner
from tuner.runtime.sanitizer import Sanitized, sanitize
from tuner.runtime.signature import mismatches
from tuner.runtime.timing import Sampling
from tuner.search.study import Study
from tuner.source import load_source
from tuner.space import describe_config
from tuner.trial import Outcome
from tuner.truth import Truth
from tuner.vetting import vet

# The search's inputs do not follow --seed, so that a stored verdict holds under any seed and can be repeated.
SEARCH_DATA_SEED = 0
_SIGNATURE_TRIES = 6
_KEPT_PLANS = 64


class Runnable(Protocol):
    """What `retry` and `verify` need of a problem."""

    def completed(self, candidate: Candidate) -> Candidate: ...
    def fits(self, candidate: Candidate) -> bool: ...
    def plan(self, candidate: Candidate) -> Plan: ...
    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int) -> Outcome: ...
    def sanitize(self, candidate: Candidate) -> Sanitized: ...


class Subject:
    def __init__(self, problem: Problem, runner: Runner, cache: str, max_scratch: int | None = None) -> None:
        self.problem, self.runner, self.cache = problem, runner, cache
        self.kernels = problem.kernels(runner.device, max_scratch)
        self._truths: dict[int, Truth] = {}
        self._plans = functools.lru_cache(_KEPT_PLANS)(lambda each: self.kernels[each.kernel].plan(each.config))

    def completed(self, candidate: Candidate) -> Candidate:
        """A stored candidate as this release spells it."""
        kernel = self.kernels.get(candidate.kernel)
        if kernel is None or not self.problem.is_built_in:
            return candidate
        return Candidate(candidate.kernel, kernel.completed(candidate.config))

    def fits(self, candidate: Candidate) -> bool:
        return candidate.kernel in self.kernels and self.kernels[candidate.kernel].fits(candidate.config)

    def plan(self, candidate: Candidate) -> Plan:
        return self._plans(candidate)

    @functools.cached_property
    def check_kind(self) -> str:
        """What outputs are compared with: a reference, the user's function alone, or a baseline."""
        if self.problem.operation.reference is None:
            return "function"
        return "reference" if self.problem.is_built_in or not self._search_truth.baseline else "baseline"

    def key(self, candidate: Candidate) -> str:
        """It leaves out the space's value lists, so that widening a space keeps what was measured."""
        plan = self.plan(candidate)
        parts: list[Any] = [self._context, candidate.kernel, dict(candidate.config), plan_to_json(plan)]
        if not self.problem.is_built_in:
            truth = self._search_truth
            parts += [truth.digest(candidate.config, plan), truth.baseline and self._baseline_json]
        return digest(parts)

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        return self.truth(data_seed).case(candidate.config, self.plan(candidate))

    def truth(self, data_seed: int) -> Truth:
        if data_seed not in self._truths:
            self._truths.clear()  # Only one is held, since it can take gigabytes.
            is_kept = data_seed == SEARCH_DATA_SEED and not self.problem.is_built_in
            truth = self._search_truth if is_kept else Truth(self.problem, data_seed)
            if truth.baseline:
                self._run_baseline(truth, truth.baseline)
            self._truths[data_seed] = truth
        return self._truths[data_seed]

    def release_data(self) -> None:
        self._truths.clear()

    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int = SEARCH_DATA_SEED) -> Outcome:
        sampling = dataclasses.replace(sampling, cold=self.cache == "cold")
        return self.runner.run(self.plan(candidate), self.case(candidate, data_seed), sampling)

    def sanitize(self, candidate: Candidate) -> Sanitized:
        small = self.kernels[candidate.kernel].small_fields(candidate.config)
        problem = self.problem if small is None else dataclasses.replace(self.problem, fields=small)
        kernel = next(kernel for kernel in problem.operation.kernels if kernel.name == candidate.kernel)
        plan = kernel.plan(problem.fields, dict(candidate.config))
        result = sanitize(plan, Truth(problem, SEARCH_DATA_SEED).inputs, self.runner.device)
        return result._replace(scope=f"a small problem, {result.scope}") if small and result.scope else result

    def catch_mistakes(self, failed: Container[Candidate]) -> None:
        """Raise InputError for what would fail every trial. A signature may follow the config, so a few are tried."""
        for kernel in self.kernels.values():
            complaints = []
            for candidate in itertools.islice(
                (c for c in self._some_configs(kernel.name) if c not in failed), _SIGNATURE_TRIES
            ):
                plan = self.plan(candidate)
                if signatures := self.runner.signatures(plan):
                    pairs = zip(plan.launches, signatures, strict=True)
                    found = [text for launch, each in pairs for text in mismatches(launch, plan.buffers, each)]
                    if not found:
                        break
                    complaints.append("; ".join(found))
            else:
                if complaints:
                    raise InputError(complaints[0])
        default = first_default(self.kernels.values())
        vet(self.case(default, SEARCH_DATA_SEED), self.plan(default))

    def _some_configs(self, name: str) -> Iterator[Candidate]:
        kernel = self.kernels[name]
        default = first_default([kernel])
        yield default
        if (route := kernel.route_of(default.config)) and "" in route.stages:
            study = Study(route.stages[""].space, "random", 0, kernel.fits)
            study.reserve(default.config)
            yield from (Candidate(name, config) for config in iter(study.ask, None))

    @functools.cached_property
    def _search_truth(self) -> Truth:
        return Truth(self.problem, SEARCH_DATA_SEED)

    def _baseline(self, baseline: Baseline) -> tuple[Candidate, Plan]:
        candidate = first_default(self.kernels.values(), baseline.config)
        if not baseline.config.items() <= candidate.config.items():
            objection = self.kernels[candidate.kernel].objection({**candidate.config, **baseline.config})
            raise InputError(f"the baseline {dict(baseline.config)} cannot run: {objection}")
        plan = self.plan(candidate)
        if baseline.source is not None:
            # The other source may name parameters that the kernel's own does not.
            text, macros = load_source(baseline.source), {n: v for n, v in candidate.config.items() if "." not in n}
            launches = [
                dataclasses.replace(each, source=text, defines={**macros, **each.defines}) for each in plan.launches
            ]
            plan = Plan(plan.buffers, launches)
        return candidate, plan

    @functools.cached_property
    def _baseline_json(self) -> Any:
        assert self._search_truth.baseline
        return plan_to_json(self._baseline(self._search_truth.baseline)[1])

    def _run_baseline(self, truth: Truth, baseline: Baseline) -> None:
        """The second run is a checked trial, with other poison, so it also shows elements that were never written."""
        candidate, plan = self._baseline(baseline)
        outputs: dict[str, Any] = {}
        outcome = self.runner.run(plan, Case(truth.inputs, Answer(check=outputs.update)), None)
        fault = f"is {outcome.status}"
        if outcome.ok:
            truth.adopt(outputs)
            outcome, fault = self.runner.run(plan, truth.case(candidate.config, plan), None), "does not repeat"
        name = f"the baseline {describe_config(candidate.config)}"
        if not outcome.ok:
            detail = f"{outcome.evidence['message']}\n{outcome.evidence.get('log', '')}".strip()
            raise InputError(f"{name} {fault}, so nothing can be compared with it: {detail}")
        if _is_unchanged(outputs, truth.inputs):
            raise InputError(
                f"{name} changes no output, so a kernel that does nothing would pass; give it other inputs"
            )

    @functools.cached_property
    def conditions(self) -> list[Any]:
        """What a time depends on, beside the plan."""
        device = self.runner.device
        flags = [os.environ.get(name, "") for name in ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS")]
        return [device.platform, device.name, device.driver, self.cache, *flags]

    @functools.cached_property
    def _context(self) -> list[Any]:
        return [self.conditions, self.problem.as_dict(), dataclasses.asdict(self.problem.tolerance), DEFAULT_MAX_ERROR]


def _is_unchanged(outputs: Arrays, inputs: Arrays) -> bool:
    return all(name in inputs and np.array_equal(values, inputs[name]) for name, values in outputs.items())
