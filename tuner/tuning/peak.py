"""The fastest arithmetic that a problem's dtype and math allow on a device, for its ceiling in a report."""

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
    fields, features = problem.fields, runner.device.features
    if (
        not problem.is_built_in
        or not isinstance(fields, Arithmetic | Quantization)
        or runner.device.kind == "simulator"
    ):
        return {}
    operand, units = operand_of(problem.fields), [each for each in ("wgmma", "mma") if each in features]
    if operand and units:
        rate = (runner.ceilings.known_peak(units[0], _MEASURED_AS[operand.name]) or 0) / operand.parts
        name = f"{_NAMES[operand.name]} matrix units"
    elif isinstance(fields, Quantization) and (dots := [each for each in DOT_PRODUCTS if each in features]):
        rate, name = runner.ceilings.known_peak(dots[0], "") or 0, "8-bit dot products"
    elif isinstance(fields, Arithmetic) and fields.math == "float16" and "half" in features:
        rate, name = runner.ceilings.known_peak("half", "") or 0, "half FMA"
    else:
        return {}
    return {"peak": {"name": name, "flops_per_ns": rate}} if rate else {}
