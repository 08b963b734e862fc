"""Comparing a whole model's outputs with ONNX Runtime's."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tuner.checking.case import OutputCheck
from tuner.checking.fitted_limit import pieces, root_mean_square
from tuner.core import Array, Arrays
from tuner.model.linking import ModelPlan
from tuner.tuning.whole.result import OutputError

if TYPE_CHECKING:  # Every run imports this module, and only a model's has onnx.
    from tuner.model.runnable import RunnableModel

FLOAT32_LIMIT = 1e-3
FLOAT16_LIMIT = 5e-2
# Some models magnify rounding, so an output may also be off by this multiple of what rounding alone does to it.
ROUNDING_FACTOR = 4
# One tie that rounds the other way can grow through an 8-bit model, so only its output's direction is held.
LEAST_COSINE = 0.99
# The operators that round activations to 8 bits, besides those whose names begin with QLinear.
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QGemm")


class ModelCheck:
    """The limits on a model's outputs. Making it runs ONNX Runtime, and raises InputError where that fails.

    With `inner_tensors`, it holds those to the same limits, in place of the outputs.
    """

    def __init__(self, model: "RunnableModel", inner_tensors: Sequence[str] = ()) -> None:
        self._onnx_runtime = model.probed(inner_tensors) if inner_tensors else model.onnx_runtime
        self._expected = self._onnx_runtime.outputs() if inner_tensors else model.expected

        steps = model.steps.steps
        dtypes = {tensor.dtype for step in steps for tensor in (*step.reads.values(), *step.writes.values())}
        maths = {getattr(step.problem.fields, "math", None) for step in steps}
        self._has_floats = not dtypes.isdisjoint({"float32", "float16"})
        self._stores_halves = "float16" in dtypes
        # tf32 has as many bits of fraction as float16.
        self._rounds_to_halves = self._stores_halves or not maths.isdisjoint({"tf32", "float16"})

        operators = {node.op_type for node in model.file.outline.graph.node}
        self._is_quantized = any(name in _QUANTIZING or name.startswith("QLinear") for name in operators)

    def errors(self, linked: ModelPlan, buffers: Arrays) -> list[OutputError]:
        """Judge each output that is not empty, given the plan's output buffers."""
        return [self._judge(name, buffers[buffer.name]) for name, buffer in linked.outputs.items()]

    def complaint(self, linked: ModelPlan, buffers: Arrays) -> str | None:
        """Return why a run's output buffers are wrong, or None."""
        for name, message in linked.guards.items():
            if buffers[name].any():
                return message

        for output in self.errors(linked, buffers):
            if not output.is_right:
                return f"the output {shortfall(output)}"
        return None

    def judge_inner(self, name: str, got: Array) -> OutputError:
        """Judge an inner tensor. In float16, masks and overflows are left out, since neither is stored as it is."""
        want = self._expected[name]
        if got.dtype == np.float16 and got.shape == want.shape:
            got = np.where(np.abs(want) > np.finfo(np.float16).max, want, got)
        return self._judge(name, got)

    def for_trials(self, linked: ModelPlan) -> OutputCheck:
        """Return the check that a runner applies to each timed run."""

        def check(buffers: Arrays) -> None:
            if complaint := self.complaint(linked, buffers):
                raise AssertionError(complaint)

        return OutputCheck(check=check, allows_nan=True)

    def _judge(self, name: str, got: Array) -> OutputError:
        want = self._expected[name]
        if got.shape != want.shape:
            return OutputError(name, math.inf, 0.0, is_right=False)
        error = _error(got, want)

        is_a_quantity = want.dtype.kind == "f" or want.dtype.name.endswith("int8")
        if self._is_quantized and is_a_quantity:
            cosine = _cosine(got, want)
            return OutputError(name, error, None, cosine >= LEAST_COSINE, cosine)

        limit = self._stated_limit()
        if error > limit and self._has_floats:
            limit = max(limit, ROUNDING_FACTOR * self._rounding_error(name))
        return OutputError(name, error, limit, error <= limit)

    def _stated_limit(self) -> float:
        if not self._has_floats:
            return 0.0
        return FLOAT16_LIMIT if self._stores_halves or self._is_quantized else FLOAT32_LIMIT

    def _rounding_error(self, name: str) -> float:
        want = self._expected[name]
        errors = [_error(run[name], want) for run in self._rounded_runs]
        if own_error := self._onnx_runtime.own_error(name):
            errors.append(_error(want + own_error, want))
        return max(filter(math.isfinite, errors), default=0.0)

    @functools.cached_property
    def _rounded_runs(self) -> Sequence[Arrays]:
        return self._onnx_runtime.rounded_outputs(self._rounds_to_halves)


def shortfall(output: OutputError) -> str:
    """Return a clause that says how a tensor misses its limit."""
    if output.cosine is not None:
        return f"{output.name} has a cosine of {output.cosine:.4f}, and needs {LEAST_COSINE}"
    return f"{output.name} has an error of {output.error:.2g}, and may have {output.limit:.2g}"


def _error(got: Array, want: Array) -> float:
    """Return the worst error over the root mean square of `want`, or the share of integers or bools that differ."""
    if want.dtype.kind != "f":
        return float(np.mean(got != want))

    got, want = _without_matching_non_finite(got, want)
    worst = float(np.abs(got - want).max())
    if not math.isfinite(worst):
        return math.inf
    return worst / (root_mean_square(pieces(want)) or 1.0)


def _cosine(got: Array, want: Array) -> float:
    """Return the cosine between two outputs. Bytes are taken about their mean, since a zero point is no signal."""
    centre = 0.0 if want.dtype.kind == "f" else want.mean()
    got, want = (each - centre for each in _without_matching_non_finite(got, want))
    if np.array_equal(got, want):
        return 1.0

    lengths = float(np.linalg.norm(got) * np.linalg.norm(want))
    return float(got @ want) / lengths if 0 < lengths < math.inf else 0.0


def _without_matching_non_finite(got: Array, want: Array) -> tuple[Array, Array]:
    """Return both as flat float64, with zeros where they have the same infinity, or both have NaN."""
    got, want = (each.reshape(-1).astype(np.float64) for each in (got, want))
    is_matching = (np.isinf(want) & (got == want)) | (np.isnan(want) & np.isnan(got))
    return np.where(is_matching, 0, got), np.where(is_matching, 0, want)
