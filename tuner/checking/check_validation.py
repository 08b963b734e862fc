"""Checking a user's check: one that cannot fail, or cannot run, is found before the first trial."""

import warnings
from collections.abc import Callable

import numpy as np

from tuner.checking.accuracy import Reference
from tuner.checking.case import MISTAKES, Case
from tuner.checking.expected import uniform
from tuner.core import Arrays, Plan
from tuner.errors import InputError

_SAMPLE = 100_000
_ADVICE = "give rtol and atol, which hold for each element"


def validate_check(case: Case, plan: Plan) -> None:
    outputs = [buffer for buffer in plan.buffers if buffer.role in ("output", "inout")]
    if check := case.answer.check:
        rng = np.random.default_rng(0)
        _try_on_zeros(check, {b.name: np.zeros(tuple(b.shape), b.dtype) for b in outputs})
        noise = {b.name: uniform(b, rng) * np.array(97, b.dtype) for b in outputs}
        _try_on_noise(check, noise, is_alone=not case.answer.references)
        return
    dtypes = {buffer.name: buffer.dtype for buffer in outputs}
    dominated = [each for name, each in case.answer.references.items() if _is_dominated(each, dtypes[name])]
    if not dominated:
        return
    cause = f"the largest expected values of {dominated[0].name} set an error limit above its small ones"
    if all(buffer.role == "inout" for buffer in outputs) and case.answer.judge(case.inputs).complaint is None:
        raise InputError(f"a kernel that does nothing would pass, since {cause}; {_ADVICE}")
    warnings.warn(f"{cause}, which are then not checked; {_ADVICE}", stacklevel=2)


def _is_dominated(reference: Reference, dtype: str) -> bool:
    """Say whether a few huge values, such as FLT_MAX, set a limit that leaves the small ones unchecked."""
    if reference.tolerance.rtol is not None or reference.tolerance.atol is not None or np.dtype(dtype).kind != "f":
        return False
    flat = reference.expected.reshape(-1)
    sizes = np.abs(flat if flat.size <= _SAMPLE else np.random.default_rng(0).choice(flat, _SAMPLE), dtype=np.float64)
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    return bool(sizes.size and np.mean(sizes < reference.allowance(dtype)) > 0.1)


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
