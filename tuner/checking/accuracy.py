"""Comparing an output with its reference."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Tolerance
from tuner.lookup import DEFAULT_MAX_ERROR

# Large tensors are compared in pieces that stay in the cache.
_CHUNK = 1 << 16


class WorstElement(NamedTuple):
    """This is an output's worst element, by flat index."""

    position: int
    value: Any


class Verdict(NamedTuple):
    error: float
    complaint: dict[str, Any] | None


class Reference:
    """This is one expected output. Where it is `padded`, the fourth lane of each vector is cleared, as the worker
    clears the output's.
    """

    def __init__(self, name: str, expected: Array, tolerance: Tolerance, padded: bool = False) -> None:
        if padded:
            expected = without_padding(expected)
        self.name, self.expected, self.tolerance, self.padded = name, expected, tolerance, padded
        self._flat = expected.reshape(-1)
        self._scale = _root_mean_square(self._flat)
        if self._scale:
            self._scale = max(self._scale, tolerance.floor)

    def allowance(self, dtype: str) -> float:
        """Return the largest difference that passes, where there is no rtol or atol."""
        return self._scale * (
            DEFAULT_MAX_ERROR[dtype] if self.tolerance.max_error is None else self.tolerance.max_error
        )

    def judge(self, got: Array | WorstElement) -> Verdict:
        """Judge a whole output, or the element that the device found to be its worst."""
        tolerance = self.tolerance
        position, value = got if isinstance(got, WorstElement) else self._worst(got.reshape(-1))
        want = self._flat[position].item()
        gap = 0.0 if value.item() == want else abs(value.item() - want)
        error = math.inf if math.isnan(gap) or (gap and not self._scale) else gap / (self._scale or 1)
        if value.dtype.kind != "f" or math.isinf(want):
            allowed = 0.0
        elif tolerance.rtol is not None or tolerance.atol is not None:
            allowed = (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * abs(want)
        else:
            allowed = self.allowance(value.dtype.name)
        if gap <= allowed:
            return Verdict(error, None)
        index = [int(i) for i in np.unravel_index(position, self.expected.shape)]
        message = f"{self.name}{index} is {value}, expected {want:.9g}" + (f" ± {allowed:.3g}" if allowed else "")
        if value.dtype.kind != "f":
            message = f"{self.name}{index} is {value}, expected {want}"
        if math.isnan(gap) or (value.dtype.kind != "f" and value == ~value.dtype.type(want)):
            message += " (outputs are poisoned with this value: was the element written?)"
        complaint = {"message": message, "buffer": self.name, "index": index, "got": str(value), "want": str(want)}
        return Verdict(error, complaint)

    def _worst(self, got: Array) -> WorstElement:
        worst, worst_excess = 0, -math.inf
        for part in _chunks(len(got)):
            excess = self._excess(got[part], self._flat[part])
            at = int(excess.argmax())  # argmax takes NaN as the largest
            if math.isnan(excess[at]):
                return WorstElement(part.start + at, got[part.start + at])
            if excess[at] > worst_excess:
                worst, worst_excess = part.start + at, excess[at]
        return WorstElement(worst, got[worst])

    def _excess(self, got: Array, want: Array) -> Array:
        if got.dtype.kind != "f":
            return np.asarray(got != want)
        with np.errstate(invalid="ignore", over="ignore"):
            excess: Array = np.abs(np.subtract(got, want, dtype=np.float64))
            if self.tolerance.rtol:
                excess -= self.tolerance.rtol * np.abs(want, dtype=np.float64)
        if np.isnan(excess).any():
            excess[np.isinf(want) & (got == want)] = -math.inf
        return excess


def without_padding(vectors: Array) -> Array:
    cleared = vectors.copy()
    cleared[..., 3] = 0
    return cleared


def _chunks(length: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, length, _CHUNK))


def _root_mean_square(values: Array) -> float:
    """Return the root mean square of the finite, non-zero elements. Each piece is scaled first, so that squares neither
    overflow nor vanish.
    """
    norm, count = 0.0, 0
    for part in _chunks(len(values)):
        piece = np.abs(values[part], dtype=np.float64)
        if not np.isfinite(peak := piece.max()):
            piece = np.nan_to_num(piece, posinf=0.0)
            peak = piece.max()
        if peak:
            count += int(np.count_nonzero(piece != 0))
            piece /= peak
            norm = math.hypot(norm, peak * math.sqrt(np.einsum("i,i", piece, piece)))
    return norm / math.sqrt(count) if count else 0.0
