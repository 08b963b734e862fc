"""Proving a user's check before the first trial: it must run, and fail outputs that a faulty kernel would leave."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tuner.checking.case import MISTAKES, Case, run_check
from tuner.checking.fitted_limit import smallest_normal
from tuner.checking.random_inputs import uniform
from tuner.core import Array, Arrays, Buffer, Plan
from tuner.errors import InputError

# Among fewer values, or values that differ by fewer roundings, neighbours can be alike by chance.
_FEW = 64
# Random floats reach this far, well past usual answers. It is odd, so that integers keep their whole range.
_NOISE_SCALE = 97


class _Weakness(NamedTuple):
    """A kind of wrong kernel that a check would pass, with advice for a user who can choose the data."""

    finding: str
    advice: str
    is_refused: bool = True


def validate_check(case: Case, plan: Plan) -> None:
    """Raise InputError for a check that cannot run, or that a kind of wrong kernel would pass on this data.

    A tolerance that the user gave is the last word, so there the second is only a warning.
    """
    for finding, advice, is_refused in _find_weaknesses(case, plan, is_recorded=False):
        if is_refused:
            raise InputError(finding + advice)
        warnings.warn(finding + advice, stacklevel=2)


def weaknesses_of(case: Case, plan: Plan) -> list[str]:
    """Say what a check cannot see on recorded data. Raise InputError for one that would see nothing on any."""
    return [weakness.finding for weakness in _find_weaknesses(case, plan, is_recorded=True)]


def _find_weaknesses(case: Case, plan: Plan, is_recorded: bool) -> list[_Weakness]:
    outputs = [buffer for buffer in plan.buffers if buffer.role in ("output", "inout")]
    found: list[_Weakness] = []
    with np.errstate(all="ignore"):
        if case.answer.check:
            found += _weaknesses_of_function(case, outputs)
        if case.answer.references:
            found += _weaknesses_of_references(case, outputs, is_recorded)
    return found


def _starting_values(case: Case, outputs: Sequence[Buffer]) -> dict[str, Array]:
    return {buffer.name: case.inputs[buffer.name] if buffer.role == "inout" else _zeros(buffer) for buffer in outputs}


def _zeros(buffer: Buffer) -> Array:
    return np.zeros(tuple(buffer.shape), buffer.dtype)


def _passes(case: Case, outputs: Arrays) -> bool:
    """Say whether the user's function, if there is one, passes made-up outputs. It may change what it is given."""
    check = case.answer.check
    return check is None or run_check(check, {name: values.copy() for name, values in outputs.items()}) is None


def _weaknesses_of_function(case: Case, outputs: Sequence[Buffer]) -> Iterator[_Weakness]:
    check = case.answer.check
    assert check
    _try_on_zeros(check, {buffer.name: _zeros(buffer) for buffer in outputs})

    # Beside expected values, a function may well look at only a part of the outputs.
    is_alone = not case.answer.references
    rng = np.random.default_rng(0)
    noise = {buffer.name: uniform(buffer, rng) * np.array(_NOISE_SCALE, buffer.dtype) for buffer in outputs}
    if _passes_noise(check, noise) and is_alone:
        raise InputError(
            "the check or verify function passes random outputs, so it cannot tell a wrong kernel from a right one. "
            "Make it compare the outputs with an answer, or with those of a config that you trust"
        )
    if is_alone and all(b.role == "inout" for b in outputs) and _passes(case, _starting_values(case, outputs)):
        yield _Weakness(
            "the check or verify function passes the arrays as they start, so a kernel that does nothing would pass",
            ". Give initial values that the kernel must change, or make the function stricter",
        )


