"""The default sampler: expected improvement under a Gaussian process.

Each choice takes one of three ways:

    related searches exist, and it is early   ->  `_guided`     their priors, corrected by the trials so far
    too few trials to model                   ->  `_cold_start` near the expert's config, or promising random ones
    otherwise                                 ->  `_modelled`   a model of this search's own trials

A config's *speed* is the best time over its own, from 0 to 1. Its *score* is that speed, standardised.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
import scipy

from tuner.core import Point, PointArray
from tuner.search.samplers.base import History, PointSampler
from tuner.search.samplers.surrogate import Floats, Surrogate, modelled_rows
from tuner.search.samplers.transfer_prior import FAILURE_PERCENTILE, TransferPrior, make_prior

# A cold start. `python -m benchmarks.replay.constants` chooses these three, and scores that choice.
_RANDOM_STARTS = 5  # Trials before the model takes over.
_POWER_BONUS = 2.0  # A config's score is expected to be up to this much higher for each further power of two in it.
_SHARPNESS = 3  # Speeds are raised to this power, which sets the few fast configs further apart from the rest.

# A start from an expert's config.
_EXPERT_STARTS = 3  # Trials before the model takes over.
_FAR_SPEED = 0.35  # The speed expected of a config that is far from all that were measured.
_FAR_DEVIATION = 0.3  # The standard deviation of that speed.

# The model's weights are fitted again once the trials have grown by both this count and this factor.
_REFIT_EVERY = 2
_REFIT_GROWTH = 1.1

# The model scores up to `_CANDIDATES` points near the best `_LEADERS`, and as many random ones.
_LEADERS = 3
_CANDIDATES = 1000

# Occupancy reorders groups of proposals: of this size in a cold start, and of this size later.
_START_CHOICES = 8
_LATER_CHOICES = 4
_LED_BY_OCCUPANCY = 10  # Occupancy counts fully for this many trials, and then ever less.

# Under transfer, speed = level + slopes · the priors' guesses + a Gaussian process. Each has a normal prior.
_LEVEL, _LEVEL_DEVIATION = 0.1, 0.2
_SLOPE, _SLOPE_DEVIATION = 0.8, 0.4
_RESIDUAL_DEVIATION = 0.35
_PRIOR_STARTS = 3  # Trials that are simply the priors' best points.
# The priors choose every config up to this count, and then a falling share, so that a misleading one costs little.
_GUIDED = 16


class GpSampler(PointSampler):
    """A sampler that proposes the points with the greatest expected improvement on the best so far."""

    _trials_at_last_fit = 0

    def _proposals(self, history: History) -> Iterable[Point]:
        measured = {point: value for point, value in history.items() if value is not None}
        values = np.array(list(measured.values()))
        pending = self._array(point for point, value in history.items() if value is None)

        # Priors predict ratios of times, which mean nothing where a value is zero or negative.
        if self._priors and (values > 0).all() and self._rng.random() * len(history) < _GUIDED:
            return self._guided(measured, pending)

        starts = _EXPERT_STARTS if self._starts_from_expert else _RANDOM_STARTS
        if len(history) < starts or np.isfinite(values).sum() < 2:
            return self._cold_start(history)
        return self._modelled(history, self._array(measured), values, pending)

    def _cold_start(self, history: History) -> Iterable[Point]:
        if self._starts_from_expert and history:
            expert = self._array(history)[:1]
            return self._legal(self._rng.permutation(self._near(expert)))

        drawn = self._random_subset(self.grid.listing.points)[:_START_CHOICES]
        return self._by_merit(drawn, np.exp(self._power_bonus(drawn)), history, _START_CHOICES)

    def _modelled(self, history: History, measured: PointArray, values: Floats, pending: PointArray) -> Iterable[Point]:
        kept = modelled_rows(values, self._rng)
        points = measured[kept]
        scores = _scores(values[kept], self._starts_from_expert)
        if len(values) >= max(self._trials_at_last_fit + _REFIT_EVERY, _REFIT_GROWTH * self._trials_at_last_fit):
            self._surrogate.fit(points, scores)
            self._trials_at_last_fit = len(values)

        candidates = np.concatenate([self._near(points[:_LEADERS]), self._random_subset(self.grid.listing.points)])
        if self._starts_from_expert:
            mean, deviation = self._surrogate.predict(points, scores, pending, candidates)
            return self._by_improvement(candidates, mean - scores.max(), deviation)

        # The process models what the bonus leaves unexplained. The bonus is a trend too, so the trials soon correct it.
        all_points = np.concatenate([points, pending, candidates])
        bonus = self._power_bonus(all_points) - self._power_bonus(points).mean()
        residuals = scores - bonus[: len(points)]
        mean, deviation = self._surrogate.predict(points, residuals, pending, candidates, trends=bonus[:, None])

        gain = mean + bonus[-len(candidates) :] - scores.max()
        return self._by_merit(candidates, _expected_improvement(gain, deviation), history, _LATER_CHOICES)

    def _guided(self, measured: Mapping[Point, float], pending: PointArray) -> Iterable[Point]:
        priors = self._priors
        values = np.array(list(measured.values()))
        has_time = np.isfinite(values).any()
        if not has_time or len(measured) + len(pending) < _PRIOR_STARTS:
            yield from self._best_of_priors()
        if not has_time:
            return

        kept = modelled_rows(values, self._rng)
        points = self._array(measured)[kept]
        speeds = values.min() / values[kept]
        speeds[speeds == 0] = min(np.percentile(speeds[speeds > 0], FAILURE_PERCENTILE), _FAR_SPEED)

        leaders = np.concatenate([points[: _LEADERS - 1], priors[0].best_points[:1]])
        near = self._near(leaders)
        anywhere = self._random_subset(self.grid.listing.points)
        candidates = np.concatenate([near, anywhere, *(prior.best_points for prior in priors)])

        # The level and each prior's slope are trends, so the trials decide how far to trust each prior.
        all_points = np.concatenate([points, pending, candidates])
        guesses = np.stack([prior.speeds(all_points) for prior in priors], axis=1)
        expected = _LEVEL + _SLOPE * guesses.mean(axis=1)
        level_trend = np.full(len(all_points), _LEVEL_DEVIATION)
        slope_trends = _SLOPE_DEVIATION * guesses / math.sqrt(len(priors))

        # The surrogate has unit variance, so all is in units of the residual's deviation. The best speed so far is 1.
        trends = np.column_stack([level_trend, slope_trends]) / _RESIDUAL_DEVIATION
        residuals = (speeds - expected[: len(points)]) / _RESIDUAL_DEVIATION
        mean, deviation = priors[0].surrogate.predict(points, residuals, pending, candidates, trends)
        gain = mean + (expected[-len(candidates) :] - 1) / _RESIDUAL_DEVIATION
        yield from self._by_improvement(candidates, gain, deviation)

    def _best_of_priors(self) -> Iterable[Point]:
        """Return each prior's best point, then each one's second best, and so on."""
        ranks = np.concatenate([np.arange(len(prior.best_points)) for prior in self._priors])
        points = np.concatenate([prior.best_points for prior in self._priors])
        return self._legal(points[np.argsort(ranks, kind="stable")])

    def _by_improvement(self, candidates: PointArray, gain: Floats, deviation: Floats) -> Iterable[Point]:
        return self._legal(candidates[np.argsort(-_expected_improvement(gain, deviation))])

    def _by_merit(self, candidates: PointArray, merits: Floats, history: History, group_size: int) -> Iterable[Point]:
        """Yield the new legal candidates by falling merit, and let occupancy reorder each group of them.

        An occupancy needs a plan, which is too costly to make for every candidate.
        """
        ranked = ((tuple(candidates[row].tolist()), merits[row]) for row in np.argsort(-merits, kind="stable"))
        fresh = ((point, merit) for point, merit in ranked if point not in history and self._is_legal(point))
        if not self._occupancy:
            yield from (point for point, _ in fresh)
            return

        weight = min(1, _LED_BY_OCCUPANCY / (1 + len(history)))
        while group := dict(itertools.islice(fresh, group_size)):
            for point in group:
                if point not in self._occupancies:
                    self._occupancies[point] = self._occupancy(self.grid.config(point))
                group[point] *= self._occupancies[point] ** weight
            yield from sorted(group, key=lambda point: -group[point])

    def _near(self, leaders: PointArray) -> PointArray:
        """Return points within two changes of a leader. Where the space is not listed, some are illegal."""
        if self.grid.listing.complete:
            listed = self.grid.listing.points
            from_each = [(self._listed_by_axis != leader[:, None]).sum(axis=0, dtype=np.int8) for leader in leaders]
            changes = np.min(from_each, axis=0)
            return np.concatenate([listed[changes == 1], self._random_subset(listed[changes == 2])])[:_CANDIDATES]

        # Change one random parameter in every copy of a leader, and then a second in three quarters of them.
        near = leaders[self._rng.integers(len(leaders), size=_CANDIDATES)]
        for rows in (np.arange(_CANDIDATES), np.arange(_CANDIDATES // 4, _CANDIDATES)):
            axes = self._rng.integers(near.shape[1], size=len(rows))
            near[rows, axes] = self._rng.integers(np.array(self.grid.shape)[axes])
        return near

    def _random_subset(self, points: PointArray) -> PointArray:
        return points[self._rng.choice(len(points), min(len(points), _CANDIDATES), replace=False)]

    def _power_bonus(self, points: PointArray) -> Floats:
        return _POWER_BONUS * self._surrogate.powers_of_two(points)

    def _legal(self, points: PointArray) -> Iterable[Point]:
        unrefused = (point for point in map(tuple, points.tolist()) if point not in self._refused)
        return filter(self._is_legal, unrefused)

    def _is_legal(self, point: Point) -> bool:
        """Say whether a candidate is legal. In a listed space, only those of the priors come from outside the list."""
        is_listed = self.grid.listing.complete and point not in self._points_of_priors
        return is_listed or self.grid.is_legal(point)

    @functools.cached_property
    def _points_of_priors(self) -> set[Point]:
        return {tuple(point) for prior in self._priors for point in prior.best_points.tolist()}

    def _array(self, points: Iterable[Point]) -> PointArray:
        rows = list(points)
        return np.array(rows, np.int32).reshape(len(rows), len(self.grid.shape))

    @functools.cached_property
    def _occupancies(self) -> dict[Point, float]:
        """The occupancies that are known so far. The best candidates of one choice mostly recur in the next."""
        return {}

    @functools.cached_property
    def _priors(self) -> list[TransferPrior]:
        priors = [make_prior(self.grid, timings, self._rng) for timings in self._related]
        return [prior for prior in priors if prior]

    @functools.cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.grid.space.parameters.values(), like=self._priors[0].surrogate if self._priors else None)

    @functools.cached_property
    def _listed_by_axis(self) -> PointArray:
        """The listed points, transposed, since summing long rows is many times quicker than summing short ones."""
        return np.ascontiguousarray(self.grid.listing.points.T)


def _expected_improvement(gain: Floats, deviation: Floats) -> Floats:
    """Return the mean of max(0, X), where X is normal with the mean `gain`."""
    z = gain / deviation
    density = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
    return np.asarray(deviation * (z * scipy.special.ndtr(z) + density))


def _scores(values: Floats, starts_from_expert: bool) -> Floats:
    """Return standardised speeds, so that very slow configs do not dominate. A failure counts as a slow config."""
    failed = ~np.isfinite(values)
    are_times = values.min() > 0

    if starts_from_expert and are_times:
        # The trials cluster around a good config, so their own mean would flatter the rest of the space.
        speeds: Floats = values.min() / values
        speeds[failed] = min(np.percentile(speeds[~failed], FAILURE_PERCENTILE), _FAR_SPEED)
        return (speeds - _FAR_SPEED) / _FAR_DEVIATION

    speeds = (values.min() / values) ** _SHARPNESS if are_times else -values
    speeds[failed] = np.percentile(speeds[~failed], FAILURE_PERCENTILE)
    scores: Floats = (speeds - speeds.mean()) / (speeds.std() or 1)
    return scores
