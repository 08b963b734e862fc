"""Comparing an output with its reference."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tuner.checking.default_limit import DefaultLimit, pieces, root_mean_square, slices
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.plan import has_padding_lane
from tuner.lookup import DEFAULT_MAX_ERROR

POISON_BITS = 0xBF


class WorstElement(NamedTuple):
    """This is an output's worst element, by flat index."""

    position: int
    value: Any


class Verdict(NamedTuple):
    error: float
    complaint: dict[str, Any] | None


class Reference:
    """This is one expected output. Where it is `padded`, the fourth lane of each vector is cleared, as the worker
    clears the output's. A NaN that is expected is met by any NaN but the poison.
    """

    def __init__(self, name: str, expected: Array, tolerance: Tolerance, padded: bool = False) -> None:
        if padded:
            expected = without_padding(expected)
        self.name, self.expected, self.tolerance, self.padded = name, expected, tolerance, padded
        self._flat = expected.reshape(-1)
        has_nan = expected.dtype.kind == "f" and np.isnan(self._flat.max())
        self._nans = np.flatnonzero(np.isnan(self._flat) if has_nan else ())
        if has_nan:
            self._flat = np.where(np.isnan(self._flat), 0, self._flat)
        self._scale = root_mean_square(pieces(self._flat))
        if self._scale:
            self._scale = max(self._scale, tolerance.floor)
        self.limit: DefaultLimit | None = None

    @classmethod
    def of_users(cls, buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays) -> "Reference":
        """Make the reference of a user's output, whose data may be of any scale and spread."""
        if expected.dtype.names:
            return StructReference(buffer.name, expected, tolerance)
        self = cls(buffer.name, expected, tolerance, has_padding_lane(buffer))
        if tolerance == Tolerance() and np.dtype(buffer.dtype).kind == "f":
            alike = {name: values for name, values in inputs.items() if values.size == buffer.size}
            alike = {n: without_padding(v.reshape(buffer.shape)) if self.padded else v for n, v in alike.items()}
            initial = alike.pop(buffer.name, None)
            self.limit = DefaultLimit(self._flat, buffer.dtype, alike.values(), initial)
        return self

    @property
    def is_usual(self) -> bool:
        """Say whether the worst element alone decides, by the tolerance's own rule."""
        return (self.limit is None or self.limit.is_usual) and not len(self._nans) and not self.tolerance._least

    @property
    def as_stored(self) -> Array:
        """Return the expected values in the shape of their buffer."""
        return self.expected

    def judge(self, got: Array | WorstElement) -> Verdict:
        """Judge a whole output, or the element that the device found to be its worst."""
        if self.tolerance._near and not isinstance(got, WorstElement):
            return self._judge_rounding(got.reshape(-1))
        if isinstance(got, WorstElement) or not len(self._nans):
            return self._judge_numbers(got)
        flat = got.reshape(-1).copy()
        found = flat[self._nans]
        if (is_wrong := ~np.isnan(found) | (found.view(f"i{found.itemsize}") == -1)).any():
            return self._complain(self._nans[is_wrong.argmax()], found[is_wrong.argmax()], math.nan, "", math.inf)
        flat[self._nans] = 0
        return self._judge_numbers(flat)

    def _judge_rounding(self, got: Array) -> Verdict:
        """Judge an 8-bit layer. Its error is the share of the elements that are off."""
        places = np.flatnonzero(got != self._flat)
        gaps, error = np.abs(got[places].astype(int) - self._flat[places]), len(places) / len(got)
        allowed = max(2, int(self.tolerance._near * len(got)))
        if gaps.max(initial=0) <= 1 and len(places) <= allowed:
            return Verdict(error, None)
        at = int(places[gaps.argmax()])
        note = f"; {len(places):,} elements are off, and {allowed:,} may be, by 1"
        return self._complain(at, got[at], self._flat[at].item(), note, error)

    def _judge_numbers(self, got: Array | WorstElement) -> Verdict:
        tolerance = self.tolerance
        position, value = got if isinstance(got, WorstElement) else self._worst(got.reshape(-1))
        want = self._flat[position].item()
        gap = 0.0 if value.item() == want else abs(value.item() - want)
        error = math.inf if math.isnan(gap) or (gap and not self._scale) else gap / (self._scale or 1)
        if value.dtype.kind != "f" or math.isinf(want):
            allowed = 0.0
        elif tolerance.rtol is not None or tolerance.atol is not None:
            allowed = max(tolerance._least, (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * abs(want))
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
        return self._complain(position, value, want, f" ± {allowed:.3g}" if allowed else note, error)

    def _complain(self, position: int, value: Any, want: Any, note: str, error: float) -> Verdict:
        index = [int(i) for i in np.unravel_index(position, self.expected.shape)]
        message = f"{self.name}{index} is {value}, expected {want:.9g}{note}"
        if value.dtype.kind != "f":
            message = f"{self.name}{index} is {value}, expected {want}{note}"
        if math.isnan(value) or (value.dtype.kind != "f" and value == poison_of(value.dtype.type(want))):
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
                excess -= np.maximum(self.tolerance._least, self.tolerance.rtol * np.abs(want, dtype=np.float64))
            elif self.limit and not self.limit.is_usual:
                excess /= self.limit.allowance(want) + 1e-300
        if np.isnan(excess).any():
            excess[np.isinf(want) & (got == want)] = -math.inf
        return excess


class StructReference(Reference):
    """This is an expected array of structs, whose buffer holds their bytes. Each member is judged by itself."""

    def __init__(self, name: str, expected: Array, tolerance: Tolerance) -> None:
        self.name, self.expected, self.tolerance, self.padded, self.limit = name, expected, tolerance, False, None
        self._members = [
            Reference.of_users(
                Buffer(f"{name}.{path}", "output", values.shape, values.dtype.name), values, tolerance, {}
            )
            for path, values in _members(expected)
        ]

    @property
    def is_usual(self) -> bool:
        return False

    @property
    def as_stored(self) -> Array:
        return self.expected.reshape(-1).view(np.uint8).reshape(*self.expected.shape, -1)

    def judge(self, got: Array | WorstElement) -> Verdict:
        structs = np.reshape(got, -1).view(self.expected.dtype).reshape(self.expected.shape)
        pairs = zip(self._members, _members(structs), strict=True)
        return worst_verdict(member.judge(values) for member, (_, values) in pairs)


def _members(structs: Array) -> Iterator[tuple[str, Array]]:
    """Yield each plain member with its dotted name. pyopencl calls the fourth lane of a float3 "padding0"."""
    for name in structs.dtype.names or ():
        if structs[name].dtype.names:
            yield from ((f"{name}.{path}", values) for path, values in _members(structs[name]))
        elif name != "padding0":
            values = np.ascontiguousarray(structs[name])
            yield name, values.view(np.uint8) if values.dtype.kind in "bSV" else values


def poison_of(expected: Any) -> Array:
    """Return what an integer output holds before a launch. It is never within 1 of a byte that is expected."""
    return np.asarray(expected ^ np.full(expected.itemsize, POISON_BITS, np.uint8).view(expected.dtype)[0])


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda each: (each.complaint is not None, each.error), default=Verdict(0.0, None))


def without_padding(vectors: Array) -> Array:
    cleared = vectors.copy()
    cleared[..., 3] = 0
    return cleared
