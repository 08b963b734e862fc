"""Proposing configs for objectives other than time, and for several at once."""

import itertools
from collections.abc import Iterable, Sequence

from tuner.core import BoundKernel, Candidate, Config, Outcome, Route
from tuner.core.objective import Objective, as_time
from tuner.search.allocation import RelatedSearch, TrialAllocator


class ObjectiveAllocator:
    """It has a TrialAllocator for each objective, and one for their geometric mean, which looks between their optima.

    These propose in turn, and each learns from every trial.
    """

    def __init__(
        self,
        kernels: Iterable[BoundKernel],
        objectives: Sequence[Objective],
        sampler: str,
        seed: int,
        related: Sequence[RelatedSearch] = (),
    ) -> None:
        self._aims: list[Sequence[Objective]] = [objectives[:1]]
        if len(objectives) > 1 and sampler in ("gp", "tpe"):
            self._aims = [*([each] for each in objectives), objectives]
        self._allocators = [
            TrialAllocator(kernels, sampler, seed, [_guide(each, aim) for each in related]) for aim in self._aims
        ]
        self._turns, self._taken = itertools.cycle(self._allocators), set[Candidate]()
        first = self._allocators[0]
        self.has_at_least, self.repeated_errors, self.assembled = (
            first.has_at_least,
            first.repeated_errors,
            first.assembled,
        )

    def record(self, candidate: Candidate, outcome: Outcome) -> None:
        self._taken.add(candidate)
        for allocator, aim in zip(self._allocators, self._aims, strict=True):
            allocator.record(candidate, as_time(outcome, aim))

    def share(self, route: Route, stage: str, part: Config, time_ns: float) -> None:
        for allocator, aim in zip(self._allocators, self._aims, strict=True):
            if list(aim) == [Objective()]:
                allocator.share(route, stage, part, time_ns)

    def propose(self) -> Candidate | None:
        for allocator in itertools.islice(self._turns, len(self._allocators)):
            for candidate in iter(allocator.propose, None):
                if candidate not in self._taken:
                    self._taken.add(candidate)
                    return candidate
        return None


def _guide(search: RelatedSearch, aim: Sequence[Objective]) -> RelatedSearch:
    """A search that did not measure the objectives guides nothing."""
    costs = {candidate: as_time(outcome, aim) for candidate, outcome in search.items()}
    return {candidate: cost for candidate, cost in costs.items() if cost.ok == search[candidate].ok}
