"""A Gaussian process over a space's points.

The covariance of two points is exp(-sum of weight × distance). Each parameter adds three distances, each with its own
weight:

1. the gap between the two values, on a log scale from 0 to 1;
2. whether they differ at all;
3. whether just one is a power of two, which is where hardware has its steps.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load when they are first used.
from numpy.typing import NDArray

from tuner.core import PointArray

Floats = NDArray[np.float64]

# The log-normal prior of a parameter's three weights: their medians, and the deviation of their logarithms.
_PRIOR_WEIGHTS = (0.25, 0.04, 0.04)
_PRIOR_SIGMA = 1.2
_LOG_WEIGHT_BOUNDS = (-9.0, 3.0)
_FIT_ITERATIONS = 15

# The variance of a measurement's noise, where the process has variance 1.
_NOISE = 0.01
# The most trials that are modelled, since the cost is cubic in them.
_MAX_MODELLED = 240
# With up to so many values in use, over all parameters, a dense product is quicker than a sparse one.
_MOST_DENSE_VALUES = 256


def modelled_rows(times: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return the rows to model, the best first. Of too many, half are the best and half are random others."""
    rows = np.argsort(times, kind="stable")
    if len(rows) <= _MAX_MODELLED:
        return rows
    half = _MAX_MODELLED // 2
    return np.concatenate([rows[:half], rng.choice(rows[half:], half, replace=False)])


class _Axis(NamedTuple):
    """One parameter's values: each one's place from 0 to 1 on a log scale, and whether it is a power of two."""

    position: Floats
    is_power: NDArray[np.bool_]


