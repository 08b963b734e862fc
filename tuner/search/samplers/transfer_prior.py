"""What was measured of a space on another problem or device, as a guess at every point's speed."""

import math
from typing import Any

import numpy as np

from tuner.core import Grid, PointArray
from tuner.errors import InputError
from tuner.search.samplers.base import Timings
from tuner.search.samplers.surrogate import Floats, Surrogate, modelled_rows

# A search with fewer timings guides nothing.
LEAST_TIMINGS = 4
# A failure counts as a config that is as slow as this percentile of those that worked.
FAILURE_PERCENTILE = 10
# Far from all that were measured, a config is taken to be as slow as this percentile of them.
_FAR_PERCENTILE = 25
# With fewer timings, fitted weights are no better than the surrogate's own prior.
_ENOUGH_TO_FIT = 16
_BEST_POINTS = 50


class TransferPrior:
    """A guess at each point's speed, from another search. The best point there has speed 1.

    Attributes:
        best_points: The fastest points of that search, the best first.
        surrogate: The model that was fitted to it.
    """

    def __init__(self, grid: Grid, points: PointArray, times: Floats, rng: np.random.Generator) -> None:
        kept = modelled_rows(times, rng)
        points = points[kept]
        speeds = times.min() / times[kept]
        worked = speeds > 0

        self.best_points = points[worked][:_BEST_POINTS]
        self._far_speed = float(np.percentile(speeds[worked], _FAR_PERCENTILE))
        speeds[~worked] = np.percentile(speeds[worked], FAILURE_PERCENTILE)

        self.surrogate = Surrogate(grid.space.parameters.values())
        if len(points) >= _ENOUGH_TO_FIT:
            self.surrogate.fit(points, (speeds - speeds.mean()) / (speeds.std() or 1))
        self._above_far_speed = self.surrogate.mean_function(points, speeds - self._far_speed)

    def speeds(self, points: PointArray) -> Floats:
        return self._far_speed + self._above_far_speed(points)


def make_prior(grid: Grid, timings: Timings, rng: np.random.Generator) -> TransferPrior | None:
    """Return a prior from another search's timings, or None where too few of them fit the space.

    A value that the space lacks counts as the nearest that it has.
    """
    times: dict[tuple[int, ...], float] = {}
    for config, time in timings:
        if time > 0 and (point := grid.snap(config)) is not None:
            times[point] = min(time, times.get(point, np.inf))

    values = np.array(list(times.values()), float)
    if np.isfinite(values).sum() < LEAST_TIMINGS:
        return None
    return TransferPrior(grid, np.array(list(times), np.int32), values, rng)


def read_history(grid: Grid, history: Any) -> list[Timings]:
    """Turn a user's `history=` into a sampler's `related`. Raise InputError where it could guide nothing."""
    try:
        pairs = [(dict(config), float(time)) for config, time in history]
    except (TypeError, ValueError):
        raise InputError("history: give pairs of a config and its time, such as an earlier result's .history") from None
    if not pairs:
        return []

    if all(grid.snap(config) is None for config, _ in pairs):
        first_config, _ = pairs[0]
        missing = [name for name in grid.space.parameters if name not in first_config]
        raise InputError(f"history: its configs have no value for {', '.join(missing)}; give one of the same space")

    timings = [(config, time if math.isfinite(time) else math.inf) for config, time in pairs]
    return [timings]
