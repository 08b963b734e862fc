"""Resampling an image through tables of positions and weights, which carry the mode of interpolation."""

import dataclasses
import math

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div
from tuner.kernels.common import vector_runs
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.resize.definition import Resize, buffers, flops, inputs, reference, tolerance

_LONGEST_RUN = 32
_CPU_RUN = 16
_GPU_RUN = 4
# With up to this many taps on each axis, which covers cubic interpolation, they are kept in registers.
_FEW_TAPS = 4


def _row_length(p: Resize) -> int:
    """Return the elements in a row of the output."""
    return p.out_width * p.channels


def _work_items(p: Resize, width: int, run: int) -> int:
    return p.batch * ceil_div(p.out_height, run) * ceil_div(_row_length(p), width)


def _widths(p: Resize) -> list[int]:
    """Return the widths of vector. In a slice, a vector must stay inside one pixel, and be aligned there."""
    widths = vector_runs.vector_widths(p.dtype, _row_length(p))
    return [each for each in widths if p.channels % each == 0 and p.stays_aligned(each)] if p.is_sliced else widths


def space(p: Resize) -> Space:
    return Space(
        {
            "VEC": _widths(p),
            "RUN": powers_of_two(_LONGEST_RUN, p.out_height),
            "LOCAL": vector_runs.LOCAL_SIZES,
        }
    )


def default(p: Resize, device: Device) -> Config:
    is_gpu = device.kind == "gpu"
    width = vector_runs.default_width(p.dtype, p.channels, device)
    if not is_gpu and (width == 1 or p.channels % width):
        width = vector_runs.vector_widths(p.dtype, _row_length(p))[-1]  # Vectors then span pixels.
    width = min(width, _widths(p)[-1])

    longest = _GPU_RUN if is_gpu else _CPU_RUN
    run = vector_runs.default_run(longest if max(p.taps) <= _FEW_TAPS else 1, _work_items(p, width, 1), device)
    return {"VEC": width, "RUN": run, "LOCAL": vector_runs.default_local_size(device)}


def plan(p: Resize, config: Config) -> Plan:
    width = config["VEC"]
    sizes = (p.batch, p.height, p.width, p.channels, p.out_height, p.out_width, config["RUN"])
    launch = Launch(
        source("resize/resize.cl"),
        "resize",
        [*(buffer.name for buffer in buffers(p)), *map(np.int32, sizes)],
        *cover([_work_items(p, width, config["RUN"])], [config["LOCAL"]]),
        defines={
            "BITS": vector_runs.bits_type(p.dtype),
            "HALF": p.is_weighted and p.dtype == "float16",
            "TAPS_H": p.taps[0],
            "TAPS_W": p.taps[1],
            "FEW_TAPS": max(p.taps) <= _FEW_TAPS,
            "VEC": width,
            "ALIGNED": _row_length(p) % width == 0,
            "IN_ONE_PIXEL": p.channels % width == 0,
            "ONE_CHANNEL": p.channels == 1,
            **p.slice_macros,
        },
    )
    return Plan(buffers(p), [launch])


def small(p: Resize, config: Config) -> Resize:
    """Return a problem of about the same scales and the same remainders by a vector, which builds the same program."""
    out_height = shrink(p.out_height, 4)
    out_width = shrink(p.out_width, config["VEC"], least=4)
    return dataclasses.replace(
        p,
        batch=min(p.batch, 2),
        height=min(32, math.ceil(p.height * out_height / p.out_height)),
        width=min(64, math.ceil(p.width * out_width / p.out_width)),
        channels=shrink(p.channels, config["VEC"], least=2),
        out_height=out_height,
        out_width=out_width,
    )


_DENSE = Operation(
    name="resize",
    fields=Resize,
    buffers=buffers,
    layouts=lambda p: {"x": "nhwc", "y": "nhwc"},
    inputs=inputs,
    reference=reference,
    tolerance=tolerance,
    flops=flops,
    kernels=[Kernel(name="tables", space=space, default=default, small=small, plan=plan)],
    examples=[{"height": 80, "width": 80, "channels": 96, "out_height": 160, "out_width": 160, "taps": 2}],
)
OPERATION = with_output_slices(_DENSE)
