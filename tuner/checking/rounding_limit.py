"""The default limit for a user's float output: an element may be off by what rounding explains, and no more.

Rounding is in proportion to the numbers that are rounded, so the question is which numbers those were:

  the element itself       always
  a typical element        for one that is small by chance, as a sum of signed terms can be
  the terms that it sums   where those cancel; `with_terms` takes their sizes from launches on nudged inputs
  an input's mean          where that is large, the output is about the variation around it, and errs unevenly
  a constant               as in 1 + tanh(x), where the output shows the even, two-sided noise that this leaves

The proportion covers a chain of built-in functions, and the longest sum that the data and the code allow.
"""

import copy
import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from tuner.checking.code_traits import CodeTraits
from tuner.checking.fitted_limit import pieces, root_mean_square, sample_of, slices, smallest_normal
from tuner.core import Array, Arrays, Plan
from tuner.core.plan import Argument
from tuner.lookup import DEFAULT_MAX_ERROR

# exp(a * x) is off by up to this many units in the last place, since it magnifies the rounding of its argument.
_CHAIN_ULPS = 128
# Halves have too few bits for such chains. They are rounded a few times on their way to the output.
_HALF_ULPS = 4
# Where sums are kept in floats, halves are rounded in one expression at most, or only as they are stored.
_HALF_EXPRESSION_ULPS = 3
_HALF_STORE_ULPS = 1
# The expected values may have been computed before the inputs were rounded to halves.
_HALF_INPUT_ULPS = 2
_HALF_EPS = float(np.finfo(np.float16).eps)
# Errors of so many elements, that vary by less than this part of their mean, show a wrong factor.
_LEAST_ALIKE = 4
_ALIKE_SPREAD = 1 / 8
# A sum of n terms in a row is off by about 0.13 * sqrt(n) units. With the floor, this allows six times that.
_ULPS_BY_ROOT_OF_TERMS = 0.4
# An angle that is made from an index, as in a Fourier transform, reaches 2 pi times that index.
_ANGLE_ULPS_BY_COUNT = 8
# For normal values, the root mean square is this many times the size that a tenth of them stay under.
_TYPICAL_OVER_TENTH = 8
# A value that cancels against a constant is off by up to this many units in the constant's last place.
_CANCELLING_ULPS = 16
# The worst noise may be this many times what the small elements show, of which there are at least so many.
_NOISE_SPREAD = 16
_LEAST_WITNESSES = 32
# A shorter sum cannot drift by more than a chain's rounding.
_LEAST_DRIFTING_TERMS = 1024

# A nudge moves each input by up to this part of its size. That is far above rounding, and far below a function's bends.
NUDGE = 2.0**-8


