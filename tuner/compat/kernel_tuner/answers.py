"""Kernel Tuner's `answer` and `atol`, as our expected values and tolerance."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.checking.expected import Expected
from tuner.compat.kernel_tuner.arguments import ScriptArguments
from tuner.core import Array, Tolerance
from tuner.user.call import KernelCall

# The default of numpy.allclose, which Kernel Tuner compares with.
RTOL = 1e-5
# The default of Kernel Tuner's `atol`.
USUAL_ATOL = 1e-6


def with_answers(call: KernelCall, arguments: ScriptArguments, atol: float) -> KernelCall:
    """Return a call that compares its outputs with the script's answers.

    Our own comparison of integers is exact. An `atol` that lets them differ, as for pixels, takes a check of its own.
    """
    assert call.args is not None
    expected: list[Any] = []
    inexact_integers = {}
    for number, (place, answer) in enumerate(zip(arguments.written, arguments.expected(), strict=True)):
        is_integer = call.args[place].initial.dtype.kind in "iu"
        if answer is not None and is_integer and atol >= 1:
            inexact_integers[number] = answer
            expected.append(None)
        else:
            expected.append(_expectation(answer, atol))

    check = functools.partial(_are_within, inexact_integers, atol) if inexact_integers else None
    return dataclasses.replace(call, expected=expected, check=check, tolerance=Tolerance(rtol=RTOL, atol=atol))


def _are_within(answers: Mapping[int, Array], atol: float, outputs: Sequence[Array], config: object) -> bool:
    return all(np.allclose(outputs[number], answer, rtol=RTOL, atol=atol) for number, answer in answers.items())


def _expectation(answer: Array | None, atol: float) -> Any:
    """Return an answer as `expected` takes it. Where the usual `atol` would hide small values, our limit applies."""
    if answer is None or answer.dtype.kind != "f" or atol != USUAL_ATOL:
        return answer

    # It hides them where it is over a thousandth of each of the smallest tenth.
    magnitudes = np.abs(answer[np.isfinite(answer) & (answer != 0)])
    hides_small_values = len(magnitudes) and np.quantile(magnitudes, 0.1) < 1000 * atol
    return Expected(answer, Tolerance()) if hides_small_values else answer
