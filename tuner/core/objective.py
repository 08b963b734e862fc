"""What a search optimises, and the front of several such objectives."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.core.trial import Outcome

TIME = "time"
_TINY = 1e-30


@dataclass(frozen=True)
class Objective:
    """What a search optimises: the time, the error, or one of an outcome's measurements."""

    name: str = TIME
    maximize: bool = False

    @property
    def key(self) -> str:
        """Return what tells its winners from others in a store or a table. It is empty for the least time."""
        return "" if self == Objective() else f"{'max' if self.maximize else 'min'} {self.name}"

    def value(self, outcome: Outcome) -> float:
        if not outcome.ok:
            return math.nan
        own = {TIME: outcome.median_ns, "error": outcome.error or 0.0}
        return own.get(self.name, outcome.measurements.get(self.name, math.nan))

    def cost(self, outcome: Outcome) -> float:
        """Return a positive number that is less for a better outcome, and infinite where there is no value."""
        signed = -self.value(outcome) if self.maximize else self.value(outcome)
        if math.isnan(signed):
            return math.inf
        # A negative value is mapped below _TINY, in a way that keeps the order.
        return _TINY + signed if signed >= 0 else _TINY * (_TINY / (_TINY - signed))


def objectives_of(settings: Mapping[str, Any]) -> list[Objective]:
    """Return the objectives of a run's settings. Settings that name none mean the least time."""
    names = [TIME if name == "median_ns" else name for name in settings.get("objective", [TIME])]
    return list(map(Objective, names, settings.get("maximize", [False]) * len(names)))


def as_time(outcome: Outcome, objectives: Sequence[Objective]) -> Outcome:
    """Return an outcome whose times stand for the geometric mean of its costs, since the search minimises times."""
    if not outcome.ok or tuple(objectives) == (Objective(),):
        return outcome
    cost = math.prod(objective.cost(outcome) ** (1 / len(objectives)) for objective in objectives)
    if cost == math.inf:
        return Outcome("wrong", evidence={"message": "it has no value of the objective"})
    stages = {stage: time_ns * cost / outcome.median_ns for stage, time_ns in outcome.stages_ns.items()}
    return dataclasses.replace(outcome, samples_ns=(cost,), stages_ns=stages)


def front(outcomes: Sequence[Outcome], objectives: Sequence[Objective]) -> list[int]:
    """Return the places of the outcomes on the Pareto front, the best by the first objective first."""
    signs = np.array([-1 if objective.maximize else 1 for objective in objectives])
    rows = [[each.value(outcome) for each in objectives] for outcome in outcomes]
    values = np.array(rows).reshape(-1, len(signs)) * signs

    # In this order, an outcome can be beaten only by one before it.
    kept: list[int] = []
    for place in np.lexsort(values.T[::-1]).tolist():
        rivals, own = values[kept], values[place]
        is_beaten = ((rivals <= own).all(axis=1) & (rivals < own).any(axis=1)).any()
        if not is_beaten and not np.isnan(own).any():
            kept.append(place)
    return kept


def trials_since_gain(costs: Sequence[float], gain: float = 0.01) -> int:
    """Count the trials after the first that came within `gain` of the best. Where none works, that is none."""
    best = min(costs, default=math.inf)
    if best == math.inf:
        return 0
    return len(costs) - 1 - next(at for at, cost in enumerate(costs) if cost <= best + gain * abs(best))
