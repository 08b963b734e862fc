"""Sharing one problem's trials among its kernels, their shared choices and their stages.

TrialAllocator        one for the problem        chooses the route
  RouteSearch         one for each route         chooses the stage to change
    Study             one for each stage         has its sampler choose that stage's config
"""

import math
from collections.abc import Iterable, Sequence

from tuner.core import BoundKernel, Candidate, Config, Grid, Outcome, Route
from tuner.search.route_search import RelatedSearch, RouteSearch


class TrialAllocator:
    """The source of a problem's candidates, which learns from their outcomes.

    The default comes first, then any offers, and then the other routes' defaults. After those a route's share of the
    trials falls with the cube of its distance from the best. `related` has the nearest search first.
    """

    def __init__(
        self, kernels: Iterable[BoundKernel], sampler: str, seed: int, related: Sequence[RelatedSearch] = ()
    ) -> None:
        self._searches: dict[Route, RouteSearch] = {}
        self._kernels = {kernel.name: kernel for kernel in kernels}
        for kernel in self._kernels.values():
            for route in kernel.route_defaults():
                self._searches[route] = RouteSearch(kernel, route, sampler, seed, related)
        self._taken: set[Candidate] = set()
        self._offers: list[Candidate] = []

    def has_at_least(self, count: int) -> bool:
        """Say whether the spaces have so many configs together. It lists no more of them than it must."""
        total = 0
        for route in self._searches:
            for stage in route.stages.values():
                total += Grid(stage.space).listing.count
                if total >= count:
                    return True
        return False

    def record(self, candidate: Candidate, outcome: Outcome) -> None:
        """Learn from a trial, proposed here or stored earlier."""
        self._taken.add(candidate)
        if search := self._search_of(candidate):
            search.record(candidate.config, outcome)

    def share(self, route: Route, stage: str, part: Config, time_ns: float) -> None:
        """Learn a stage's time from another problem. It costs no trial, and that config is not proposed."""
        self._searches[route].share(stage, part, time_ns)

    def offer(self, candidate: Candidate) -> None:
        """Have a promising config that fits, such as a similar problem's winner, proposed soon."""
        self._offers.append(candidate)

    def propose(self) -> Candidate | None:
        """Return a config that fits and was not taken before, or None where there is none."""
        defaults = [search.default for search in self._searches.values()]
        for opening in (defaults[0], *self._offers, *defaults[1:]):
            if opening not in self._taken and (search := self._search_of(opening)):
                search.reserve(opening.config)
                self._taken.add(opening)
                return opening

        best_ns = min(search.best_ns for search in self._searches.values())
        for search in sorted(self._searches.values(), key=lambda search: -search.priority(best_ns)):
            while candidate := search.propose():
                if candidate not in self._taken:
                    self._taken.add(candidate)
                    return candidate
        return None

    def repeated_errors(self) -> list[str]:
        """Return the build errors for which routes were given up."""
        return [search.build_error.message for search in self._searches.values() if search.build_error.is_settled]

    def assembled(self) -> dict[Candidate, float]:
        """Return each pipeline with its best stages, which may never have run together, and its expected time."""
        pipelines = [search for route, search in self._searches.items() if "" not in route.stages]
        return {search.leader: search.best_ns for search in pipelines if search.best_ns < math.inf}

    def _search_of(self, candidate: Candidate) -> RouteSearch | None:
        route = self._kernels[candidate.kernel].route_of(candidate.config)
        return self._searches.get(route) if route else None
