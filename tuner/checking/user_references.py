"""The references of users' outputs, whose data may be of any type, scale and spread."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.checking.accuracy import Look, Reference, Verdict, WorstElement, without_padding, worst_verdict
from tuner.checking.code_traits import CodeTraits
from tuner.checking.fitted_limit import FittedLimit, root_mean_square
from tuner.checking.rounding_limit import RoundingLimit
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.plan import has_padding_lane
from tuner.lookup import DEFAULT_MAX_ERROR

# A mean of two pixels lies on a tie half of the time, and a right kernel may round half of those the other way.
_TIED_PIXELS = 1 / 3
# OpenCL lets a device store a pixel as any step that is within this many steps of its value.
_PIXEL_ROUNDING_STEPS = 0.6
_WAY_OUT = "give rtol and atol to permit more"


def user_reference(
    buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays, code: CodeTraits
) -> Reference:
    """Return the reference that suits an output's type. A tolerance that the user gave is the last word."""
    if expected.dtype.names:
        return StructReference(buffer.name, expected, tolerance, inputs, code)
    if buffer.normalized:
        return PixelReference(buffer.name, expected, tolerance)
    if not tolerance.is_given and np.dtype(buffer.dtype).kind == "f":
        return RoundedReference(buffer, expected, inputs, code, tolerance._typical)
    return Reference(buffer.name, expected, tolerance, has_padding_lane(buffer))


def approximate_tolerance(expected: Array) -> Tolerance:
    """Return the tolerance for expected values that come from a kernel with approximate functions."""
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)]) if expected.dtype == np.float32 else ()
    limit = DEFAULT_MAX_ERROR["float32"]
    return Tolerance(rtol=limit, atol=limit * float(np.median(sizes))) if len(sizes) else Tolerance()


class FittedReference(Reference):
    """Floats under the usual limit, or under `max_error`, fitted to their data."""

    def __init__(
        self, buffer: Buffer, expected: Array, inputs: Arrays, max_error: float | None = None, typical: float = 0.0
    ) -> None:
        super().__init__(buffer.name, expected, Tolerance(_typical=typical), has_padding_lane(buffer))
        self._scale = max(self._scale, typical)
        alike = {name: values for name, values in inputs.items() if values.size == buffer.size}
        if self.padded:
            alike = {name: without_padding(values.reshape(buffer.shape)) for name, values in alike.items()}
        initial = alike.pop(buffer.name, None)
        self._fitted = FittedLimit(self._flat, buffer.dtype, alike.values(), initial, max_error, typical)

    @property
    def is_usual(self) -> bool:
        return super().is_usual and self._fitted.is_usual

    def _judge_whole(self, got: Array) -> Verdict:
        verdict = super()._judge_whole(got)
        if verdict.complaint or (untouched := self._fitted.find_untouched(got)) is None:
            return verdict
        note = " (it was left out, and like elements were not; give atol if so little does not matter)"
        return self._complain(untouched, got[untouched], note, verdict.error)

    def _allowance(self, want: float, dtype: np.dtype[Any]) -> float:
        return float(self._fitted.allowance(want))

    def _excess(self, gaps: Array, want: Array) -> Array:
        return np.asarray(gaps / (self._fitted.allowance(want) + 1e-300))


