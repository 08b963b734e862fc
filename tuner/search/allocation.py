"""Sharing one problem's trials among its kernels, their shared choices and their stages."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tuner.core import BoundKernel, Candidate, Config, Grid, Outcome, Route, stage_config
from tuner.core.space import config_key
from tuner.search.repeated_error import RepeatedError
from tuner.search.samplers.base import Timings
from tuner.search.samplers.transfer_prior import LEAST_TIMINGS
from tuner.search.study import Study

# A route's share of the trials, against 1 for the leader, while it has no time of its own.
_SHARE_UNTIMED = 0.3

# After this many configs were too large for their built kernels, and none so large ran, the rest are passed over.
_OVERSIZED = 4
_PRIORS = 3

RelatedSearch = Mapping[Candidate, Outcome]
"""The verdicts on another problem of the same operation, or on another device."""


class TrialAllocator:
    """It proposes a problem's candidates, and owns a study for each stage of each route. Each route's default comes
    first. Then a route's share of the trials falls with the cube of its distance from the best, and within it each
    stage's share follows its cost, so the costliest is first.
    """

    def __init__(
        self, kernels: Iterable[BoundKernel], sampler: str, seed: int, related: Sequence[RelatedSearch] = ()
    ) -> None:
        """Take the nearest of the `related` searches first."""
        self._searches: dict[Route, _RouteSearch] = {}
        self._kernels = {kernel.name: kernel for kernel in kernels}
        for kernel in self._kernels.values():
            for route in kernel.route_defaults():
                self._searches[route] = _RouteSearch(kernel, route, sampler, seed, related)
        self._taken: set[Candidate] = set()

    def has_at_least(self, count: int) -> bool:
        """Say whether the spaces have so many configs together. It lists no more of them than it must."""
        sizes = (Grid(stage.space).listing.count for route in self._searches for stage in route.stages.values())
        return any(total >= count for total in itertools.accumulate(sizes))

    def record(self, candidate: Candidate, outcome: Outcome) -> None:
        """Learn from a trial, proposed here or stored earlier."""
        route = self._kernels[candidate.kernel].route_of(candidate.config)
        self._taken.add(candidate)
        if route in self._searches:
            self._searches[route].record(candidate.config, outcome)

    def share(self, route: Route, stage: str, part: Config, time_ns: float) -> None:
        """Learn a stage's time from another problem. It costs no trial, and that config is not proposed."""
        self._searches[route].share(stage, part, time_ns)

    def propose(self) -> Candidate | None:
        """Return a config that fits and was not taken before, or None where there is none."""
        for search in self._searches.values():
            if search.default not in self._taken:
                search.reserve_default()
                self._taken.add(search.default)
                return search.default
        best_ns = min(search.best_ns for search in self._searches.values())
        for search in sorted(self._searches.values(), key=lambda search: -search.claim(best_ns)):
            while candidate := search.propose():
                if candidate not in self._taken:
                    self._taken.add(candidate)
                    return candidate
        return None

    def repeated_errors(self) -> list[str]:
        """Return the build errors for which routes were given up."""
        return [search.error.message for search in self._searches.values() if search.error.is_settled]

    def assembled(self) -> dict[Candidate, float]:
        """Return each pipeline with its best stages, which may never have run together, and its expected time."""
        pipelines = [search for route, search in self._searches.items() if "" not in route.stages]
        return {search.leader: search.best_ns for search in pipelines if search.best_ns < math.inf}


