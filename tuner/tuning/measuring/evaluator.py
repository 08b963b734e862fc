"""Measuring one problem's candidates on one device."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

from tuner.checking.case import Case
from tuner.core import Arrays, Candidate, Outcome, Plan
from tuner.core.problem import BoundProblem, data_set_name
from tuner.errors import located
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import run_rounds
from tuner.tuning.measuring.closer_look import CloserLook
from tuner.tuning.measuring.meter import Meter

# With the checked launch and a warm-up, each turn reaches its fourth launch.
TURN = Sampling(allowance_s=0.01, least=2, is_turn=True)


class CaseSource(Protocol):
    """The source of a problem's data: `TrialData`, which makes it, or `RecordedCall`, which reads it from disk."""

    @property
    def is_built_in(self) -> bool:
        """Whether the problem's kernels are ours, and so pass the contract test."""

    @property
    def own_launch(self) -> Candidate | None:
        """The config of the program that the data were recorded from, if they were."""

    @property
    def data_sets(self) -> Sequence["CaseSource"]:
        """The sources of the further data that a config must get right."""

    def plan(self, candidate: Candidate) -> Plan:
        """Return a candidate's plan on these data."""

    def case(self, candidate: Candidate, data_seed: int) -> Case:
        """Return a candidate's inputs, and the check of its outputs."""

    def for_simulator(self, candidate: Candidate) -> tuple[Plan, Arrays, bool]:
        """Return a plan and inputs to sanitize, and whether they are those of a smaller problem."""


class Evaluator:
    """The link from a candidate to its outcome, for searches, confirmations, `retry` and `verify`.

    Args:
        plan: Gives a candidate's plan.
        data: Gives its inputs and the check of its outputs.
        runner: Runs it on the device.
        cache: "warm", or "cold" to flush the device's cache before each timed launch.
        meter: Adds observers' readings and metrics to outcomes.
    """

    def __init__(
        self,
        plan: Callable[[Candidate], Plan],
        data: CaseSource,
        runner: Runner,
        cache: str,
        meter: Meter | None = None,
    ) -> None:
        self.plan = plan
        self.data = data
        self.runner = runner
        self.closer_look = CloserLook(runner)
        self._meter = meter
        self._is_cold = cache == "cold"

    @functools.cached_property
    def data_sets(self) -> dict[str, "Evaluator"]:
        """The evaluator of each further data set, by its name."""
        sources = enumerate(self.data.data_sets)
        return {data_set_name(number): Evaluator(each.plan, each, self.runner, "warm") for number, each in sources}

    def measure(self, candidate: Candidate, sampling: Sampling, data_seed: int) -> Outcome:
        """Build, check and time a candidate on the data of a seed, and check it on any further data sets.

        A turn of a confirmation is spared those, since its config has passed them, and a winner has them again.
        """
        observe = self._meter.observe if self._meter else None
        case = self.data.case(candidate, data_seed)
        outcome = self.closer_look.run(self.plan(candidate), case, self._under_conditions(sampling), observe)
        if sampling.is_turn:
            return outcome

        for name, further in self.data_sets.items():
            if outcome.ok:
                with located(name):
                    checked = further.closer_look.run(further.plan(candidate), further.data.case(candidate, data_seed))
                outcome = _joined(outcome, checked, name)
        return outcome

    def with_metrics(self, candidate: Candidate, outcome: Outcome) -> Outcome:
        return self._meter.with_metrics(candidate, outcome) if self._meter else outcome

    def measure_shrinking(
        self, bound: BoundProblem, candidate: Candidate, sampling: Sampling, data_seed: int
    ) -> tuple[Candidate, Outcome]:
        """Measure a candidate, and return the one that was measured in the end, with its outcome.

        A default that is past its built kernel's work-group limit gives way to a smaller one.
        """
        outcome = self.measure(candidate, sampling, data_seed)
        limit = outcome.evidence.get("work_group_limit")
        if limit and (smaller := bound.shrink_default(candidate, limit)):
            return self.measure_shrinking(bound, smaller, sampling, data_seed)
        return candidate, outcome

    def compare(
        self,
        entrants: Sequence[Candidate],
        data_seed: int,
        allowance_s: Callable[[], float],
        seed: int = 0,
        turn: Sampling = TURN,
    ) -> dict[Candidate, Outcome]:
        """Time candidates side by side, in shuffled rounds. The allowance is asked for once their data is made."""
        if len(entrants) > 1:
            self.runner.builders.prepare(*map(self.plan, entrants), if_started=True)
        self.data.case(entrants[0], data_seed)

        measure_turn = functools.partial(self.measure, sampling=turn, data_seed=data_seed)
        announce = functools.partial(self._run_ahead, data_seed, turn)
        outcomes = run_rounds(entrants, measure_turn, allowance_s(), seed, announce=announce)
        return {candidate: self.with_metrics(candidate, outcome) for candidate, outcome in outcomes.items()}

    def _run_ahead(self, data_seed: int, turn: Sampling, entrants: Sequence[Candidate]) -> None:
        """Send a remote device a whole round at once, to save round trips, where all its turns share their data."""
        has_observers = self._meter and self._meter.has_observers
        if not self.runner.device.target or not entrants or has_observers:
            return

        plans = [self.plan(entrant) for entrant in entrants]
        first, *others = (
            self.closer_look.informed(plan, self.data.case(entrant, data_seed))
            for entrant, plan in zip(entrants, plans, strict=True)
        )
        if all(each.inputs is first.inputs and each.answer.references is first.answer.references for each in others):
            self.runner.measurer.run_ahead(plans, first, self._under_conditions(turn))

    def _under_conditions(self, sampling: Sampling) -> Sampling:
        return dataclasses.replace(sampling, cold=self._is_cold, afresh=not self.data.is_built_in)


def on_data_set(failure: Outcome, name: str) -> Outcome:
    """Return a failure whose message names the data set that it came from."""
    evidence = {**failure.evidence, "message": f"on {name}, {failure.evidence['message']}", "data_set": name}
    return dataclasses.replace(failure, evidence=evidence)


def _joined(timed: Outcome, checked: Outcome, name: str) -> Outcome:
    """Return the outcome of a trial that was right on its own data, and was then checked on a data set."""
    activities = timed.spent_s.keys() | checked.spent_s.keys()
    spent_s = {each: timed.spent_s.get(each, 0) + checked.spent_s.get(each, 0) for each in activities}
    if not checked.ok:
        return dataclasses.replace(on_data_set(checked, name), spent_s=spent_s)
    return dataclasses.replace(timed, error=max(timed.error or 0, checked.error or 0), spent_s=spent_s)