def _weaknesses_of_references(case: Case, outputs: Sequence[Buffer], is_recorded: bool) -> Iterator[_Weakness]:
    references = case.answer.references
    right = _starting_values(case, outputs)
    right |= {name: reference.as_stored.astype(right[name].dtype) for name, reference in references.items()}

    # An in-out that should stay as it is, such as a flag for errors, is fine beside an output that shows the work.
    unchanged = [n for n in references if n in case.inputs and np.array_equal(right[n], case.inputs[n], equal_nan=True)]
    if len(unchanged) == len(references) and _passes(case, right):
        yield _Weakness(
            f"the expected values of {' and '.join(unchanged)} are the initial ones, so a kernel that does nothing "
            "would pass",
            ". Give inputs and initial values that make the kernel change them",
        )

    for name in references:
        if name in unchanged:
            continue
        if right[name].dtype.kind == "f" and np.isnan(right[name]).all():
            yield _Weakness(f"the expected values of {name} are all NaN", "; change the inputs")
            continue
        if (is_recorded or name not in case.inputs) and not right[name].any():
            yield _Weakness(
                f"the expected values of {name} are all zero, which proves little of a kernel that should compute them",
                "; unless its task is to clear them, give inputs with another answer",
                is_refused=False,
            )
        for fault, spoilt in _spoilt(right[name], case.inputs.get(name), references[name].padded):
            if references[name].judge(spoilt).complaint is None and _passes(case, {**right, name: spoilt}):
                yield _blind_spot(name, fault, references[name].tolerance.is_given)
                break


def _blind_spot(name: str, fault: str, has_tolerance: bool) -> _Weakness:
    finding = f"the check of {name} would pass a kernel that {fault}"
    if has_tolerance:
        return _Weakness(
            finding, "; give rtol and atol that see it, or data in which that work shows", is_refused=False
        )
    return _Weakness(
        f"{finding}, since on this data that is within a right kernel's rounding",
        ". Give inputs of like size, such as uniform ones in [-1, 1), that change every output by more than 0.1%; or "
        "give rtol and atol",
    )


def _with_every_second(values: Array, others: Array) -> Array:
    mixed = values.copy()
    mixed[1::2] = others[1::2]
    return mixed


def _spoilt(right: Array, initial: Array | None, is_padded: bool) -> Iterator[tuple[str, Array]]:
    """Yield what faulty kernels would leave, where that differs from the right output by more than rounding."""
    if initial is not None:
        yield "does nothing", initial
    if right.dtype.kind != "f" or is_padded:
        return

    flat = right.reshape(-1)
    start = np.zeros_like(flat) if initial is None else initial.reshape(-1)
    last = flat.size - flat.size // 16
    faults: dict[str, Callable[[], Array]] = {
        "leaves out the last sixteenth": lambda: np.concatenate([flat[:last], start[last:]]),
        "leaves out every second element": lambda: _with_every_second(flat, start),
        "does half of each element's work": lambda: flat / 2 + start / 2,
    }
    if flat.size >= _FEW:
        faults["is off by one element"] = lambda: np.roll(flat, 1)

    info = np.finfo(right.dtype)
    for fault, make in faults.items():
        spoilt = make().reshape(right.shape)
        if not np.allclose(spoilt, right, _FEW * info.eps, smallest_normal(right.dtype.name), equal_nan=True):
            yield fault, spoilt


def _try_on_zeros(check: Callable[[Arrays], object], zeros: Arrays) -> None:
    """Run a check on zeros, to find its own mistakes.

    In a trial an IndexError counts against the config, whose outputs may be bad indices. Zeros are good ones.
    """
    try:
        check(zeros)
    except (*MISTAKES, IndexError) as error:
        if not (isinstance(error, IndexError) and "size 0" in str(error)):  # It may select the non-zero elements.
            raise InputError(f"check: the function itself failed: {error!r}") from error
    except Exception:
        return


def _passes_noise(check: Callable[[Arrays], object], noise: Arrays) -> bool:
    try:
        result = check(noise)
    except Exception:
        return False
    if result is None:
        raise InputError("check: it neither returns a verdict nor raises on random outputs; is a `return` missing?")
    return np.asarray(result).dtype == bool and bool(np.all(np.asarray(result)))
