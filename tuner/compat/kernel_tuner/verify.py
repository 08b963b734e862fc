"""Kernel Tuner's `verify`, as a check that is first shown to be able to fail."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tuner.compat.kernel_tuner.arguments import ScriptArguments
from tuner.core import Array
from tuner.errors import InputError

# Outputs, each under its argument's place in the list.
_Outputs = Mapping[int, Array]
_Judge = Callable[[_Outputs], bool]

# The fewest changed elements that are spoilt. Among fewer, those that `verify` has a reason to skip may be half.
_LEAST_WORK = 16


def verifying(verify: Callable[..., bool], arguments: ScriptArguments, atol: float) -> Callable[..., bool]:
    """Return a check that calls a script's `verify(answer, outputs)`.

    Where the answer shows what the outputs must be, `verify` is first tried on spoilt ones.
    """
    keywords = {"atol": atol} if "atol" in inspect.signature(verify).parameters else {}

    def passes(outputs: _Outputs) -> bool:
        listed = [outputs.get(place) for place in range(len(arguments.given))]
        return bool(np.all(verify(arguments.answer, listed, **keywords)))

    right = _right_outputs(arguments)
    if right and not _passes_made_up(passes, right):  # The answer is not simply what the outputs should be.
        right = {}
    _require_seeing_faults(passes, right, arguments)
    blind_to_nan = _places_blind_to_nan(passes, right)

    def check(outputs: Sequence[Array], config: object) -> bool:
        found = {place: each for place, each in enumerate(arguments.for_verify(outputs)) if each is not None}
        for place in blind_to_nan:
            if (np.isnan(found[place]) & ~np.isnan(right[place])).any():
                raise AssertionError(f"arguments[{place}] has NaN, which verify does not notice")
        return passes(found)

    return check


def _right_outputs(arguments: ScriptArguments) -> _Outputs:
    """Return the answers as a right kernel would leave them, or nothing where they are not of the arguments' form."""
    if arguments.answer is None:
        return {}

    right = {}
    for place in arguments.written:
        answer = arguments.answer[place]
        argument = arguments.given[place]
        if answer is None:
            continue
        are_numbers = {answer.dtype.kind, argument.dtype.kind} <= set("biufc")
        if answer.size != argument.size or not are_numbers:
            return {}
        with warnings.catch_warnings(action="ignore"):
            right[place] = answer.reshape(argument.shape).astype(argument.dtype)
    return right


def _require_seeing_faults(passes: _Judge, right: _Outputs, arguments: ScriptArguments) -> None:
    for place in right:
        for fault, spoilt in _gross_faults(right[place], arguments.given[place]):
            if _passes_made_up(passes, {**right, place: spoilt}):
                raise InputError(
                    f"verify passes a kernel that {fault} of arguments[{place}]. Make it compare all of that with "
                    f"answer[{place}], or leave verify out"
                )


def _places_blind_to_nan(passes: _Judge, right: _Outputs) -> list[int]:
    """Return the outputs in which `verify` passes NaN, as a test such as `not (difference > atol).any()` does."""
    floats = [place for place in right if right[place].dtype.kind == "f"]
    return [place for place in floats if _passes_made_up(passes, {**right, place: np.full_like(right[place], np.nan)})]


def _gross_faults(right: Array, initial: Array) -> Iterator[tuple[str, Array]]:
    """Yield outputs with half of their work missing. A `verify` may well skip less than that, such as a border."""
    with np.errstate(all="ignore"):
        changes = np.nan_to_num(np.abs(right.astype(complex) - initial), posinf=0.0)
        # Small changes may be within the tolerance of a sound `verify`.
        work = np.flatnonzero(changes > np.maximum(np.quantile(changes, 0.99), np.abs(right)) / 10)
    if len(work) < _LEAST_WORK:
        return

    middle = len(work) // 2
    for name, part in (("the first half", work[:middle]), ("the second half", work[middle:])):
        spoilt = right.copy()
        spoilt.flat[part] = initial.flat[part]
        yield f"leaves out {name}", spoilt


def _passes_made_up(passes: _Judge, outputs: _Outputs) -> bool:
    """Try `verify` on copies of outputs that no kernel made. Whatever it raises is a refusal."""
    try:
        with np.errstate(all="ignore"):
            return passes({place: values.copy() for place, values in outputs.items()})
    except Exception:
        return False
