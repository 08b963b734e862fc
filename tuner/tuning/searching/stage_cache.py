"""Sharing the times of a pipeline's stages between problems that have the same stage."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.core import Candidate, Config, Outcome, Route, stage_config
from tuner.core.identity import stage_key
from tuner.core.problem import BoundProblem
from tuner.store.protocol import TuningStore
from tuner.store.records import StageTime


class SharedStage(NamedTuple):
    """Another problem's time for one stage of a route, under the stage's own `config`."""

    route: Route
    stage: str
    config: Config
    time_ns: float


class StageCache:
    """The names of one problem's stages in the store, and the times that other problems stored under them.

    Two stages are the same where their default configs make the same launches on the same sizes of buffer.
    """

    def __init__(self, bound: BoundProblem, conditions: Sequence[str]) -> None:
        self._bound = bound
        self._conditions = conditions

        self._defaults: dict[Route, Candidate] = {}
        self._identities: dict[tuple[Route, str], str] = {}
        for kernel in bound.kernels.values():
            for route, config in kernel.route_defaults().items():
                if "" in route.stages:  # A kernel of one launch has no stage to share.
                    continue
                self._defaults[route] = Candidate(kernel.name, config)
                for stage in route.stages:
                    self._identities[route, stage] = self._signature(self._defaults[route], stage)

    def times(self, candidate: Candidate, outcome: Outcome) -> list[StageTime]:
        """Return what a trial tells of its stages."""
        route = self._bound.kernels[candidate.kernel].route_of(candidate.config)
        if route not in self._defaults or not outcome.ok:
            return []
        return [
            StageTime(
                identity=self._identities[route, stage],
                signature=self._signature(candidate, stage),
                config=stage_config(candidate.config, stage),
                time_ns=outcome.stages_ns[stage],
            )
            for stage in route.stages
        ]

    def stored(self, store: TuningStore) -> list[SharedStage]:
        """Return other problems' times of configs that are legal here, and make the very same launches."""
        found = []
        for route, default in self._defaults.items():
            parts = {stage: stage_config(default.config, stage) for stage in route.stages}
            for stage in route.stages:
                for each in store.stage_times(self._identities[route, stage], self._bound.problem.as_dict()):
                    candidate = Candidate(default.kernel, route.join({**parts, stage: each.config}))
                    if self._bound.fits(candidate) and self._signature(candidate, stage) == each.signature:
                        found.append(SharedStage(route, stage, each.config, each.time_ns))
        return found

    def _signature(self, candidate: Candidate, stage: str) -> str:
        return stage_key(self._conditions, self._bound.plan(candidate), stage)
