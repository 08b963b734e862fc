"""The reference of a recorded output, which holds whatever lay in the program's buffer beside the kernel's results."""

import copy
import functools

import numpy as np

from tuner.checking.accuracy import Look, Reference, Verdict, WorstElement
from tuner.checking.code_traits import CodeTraits
from tuner.checking.user_references import StructReference, user_reference
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.plan import has_padding_lane


def recorded_reference(
    buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays, code: CodeTraits
) -> Reference:
    """Return the reference of a recorded output. Where it has no leftovers, that is the usual one."""
    if expected.dtype.names:
        return RecordedStructReference(buffer.name, expected, tolerance, inputs, code)
    if np.dtype(buffer.dtype).kind == "f":
        reference = RecordedReference(buffer, expected, tolerance, inputs, code)
        if reference.has_leftovers:
            return reference
    return user_reference(buffer, expected, tolerance, inputs, code)


class RecordedStructReference(StructReference):
    """Structs, each of whose members may have leftovers."""

    def _member(
        self, buffer: Buffer, expected: Array, others: Arrays, initial: Array | None, code: CodeTraits
    ) -> Reference:
        inputs = others if initial is None else {**others, buffer.name: initial}
        return recorded_reference(buffer, expected, self.tolerance, inputs, code)


class RecordedReference(Reference):
    """Floats, among which are *leftovers*: NaNs, and elements that end as they began.

    Those may be memory that the program never set, with values of any size. They must not widen the limit of the real
    results. So a leftover that an output has bit for bit counts as zero on both sides, which no limit is fitted to. Any
    other is judged as usual, since the kernel may have computed it again, with other rounding.
    """

    def __init__(self, buffer: Buffer, expected: Array, tolerance: Tolerance, inputs: Arrays, code: CodeTraits) -> None:
        self.name = buffer.name
        self.expected = expected
        self.tolerance = tolerance
        self.padded = has_padding_lane(buffer)

        self._buffer = buffer
        self._inputs = inputs
        self._code = code
        self._look: Look | None = None
        # The leftovers that the latest output had, and the reference without them.
        self._latest: tuple[Array, Reference] | None = None

        with np.errstate(invalid="ignore", over="ignore"):
            self._stored = expected.astype(buffer.dtype, copy=False)
        self._leftovers = np.isnan(expected)
        if buffer.name in inputs:
            self._leftovers = self._leftovers | self._has_recorded_bits(inputs[buffer.name])

    @property
    def has_leftovers(self) -> bool:
        """Whether any leftover is other than zero."""
        return bool(self._stored[self._leftovers].view(np.uint8).any())

    @property
    def is_usual(self) -> bool:
        return False

    @property
    def as_stored(self) -> Array:
        return self._stored

    def looking_closer(self, look: Look) -> Reference:
        closer = copy.copy(self)
        closer._look = look
        closer._latest = None
        return closer

    def judge(self, got: Array | WorstElement) -> Verdict:
        output = np.asarray(got).reshape(self._stored.shape)
        passed_over = self._leftovers & self._has_recorded_bits(output)
        with np.errstate(invalid="ignore", over="ignore"):
            if self._latest is None or not np.array_equal(self._latest[0], passed_over):
                self._latest = passed_over, self._reference_without(passed_over)
            return self._latest[1].judge(_cleared(output, passed_over))

    def _has_recorded_bits(self, values: Array) -> Array:
        """Return, for each element, whether it has the very bits of the expected one."""
        unsigned = f"u{self._stored.itemsize}"
        return np.asarray(self._stored.view(unsigned) == values.view(unsigned))

    def _reference_without(self, passed_over: Array) -> Reference:
        cleared = functools.partial(_cleared, places=passed_over)
        inputs = {name: cleared(values) if name == self.name else values for name, values in self._inputs.items()}
        reference = user_reference(self._buffer, cleared(self.expected), self.tolerance, inputs, self._code)
        if (look := self._look) is None:
            return reference

        def precise() -> Array | None:
            output = look.precise()
            return None if output is None else cleared(output)

        return reference.looking_closer(Look(cleared(look.own), list(map(cleared, look.nudged)), precise))


def _cleared(values: Array, places: Array) -> Array:
    cleared = values.copy()
    cleared[places] = 0
    return cleared
