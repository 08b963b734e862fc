"""Sending a worker a case's inputs and expected values, only where it lacks them."""

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import Case, OutputCheck
from tuner.core import Array, Device
from tuner.runtime.protocol.messages import screen_bytes
from tuner.runtime.trials.workers import AnyWorker

# The screen works in float32. From this tolerance on, its own rounding is far below the limit.
_LOOSE_TOLERANCE = 1e-5
# The largest expected value must lie well within float32's range.
_SMALLEST_PEAK, _LARGEST_PEAK = 1e-20, 1e30


class LoadedCase:
    """A record of which case is on the device, and in which worker."""

    def __init__(self, device: Device) -> None:
        self._screen_bytes = screen_bytes(device)
        self._worker: AnyWorker | None = None
        self._case: Case | None = None

    def load(self, worker: AnyWorker, case: Case) -> bool:
        """Bring a worker's data up to date, and say whether its inputs had to be sent."""
        held = self._case if worker is self._worker else None
        has_inputs = held is not None and held.inputs is case.inputs
        if held is not None and has_inputs and held.answer is case.answer:
            return False

        if not has_inputs:
            worker.call("load", dict(case.inputs))
        expected, screened = _for_the_device(case.answer, self._screen_bytes)
        # A user's check may look at any output.
        judged = None if case.answer.check else list(case.answer.references)
        worker.call("expect", expected, screened, judged)

        self._worker, self._case = worker, case
        return not has_inputs


def _for_the_device(answer: OutputCheck, least_bytes: int) -> tuple[dict[str, Array], dict[str, float]]:
    """Return the expected values that the worker needs, and the tolerance of each output that it may screen.

    It needs integers, to choose a poison that differs from them, and large floats, to screen them.
    """
    expected: dict[str, Array] = {}
    screened: dict[str, float] = {}
    for name, reference in answer.references.items():
        rtol = reference.screening_rtol if answer.check is None else None
        if reference.expected.dtype.kind != "f":
            expected[name] = np.asarray(reference.as_stored, order="C")
        elif rtol is not None and (narrow := _as_float32(reference, least_bytes)) is not None:
            expected[name] = narrow

        if rtol is not None and name in expected:
            screened[name] = rtol
    return expected, screened


def _as_float32(reference: Reference, least_bytes: int) -> Array | None:
    """Return expected floats as the screen takes them, or None where they are too few or it is too coarse for them."""
    expected, tolerance = reference.expected, reference.tolerance
    if 4 * expected.size < least_bytes:
        return None

    if tolerance.is_elementwise:
        is_loose = (tolerance.rtol or 0) >= _LOOSE_TOLERANCE
    else:
        is_loose = tolerance.max_error is None or tolerance.max_error >= _LOOSE_TOLERANCE
    is_exact = expected.itemsize <= 4 and not tolerance.rtol
    if not (is_loose or is_exact):
        return None

    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(expected, np.float32)
    peak = max(narrow.max(), -narrow.min())
    return narrow if _SMALLEST_PEAK < peak < _LARGEST_PEAK else None
