"""Each output pixel's window as a row of a matrix."""

import dataclasses
import math

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, Tolerance, ceil_div
from tuner.kernels.common.convolution import Window, image_macros
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.im2col.definition import Im2col, buffers, reference


def _segments(p: Window) -> tuple[int, int]:
    """Return how many segments a row has, and their length. A vector may not straddle two."""
    taps = math.prod(p.filter)
    return (taps, p.depth) if p.layout == "nhwc" else (1, taps * p.depth)


def space(p: Window) -> Space:
    count, length = _segments(p)
    pixels = math.prod(p.output)
    return Space(
        {
            "VEC": powers_of_two(16, length),
            "RUN": powers_of_two(16, pixels),
            "LOCAL_K": powers_of_two(128, count * length),
            "LOCAL_P": powers_of_two(128, pixels),
        },
        rules=[
            "LOCAL_K < 2 * SEGMENTS * ceil_div(LENGTH, VEC)",  # else half of each group is idle
            "LOCAL_P == 1 or LOCAL_P * RUN < 2 * PIXELS",
            "LOCAL_K * LOCAL_P <= 256",
        ],
        sizes={"SEGMENTS": count, "LENGTH": length, "PIXELS": pixels},
    )


def default(p: Window, device: Device) -> Config:
    if device.kind == "gpu":
        return {"VEC": 4 if p.layout == "nhwc" else 1, "RUN": 4, "LOCAL_K": 32, "LOCAL_P": 4}
    return {"VEC": device.vector_width, "RUN": 8, "LOCAL_K": 16, "LOCAL_P": 4}


def launch(p: Window, config: Config) -> Launch:
    count, length = _segments(p)
    vectors_in_row = count * ceil_div(length, config["VEC"])
    runs = ceil_div(math.prod(p.output), config["RUN"])
    return Launch(
        source("im2col/im2col.cl"),
        "im2col",
        ["x", "columns"],
        *cover((vectors_in_row, runs, p.batch * p.groups), (config["LOCAL_K"], config["LOCAL_P"], 1)),
        defines={**image_macros(p), "VEC": config["VEC"], "RUN": config["RUN"]},
    )


def small(p: Im2col, config: Config) -> Im2col:
    groups = min(p.groups, 2)
    height, width = shrink(p.height, 2, p.reach[0]), shrink(p.width, 4, p.reach[1])
    return dataclasses.replace(
        p, batch=1, height=height, width=width, groups=groups, channels=groups * shrink(p.depth, 16)
    )


GATHER = Kernel(
    name="gather", space=space, default=default, small=small, plan=lambda p, c: Plan(buffers(p), [launch(p, c)])
)


OPERATION = Operation(
    name="im2col",
    fields=Im2col,
    buffers=buffers,
    layouts=lambda p: {"x": p.layout},
    reference=reference,
    tolerance=lambda p: Tolerance(max_error=0),
    kernels=[GATHER],
    examples=[{"height": 56, "width": 56, "channels": 64, "filter": 3, "pad": 1}],
)