class _RouteSearch:
    """It searches one route, one stage at a time, and keeps each stage's best config."""

    def __init__(
        self, kernel: BoundKernel, route: Route, sampler: str, seed: int, related: Sequence[RelatedSearch]
    ) -> None:
        self._kernel, self._route, self._skips_unsuited = kernel, route, sampler == "gp"
        self.error = RepeatedError(route, kernel.fits)
        self._limits: list[int] = []
        self._passed: list[Config] = []
        self._is_wrong = False
        self._parts: dict[str, Config] = {name: stage_config(self.default.config, name) for name in route.stages}
        self._times_ns = dict.fromkeys(route.stages, math.inf)
        self._studies = {
            name: Study(
                stage.space,
                sampler,
                seed,
                functools.partial(self._admits, name),
                kernel.has_default(stage),
                self._related(name, related),
                None if name else kernel.occupancy,
            )
            for name, stage in route.stages.items()
        }
        self._tried: dict[str, set[frozenset[object]]] = {name: set() for name in route.stages}
        self._results: Counter[bool] = Counter()
        self._exhausted: set[str] = set()
        self._proposals, self._gaps_ns = 0, math.inf
        self._shared: dict[str, tuple[float, Config]] = {}
        self._has_shared_to_try = False

    @property
    def default(self) -> Candidate:
        return Candidate(self._kernel.name, self._kernel.route_defaults()[self._route])

    @property
    def best_ns(self) -> float:
        """Return the best stages' times, and the least that has passed between them."""
        return sum(self._times_ns.values()) + self._gaps_ns

    @property
    def leader(self) -> Candidate:
        return Candidate(self._kernel.name, self._route.join(self._parts))

    def claim(self, overall_best_ns: float) -> float:
        if self.best_ns < math.inf:
            share = (overall_best_ns / self.best_ns) ** 3
        else:
            # One failure may be the default's own. A wrong result is more often the route's, as with a long tile.
            failures = self._results[False]
            share = (1 if failures and not self._is_wrong else _SHARE_UNTIMED) / max(1, failures) ** 2
        return share / (2 + max(self._proposals, self._results.total()))

    def share(self, name: str, part: Config, time_ns: float) -> None:
        self._studies[name].tell(part, time_ns)
        self._note(name, part)
        if time_ns < self._shared.get(name, (math.inf,))[0]:
            self._shared[name], self._has_shared_to_try = (time_ns, part), True

    def reserve_default(self) -> None:
        for name, study in self._studies.items():
            study.reserve(stage_config(self.default.config, name))
            self._note(name, stage_config(self.default.config, name))

    def record(self, config: Config, outcome: Outcome) -> None:
        self._results[outcome.ok] += 1
        self._is_wrong = outcome.status == "wrong"
        self.error.record(config, outcome)
        if limit := outcome.evidence.get("work_group_limit"):
            self._limits.append(limit)
        if outcome.ok:
            self._passed.append(config)
        if outcome.ok:
            in_stages_ns = sum(outcome.stages_ns.get(name, outcome.median_ns) for name in self._studies)
            self._gaps_ns = min(self._gaps_ns, max(0.0, outcome.median_ns - in_stages_ns))
        for name, study in self._studies.items():
            part = stage_config(config, name)
            time_ns = outcome.stages_ns.get(name, outcome.median_ns)
            study.tell(part, time_ns)
            self._note(name, part)
            if time_ns < self._times_ns[name]:
                self._times_ns[name], self._parts[name] = time_ns, part

    def propose(self) -> Candidate | None:
        self._proposals += 1
        if self.error.is_suspected:
            config = self.error.next_probe()
            return None if config is None else Candidate(self._kernel.name, config)
        if self._has_shared_to_try:
            # Shared stages become the leader's only through a trial here, since none was checked in this pipeline.
            self._has_shared_to_try = False
            better = {name: part for name, (time_ns, part) in self._shared.items() if time_ns < self._times_ns[name]}
            return Candidate(self._kernel.name, self._route.join({**self._parts, **better}))
        # While nothing has worked, the stage at fault is unknown, so all change at once.
        all_at_once = self._results[False] > 0 and not self._results[True]
        changed: dict[str, Config] = {}
        for name in sorted(self._studies.keys() - self._exhausted, key=self._stage_order):
            part = self._studies[name].ask()
            if part is None:
                self._exhausted.add(name)
                continue
            self._note(name, part)
            changed[name] = part
            if not all_at_once:
                break
        return Candidate(self._kernel.name, self._route.join({**self._parts, **changed})) if changed else None

    def _related(self, stage: str, related: Sequence[RelatedSearch]) -> list[Timings]:
        """Return the stage's times in the nearest related searches that have enough of them."""
        found: list[Timings] = []
        for relative in related:
            times_ns: dict[Candidate, float] = {}
            for candidate, outcome in relative.items():
                if candidate.kernel == self._kernel.name and config_key(self._route.shared) <= config_key(
                    candidate.config
                ):
                    part = Candidate(stage, stage_config(candidate.config, stage))
                    time_ns = outcome.stages_ns.get(stage, outcome.median_ns)
                    times_ns[part] = min(time_ns, times_ns.get(part, math.inf))
            if sum(map(math.isfinite, times_ns.values())) >= LEAST_TIMINGS:
                found.append([(part.config, time_ns) for part, time_ns in times_ns.items()])
            if len(found) == _PRIORS:
                break
        return found

    def _stage_order(self, name: str) -> tuple[float, int, str]:
        tried = len(self._tried[name])
        return -self._times_ns[name] / max(1, tried), tried, name

    def _note(self, name: str, part: Config) -> None:
        self._tried[name].add(config_key(part))

    def _admits(self, name: str, part: Config) -> bool:
        if self._skips_unsuited and not self._kernel.suits(self._route.stages[name], part):
            return False
        config = self._route.join({**self._parts, name: part})
        return self._kernel.fits(config) and not self._is_oversized(config)

    def _is_oversized(self, config: Config) -> bool:
        if not self._skips_unsuited or len(self._limits) < _OVERSIZED:
            return False

        def work_items(each: Config) -> int:
            return max(math.prod(launch.local_size or ()) for launch in self._kernel.plan(each).launches)

        return work_items(config) > max(self._limits) and work_items(config) > max(
            map(work_items, self._passed), default=0
        )