class RoundingLimit:
    """A limit under which an element may be off by `relative` of its own size, plus `floor`.

    `with_terms` widens it for a config whose verdict is in doubt.
    """

    def __init__(self, expected: Array, dtype: str, inputs: Iterable[Array], code: CodeTraits) -> None:
        self._want = expected.reshape(-1)
        self._code = code
        self._inputs = [values.reshape(-1) for values in inputs]
        self._arithmetic = code.arithmetic or dtype
        self._usual = DEFAULT_MAX_ERROR[dtype]
        self._eps = float(np.finfo(self._arithmetic).eps)
        self._term_rounding: Array | None = None
        self._offset_rounding = 0.0
        self._longest = max(code.largest_count, code.longest_loop)

        sizes = _finite_sizes(self._want[sample_of(self._want.size)])
        self._scale = root_mean_square([sizes])
        self._mean_size = float(sizes.sum()) / len(self._want[sample_of(self._want.size)])
        self.peak = max(float(_finite_sizes(piece).max(initial=0)) for piece in pieces(self._want))

        computed = min(self._usual, self._chain_rounding(dtype, expected.dtype) + self._sum_rounding())
        of_halves = self._half_rounding(dtype, expected.dtype)
        self.relative = min(self._usual, computed + of_halves)

        typical = min(self._scale, _TYPICAL_OVER_TENTH * float(np.quantile(sizes, 0.1))) if len(sizes) else 0.0
        of_angles = _ANGLE_ULPS_BY_COUNT * self._longest * self._eps if code.has_angles else 0.0
        self.floor = min(self._usual, computed + of_angles) * typical + smallest_normal(dtype)
        # Halves among the terms of a sum leave their rounding even in an element that is small by chance.
        self._least = min(self._usual, max(of_halves, _HALF_INPUT_ULPS * _HALF_EPS)) * typical if of_halves else 0.0

    def with_terms(self, nudged_outputs: Sequence[Array], are_exact: bool = False) -> "RoundingLimit":
        """Return the limit for a kernel that gave these outputs on nudged inputs.

        An element that moved by far more than a nudge of its own size is made of larger terms, which cancel. Terms
        that `are_exact` have only the rounding of the inputs and constants that they are made of.
        """
        moves = np.zeros(self._want.size)
        for output in nudged_outputs:
            moves = np.fmax(moves, np.abs(self._errors(output.reshape(-1), slice(None))))
        proportion = min(self.relative, _CANCELLING_ULPS * self._eps) if are_exact else self.relative

        closer = copy.copy(self)
        closer._term_rounding = proportion * np.nan_to_num(moves, posinf=0.0) / NUDGE
        closer._offset_rounding = 0.0 if are_exact else self.relative * self._cancelled_offset()
        return closer

    def allowance(self, where: slice | Array | int) -> Array:
        rounding = self.relative * np.abs(self._want[where], dtype=np.float64)
        if self._term_rounding is not None:
            rounding = np.maximum(rounding, self._term_rounding[where])
        return np.asarray(np.maximum(rounding, self._least) + self.floor)

    def find_unexplained(self, got: Array) -> int | None:
        """Return the element that is furthest past its limit, or None."""
        past = [np.abs(self._errors(got, part)) > self.allowance(part) for part in slices(len(got))]
        suspects = np.flatnonzero(np.concatenate(past))
        if len(suspects):
            suspects = suspects[np.abs(self._errors(got, suspects)) > self._cancelling_noise(got)]
        if len(suspects) and self._offset_rounding and not self._is_off_by_a_factor(got):
            suspects = suspects[np.abs(self._errors(got, suspects)) > self.allowance(suspects) + self._offset_rounding]
        if not len(suspects):
            return None
        return int(suspects[(np.abs(self._errors(got, suspects)) / self.allowance(suspects)).argmax()])

    def _errors(self, got: Array, where: slice | Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(np.subtract(got[where], self._want[where], dtype=np.float64))

    def _is_off_by_a_factor(self, got: Array) -> bool:
        """Say whether all elements are off by the same part of their size. Noise differs from one to the next."""
        with np.errstate(all="ignore"):
            parts = self._errors(got, slice(None)) / self._want
        parts = parts[np.isfinite(parts)]
        return len(parts) >= _LEAST_ALIKE and bool(parts.std() < _ALIKE_SPREAD * abs(parts.mean()))

    def _chain_rounding(self, dtype: str, reference_dtype: np.dtype[np.generic]) -> float:
        """Return the rounding of what is computed. Halves that are only stored are left to `_half_rounding`."""
        if self._arithmetic == "float16":
            return self._usual if self._code.is_approximate else _HALF_ULPS * self._eps
        if self._code.is_approximate:
            return DEFAULT_MAX_ERROR["float32"]
        types = {self._arithmetic, self._code.storage or dtype, dtype, reference_dtype.name} - {"float16"}
        return _CHAIN_ULPS * max(float(np.finfo(name).eps) for name in types)

    def _half_rounding(self, dtype: str, reference_dtype: np.dtype[np.generic]) -> float:
        """Return what halves add where the sums are in a wider type. A reference in halves may be computed in them."""
        has_halves = "float16" in (self._code.storage, dtype, reference_dtype.name) or self._code.has_half_terms
        if self._arithmetic == "float16" or not has_halves:
            return 0.0
        is_once = not self._code.has_half_terms and reference_dtype != np.float16
        return (_HALF_STORE_ULPS if is_once else _HALF_EXPRESSION_ULPS) * _HALF_EPS

    def _sum_rounding(self) -> float:
        """Return the relative error of the longest sum, if its terms are added one by one."""
        input_size = max((len(values) for values in self._inputs), default=0)
        # A reduction deals its input out to the outputs, and the largest of them may have got the most.
        share = min(1.0, self.peak / (self._mean_size * self._want.size)) if self._mean_size else 1.0
        reduced = math.ceil(input_size * share)
        longest = max(reduced, self._longest)
        random_part = _ULPS_BY_ROOT_OF_TERMS * math.sqrt(longest) * self._eps
        return max([random_part, *(self._drift(values, reduced, longest) for values in self._inputs)])

    def _drift(self, values: Array, reduced: int, longest: int) -> float:
        """Return the error of adding terms like an input's one by one, where their roundings lean one way.

        They do where the terms are all alike, and where many are too small for the sum to notice. So it is tried.
        """
        some = _finite_sizes(values[sample_of(len(values))])
        if not len(some):
            return 0.0
        count = int(min(len(values), longest, max(reduced, self.peak / float(some.mean()))))
        if count < _LEAST_DRIFTING_TERMS:
            return 0.0

        with np.errstate(all="ignore"):
            plain = np.abs(values[:count].astype(self._arithmetic))
            kinds = [plain, plain * plain]
            # Where the answer is the sum or the mean of one kind of term, no other kind is to be feared.
            evident = [terms for terms in kinds if self._is_total_of(terms)]
            errors = [_error_in_a_row(terms) for terms in evident or [*kinds, 0.1 * plain, 0.7 * plain]]
        return max((error for error in errors if math.isfinite(error)), default=0.0)

    def _is_total_of(self, terms: Array) -> bool:
        total = float(terms.sum(dtype=np.float64))
        return any(math.isclose(self.peak, each, rel_tol=0.1) for each in (total, total / len(terms)))

    def _cancelling_noise(self, got: Array) -> float:
        """Return the noise that cancelling against a constant has left in an output, or 0 where it shows none.

        Such noise does not shrink with the elements, so the small ones show it. Its mark is that it makes some too
        large and others too small. A fault, such as an offset or a wrong factor, leans one way.
        """
        sizes = np.abs(self._want, dtype=np.float64)
        errors = self._errors(got, slice(None))
        nonzero = _finite_sizes(self._want)
        if not len(nonzero):
            return 0.0

        nth = min(_LEAST_WITNESSES, len(nonzero)) - 1
        is_small = sizes <= max(self._scale / 64, np.partition(nonzero, nth)[nth])
        is_noisy = (np.abs(errors) > _CANCELLING_ULPS * self._eps * sizes) & (np.abs(errors) < sizes)
        witnesses = is_small & is_noisy
        shown = min(_both_ways(errors[witnesses]), _both_ways((errors * np.sign(self._want))[witnesses]))
        if ((got == 0) & (sizes > 0)).any():  # Noise has swallowed some values whole, so one way is seen already.
            shown = np.abs(errors[witnesses]).max(initial=0)

        # What cancels may be an input, or a constant times one, as in x * (1 + tanh(x)). A bare constant leaves more.
        cancelled = max(map(_large_size, self._inputs), default=0.0)
        if shown > self._eps / _NOISE_SPREAD:
            cancelled = max(cancelled, self._code.largest_constant)
        precision = self.relative if self._code.is_approximate else _CANCELLING_ULPS * self._eps
        return float(min(_NOISE_SPREAD * shown, precision * cancelled))

    def _cancelled_offset(self) -> float:
        """Return the main input's mean, or its square, where the output is about the variation around it; or else 0.

        A variance may be taken as the mean of the squares less the square of the mean.
        """
        main = max(self._inputs, key=len, default=np.zeros(1))
        values = main[sample_of(len(main))].astype(np.float64)
        with np.errstate(all="ignore"):
            offset, spread = abs(float(values.mean())), float(values.std())
            is_variation = min(spread * spread, spread, 1) / 10 < self._scale < offset / 2 and offset > 2 * spread > 0
        return max(offset, offset * offset) if is_variation else 0.0


def with_nudged_scalars(plan: Plan, rng: np.random.Generator) -> Plan:
    """Return the plan with those float arguments moved that seem rounded, as 0.1 is and 0.5 is not."""

    def moved(argument: Argument) -> Argument:
        if not isinstance(argument, np.generic | np.ndarray) or argument.dtype != np.float32:
            return argument
        values = np.asarray(argument)
        # A rounded number uses the last eight bits of its mantissa.
        is_rounded = (values.view(np.uint32) % 256 != 0) & (values != np.rint(values))
        return np.asarray(values * (1 + is_rounded * NUDGE * rng.uniform(-1, 1, values.shape)), np.float32)

    launches = [dataclasses.replace(launch, args=list(map(moved, launch.args))) for launch in plan.launches]
    return Plan(plan.buffers, launches)


def nudged_inputs(inputs: Arrays, rng: np.random.Generator) -> Arrays:
    """Return the inputs with their data moved a little.

    Integers beside floats are likely to be indices. Without floats, those of 16 bits are taken for a signal's samples.
    """
    data = [name for name, values in inputs.items() if values.dtype.kind == "f"]
    data = data or [name for name, values in inputs.items() if values.itemsize == 2]
    return {**inputs, **{name: nudged(inputs[name], rng) for name in data}}


def nudged(values: Array, rng: np.random.Generator) -> Array:
    """Return numbers that are each moved a little. They stay in their range, since a kernel may index by them."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return values
    low, high = float(np.min(finite)), float(np.max(finite))
    with np.errstate(all="ignore"):
        reach = np.minimum(NUDGE * np.abs(values, dtype=np.float64), (high - low) / 2)
        steps = reach * rng.uniform(-1, 1, values.shape)
        moved = np.where((values + steps < low) | (values + steps > high), values - steps, values + steps)
    return (moved if values.dtype.kind == "f" else np.rint(moved)).astype(values.dtype)


def _finite_sizes(values: Array) -> Array:
    """Return the sizes of the finite elements that are not zero."""
    sizes: Array = np.abs(values, dtype=np.float64)
    return np.asarray(sizes[(sizes > 0) & (sizes < math.inf)])


def _large_size(values: Array) -> float:
    """Return the size of an array's larger elements, whatever a few outliers have."""
    sizes = _finite_sizes(values[sample_of(len(values))])
    return float(np.quantile(sizes, 0.9)) if len(sizes) else 0.0


def _both_ways(errors: Array) -> float:
    """Return how far errors reach both up and down."""
    return float(min(errors.max(initial=0), -errors.min(initial=0)))


def _error_in_a_row(terms: Array) -> float:
    """Return the largest relative error of a running sum, which is looked at after each part of its terms."""
    starts = np.arange(0, len(terms), len(terms) // 64)
    exact = np.cumsum(np.add.reduceat(terms, starts, dtype=np.float64))
    rounded = np.cumsum(terms)[np.append(starts[1:], len(terms)) - 1]
    return float(np.fmax.reduce(np.abs(rounded - exact) / exact))