class RoundedReference(FittedReference):
    """Floats that, within the fitted limit, may be off only by what rounding explains.

    At first that is the rounding of the plainest code. A complaint about a small error is then `in_doubt`, until
    `looking_closer` has settled how much of it this config's own rounding makes.
    """

    def __init__(self, buffer: Buffer, expected: Array, inputs: Arrays, code: CodeTraits, typical: float = 0.0) -> None:
        super().__init__(buffer, expected, inputs, typical=typical)
        self._dtype = buffer.dtype
        self._inputs = inputs
        self._code = code
        self._is_settled = False
        # A config's output whose error is known to be rounding.
        self._explained: Array | None = None
        self._plain_fitted = self._fitted
        self._limits: dict[CodeTraits, RoundingLimit] = {}
        self._set_limit(self._limit_of(code.without_excuses()))

        # A device screens by one straight line, which must lie under both limits.
        self._screening_atol = min(self._rounding.floor, self._fitted.absolute / 2)
        room = self._fitted.absolute - self._screening_atol
        self._screening_rtol = min(self._rounding.relative, room / (self._rounding.peak or 1))

    @property
    def screening_rtol(self) -> float | None:
        return None if super().screening_rtol is None or self._is_settled else self._screening_rtol

    def looking_closer(self, look: Look) -> Reference:
        """Let the config's precise twin decide. Without one, grant all the rounding that its code may have."""
        own = self._comparable(look.own)
        lenient = self._settled(self._limit_of(self._code).with_terms(look.nudged))
        strict = self._settled(self._limit_without_kernels_rounding(look))
        if strict._judge_whole(own).complaint is None:
            return lenient
        twin_output = look.precise()
        if twin_output is None:
            return lenient

        precise = self._comparable(twin_output)
        if not self._is_small_gap(own, precise, self._flat):  # The twin does something else than the config does.
            return lenient
        if strict._judge_whole(precise).complaint:
            return strict
        if self._is_small_gap(own, self._flat, self._flat) and not self._loses_the_update(own):
            lenient._explained = own
        return lenient

    def judge(self, got: Array | WorstElement) -> Verdict:
        error, complaint = super().judge(got)
        if isinstance(got, WorstElement) and not complaint:
            line = self._screening_atol + self._screening_rtol * abs(self._flat[got.position].item())
            if self._gap(got) > line:
                complaint = self._complain_of_rounding(got.position, got.value, error).complaint
        if not complaint or complaint["got"] == "nan":
            return Verdict(error, complaint)

        values = np.asarray(got.value) if isinstance(got, WorstElement) else self._comparable(got)
        want = self._flat[got.position] if isinstance(got, WorstElement) else self._flat
        is_small = self._is_small_gap(values, want, want)
        if "; give" not in complaint["message"] and error < 1:
            complaint = {**complaint, "message": f"{complaint['message']}; {_WAY_OUT}"}
        return Verdict(error, {**complaint, "in_doubt": True} if is_small and not self._is_settled else complaint)

    def _judge_whole(self, got: Array) -> Verdict:
        if self._explained is None:
            return self._judge_by_limits(got)
        allowed = np.minimum(self._rounding.allowance(slice(None)), self._fitted.allowance(self._flat))
        with np.errstate(invalid="ignore", over="ignore"):
            is_explained = np.abs(got - self._explained) <= allowed
            rest = np.where(is_explained, self._flat.astype(got.dtype), got)
        return Verdict(self._judge_element(self._worst(got)).error, self._judge_by_limits(rest).complaint)

    def _judge_by_limits(self, got: Array) -> Verdict:
        verdict = super()._judge_whole(got)
        if verdict.complaint or (position := self._rounding.find_unexplained(got)) is None:
            return verdict
        return self._complain_of_rounding(position, got[position], verdict.error)

    def _complain_of_rounding(self, position: int, value: Any, error: float) -> Verdict:
        allowed = float(self._rounding.allowance(position))
        return self._complain(position, value, f" ± {allowed:.3g}, which is what rounding explains; {_WAY_OUT}", error)

    def _limit_of(self, code: CodeTraits) -> RoundingLimit:
        if code not in self._limits:
            self._limits[code] = RoundingLimit(self._flat, self._dtype, self._inputs.values(), code)
        return self._limits[code]

    def _limit_without_kernels_rounding(self, look: Look) -> RoundingLimit:
        """Return the limit for a twin. Expected values that were computed in floats have a rounding of their own."""
        with np.errstate(over="ignore"):
            is_rounded = np.array_equal(self._flat, self._flat.astype(np.float32))
        if is_rounded:
            return self._limit_of(self._code._replace(is_approximate=False)).with_terms(look.nudged)
        return self._limit_of(self._code.without_excuses()).with_terms(look.nudged, are_exact=True)

    def _set_limit(self, rounding: RoundingLimit) -> None:
        self._rounding, self._fitted = rounding, copy.copy(self._plain_fitted)
        if self._dtype != "float16" and not self._fitted.is_tightened:
            # In a wide range, the rounding of the largest elements can be past a limit that follows the mean.
            self._fitted.relative = max(self._fitted.relative, rounding.relative)

    def _settled(self, rounding: RoundingLimit) -> "RoundedReference":
        settled = copy.copy(self)
        settled._is_settled = True
        settled._set_limit(rounding)
        return settled

    def _comparable(self, output: Array) -> Array:
        """Return an output as it is compared: flat, in the buffer's type, and with zero where a NaN is expected."""
        with np.errstate(over="ignore"):
            flat = output.reshape(-1).astype(self._dtype)
        flat[self._nans] = 0
        return flat

    def _is_small_gap(self, one: Array, other: Array, want: Array) -> bool:
        """Say whether values are within the usual limit of each other. Rounding excuses no more than that."""
        most = DEFAULT_MAX_ERROR[self._dtype] * np.maximum(np.abs(want, dtype=np.float64), self._scale)
        with np.errstate(invalid="ignore", over="ignore"):
            return bool(np.all((np.abs(np.subtract(one, other, dtype=np.float64)) <= most) | (one == other)))

    def _loses_the_update(self, got: Array) -> bool:
        """Say whether rounding has taken over a quarter of the change that an in-out should get."""
        if (initial := self._inputs.get(self.name)) is None:
            return False
        with np.errstate(invalid="ignore", over="ignore"):
            errors, changes = (each.reshape(-1) - self._flat for each in (got, initial))
        return 4 * root_mean_square([errors]) > root_mean_square([changes])


