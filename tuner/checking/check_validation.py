"""Proving a user's check before the first trial: it must run, and fail outputs that a faulty kernel would leave."""

import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import MISTAKES, Case, run_check
from tuner.checking.expected import uniform
from tuner.core import Array, Arrays, Outcome, Plan, Tolerance, origin_of
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.lookup import DEFAULT_MAX_ERROR


def validate_check(case: Case, plan: Plan) -> None:
    """Raise InputError for a check that cannot run, and warn of one that a kind of wrong kernel would pass."""
    outputs, references = [b for b in plan.buffers if b.role in ("output", "inout")], case.answer.references
    # A check has a buffer that has no expected values as it starts.
    right = {b.name: case.inputs.get(b.name, np.zeros(tuple(b.shape), b.dtype)) for b in outputs}
    if check := case.answer.check:
        rng = np.random.default_rng(0)
        _try_on_zeros(check, {name: np.zeros_like(values) for name, values in right.items()})
        noise = {b.name: uniform(b, rng) * np.array(97, b.dtype) for b in outputs}
        _try_on_noise(check, noise, is_alone=not references)
        is_idle = not references and all(buffer.role == "inout" for buffer in outputs)
        if is_idle and run_check(check, {name: values.copy() for name, values in right.items()}) is None:
            warnings.warn(
                "check passes the arrays as they start, so a kernel that does nothing would pass", stacklevel=2
            )
    with np.errstate(all="ignore"):
        right |= {name: reference.as_stored.astype(right[name].dtype) for name, reference in references.items()}
        for name, reference in references.items():
            for fault, spoilt in _spoilt(reference, right[name], case.inputs.get(name)):
                if reference.judge(spoilt).complaint is None and (
                    check is None or run_check(check, {**right, name: spoilt}) is None
                ):
                    advice = "give rtol and atol that see it, or data in which that work shows"
                    warnings.warn(f"the check of {name} would pass a kernel that {fault}; {advice}", stacklevel=2)
                    break


def accuracy_note(problem: Problem, winner: Outcome, others: Iterable[Outcome]) -> str | None:
    """Say where a user's winner is far less accurate than another config, and only the default limit let it pass."""
    dtypes = [b.dtype for b in problem.buffers if b.role in ("output", "inout") and b.dtype in DEFAULT_MAX_ERROR]
    has_own_limits = origin_of(problem.operation)["kind"] in ("built-in", "t1")
    if has_own_limits or problem.tolerance != Tolerance() or not dtypes or not winner.error:
        return None
    least = min((other.error or 0 for other in others if other.ok), default=winner.error)
    if winner.error <= 100 * max(least, 2 * min(float(np.finfo(dtype).eps) for dtype in dtypes)):
        return None
    return (
        f"the winner's error is {winner.error:.2g}, and another config's is only {least:.2g}. The default limit lets "
        "both pass; give rtol and atol if the winner is too inaccurate"
    )


def _spoilt(reference: Reference, right: Array, initial: Array | None) -> Iterator[tuple[str, Array]]:
    """Yield what faulty kernels would leave, where that differs from the right output by more than rounding."""
    if initial is not None:
        yield "does nothing", initial
    if right.dtype.kind != "f":
        return
    flat = right.reshape(-1)
    start, last = np.zeros_like(flat) if initial is None else initial.reshape(-1), flat.size - flat.size // 16
    faults: dict[str, Callable[[], Array]] = {
        "leaves out the last sixteenth": lambda: np.concatenate([flat[:last], start[last:]]),
        "leaves out every second element": lambda: np.where(np.arange(flat.size) % 2, start, flat),
        "does half of each element's work": lambda: flat / 2 + start / 2,
        "is off by one element": lambda: np.roll(flat, 1),
    }
    if reference.limit and (sizes := np.abs(flat[flat != 0])).size >= 10:
        small = np.abs(flat) <= np.partition(sizes, sizes.size // 10)[sizes.size // 10]
        faults["doubles the smallest tenth of the values"] = lambda: np.where(small, 2 * flat, flat)
    for fault, make in faults.items():
        spoilt = make().reshape(right.shape)
        if not reference.padded and not np.allclose(spoilt, right, 64 * np.finfo(right.dtype).eps, 0, equal_nan=True):
            yield fault, spoilt


def _try_on_zeros(check: Callable[[Arrays], object], zeros: Arrays) -> None:
    """Run a check on zeros, to find its own mistakes. Later an IndexError counts against the config, whose outputs may
    be bad indices. Zeros are not.
    """
    try:
        with np.errstate(all="ignore"):
            check(zeros)
    except (*MISTAKES, IndexError) as error:
        if not (isinstance(error, IndexError) and "size 0" in str(error)):  # It may select the non-zero elements.
            raise InputError(f"check: the function itself failed: {error!r}") from error
    except Exception:
        return


def _try_on_noise(check: Callable[[Arrays], object], noise: Arrays, is_alone: bool) -> None:
    try:
        with np.errstate(all="ignore"):
            result = check(noise)
    except Exception:
        return
    if result is None:
        raise InputError("check: it neither returns a verdict nor raises on random outputs; is a `return` missing?")
    if is_alone and np.asarray(result).dtype == bool and np.all(np.asarray(result)):
        warnings.warn("check passes random outputs, so it cannot tell a wrong kernel from a right one", stacklevel=2)
