"""Naming a pipeline's stages, so that one measured for one problem can serve another."""

from typing import Any, NamedTuple

from tuner.kernel import Candidate, Route, stage_config
from tuner.plan import Plan, digest, plan_to_json
from tuner.space import Config
from tuner.store.database import Store
from tuner.store.records import StageTime
from tuner.trial import Outcome
from tuner.tuning.subject import Subject


class Borrowed(NamedTuple):
    route: Route
    stage: str
    config: Config
    time_ns: float


class StageBook:
    """Two stages are the same where their default configs make the same launches on the same sizes of buffer."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._defaults = {
            route: Candidate(kernel.name, config)
            for kernel in subject.kernels.values()
            for route, config in kernel.route_defaults().items()
            if "" not in route.stages
        }
        self._identities = {
            (route, stage): self._signature(default, stage)
            for route, default in self._defaults.items()
            for stage in route.stages
        }

    def times(self, candidate: Candidate, outcome: Outcome) -> list[StageTime]:
        """What a trial tells of its stages."""
        route = self._subject.kernels[candidate.kernel].route_of(candidate.config)
        if route not in self._defaults or not outcome.ok:
            return []
        return [
            StageTime(
                self._identities[route, stage],
                self._signature(candidate, stage),
                stage_config(candidate.config, stage),
                outcome.stages_ns[stage],
            )
            for stage in route.stages
        ]

    def borrow(self, store: Store) -> list[Borrowed]:
        """Other problems' times of configs that are legal here, and make the very same launches."""
        found = []
        for route, default in self._defaults.items():
            parts = {stage: stage_config(default.config, stage) for stage in route.stages}
            for stage in route.stages:
                for each in store.stage_times(self._identities[route, stage], self._subject.problem.as_dict()):
                    candidate = Candidate(default.kernel, route.join({**parts, stage: each.config}))
                    if self._subject.fits(candidate) and self._signature(candidate, stage) == each.signature:
                        found.append(Borrowed(route, stage, each.config, each.time_ns))
        return found

    def _signature(self, candidate: Candidate, stage: str) -> str:
        plan = self._subject.plan(candidate)
        launches = [launch for launch in plan.launches if launch.stage == stage]
        used = {argument for launch in launches for argument in launch.args if isinstance(argument, str)}
        own: dict[str, Any] = plan_to_json(Plan([buffer for buffer in plan.buffers if buffer.name in used], launches))
        return digest([self._subject.conditions, own])
