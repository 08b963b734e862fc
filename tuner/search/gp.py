"""The default sampler: expected improvement under a Gaussian process."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import scipy.special

from tuner.points import Point, PointArray
from tuner.search.sampler import History, SpaceSampler
from tuner.search.surrogate import Floats, Surrogate

_RANDOM_STARTS = 5
_LOCAL_STARTS = 3
# Around an expert's choice, a config far from all that were measured is taken to have this part of the best speed.
_FAR_SPEED, _FAR_DEVIATION = 0.35, 0.3
_REFIT_EVERY = 4
_LEADERS = 3
_CANDIDATES = 1000
# The model's cost is cubic, so past this many trials it keeps the best half and a random half.
_MODELLED = 240


class GpSampler(SpaceSampler):
    _fitted_at = 0

    def _wishes(self, history: History) -> Iterable[Point]:
        measured = {point: value for point, value in history.items() if value is not None}
        values = np.array(list(measured.values()))
        if len(history) < (_LOCAL_STARTS if self._local else _RANDOM_STARTS) or np.isfinite(values).sum() < 2:
            if self._local and history:
                yield from self._legal(self._rng.permutation(self._near(self._array(history)[:1])))
            return
        kept = np.argsort(values, kind="stable")
        if len(kept) > _MODELLED:
            best, rest = kept[: _MODELLED // 2], kept[_MODELLED // 2 :]
            kept = np.concatenate([best, self._rng.choice(rest, _MODELLED // 2, replace=False)])
        points, scores = self._array(measured)[kept], _scores(values[kept], self._local)
        if len(values) >= max(self._fitted_at + _REFIT_EVERY, 1.1 * self._fitted_at):
            self._surrogate.fit(points, scores)
            self._fitted_at = len(values)
        candidates = np.concatenate([self._near(points[:_LEADERS]), self._some(self._grid.listing.points)])
        pending = self._array(point for point, value in history.items() if value is None)
        mean, deviation = self._surrogate.predict(points, scores, pending, candidates)
        z = (mean - scores.max()) / deviation
        improvement = deviation * (z * scipy.special.ndtr(z) + np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))
        yield from self._legal(candidates[np.argsort(-improvement)])

    def _legal(self, points: PointArray) -> Iterable[Point]:
        return filter(self._grid.is_legal, (tuple(point.tolist()) for point in points))

    @functools.cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(list(self._grid.space.parameters.values()))

    @functools.cached_property
    def _by_axis(self) -> PointArray:
        """Summing over a long axis is many times quicker than over a short one."""
        return np.ascontiguousarray(self._grid.listing.points.T)

    def _array(self, points: Iterable[Point]) -> PointArray:
        return np.array(list(points), np.int32).reshape(-1, len(self._grid.shape))

    def _near(self, leaders: PointArray) -> PointArray:
        """Points within two changes of a leader. Where the space is not listed, some are illegal."""
        listed = self._grid.listing.points
        if self._grid.listing.complete:
            changes = np.min(
                [(self._by_axis != leader[:, None]).sum(axis=0, dtype=np.int8) for leader in leaders], axis=0
            )
            near = np.concatenate([listed[changes == 1], self._some(listed[changes == 2])])[:_CANDIDATES]
        else:
            near = leaders[self._rng.integers(len(leaders), size=_CANDIDATES)]
            for rows in (np.arange(_CANDIDATES), np.arange(_CANDIDATES // 4, _CANDIDATES)):
                axes = self._rng.integers(near.shape[1], size=len(rows))
                near[rows, axes] = self._rng.integers(np.array(self._grid.shape)[axes])
        return near

    def _some(self, points: PointArray) -> PointArray:
        return points[self._rng.choice(len(points), min(len(points), _CANDIDATES), replace=False)]


def _scores(values: Floats, local: bool) -> Floats:
    """Standardised speeds, so that very slow configs do not dominate. A failure counts as a slow config."""
    worked = np.isfinite(values)
    if values.min() <= 0:
        speeds, local = -values, False
    else:
        # From a cold start, squaring sets the few fast configs further apart from the rest.
        speeds = (values.min() / values) ** (1 if local else 2)
    slow = np.percentile(speeds[worked], 10)
    speeds[~worked] = min(slow, _FAR_SPEED) if local else slow
    mean, deviation = (_FAR_SPEED, _FAR_DEVIATION) if local else (speeds.mean(), speeds.std() or 1)
    scores: Floats = (speeds - mean) / deviation
    return scores
