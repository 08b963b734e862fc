"""Proposing configs for objectives other than time, and for several at once."""

import itertools
from collections.abc import Iterable, Sequence

from tuner.core import BoundKernel, Candidate, Config, Outcome, Route
from tuner.core.objective import Objective, as_time
from tuner.search.allocation import TrialAllocator
from tuner.search.route_search import RelatedSearch


class ObjectiveAllocator:
    """A source of candidates for any objectives, made of a `TrialAllocator` for each *aim*.

    An aim is one objective, or the geometric mean of all, which looks between their optima. The allocators propose in
    turn, and each learns from every trial. The methods are those of `TrialAllocator`.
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
        learns = sampler in ("gp", "tpe")  # Another sampler would propose the same for every aim.
        if len(objectives) > 1 and learns:
            self._aims = [[objective] for objective in objectives]
            self._aims.append(objectives)

        self._allocators = []
        for aim in self._aims:
            guides = [_as_costs(search, aim) for search in related]
            self._allocators.append(TrialAllocator(kernels, sampler, seed, guides))
        self._turns = itertools.cycle(self._allocators)
        self._taken: set[Candidate] = set()

    def has_at_least(self, count: int) -> bool:
        return self._allocators[0].has_at_least(count)

    def repeated_errors(self) -> list[str]:
        return self._allocators[0].repeated_errors()

    def assembled(self) -> dict[Candidate, float]:
        return self._allocators[0].assembled()

    def record(self, candidate: Candidate, outcome: Outcome) -> None:
        self._taken.add(candidate)
        for allocator, aim in zip(self._allocators, self._aims, strict=True):
            allocator.record(candidate, as_time(outcome, aim))

    def share(self, route: Route, stage: str, part: Config, time_ns: float) -> None:
        """Pass a stage's time from another problem to the allocator whose aim is time, if there is one."""
        for allocator, aim in zip(self._allocators, self._aims, strict=True):
            if list(aim) == [Objective()]:
                allocator.share(route, stage, part, time_ns)

    def offer(self, candidate: Candidate) -> None:
        self._allocators[0].offer(candidate)

    def propose(self) -> Candidate | None:
        for allocator in itertools.islice(self._turns, len(self._allocators)):
            while candidate := allocator.propose():
                if candidate not in self._taken:
                    self._taken.add(candidate)
                    return candidate
        return None


def _as_costs(search: RelatedSearch, aim: Sequence[Objective]) -> RelatedSearch:
    """Return a related search with an aim's costs as its times, less the trials that did not measure the aim."""
    costs = {candidate: as_time(outcome, aim) for candidate, outcome in search.items()}
    return {candidate: cost for candidate, cost in costs.items() if cost.ok == search[candidate].ok}
