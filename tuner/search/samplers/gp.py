"""The default strategy: expected improvement under a Gaussian process."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
import scipy

from tuner.core import Point, PointArray
from tuner.search.samplers.base import History, PointSampler
from tuner.search.samplers.surrogate import Floats, Surrogate, modelled_rows
from tuner.search.samplers.transfer_prior import TransferPrior, make_prior

_LOCAL_STARTS = 3
# Around an expert's choice, a config far from all that were measured is taken to have this part of the best speed.
_FAR_SPEED, _FAR_DEVIATION = 0.35, 0.3
_REFIT_EVERY = 2
_LEADERS = 3
_CANDIDATES = 1000
# These three shape a cold start. `python -m benchmarks.replay.constants` chooses them, and scores that choice.
_RANDOM_STARTS = 5
_POWER_BONUS = 2.0  # A config's score is expected to be up to this much higher for each further power of two in it.
_SHARPNESS = 3  # Speeds are raised to this power, which sets the few fast configs further apart from the rest.
# A start is the most promising of this many random configs, and a later trial of this many proposals.
_START_CHOICES, _LATER_CHOICES = 8, 4
# A plan's occupancy counts fully for this many trials, and then ever less.
_LED_BY_PLANS = 10

# Under transfer, speed = level + slopes · guesses + a Gaussian process. These are the priors' means and deviations.
_LEVEL, _LEVEL_DEVIATION = 0.1, 0.2
_SLOPE, _SLOPE_DEVIATION = 0.8, 0.4
_RESIDUAL_DEVIATION = 0.35
# Transfer priors choose every config up to this count, and then a falling share, so that a misleading one costs little.
_GUIDED = 16
_PRIOR_STARTS = 3


class GpSampler(PointSampler):
    _fitted_at = 0

    def _proposals(self, history: History) -> Iterable[Point]:
        measured = {point: value for point, value in history.items() if value is not None}
        values = np.array(list(measured.values()))
        pending = self._array(point for point, value in history.items() if value is None)
        if self._priors and (values > 0).all() and self._rng.random() * len(history) < _GUIDED:
            return self._guided(measured, pending)
        if len(history) < (_LOCAL_STARTS if self._local else _RANDOM_STARTS) or np.isfinite(values).sum() < 2:
            is_led = self._local and history
            if is_led:
                return self._legal(self._rng.permutation(self._near(self._array(history)[:1])))
            drawn = self._some(self.grid.listing.points)[:_START_CHOICES]
            return self._by_occupancy(drawn, np.exp(self._expected(drawn)), history, _START_CHOICES)
        kept = modelled_rows(values, self._rng)
        points, scores = self._array(measured)[kept], _scores(values[kept], self._local)
        if len(values) >= max(self._fitted_at + _REFIT_EVERY, 1.1 * self._fitted_at):
            self._surrogate.fit(points, scores)
            self._fitted_at = len(values)
        candidates = np.concatenate([self._near(points[:_LEADERS]), self._some(self.grid.listing.points)])
        every, count = np.concatenate([points, pending, candidates]), len(points)
        if self._local:
            mean, deviation = self._surrogate.predict(points, scores, pending, candidates)
            return self._by_improvement(candidates, mean - scores.max(), deviation)
        expected = self._expected(every) - self._expected(points).mean()
        residuals = scores - expected[:count]  # The trials soon correct the bonus, which is a trend too.
        mean, deviation = self._surrogate.predict(points, residuals, pending, candidates, expected[:, None])
        gain = mean + expected[-len(candidates) :] - scores.max()
        return self._by_occupancy(candidates, _improvement(gain, deviation), history, _LATER_CHOICES)

    def _expected(self, points: PointArray) -> Floats:
        return _POWER_BONUS * self._surrogate.powers_of_two(points)

    def _by_occupancy(self, candidates: PointArray, merits: Floats, history: History, count: int) -> Iterable[Point]:
        """Order candidates by their merits. The first few are weighed by what their plans occupancy, ever less."""
        rows, weight = np.argsort(-merits, kind="stable"), min(1, _LED_BY_PLANS / (1 + len(history)))
        pairs = ((tuple(candidates[row].tolist()), merits[row]) for row in rows)
        fresh = (pair for pair in pairs if pair[0] not in history and self.grid.is_legal(pair[0]))
        while some := dict(itertools.islice(fresh, count if self._occupancy else 1)):
            factors = {point: self._occupancy(self.grid.config(point)) if self._occupancy else 1 for point in some}
            yield from sorted(some, key=lambda point: -some[point] * factors[point] ** weight)

    def _guided(self, measured: Mapping[Point, float], pending: PointArray) -> Iterable[Point]:
        priors, values = self._priors, np.array(list(measured.values()))
        has_time = np.isfinite(values).any()
        if not has_time or len(measured) + len(pending) < _PRIOR_STARTS:
            # Each prior's best, then each one's second best, and so on.
            ranks = np.concatenate([np.arange(len(prior.best_points)) for prior in priors])
            best_points = np.concatenate([prior.best_points for prior in priors])
            yield from self._legal(best_points[np.argsort(ranks, kind="stable")])
        if not has_time:
            return
        kept = modelled_rows(values, self._rng)
        points, speeds = self._array(measured)[kept], values.min() / values[kept]
        speeds[speeds == 0] = min(np.percentile(speeds[speeds > 0], 10), _FAR_SPEED)
        leaders = np.concatenate([points[: _LEADERS - 1], priors[0].best_points[:1]])
        candidates = np.concatenate(
            [self._near(leaders), self._some(self.grid.listing.points), *(prior.best_points for prior in priors)]
        )
        every = np.concatenate([points, pending, candidates])
        guesses = np.stack([prior.speeds(every) for prior in priors], axis=1)
        expected = _LEVEL + _SLOPE * guesses.mean(axis=1)
        trends = np.column_stack(
            [np.full(len(every), _LEVEL_DEVIATION), _SLOPE_DEVIATION * guesses / math.sqrt(len(priors))]
        )
        residuals = (speeds - expected[: len(points)]) / _RESIDUAL_DEVIATION
        mean, deviation = priors[0].surrogate.predict(
            points, residuals, pending, candidates, trends / _RESIDUAL_DEVIATION
        )
        gain = mean + (expected[-len(candidates) :] - 1) / _RESIDUAL_DEVIATION
        yield from self._by_improvement(candidates, gain, deviation)

    def _by_improvement(self, candidates: PointArray, gain: Floats, deviation: Floats) -> Iterable[Point]:
        return self._legal(candidates[np.argsort(-_improvement(gain, deviation))])

    def _legal(self, points: PointArray) -> Iterable[Point]:
        return filter(self.grid.is_legal, (tuple(point.tolist()) for point in points))

    @functools.cached_property
    def _priors(self) -> list[TransferPrior]:
        return list(filter(None, (make_prior(self.grid, timings, self._rng) for timings in self._related)))

    @functools.cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.grid.space.parameters.values(), like=self._priors[0].surrogate if self._priors else None)

    @functools.cached_property
    def _by_axis(self) -> PointArray:
        """Summing over a long axis is many times quicker than over a short one."""
        return np.ascontiguousarray(self.grid.listing.points.T)

    def _array(self, points: Iterable[Point]) -> PointArray:
        rows = list(points)
        return np.array(rows, np.int32).reshape(len(rows), len(self.grid.shape))

    def _near(self, leaders: PointArray) -> PointArray:
        """Return points within two changes of a leader. Where the space is not listed, some are illegal."""
        listed = self.grid.listing.points
        if self.grid.listing.complete:
            changes = np.min(
                [(self._by_axis != leader[:, None]).sum(axis=0, dtype=np.int8) for leader in leaders], axis=0
            )
            near = np.concatenate([listed[changes == 1], self._some(listed[changes == 2])])[:_CANDIDATES]
        else:
            near = leaders[self._rng.integers(len(leaders), size=_CANDIDATES)]
            for rows in (np.arange(_CANDIDATES), np.arange(_CANDIDATES // 4, _CANDIDATES)):
                axes = self._rng.integers(near.shape[1], size=len(rows))
                near[rows, axes] = self._rng.integers(np.array(self.grid.shape)[axes])
        return near

    def _some(self, points: PointArray) -> PointArray:
        return points[self._rng.choice(len(points), min(len(points), _CANDIDATES), replace=False)]


def _improvement(gain: Floats, deviation: Floats) -> Floats:
    z = gain / deviation
    return np.asarray(deviation * (z * scipy.special.ndtr(z) + np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)))


def _scores(values: Floats, local: bool) -> Floats:
    """Return standardised speeds, so that very slow configs do not dominate. A failure counts as a slow config."""
    worked = np.isfinite(values)
    if values.min() <= 0:
        speeds, local = -values, False
    else:
        speeds = (values.min() / values) ** (1 if local else _SHARPNESS)
    slow = np.percentile(speeds[worked], 10)
    speeds[~worked] = min(slow, _FAR_SPEED) if local else slow
    mean, deviation = (_FAR_SPEED, _FAR_DEVIATION) if local else (speeds.mean(), speeds.std() or 1)
    scores: Floats = (speeds - mean) / deviation
    return scores
