"""The space, default and launch of im2col's kernel."""

import dataclasses
import math

from tuner.device import Device
from tuner.expression import ceil_div
from tuner.kernel import Kernel
from tuner.kernels.building import cover, powers_of_two, shrink, source
from tuner.kernels.convolution import Window, image_macros
from tuner.kernels.im2col.definition import Im2col, buffers
from tuner.plan import Launch, Plan
from tuner.space import Config, Space


def _segments(p: Window) -> tuple[int, int]:
    """How many runs a row has that a vector may not straddle, and their length."""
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
    along_k, pixels = count * ceil_div(length, config["VEC"]), ceil_div(math.prod(p.output), config["RUN"])
    return Launch(
        source("im2col/im2col.cl"),
        "im2col",
        ["x", "columns"],
        *cover((along_k, pixels, p.batch * p.groups), (config["LOCAL_K"], config["LOCAL_P"], 1)),
        defines={**image_macros(p), "VEC": config["VEC"], "RUN": config["RUN"]},
    )


def small(p: Im2col, config: Config) -> Im2col:
    groups, height, width = min(p.groups, 2), shrink(p.height, 2, p.reach[0]), shrink(p.width, 4, p.reach[1])
    return dataclasses.replace(
        p, batch=1, height=height, width=width, groups=groups, channels=groups * shrink(p.depth, 16)
    )


GATHER = Kernel(
    name="gather", space=space, default=default, small=small, plan=lambda p, c: Plan(buffers(p), [launch(p, c)])
)
