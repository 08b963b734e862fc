"""The launches that keep a long 8-bit sum right where it passes int32."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from tuner.core import PREPARE, Buffer, Config, Kernel, Launch, Plan, round_up
from tuner.core.plan import Argument
from tuner.kernels.common.dynamic_m import DynamicM, m_args
from tuner.kernels.common.geometry import Images
from tuner.kernels.common.launches import source
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.product.weights import Weights

# The driver chooses the work-groups, and a multiple of this many work-items lets it choose large ones.
_WORK_ITEMS = 256


def with_wide_sums(kernels: Sequence[Kernel], as_convolution: Callable[[Any], tuple[Weights, Images]]) -> list[Kernel]:
    """Return the kernels, each ending with a launch that mends its overflows on problems whose sums are that long.

    `as_convolution` gives a problem's weights, and its input and output as images.
    """

    def extended(kernel: Kernel) -> Kernel:
        def plan(p: Quantization, config: Config) -> Plan:
            own = kernel.plan(p, config)
            return _mended(own, p, *as_convolution(p)) if p.has_wide_sums else own

        return dataclasses.replace(kernel, plan=plan)

    return [extended(kernel) for kernel in kernels]


def _mended(plan: Plan, p: Quantization, weights: Weights, images: Images) -> Plan:
    assert isinstance(p, OutputSlice)
    x, w = p.names
    output = next(buffer for buffer in plan.buffers if buffer.role in ("output", "inout"))
    outputs = math.prod(output.shape[:-1]) * p.out_length if p.is_sliced else output.size
    extents = Buffer("weight_extents", "scratch", (weights.sets, weights.n, 2), "int64")
    defines = {**images.macros, **weights.macros, **p.epilogue_macros, **p.slice_macros, "VEC": 1}
    is_dynamic = isinstance(p, DynamicM) and p.dynamic_m
    if is_dynamic:
        defines |= {"DYNAMIC_M": 1, "HEIGHT": "M", "OUT_H": "M"}

    def launch(entry: str, args: list[Argument], count: int, stage: str = "") -> Launch:
        work_items = [round_up(count, _WORK_ITEMS)]
        return Launch(source("product/wide_sums/wide_sums.cl"), entry, args, work_items, defines=defines, stage=stage)

    measure = launch("measure_weights", [w, f"{w}_zero", extents.name], weights.sets * weights.n, weights.stage)
    rows = m_args(images.output[0], is_dynamic)
    mend = launch("sum_widely", [*rows, x, w, extents.name, *p.epilogue_args, output.name], outputs)
    preparing_first = sorted([*plan.launches, measure, mend], key=lambda each: each.stage != PREPARE)
    return Plan([*plan.buffers, extents], preparing_first)
