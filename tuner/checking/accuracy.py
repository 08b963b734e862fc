"""Comparing an output with its reference, under a tolerance that is given."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.checking.fitted_limit import pieces, root_mean_square, slices
from tuner.core import Array, Tolerance
from tuner.lookup import DEFAULT_MAX_ERROR

# Before a launch, each byte of an integer output is the expected one with these bits flipped.
POISON_BITS = 0xBF
NAN_HINT = " (outputs and guard zones are poisoned with NaN: was the element written, and from its buffers alone?)"


class WorstElement(NamedTuple):
    """An output's worst element, by flat index. `largest_gap` may be another's, where errors count relatively."""

    position: int
    value: Any
    largest_gap: float = 0.0


class Verdict(NamedTuple):
    """An output's error, and the evidence against it, if any. One that is `in_doubt` deserves a closer look."""

    error: float
    complaint: dict[str, Any] | None


class Look(NamedTuple):
    """What further launches of a config made of one output.

    `own` is from the inputs as they are, and `nudged` from slightly changed ones. `precise` takes a build, and gives
    the output of the config's precise twin, or None where it has none.
    """

    own: Array
    nudged: Sequence[Array] = ()
    precise: Callable[[], Array | None] = lambda: None


class Reference:
    """One expected output, and the rule by which a kernel's output is compared with it.

    Where it is `padded`, the fourth lane of each vector is cleared, as the worker clears the output's. A NaN that is
    expected is met by any NaN but the poison.
    """

    def __init__(self, name: str, expected: Array, tolerance: Tolerance, padded: bool = False) -> None:
        if padded:
            expected = without_padding(expected)
        self.name = name
        self.expected = expected
        self.tolerance = tolerance
        self.padded = padded

        # The places of the expected NaNs are judged apart, and hold zero in `_flat`.
        self._flat = expected.reshape(-1)
        has_nan = expected.dtype.kind == "f" and np.isnan(self._flat.max())
        self._nans = np.flatnonzero(np.isnan(self._flat) if has_nan else ())
        if has_nan:
            self._flat = np.where(np.isnan(self._flat), 0, self._flat)

        # An error is reported as a part of this size.
        self._scale = root_mean_square(pieces(self._flat))
        if self._scale:
            self._scale = max(self._scale, tolerance.floor)

    @property
    def is_usual(self) -> bool:
        """Say whether the tolerance's own rule applies, with nothing fitted to the data."""
        return not len(self._nans) and not self.tolerance._least

    @property
    def screening_rtol(self) -> float | None:
        """Return the rtol by which a device may pick the worst element, or None where the host needs them all."""
        return (self.tolerance.rtol or 0.0) if self.is_usual and not self.padded else None

    @property
    def as_stored(self) -> Array:
        """Return the expected values in the shape of their buffer."""
        return self.expected

    def looking_closer(self, look: Look) -> "Reference":
        """Return the reference that settles a doubt about one config."""
        return self

    def judge(self, got: Array | WorstElement) -> Verdict:
        """Judge a whole output, or the element that the device found to be its worst."""
        if isinstance(got, WorstElement):
            return self._judge_element(got)
        flat = got.reshape(-1)
        if len(self._nans):
            found = flat[self._nans]
            is_poison = found.view(f"i{found.itemsize}") == -1  # The poison is the NaN with every bit set.
            is_wrong = ~np.isnan(found) | is_poison
            if is_wrong.any():
                first = is_wrong.argmax()
                return self._complain(self._nans[first], found[first], "", math.inf, want=math.nan)
            flat = flat.copy()
            flat[self._nans] = 0
        return self._judge_whole(flat)

    def _judge_whole(self, got: Array) -> Verdict:
        if self.tolerance.off_by_one:
            return self._judge_steps(got, np.flatnonzero(got != self._flat), self.tolerance.off_by_one)
        return self._judge_element(self._worst(got))

    def _judge_steps(self, got: Array, differing: Array, share: float) -> Verdict:
        """Judge integers that were rounded from floats. A `share` may be off by one, and the error is that share."""
        gaps = np.abs(got[differing].astype(int) - self._flat[differing])
        error = len(differing) / len(got)
        allowed = max(2, int(share * len(got)))
        if gaps.max(initial=0) <= 1 and len(differing) <= allowed:
            return Verdict(error, None)

        at = int(differing[gaps.argmax()])
        note = f"; {len(differing):,} elements are off, and {allowed:,} may be, by 1"
        return self._complain(at, got[at], note, error)

    def _judge_element(self, worst: WorstElement) -> Verdict:
        position, value, largest_gap = worst
        want = self._flat[position].item()
        gap = self._gap(worst)
        is_beyond_measure = math.isnan(gap) or (gap and not self._scale)
        error = math.inf if is_beyond_measure else max(gap, largest_gap) / (self._scale or 1)

        allowed = 0.0 if math.isinf(want) else self._allowance(want, value.dtype)
        if gap <= allowed:
            return Verdict(error, None)
        return self._complain(position, value, f" ± {allowed:.3g}" if allowed else "", error)

    def _gap(self, element: WorstElement) -> float:
        got, want = element.value.item(), self._flat[element.position].item()
        return 0.0 if got == want else float(abs(got - want))

    def _allowance(self, want: float, dtype: np.dtype[Any]) -> float:
        tolerance = self.tolerance
        if dtype.kind != "f":
            return 0.0
        if tolerance.is_elementwise:
            return max(tolerance._least, (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * abs(want))
        return self._scale * (DEFAULT_MAX_ERROR[dtype.name] if tolerance.max_error is None else tolerance.max_error)

    def _complain(self, position: int, value: Any, note: str, error: float, want: Any = None) -> Verdict:
        want = self._flat[position].item() if want is None else want
        index = [int(i) for i in np.unravel_index(position, self.expected.shape)]
        number_format = ".9g" if value.dtype.kind == "f" else ""
        message = f"{self.name}{index} is {value}, expected {want:{number_format}}{note}"
        if math.isnan(value):
            message += NAN_HINT
        elif value.dtype.kind != "f" and value == poison_of(value.dtype.type(want)):
            message += " (outputs are poisoned with this value: was the element written?)"

        complaint = {"message": message, "buffer": self.name, "index": index, "got": str(value), "want": str(want)}
        return Verdict(error, complaint)

    def _worst(self, got: Array) -> WorstElement:
        """Return the element that is nearest to failing, or furthest past it."""
        worst, worst_excess = 0, -math.inf
        largest_gap = 0.0
        for part in slices(len(got)):
            gaps, excess = self._gaps_and_excess(got[part], self._flat[part])
            at = int(excess.argmax())  # argmax takes NaN as the largest
            if math.isnan(excess[at]):
                return WorstElement(part.start + at, got[part.start + at])
            if excess[at] > worst_excess:
                worst, worst_excess = part.start + at, excess[at]
            largest_gap = max(largest_gap, float(np.fmax.reduce(gaps, initial=0)))
        return WorstElement(worst, got[worst], largest_gap)

    def _gaps_and_excess(self, got: Array, want: Array) -> tuple[Array, Array]:
        if got.dtype.kind != "f":
            return np.zeros(0), np.asarray(got != want)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps: Array = np.abs(np.subtract(got, want, dtype=np.float64))
            excess = self._excess(gaps, want)
        if np.isnan(excess).any():
            excess[np.isinf(want) & (got == want)] = -math.inf
        return gaps, excess

    def _excess(self, gaps: Array, want: Array) -> Array:
        """Return a figure for each element that is highest for the one that is nearest to failing."""
        if not self.tolerance.rtol:
            return gaps
        relative = self.tolerance.rtol * np.abs(want, dtype=np.float64)
        return np.asarray(gaps - np.maximum(self.tolerance._least, relative))


class TiedReference(Reference):
    """An 8-bit layer's output on real values, of which many may lie on a tie between two steps.

    `either` has the outputs under a scale that is off by float32's rounding, one way and the other. Both are right.
    """

    def __init__(self, name: str, expected: Array, tolerance: Tolerance, either: Sequence[Array]) -> None:
        super().__init__(name, expected, tolerance)
        self._either = [each.reshape(-1) for each in either]

    @property
    def screening_rtol(self) -> None:
        return None

    def _judge_whole(self, got: Array) -> Verdict:
        is_off = np.all([got != each for each in (self._flat, *self._either)], axis=0)
        return self._judge_steps(got, np.flatnonzero(is_off), self.tolerance.off_by_one)


def poison_of(expected: Any) -> Array:
    """Return what an integer output holds before a launch. It is never within 1 of a byte that is expected."""
    return np.asarray(expected ^ np.full(expected.itemsize, POISON_BITS, np.uint8).view(expected.dtype)[0])


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda each: (each.complaint is not None, each.error), default=Verdict(0.0, None))


def without_padding(vectors: Array) -> Array:
    cleared = vectors.copy()
    cleared[..., 3] = 0
    return cleared
