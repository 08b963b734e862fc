"""Measuring one problem's candidates on one device."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

from tuner.checking.case import Case
from tuner.core import Arrays, Candidate, Outcome, Plan
from tuner.core.problem import BoundProblem
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import run_rounds
from tuner.tuning.measuring.closer_look import CloserLook
from tuner.tuning.measuring.meter import Meter

# With the checked launch and a warm-up, each turn reaches its fourth launch.
_TURN = Sampling(allowance_s=0.01, least=2, is_turn=True)


class Data(Protocol):
    @property
    def is_built_in(self) -> bool: ...
    def case(self, candidate: Candidate, data_seed: int) -> Case: ...
    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]: ...


class Evaluator:
    """Hands a candidate's plan and data to the runner, for searches, confirmations, `retry` and `verify`."""

    def __init__(
        self, plan: Callable[[Candidate], Plan], data: Data, runner: Runner, cache: str, meter: Meter | None = None
    ) -> None:
        self.plan, self.data, self.runner, self.trials = plan, data, runner, CloserLook(runner)
        self._meter, self._is_cold = meter, cache == "cold"

    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int) -> Outcome:
        observe = self._meter.observe if self._meter else None
        case = self.data.case(candidate, data_seed)
        return self.trials.run(self.plan(candidate), case, self._completed(sampling), observe)

    def with_metrics(self, candidate: Candidate, outcome: Outcome) -> Outcome:
        return self._meter.with_metrics(candidate, outcome) if self._meter else outcome

    def measure_shrinking(
        self, bound: BoundProblem, candidate: Candidate, sampling: Sampling, data_seed: int
    ) -> tuple[Candidate, Outcome]:
        """Measure a candidate. A default that is past its built kernel's work-group limit gives way to a smaller."""
        outcome = self.measure(candidate, sampling, data_seed)
        limit = outcome.evidence.get("work_group_limit")
        smaller = limit and bound.shrink_default(candidate, limit)
        return self.measure_shrinking(bound, smaller, sampling, data_seed) if smaller else (candidate, outcome)

    def compare(
        self, entrants: Sequence[Candidate], data_seed: int, allowance_s: Callable[[], float], seed: int = 0
    ) -> dict[Candidate, Outcome]:
        """Time candidates side by side, in shuffled rounds. The allowance is asked for once their data is made."""
        if len(entrants) > 1:
            self.runner.builders.prepare(*map(self.plan, entrants), if_started=True)
        self.data.case(entrants[0], data_seed)
        announce = functools.partial(self._run_ahead, data_seed)
        outcomes = run_rounds(
            entrants, lambda each: self.measure(each, _TURN, data_seed), allowance_s(), seed, announce=announce
        )
        return {candidate: self.with_metrics(candidate, outcome) for candidate, outcome in outcomes.items()}

    def _run_ahead(self, data_seed: int, entrants: Sequence[Candidate]) -> None:
        if not self.runner.device.target or not entrants or (self._meter and self._meter.has_observers):
            return
        first, *others = (self.trials.informed(self.plan(each), self.data.case(each, data_seed)) for each in entrants)
        if all(each.inputs is first.inputs and each.answer.references is first.answer.references for each in others):
            self.runner.measurer.run_ahead(list(map(self.plan, entrants)), first, self._completed(_TURN))

    def _completed(self, sampling: Sampling) -> Sampling:
        return dataclasses.replace(sampling, cold=self._is_cold, afresh=not self.data.is_built_in)
