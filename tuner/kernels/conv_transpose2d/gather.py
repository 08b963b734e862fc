"""The space, default and launch of the gathering kernel."""

import dataclasses
import math

from tuner.device import Device
from tuner.expression import ceil_div
from tuner.kernel import Kernel
from tuner.kernels.building import cover, covering, powers_of_two, shrink, source
from tuner.kernels.conv_transpose2d.definition import ConvTranspose2d, buffers
from tuner.plan import Launch, Plan
from tuner.space import Config, Space


def _widths(channels: int) -> list[int]:
    return covering([*powers_of_two(16), *([3] if channels % 3 == 0 else [])], channels)


def space(p: ConvTranspose2d) -> Space:
    phase_width, taps = ceil_div(p.output[1], p.stride[1]), ceil_div(p.filter[1], p.stride[1])
    return Space(
        {
            "M0": covering([1, 2, 3, 4, 6, 8, 12, 16], phase_width),
            "N0": _widths(p.out_channels),
            "K0": _widths(p.channels),
            "LANEWISE": [0, 1],
            "WINDOW": [0, 1] if 1 < taps <= 9 else [0],
            "SPLIT": powers_of_two(16, p.channels),
            "LOCAL_N": powers_of_two(32, p.out_channels),
            "LOCAL_M": powers_of_two(256, p.batch * ceil_div(p.output[0], p.stride[0]) * phase_width),
        },
        rules=[
            "M0 * N0 * (K0 if LANEWISE else 1) <= (256 if LANEWISE else 128)",  # the sums must fit in registers
            "M0 * N0 * K0 * (TAPS if WINDOW else 1) <= 1024",  # longer unrolled code takes seconds to build
            "K0 > 1 or not LANEWISE",  # one lane is the same either way
            "SPLIT == 1 or SPLIT * K0 < 2 * CHANNELS and not LANEWISE",  # splits are for GPUs, and must have work
            "LOCAL_N == 1 or LOCAL_N * N0 < 2 * OUT_CHANNELS",  # else half of each group is idle
            "SPLIT * LOCAL_N * LOCAL_M <= 256",  # larger groups run out of registers
        ],
        sizes={"CHANNELS": p.channels, "OUT_CHANNELS": p.out_channels, "TAPS": taps},
    )


def default(p: ConvTranspose2d, device: Device) -> Config:
    across = powers_of_two(8, ceil_div(p.out_channels, 4))[-1]
    shared = {"M0": 4, "N0": min(4, p.out_channels), "LOCAL_N": across}
    if device.kind != "gpu":
        vector = device.vector_width
        return {**shared, "N0": min(vector // 4, p.out_channels), "K0": vector, "LANEWISE": 1, "LOCAL_M": 8}
    split = 4 if p.channels >= 32 else 1
    return {**shared, "K0": 4, "LANEWISE": 0, "WINDOW": 1, "SPLIT": split, "LOCAL_M": 128 // (across * split)}


def launch(p: ConvTranspose2d, config: Config) -> Launch:
    phase_height, phase_width = map(ceil_div, p.output, p.stride)
    split = config["SPLIT"]
    (across, blocks), local_size = cover(
        (split * ceil_div(p.out_channels, config["N0"]), p.batch * phase_height * ceil_div(phase_width, config["M0"])),
        (split * config["LOCAL_N"], config["LOCAL_M"]),
    )
    return Launch(
        source("conv_transpose2d/gather.cl"),
        "conv_transpose2d",
        [buffer.name for buffer in buffers(p)],
        (across * math.prod(p.stride), blocks),
        local_size,
        defines={
            **{"HALF": p.dtype == "float16", "BIAS": p.bias, "BATCH": p.batch, "HEIGHT": p.height, "WIDTH": p.width},
            **{"CHANNELS": p.channels, "OUT_CHANNELS": p.out_channels, "OUT_H": p.output[0], "OUT_W": p.output[1]},
            **{"FILTER_H": p.filter[0], "FILTER_W": p.filter[1], "STRIDE_H": p.stride[0], "STRIDE_W": p.stride[1]},
            **{"PAD_TOP": p.pad[0], "PAD_LEFT": p.pad[1]},
            **{name: value for name, value in config.items() if split > 1 or not name.startswith("LOCAL")},
        },
        local_bytes=4 * config["M0"] * config["N0"] * (math.prod(local_size) + 1) if split > 1 else 0,
    )


def small(p: ConvTranspose2d, config: Config) -> ConvTranspose2d:
    return dataclasses.replace(
        p,
        batch=1,
        height=shrink(p.height, 2, 1 + p.pad[0] + p.pad[2]),
        width=shrink(p.width, config["M0"], 1 + p.pad[1] + p.pad[3]),
        channels=shrink(p.channels, 16),
        out_channels=shrink(p.out_channels, config["N0"], 4),
    )


GATHER = Kernel(
    name="gather", space=space, default=default, small=small, plan=lambda p, c: Plan(buffers(p), [launch(p, c)])
)
