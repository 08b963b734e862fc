"""The fastest arithmetic that a problem's dtype and math allow on a device, for its ceiling in a report."""

import contextlib
import dataclasses
from typing import Any

from tuner.core.device import DOT_PRODUCTS
from tuner.core.problem import Problem
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.product.operands import operand_of
from tuner.runtime.trials.runner import Runner

# The units are as fast on bfloat16 as on float16, and on either sign of bytes.
_MEASURED_AS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "s8", "u8": "s8"}
_NAMES = {"f16": "float16", "bf16": "split", "tf32": "tf32", "s8": "8-bit", "u8": "8-bit"}


def peak_of(problem: Problem, runner: Runner) -> dict[str, Any]:
    """Return the `peak` of a tuning's details, or nothing where that is float32's."""
    if not problem.is_built_in or runner.device.kind == "simulator":
        return {}
    if not isinstance(problem.fields, Arithmetic | Quantization):
        return {}

    name, flops_per_ns = _fastest_arithmetic(problem.fields, runner)
    return {"peak": {"name": name, "flops_per_ns": flops_per_ns}} if flops_per_ns else {}


def cheaper_precisions(problem: Problem, runner: Runner, may_change_dtype: bool) -> list[dict[str, Any]]:
    """Return what the user could permit of a problem: the `options` of each, its `bytes`, and any `peak`.

    A math is left out where the device has no faster arithmetic for it. Only a model's dtype can be changed by a flag.
    """
    fields = problem.fields
    if not problem.is_built_in or problem.max_error is not None or getattr(fields, "math", "float32") != "float32":
        return []
    dtype = getattr(fields, "dtype", None)
    has_units = not {"wgmma", "mma"}.isdisjoint(runner.device.features)

    offers = []
    if dtype == "float32" and may_change_dtype:
        offers.append({"dtype": "float16"})
    if isinstance(fields, Arithmetic) and dtype == "float32" and has_units:
        offers.append({"math": "tf32"})
    if isinstance(fields, Arithmetic) and dtype == "float16" and not has_units and "half" in runner.device.features:
        offers.append({"math": "float16"})

    precisions = []
    for options in offers:
        with contextlib.suppress(ValueError):  # Its other fields may rule that precision out.
            cheaper = Problem(problem.operation, dataclasses.replace(fields, **options))
            nbytes = _bytes_among_halves(cheaper, problem) if "dtype" in options else problem.bytes_moved
            precisions.append({"options": options, "bytes": nbytes, **peak_of(cheaper, runner)})
    return precisions


def _bytes_among_halves(cheaper: Problem, original: Problem) -> int:
    """Return what a problem moves in a float16 model, where an input that has a type of its own is halved too."""
    float_bytes = sum(buffer.nbytes for buffer in cheaper.buffers if buffer.dtype == "float32")
    return max(original.bytes_moved // 2, cheaper.bytes_moved - float_bytes // 2)


def _fastest_arithmetic(fields: Arithmetic | Quantization, runner: Runner) -> tuple[str, float | None]:
    """Return its name in a report, and its measured rate in operations per nanosecond, where it has one."""
    features = runner.device.features

    operand = operand_of(fields)
    units = [each for each in ("wgmma", "mma") if each in features]
    if operand and units:
        rate = runner.ceilings.known_peak(units[0], _MEASURED_AS[operand.name]) or 0
        return f"{_NAMES[operand.name]} matrix units", rate / operand.parts

    dot_products = [each for each in DOT_PRODUCTS if each in features]
    if isinstance(fields, Quantization) and dot_products:
        return "8-bit dot products", runner.ceilings.known_peak(dot_products[0], "")

    if isinstance(fields, Arithmetic) and fields.math == "float16" and "half" in features:
        return "half FMA", runner.ceilings.known_peak("half", "")
    return "float32", None
