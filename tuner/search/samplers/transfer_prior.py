"""What was measured of a space on another problem or device, as a guess at every point's speed."""

import math
from typing import Any

import numpy as np

from tuner.core import Grid, PointArray
from tuner.errors import InputError
from tuner.search.samplers.base import Timings
from tuner.search.samplers.surrogate import Floats, Surrogate, modelled_rows

LEAST_TIMINGS = 4
_BEST_POINTS = 50
# With fewer timings, fitted weights are no better than the prior's.
_ENOUGH_TO_FIT = 16
# Far from all that were measured, a config is taken to be as slow as this percentile of them.
_FAR_PERCENTILE = 25


class TransferPrior:
    """It guesses each point's speed from another search, as a part of the best one there."""

    def __init__(self, grid: Grid, points: PointArray, times: Floats, rng: np.random.Generator) -> None:
        kept = modelled_rows(times, rng)
        points, speeds = points[kept], times.min() / times[kept]
        self.best_points = points[speeds > 0][:_BEST_POINTS]
        self.surrogate = Surrogate(grid.space.parameters.values())
        self._far = float(np.percentile(speeds[speeds > 0], _FAR_PERCENTILE))
        speeds[speeds == 0] = np.percentile(speeds[speeds > 0], 10)
        if len(points) >= _ENOUGH_TO_FIT:
            self.surrogate.fit(points, (speeds - speeds.mean()) / (speeds.std() or 1))
        self._mean = self.surrogate.mean_function(points, speeds - self._far)

    def speeds(self, points: PointArray) -> Floats:
        return self._far + self._mean(points)


def make_prior(grid: Grid, timings: Timings, rng: np.random.Generator) -> TransferPrior | None:
    """Return a prior from another search's timings, or None where too little of them fits the space. A value that the
    space lacks counts as the nearest that it has.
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
    """Return a user's history as what a strategy takes. Raises InputError where it could guide nothing."""
    try:
        pairs = [(dict(config), float(time)) for config, time in history]
    except (TypeError, ValueError):
        raise InputError("history: give pairs of a config and its time, such as an earlier result's .history") from None
    if pairs and all(grid.snap(config) is None for config, _ in pairs):
        missing = [name for name in grid.space.parameters if name not in pairs[0][0]]
        raise InputError(f"history: its configs have no value for {', '.join(missing)}; give one of the same space")
    return [[(config, time if math.isfinite(time) else math.inf) for config, time in pairs]] if pairs else []
