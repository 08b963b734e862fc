"""Searching one route, one stage at a time, so that the product of its stages' spaces is never searched.

A *part* is one stage's own parameters out of a whole config. A kernel of one launch has one stage, whose name is "".
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuner.core import BoundKernel, Candidate, Config, Outcome, Route, stage_config
from tuner.core.space import config_key
from tuner.search.repeated_error import RepeatedError
from tuner.search.samplers.base import Timings
from tuner.search.samplers.transfer_prior import LEAST_TIMINGS
from tuner.search.study import Study

# A route's share of the trials, against 1 for the leader, while it has no time of its own.
_SHARE_UNTIMED = 0.3
# After this many configs were too large for their built kernels, and none so large ran, the rest are passed over.
_OVERSIZED_FAILURES = 4
# At most this many related searches guide a stage.
_MAX_PRIORS = 3

RelatedSearch = Mapping[Candidate, Outcome]
"""The verdicts on another problem of the same operation, or on another device."""


class _TimedPart(NamedTuple):
    part: Config
    time_ns: float


class RouteSearch:
    """The search of one route: a study for each stage, and each stage's best part so far.

    A proposal is the best parts with one of them changed. Each stage's share of the trials follows its cost.
    """

    def __init__(
        self, kernel: BoundKernel, route: Route, sampler: str, seed: int, related: Sequence[RelatedSearch]
    ) -> None:
        self._kernel = kernel
        self._route = route
        self._skips_unpromising = sampler == "gp"
        self.build_error = RepeatedError(route, kernel.fits)

        # What is known of the route as a whole.
        self._proposals = 0
        self._passed: list[Config] = []
        self._failures = 0
        self._last_was_wrong = False
        self._work_group_limits: list[int] = []  # One for each config that was too large for its built kernel.
        self._between_stages_ns = math.inf

        # What is known of each stage, by its name.
        self._best_parts: dict[str, Config] = {name: stage_config(self.default.config, name) for name in route.stages}
        self._best_times_ns = dict.fromkeys(route.stages, math.inf)
        self._tried: dict[str, set[frozenset[object]]] = {name: set() for name in route.stages}
        self._exhausted: set[str] = set()
        self._best_shared: dict[str, _TimedPart] = {}
        self._has_shared_to_try = False

        self._studies = {}
        for name, stage in route.stages.items():
            self._studies[name] = Study(
                stage.space,
                sampler,
                seed,
                admit=functools.partial(self._admits, name),
                starts_from_expert=kernel.has_default(stage),
                related=self._related_timings(name, related),
                occupancy=None if name else kernel.occupancy,
            )

    @property
    def default(self) -> Candidate:
        return Candidate(self._kernel.name, self._kernel.route_defaults()[self._route])

    @property
    def leader(self) -> Candidate:
        """The best parts together, which may never have run as one."""
        return self._leader_with({})

    @property
    def best_ns(self) -> float:
        """The leader's expected time: that of its stages, and the least that has passed between them."""
        return sum(self._best_times_ns.values()) + self._between_stages_ns

    def priority(self, overall_best_ns: float) -> float:
        """Return the route's claim on the next trial: the share that it deserves, over the trials that it has had."""
        if self.best_ns < math.inf:
            share = (overall_best_ns / self.best_ns) ** 3
        else:
            # One failure may be the default's own. A wrong result is more often the route's, as with a long tile.
            may_be_unlucky = self._failures and not self._last_was_wrong
            share = (1 if may_be_unlucky else _SHARE_UNTIMED) / max(1, self._failures) ** 2

        trials = max(self._proposals, len(self._passed) + self._failures)
        return share / (2 + trials)

    def reserve(self, config: Config) -> None:
        """Mark a config as being measured, so that no study proposes its parts."""
        for name, study in self._studies.items():
            part = stage_config(config, name)
            study.reserve(part)
            self._mark_tried(name, part)

    def share(self, name: str, part: Config, time_ns: float) -> None:
        """Learn a stage's time from another problem."""
        self._studies[name].tell(part, time_ns)
        self._mark_tried(name, part)

        best_shared_ns = self._best_shared[name].time_ns if name in self._best_shared else math.inf
        if time_ns < best_shared_ns:
            self._best_shared[name] = _TimedPart(part, time_ns)
            self._has_shared_to_try = True

    def record(self, config: Config, outcome: Outcome) -> None:
        """Learn from a trial of this route."""
        self.build_error.record(config, outcome)
        self._last_was_wrong = outcome.status == "wrong"
        if limit := outcome.evidence.get("work_group_limit"):
            self._work_group_limits.append(limit)

        stages_ns = {name: outcome.stages_ns.get(name, outcome.median_ns) for name in self._studies}
        if outcome.ok:
            self._passed.append(config)
            between_ns = max(0.0, outcome.median_ns - sum(stages_ns.values()))
            self._between_stages_ns = min(self._between_stages_ns, between_ns)
        else:
            self._failures += 1

        for name, time_ns in stages_ns.items():
            part = stage_config(config, name)
            self._studies[name].tell(part, time_ns)
            self._mark_tried(name, part)
            if time_ns < self._best_times_ns[name]:
                self._best_times_ns[name] = time_ns
                self._best_parts[name] = part

    def propose(self) -> Candidate | None:
        """Return the next candidate, which may have been taken already, or None where the route has no more."""
        self._proposals += 1
        if self.build_error.is_suspected:
            probe = self.build_error.next_probe()
            return None if probe is None else Candidate(self._kernel.name, probe)

        if self._has_shared_to_try:
            # Shared parts become the leader's only through a trial here, since none was checked in this pipeline.
            self._has_shared_to_try = False
            shared = self._best_shared.items()
            better = {name: each.part for name, each in shared if each.time_ns < self._best_times_ns[name]}
            return self._leader_with(better)

        changed = self._new_parts()
        return self._leader_with(changed) if changed else None

    def _new_parts(self) -> dict[str, Config]:
        """Ask for a new part of the stage whose turn it is."""
        # While nothing has worked, the stage at fault is unknown, so all change at once.
        all_at_once = self._failures > 0 and not self._passed

        changed: dict[str, Config] = {}
        for name in sorted(self._studies.keys() - self._exhausted, key=self._stage_order):
            part = self._studies[name].ask()
            if part is None:
                self._exhausted.add(name)
                continue
            self._mark_tried(name, part)
            changed[name] = part
            if not all_at_once:
                break
        return changed

    def _leader_with(self, parts: Mapping[str, Config]) -> Candidate:
        return Candidate(self._kernel.name, self._route.join({**self._best_parts, **parts}))

    def _stage_order(self, name: str) -> tuple[float, int, str]:
        """Return a sort key that puts first the stage with the greatest time for each part that it has tried."""
        tried = len(self._tried[name])
        return -self._best_times_ns[name] / max(1, tried), tried, name

    def _mark_tried(self, name: str, part: Config) -> None:
        self._tried[name].add(config_key(part))

    def _related_timings(self, stage: str, related: Sequence[RelatedSearch]) -> list[Timings]:
        """Return a stage's times in the nearest related searches that have enough of them."""
        found: list[Timings] = []
        shared = config_key(self._route.shared)
        for search in related:
            times_ns: dict[Candidate, float] = {}  # A Candidate serves as a hashable part.
            for candidate, outcome in search.items():
                if candidate.kernel == self._kernel.name and shared <= config_key(candidate.config):
                    part = Candidate(stage, stage_config(candidate.config, stage))
                    time_ns = outcome.stages_ns.get(stage, outcome.median_ns)
                    times_ns[part] = min(time_ns, times_ns.get(part, math.inf))

            if sum(map(math.isfinite, times_ns.values())) >= LEAST_TIMINGS:
                found.append([(part.config, time_ns) for part, time_ns in times_ns.items()])
            if len(found) == _MAX_PRIORS:
                break
        return found

    def _admits(self, name: str, part: Config) -> bool:
        """Say whether a stage's part is worth a trial, beside the other stages' best."""
        if self._skips_unpromising and not self._kernel.suits(self._route.stages[name], part):
            return False
        config = self._route.join({**self._best_parts, name: part})
        return self._kernel.fits(config) and not self._is_oversized(config)

    def _is_oversized(self, config: Config) -> bool:
        """Say whether a config's work-groups exceed every limit that was met, and every size that has passed."""
        if not self._skips_unpromising or len(self._work_group_limits) < _OVERSIZED_FAILURES:
            return False
        size = self._work_group_size(config)
        if size <= max(self._work_group_limits):
            return False
        return size > max(map(self._work_group_size, self._passed), default=0)

    def _work_group_size(self, config: Config) -> int:
        return max(math.prod(launch.local_size or ()) for launch in self._kernel.plan(config).launches)