class Surrogate:
    """A model that predicts the scores of a space's points from those that were measured.

    Args:
        value_lists: Each parameter's values.
        like: A surrogate that was fitted to the same space elsewhere. The prior then lies halfway to its weights.
    """

    def __init__(self, value_lists: Iterable[Sequence[Any]], like: "Surrogate | None" = None) -> None:
        self._axes = [_axis_of(values) for values in value_lists]

        # All the parameters' values in one list, and where each parameter's begin in it.
        counts = [len(axis.position) for axis in self._axes]
        self._first_value = np.cumsum([0, *counts])[:-1]
        self._axis_of_value = np.repeat(np.arange(len(counts)), counts)
        self._values = _Axis(
            np.concatenate([np.zeros(0), *(axis.position for axis in self._axes)]),
            np.concatenate([np.zeros(0, bool), *(axis.is_power for axis in self._axes)]),
        )

        self._prior: Floats = np.log(np.tile(_PRIOR_WEIGHTS, len(self._axes)))
        if like:
            self._prior = (self._prior + like._log_weights) / 2
        self._log_weights: Floats = self._prior

    def fit(self, points: PointArray, scores: Floats) -> None:
        """Choose the weights by marginal likelihood, under their prior."""
        count = len(points)
        # A row for each weight, and a column for each pair of points.
        values = (points + self._first_value).T
        distances = np.stack(self._distances(values[:, :, None], values[:, None, :]), axis=1)
        distances = distances.reshape(len(self._prior), -1)

        def loss_and_gradient(log_weights: Floats) -> tuple[float, Floats]:
            """Return the negative log posterior, less a constant, and its gradient."""
            weights = np.exp(log_weights)
            covariance = np.exp(-(weights @ distances)).reshape(count, count)
            factor, _ = scipy.linalg.cho_factor(covariance + _NOISE * np.eye(count), lower=True, check_finite=False)
            lower = np.tril(scipy.linalg.lapack.dpotri(factor, lower=True)[0])  # LAPACK gives half of the inverse.
            inverse = lower + np.tril(lower, -1).T

            alpha = inverse @ scores
            offset = (log_weights - self._prior) / _PRIOR_SIGMA
            loss = 0.5 * scores @ alpha + np.log(np.diag(factor)).sum() + 0.5 * offset @ offset
            slope = distances @ ((np.outer(alpha, alpha) - inverse) * covariance).reshape(-1)
            return loss, 0.5 * weights * slope + offset / _PRIOR_SIGMA

        bounds = [_LOG_WEIGHT_BOUNDS] * len(self._prior)
        options = {"maxiter": _FIT_ITERATIONS}
        fitted = scipy.optimize.minimize(loss_and_gradient, self._log_weights, jac=True, bounds=bounds, options=options)
        self._log_weights = fitted.x

    def powers_of_two(self, points: PointArray) -> Floats:
        """Count each point's powers of two, each weighted by the share of its parameter's values that are not one."""
        counts = np.zeros(len(points))
        for axis, column in zip(self._axes, points.T, strict=True):
            if len(axis.is_power) > 2:  # A parameter with two values is a switch, and no size.
                counts += axis.is_power[column] * (1 - axis.is_power.mean())
        return counts

    def mean_function(self, points: PointArray, scores: Floats) -> Callable[[PointArray], Floats]:
        """Return a function from any points to their predicted mean, which is cheap to call often."""
        covariance = self._covariance(points, points) + _NOISE * np.eye(len(points))
        coefficients = scipy.linalg.solve(covariance, scores, assume_a="pos").astype(np.float32)
        return lambda at: (coefficients @ self._covariance(points, at, np.float32)).astype(float)

    def predict(
        self, points: PointArray, scores: Floats, pending: PointArray, at: PointArray, trends: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of the score at each point of `at`.

        Args:
            points: The points that were measured.
            scores: Their scores.
            pending: Points that are being measured. They shrink the deviation near them, which spreads a batch out.
            at: The points to predict.
            trends: A row for each of `points`, `pending` and `at`. The model gains a multiple of each column, with a
                standard normal prior on the factor.
        """
        known = np.concatenate([points, pending])
        covariance = self._covariance(known, known) + _NOISE * np.eye(len(known))
        cross_covariance = self._covariance(known, at, np.float32)
        variance = np.ones(len(at))
        if trends is not None:
            of_known, of_at = trends[: len(known)], trends[len(known) :]
            covariance += of_known @ of_known.T
            cross_covariance += of_known @ of_at.T
            variance += np.einsum("ij,ij->i", of_at, of_at)

        # The noise keeps the factor well conditioned, so its inverse and float32 are safe, and several times quicker.
        factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
        inverse, _ = scipy.linalg.lapack.dtrtri(factor, lower=True)
        projected = inverse.astype(np.float32) @ cross_covariance

        # The factor is triangular, so its first rows belong to the measured points alone. Only they decide the mean.
        count = len(points)
        whitened = (inverse[:count, :count] @ scores).astype(np.float32)
        mean = (whitened @ projected[:count]).astype(float)
        variance -= np.einsum("ij,ij->j", projected, projected)
        return mean, np.sqrt(np.maximum(variance, 1e-6))

    def _covariance(self, rows: PointArray, columns: PointArray, dtype: type = np.float64) -> Floats:
        """Return the covariance of each row's point with each column's.

        The sum over parameters is one matrix product, whose inner axis runs over every parameter's values:

            exponent[row, column] = sum of  -distance[row, value] × has_value[column, value]
        """
        column_values = columns + self._first_value
        is_used = np.zeros(len(self._axis_of_value), bool)
        is_used[column_values] = True
        used = np.flatnonzero(is_used)

        axes = self._axis_of_value[used]
        weights = np.exp(self._log_weights).reshape(-1, len(_PRIOR_WEIGHTS))[axes].T
        distances = self._distances((rows + self._first_value)[:, axes], used)
        weighted = -np.einsum("kv,krv->rv", weights, np.stack(distances)).astype(dtype)

        has_value = _indicator((np.cumsum(is_used) - 1)[column_values], len(used), dtype)
        exponent: Floats = weighted @ has_value.T
        return np.exp(exponent, out=exponent)

    def _distances(self, ones: NDArray[Any], others: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the three distances between values, which are places in the list of all, in arrays that broadcast."""
        position, is_power = self._values
        gap = np.abs(position[ones] - position[others])
        return [gap, ones != others, is_power[ones] != is_power[others]]


def _indicator(places: NDArray[Any], width: int, dtype: type) -> Any:
    """Return a matrix of zeros, in which each row has ones at that row's `places`."""
    count, per_row = places.shape
    if width > _MOST_DENSE_VALUES:
        row_starts = per_row * np.arange(count + 1)
        return scipy.sparse.csr_array((np.ones(places.size, dtype), places.reshape(-1), row_starts), (count, width))

    matrix: Floats = np.zeros((count, width), dtype)
    matrix.reshape(-1)[places + width * np.arange(count)[:, None]] = 1
    return matrix


def _axis_of(values: Sequence[Any]) -> _Axis:
    has_no_order = len(values) == 1 or any(isinstance(value, str) for value in values)
    if has_no_order:
        return _Axis(np.zeros(len(values)), np.zeros(len(values), bool))

    numbers = np.array(values, np.float64)
    logs = np.log2(numbers if numbers.min() > 0 else numbers - numbers.min() + 1)
    position = (logs - logs.min()) / (np.ptp(logs) or 1)
    mantissas, _ = np.frexp(numbers)
    return _Axis(position, (numbers > 0) & (mantissas == 0.5))
