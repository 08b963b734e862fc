"""The maximum or the average of each window of an image."""

import dataclasses
import math

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div
from tuner.core.plan import ELEMENT_TYPES
from tuner.kernels.common import vector_runs
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.common.output_slice import with_output_slices
from tuner.kernels.pool2d.definition import (
    Pool2d,
    buffers,
    counted_span,
    flops,
    inputs,
    lowest_value,
    reference,
    tolerance,
)

_LONGEST_RUN = 32
# By default a work-item reads about this many vectors, which repays finding its place.
_CPU_READS = 144
_GPU_READS = 16


def _is_planar(p: Pool2d) -> bool:
    """Say whether a row's pixels are neighbours in memory, so that vectors run along rows instead of channels."""
    return p.layout == "nchw" or (p.channels == 1 and not p.is_sliced)


def _vector_axis(p: Pool2d) -> int:
    """Return the length of the output's axis along which vectors lie."""
    return p.output[1] if _is_planar(p) else p.channels


def _run_axis(p: Pool2d) -> int:
    """Return the length of the output's axis along which a work-item moves."""
    return p.output[0] if _is_planar(p) else p.output[1]


def _work_items(p: Pool2d, width: int, run: int) -> int:
    others = p.batch * (p.channels if _is_planar(p) else p.output[0])
    return others * ceil_div(_run_axis(p), run) * ceil_div(_vector_axis(p), width)


def space(p: Pool2d) -> Space:
    return Space(
        {
            "VEC": vector_runs.vector_widths(p.dtype, _vector_axis(p)),
            "RUN": powers_of_two(_LONGEST_RUN, _run_axis(p)),
            "LOCAL": vector_runs.LOCAL_SIZES,
        }
    )


def default(p: Pool2d, device: Device) -> Config:
    is_gpu = device.kind == "gpu"
    if not _is_planar(p):
        width = vector_runs.default_width(p.dtype, p.channels, device)
    elif is_gpu or p.stride[1] > 2:  # Neither reads a row's pixels as whole vectors.
        width = 1
    else:
        width = vector_runs.vector_widths(p.dtype, p.output[1])[-1]

    longest = (_GPU_READS if is_gpu else _CPU_READS) // math.prod(p.filter)
    run = vector_runs.default_run(min(longest, _LONGEST_RUN), _work_items(p, width, 1), device)
    return {"VEC": width, "RUN": run, "LOCAL": vector_runs.default_local_size(device)}


def _macros(p: Pool2d, width: int) -> Macros:
    is_aligned = _vector_axis(p) % width == 0 and p.stays_aligned(width)
    macros: Macros = {"VEC": width, "ALIGNED": is_aligned, "HALF": p.dtype == "float16", **p.slice_macros}
    if p.dtype in ("int8", "uint8"):
        macros["BYTES"] = ELEMENT_TYPES[p.dtype]
    if p.function == "max":
        macros["LOWEST"] = f"({lowest_value(p.dtype)!r}f)"

    for name, (down, across) in {"FILTER": p.filter, "STRIDE": p.stride, "DILATION": p.dilation}.items():
        macros[f"{name}_H"] = down
        macros[f"{name}_W"] = across
    return macros


def plan(p: Pool2d, config: Config) -> Plan:
    name = "planes" if _is_planar(p) else "pixels"
    sizes = (p.batch, *p.sides, p.channels, *p.output, *p.pad[:2], *counted_span(p, 0), *counted_span(p, 1))
    launch = Launch(
        source(f"pool2d/{name}.cl"),
        f"pool_{name}",
        ["x", "y", *map(np.int32, sizes), np.int32(config["RUN"])],
        *cover([_work_items(p, config["VEC"], config["RUN"])], [config["LOCAL"]]),
        defines=_macros(p, config["VEC"]),
    )
    return Plan(buffers(p), [launch])


def small(p: Pool2d, config: Config) -> Pool2d:
    """Return a problem with few outputs, and the same remainders by a vector, so that it builds the same program."""
    height = shrink(p.height, p.stride[0], p.reach[0] + 2 * p.stride[0])
    if _is_planar(p):
        period = config["VEC"] * p.stride[1]
        width = shrink(p.width, period, p.reach[1] + period)
        return dataclasses.replace(p, batch=1, height=height, width=width, channels=min(p.channels, 2))

    width = shrink(p.width, p.stride[1], p.reach[1] + 2 * p.stride[1])
    return dataclasses.replace(p, batch=1, height=height, width=width, channels=shrink(p.channels, 16))


_DENSE = Operation(
    name="pool2d",
    fields=Pool2d,
    buffers=buffers,
    layouts=lambda p: {"x": p.layout, "y": p.layout},
    inputs=inputs,
    reference=reference,
    tolerance=tolerance,
    flops=flops,
    kernels=[Kernel(name="windows", space=space, default=default, small=small, plan=plan)],
    examples=[{"function": "max", "height": 112, "width": 112, "channels": 64, "filter": 3, "stride": 2, "pad": 1}],
)
OPERATION = with_output_slices(_DENSE)