class PixelReference(Reference):
    """The integers of a normalized image, which the kernel wrote as floats and the device has rounded.

    Some may be off by one step. That is `in_doubt` until `looking_closer` has seen which of the floats lie near a tie.

    `atol` counts steps of those integers. Under half a step that would mean nothing, so it is then in the kernel's
    units, where the brightest value is 1.
    """

    _may_be_off: Array | None = None

    @property
    def is_usual(self) -> bool:
        return False

    def looking_closer(self, look: Look) -> Reference:
        closer = copy.copy(self)
        floats = look.precise()
        if floats is None or floats.dtype.kind != "f":
            closer._may_be_off = np.ones(self._flat.size, bool)
        else:
            steps = np.iinfo(self._flat.dtype)
            unrounded = np.clip(floats.reshape(-1).astype(np.float64) * steps.max, steps.min, steps.max)
            closer._may_be_off = np.abs(unrounded - self._flat) <= _PIXEL_ROUNDING_STEPS
            closer._may_be_off |= np.abs(unrounded - look.own.reshape(-1)) > _PIXEL_ROUNDING_STEPS
        return closer

    def _judge_whole(self, got: Array) -> Verdict:
        if not self.tolerance.is_elementwise:
            return self._judge_ties(got)
        want = self._flat.astype(np.float64)
        gaps = np.abs(got - want)
        position = int((gaps - (self.tolerance.rtol or 0.0) * np.abs(want)).argmax())
        return self._judge_element(WorstElement(position, got[position], float(gaps.max())))

    def _judge_ties(self, got: Array) -> Verdict:
        differing = np.flatnonzero(got != self._flat)
        verdict = self._judge_steps(got, differing, _TIED_PIXELS)
        untied = differing if self._may_be_off is None else differing[~self._may_be_off[differing]]
        if verdict.complaint or not len(untied):
            return verdict
        note = ", and the kernel's value lies on no tie between the two; give atol=1 to permit a step"
        complaint = self._complain(untied[0], got[untied[0]], note, verdict.error).complaint or {}
        return Verdict(verdict.error, {**complaint, "in_doubt": True} if self._may_be_off is None else complaint)

    def _allowance(self, want: float, dtype: np.dtype[Any]) -> float:
        atol = self.tolerance.atol or 0.0
        steps = atol if atol >= 0.5 else round(atol * np.iinfo(dtype).max, 6)
        return steps + (self.tolerance.rtol or 0.0) * abs(want)


class StructReference(Reference):
    """An array of structs, whose buffer holds their bytes. Each member is judged by itself."""

    def __init__(self, name: str, expected: Array, tolerance: Tolerance, inputs: Arrays, code: CodeTraits) -> None:
        self.name = name
        self.expected = expected
        self.tolerance = tolerance
        self.padded = False

        others = {other: values for other, values in inputs.items() if other != name}
        self._members: list[Reference] = []
        initial = self._split(inputs[name]) if name in inputs else None
        for place, (path, values) in enumerate(_members(expected)):
            buffer = Buffer(f"{name}.{path}", "output", values.shape, values.dtype.name)
            self._members.append(self._member(buffer, values, others, initial[place] if initial else None, code))

    def _member(
        self, buffer: Buffer, expected: Array, others: Arrays, initial: Array | None, code: CodeTraits
    ) -> Reference:
        return user_reference(buffer, expected, self.tolerance, others, code)

    @property
    def is_usual(self) -> bool:
        return False

    @property
    def as_stored(self) -> Array:
        return self.expected.reshape(-1).view(np.uint8).reshape(*self.expected.shape, -1)

    def looking_closer(self, look: Look) -> Reference:
        own = self._split(look.own)
        nudged = [self._split(each) for each in look.nudged]
        closer = copy.copy(self)
        closer._members = [
            member.looking_closer(Look(own[place], [each[place] for each in nudged]))
            for place, member in enumerate(self._members)
        ]
        return closer

    def judge(self, got: Array | WorstElement) -> Verdict:
        pairs = zip(self._members, self._split(np.asarray(got)), strict=True)
        return worst_verdict(member.judge(values) for member, values in pairs)

    def _split(self, output: Array) -> list[Array]:
        structs = output.reshape(-1).view(self.expected.dtype).reshape(self.expected.shape)
        return [values for _, values in _members(structs)]


def _members(structs: Array) -> Iterator[tuple[str, Array]]:
    """Yield each plain member with its dotted name. pyopencl calls the fourth lane of a float3 "padding0"."""
    for name in structs.dtype.names or ():
        if structs[name].dtype.names:
            yield from ((f"{name}.{path}", values) for path, values in _members(structs[name]))
        elif name != "padding0":
            values = np.ascontiguousarray(structs[name])
            yield name, values.view(np.uint8) if values.dtype.kind in "bSV" else values
