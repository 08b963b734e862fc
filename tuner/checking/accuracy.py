"""Comparing an output with its reference."""

import math
from typing import Any, NamedTuple

import numpy as np

from tuner.checking.default_limit import DefaultLimit, pieces, root_mean_square, slices
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.plan import has_padding_lane
from tuner.lookup import DEFAULT_MAX_ERROR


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
        self._scale = root_mean_square(pieces(self._flat))
        if self._scale:
            self._scale = max(self._scale, tolerance.floor)
        self.limit: DefaultLimit | None = None

    @classmethod
    def of_users(cls, buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays) -> "Reference":
        """Make the reference of a user's output, whose data may be of any scale and spread."""
        self = cls(buffer.name, expected, tolerance, has_padding_lane(buffer))
        if tolerance == Tolerance() and np.dtype(buffer.dtype).kind == "f":
            alike = {name: values for name, values in inputs.items() if values.size == buffer.size}
            alike = {n: without_padding(v.reshape(buffer.shape)) if self.padded else v for n, v in alike.items()}
            initial = alike.pop(buffer.name, None)
            self.limit = DefaultLimit(self.expected, buffer.dtype, alike.values(), initial)
        return self

    @property
    def is_usual(self) -> bool:
        """Say whether the worst element alone decides, by the tolerance's own rule."""
        return self.limit is None or self.limit.is_usual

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
        elif self.limit:
            allowed = float(self.limit.allowance(want))
        else:
            usual = DEFAULT_MAX_ERROR[value.dtype.name]
            allowed = self._scale * (usual if tolerance.max_error is None else tolerance.max_error)
        note = ""
        if gap <= allowed:
            untouched = (
                self.limit.find_untouched(np.reshape(got, -1)) if self.limit and isinstance(got, np.ndarray) else None
            )
            if untouched is None:
                return Verdict(error, None)
            position, value, allowed = untouched, np.reshape(got, -1)[untouched], 0.0
            want = self._flat[position].item()
            note = " (it was left out, and like elements were not; give atol if so little does not matter)"
        index = [int(i) for i in np.unravel_index(position, self.expected.shape)]
        message = f"{self.name}{index} is {value}, expected {want:.9g}" + (f" ± {allowed:.3g}" if allowed else note)
        if value.dtype.kind != "f":
            message = f"{self.name}{index} is {value}, expected {want}"
        if math.isnan(gap) or (value.dtype.kind != "f" and value == ~value.dtype.type(want)):
            message += " (outputs are poisoned with this value: was the element written?)"
        complaint = {"message": message, "buffer": self.name, "index": index, "got": str(value), "want": str(want)}
        return Verdict(error, complaint)

    def _worst(self, got: Array) -> WorstElement:
        worst, worst_excess = 0, -math.inf
        for part in slices(len(got)):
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
            elif self.limit and not self.limit.is_usual:
                excess /= self.limit.allowance(want) + 1e-300
        if np.isnan(excess).any():
            excess[np.isinf(want) & (got == want)] = -math.inf
        return excess


def without_padding(vectors: Array) -> Array:
    cleared = vectors.copy()
    cleared[..., 3] = 0
    return cleared
