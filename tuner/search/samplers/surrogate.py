"""A Gaussian process over a space's points, with covariance exp(-weighted distance)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import scipy  # Its parts load when they are first used.
from numpy.typing import NDArray

from tuner.core import PointArray

Floats = NDArray[np.float64]

# Each parameter has three distances: the gap between its values on a log scale, whether they differ at all, and
# whether just one is a power of two, which is where hardware has its steps.
_PRIOR_WEIGHTS = (0.25, 0.04, 0.04)
_PRIOR_SIGMA = 1.2
_NOISE = 0.01
_MODELLED = 240


def modelled_rows(times: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return the rows to model, the best first. The cost is cubic, so of many they are the best and random ones."""
    rows, half = np.argsort(times, kind="stable"), _MODELLED // 2
    return rows if len(rows) <= _MODELLED else np.concatenate([rows[:half], rng.choice(rows[half:], half, False)])


class Surrogate:
    """It predicts the scores of a space's points, and owns the weights that it has fitted."""

    def __init__(self, value_lists: Iterable[Sequence[Any]], like: "Surrogate | None" = None) -> None:
        """`like` was fitted to the same space elsewhere. The prior then lies halfway to its weights."""
        self._features = [_features(values) for values in value_lists]
        self._prior: Floats = np.log(np.tile(_PRIOR_WEIGHTS, len(self._features)))
        if like:
            self._prior = (self._prior + like._log_weights) / 2
        self._log_weights: Floats = self._prior

    def fit(self, points: PointArray, scores: Floats) -> None:
        """Choose the weights by marginal likelihood, under a log-normal prior."""
        count = len(points)
        distances = np.concatenate([self._distances(axis, column, column) for axis, column in enumerate(points.T)])
        distances = distances.reshape(len(self._prior), -1)

        def loss(log_weights: Floats) -> tuple[float, Floats]:
            weights = np.exp(log_weights)
            covariance = np.exp(-(weights @ distances)).reshape(count, count)
            factor = scipy.linalg.cho_factor(covariance + _NOISE * np.eye(count), lower=True, check_finite=False)
            lower = np.tril(scipy.linalg.lapack.dpotri(factor[0], lower=True)[0])
            inverse = lower + np.tril(lower, -1).T
            alpha = inverse @ scores
            offset = (log_weights - self._prior) / _PRIOR_SIGMA
            value = 0.5 * scores @ alpha + np.log(np.diag(factor[0])).sum() + 0.5 * offset @ offset
            slope = distances @ ((np.outer(alpha, alpha) - inverse) * covariance).reshape(-1)
            return value, 0.5 * weights * slope + offset / _PRIOR_SIGMA

        bounds = [(-9.0, 3.0)] * len(self._prior)
        options = {"maxiter": 15}
        fitted = scipy.optimize.minimize(loss, self._log_weights, jac=True, bounds=bounds, options=options)
        self._log_weights = fitted.x

    def powers_of_two(self, points: PointArray) -> Floats:
        """Count each point's powers of two, each weighed by how many of its parameter's values are none."""
        counts = np.zeros(len(points))
        for (_, is_power), column in zip(self._features, points.T, strict=True):
            if len(is_power) > 2:
                counts += is_power[column] * (1 - is_power.mean())
        return counts

    def mean_function(self, points: PointArray, scores: Floats) -> Callable[[PointArray], Floats]:
        covariance = self._covariance(points, points) + _NOISE * np.eye(len(points))
        coefficients = scipy.linalg.solve(covariance, scores, assume_a="pos").astype(np.float32)
        return lambda at: (coefficients @ self._covariance(points, at, np.float32)).astype(float)

    def predict(
        self, points: PointArray, scores: Floats, pending: PointArray, at: PointArray, trends: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation at some points. Pending points shrink the deviation near them, which
        spreads a batch out.

        `trends` has a row for each of `points`, `pending` and `at`. Each column adds a standard normal multiple of it.
        """
        known = np.concatenate([points, pending])
        covariance = self._covariance(known, known) + _NOISE * np.eye(len(known))
        across, variance = self._covariance(known, at, np.float32), np.ones(len(at))
        if trends is not None:
            ours, theirs = trends[: len(known)], trends[len(known) :]
            covariance += ours @ ours.T
            across += ours @ theirs.T
            variance += np.einsum("ij,ij->i", theirs, theirs)
        factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
        # The noise keeps the factor well conditioned, so its inverse and float32 are safe, and several times quicker.
        inverse, _ = scipy.linalg.lapack.dtrtri(factor, lower=True)
        projected = inverse.astype(np.float32) @ across
        count = len(points)
        whitened = (inverse[:count, :count] @ scores).astype(np.float32)
        variance -= np.einsum("ij,ij->j", projected, projected)
        return (whitened @ projected[:count]).astype(float), np.sqrt(np.maximum(variance, 1e-6))

    def _covariance(self, rows: PointArray, columns: PointArray, dtype: type = np.float64) -> Floats:
        """Use one matrix product: which value each row has, times that value's distance from each column's."""
        indicators = []
        distances: list[Floats] = []
        for axis, weights in enumerate(np.exp(self._log_weights).reshape(-1, len(_PRIOR_WEIGHTS))):
            values, (others, which) = np.unique(rows[:, axis]), np.unique(columns[:, axis], return_inverse=True)
            indicators.append(np.equal.outer(rows[:, axis], values))
            distances.append(np.tensordot(-weights, self._distances(axis, values, others), 1).astype(dtype)[:, which])
        total: Floats = np.hstack(indicators).astype(dtype) @ np.vstack(distances)
        return np.exp(total, out=total)

    def _distances(self, axis: int, rows: PointArray, columns: PointArray) -> Floats:
        position, is_power = self._features[axis]
        gap = np.abs(np.subtract.outer(position[rows], position[columns]))
        return np.stack([gap, np.not_equal.outer(rows, columns), np.not_equal.outer(is_power[rows], is_power[columns])])


def _features(values: Sequence[Any]) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each value's place from 0 to 1, and whether it is a power of two. Text has no order."""
    if any(isinstance(value, str) for value in values) or len(values) == 1:
        return np.zeros(len(values)), np.zeros(len(values), bool)
    numbers = np.array(values, np.float64)
    logs = np.log2(numbers if numbers.min() > 0 else numbers - numbers.min() + 1)
    return (logs - logs.min()) / (np.ptp(logs) or 1), (numbers > 0) & (np.frexp(numbers)[0] == 0.5)
