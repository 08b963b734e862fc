"""Judging one step of a model on the tensors that it really gets.

A trial's inputs are drawn so that no sum cancels and no value lies on a tie. Real ones do both. So an element that is
past the problem's own limit still passes where the rounding of the step's inputs moves its reference as far.
"""

import numpy as np

from tuner.checking.accuracy import Reference, Verdict, worst_verdict
from tuner.checking.sample_reference import SampleReference
from tuner.core import Array, Arrays, Buffer, Tolerance
from tuner.core.problem import Problem

# A nudge moves each float by up to this part: about thirty of float32's roundings, as a long sum has.
_NUDGE = 4e-6
# Each is made in both directions, so that a single number, such as a scale, crosses a tie either way.
_NUDGES = 3


def judge_step(problem: Problem, inputs: Arrays, outputs: Arrays) -> Verdict:
    """Return the verdict on the worst of a step's outputs."""
    exact = _reference_outputs(problem, inputs)
    verdicts = []
    for buffer in problem.buffers:
        if buffer.role != "output":
            continue
        got, want = outputs[buffer.name], exact[buffer.name]
        reference = _reference(buffer, want, problem.tolerance)
        verdict = reference.judge(got)

        is_copied = got.dtype.kind == "f" and problem.tolerance.max_error == 0
        if verdict.complaint and not is_copied:
            nudged = [each[buffer.name] for each in _nudged_outputs(problem, inputs)]
            verdict = reference.judge(_without_rounding(got, want, nudged))
        verdicts.append(verdict)
    return worst_verdict(verdicts)


def _reference_outputs(problem: Problem, inputs: Arrays) -> Arrays:
    assert problem.operation.reference
    with np.errstate(all="ignore"):  # Real tensors may hold infinities.
        outputs: Arrays = problem.operation.reference(problem.fields, inputs)
    return {name: np.asarray(values) for name, values in outputs.items()}


def _reference(buffer: Buffer, exact: Array, tolerance: Tolerance) -> Reference:
    with np.errstate(over="ignore"):
        stored = exact.astype(buffer.dtype)
    if stored.dtype.kind != "f":
        return Reference(buffer.name, stored, tolerance)
    if tolerance.is_elementwise or tolerance.max_error == 0:
        return Reference(buffer.name, np.where(np.isinf(stored), stored, exact), tolerance)
    return SampleReference(buffer, exact.astype(np.float64), tolerance.max_error)


def _nudged_outputs(problem: Problem, inputs: Arrays) -> list[Arrays]:
    rng = np.random.default_rng(0)
    floats = {name: values for name, values in inputs.items() if values.dtype.kind == "f"}

    found = []
    for _ in range(_NUDGES if floats else 0):
        parts = {name: _NUDGE * rng.uniform(-1, 1, values.shape) for name, values in floats.items()}
        for sign in (1, -1):
            with np.errstate(over="ignore"):
                moved = {name: (floats[name] * (1 + sign * parts[name])).astype(np.float32) for name in floats}
            found.append(_reference_outputs(problem, {**inputs, **moved}))
    return found


def _without_rounding(got: Array, want: Array, nudged: list[Array]) -> Array:
    """Return an output with the expected value in place of each element that lies among the nudged references."""
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = np.min([want, *nudged], axis=0), np.max([want, *nudged], axis=0)
        if got.dtype.kind == "f":
            # A few nudges show only a part of what rounding can do to one element.
            spread = np.nan_to_num(high - low, posinf=0)
            low, high = low - spread, high + spread

        is_explained = (low.astype(got.dtype) <= got) & (got <= high.astype(got.dtype))
        return np.where(is_explained, want.astype(got.dtype), got)
