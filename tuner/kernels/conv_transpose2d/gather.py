"""The space, default and launch of the gathering kernel."""

import math

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.kernels.common.convolution import buffers, flops, image_macros, small, tap_steps, weight_steps_of
from tuner.kernels.common.launches import cover, covering, powers_of_two, source
from tuner.kernels.conv_transpose2d.definition import ConvTranspose2d


def _widths(channels: int) -> list[int]:
    """Return the widths of vector that are worth trying on so many channels."""
    widths = powers_of_two(16)
    if channels % 3 == 0:
        widths.append(3)
    return covering(widths, channels)


def space(p: ConvTranspose2d) -> Space:
    phase_width = ceil_div(p.output[1], p.stride[1])
    taps = ceil_div(p.filter[1], tap_steps(p)[1])  # in one row of a phase
    return Space(
        {
            "M0": covering([1, 2, 3, 4, 6, 8, 12, 16], phase_width),
            "N0": _widths(p.out_depth),
            "K0": _widths(p.depth),
            "LANEWISE": [0, 1],
            "WINDOW": [0, 1] if 1 < taps <= 9 and p.dilation[1] <= 4 else [0],
            "SPLIT": powers_of_two(16, p.depth),
            "LOCAL_N": powers_of_two(32, p.out_depth),
            "LOCAL_M": powers_of_two(256, p.batch * ceil_div(p.output[0], p.stride[0]) * phase_width),
        },
        rules=[
            "M0 * N0 * (K0 if LANEWISE else 1) <= (256 if LANEWISE else 128)",  # the sums must fit in registers
            "M0 * N0 * K0 * (TAPS if WINDOW else 1) <= 1024",  # longer unrolled code takes seconds to build
            "K0 > 1 or not LANEWISE",  # one lane is the same either way
            "SPLIT == 1 or SPLIT * K0 < 2 * DEPTH and not LANEWISE",  # splits are for GPUs, and must have work
            "LOCAL_N == 1 or LOCAL_N * N0 < 2 * OUT_DEPTH",  # else half of each group is idle
            "SPLIT * LOCAL_N * LOCAL_M <= 256",  # larger groups run out of registers
        ],
        sizes={"DEPTH": p.depth, "OUT_DEPTH": p.out_depth, "TAPS": taps},
    )


def default(p: ConvTranspose2d, device: Device) -> Config:
    across = powers_of_two(8, ceil_div(p.out_depth, 4))[-1]
    shared = {"M0": 4, "N0": min(4, p.out_depth), "LOCAL_N": across}
    if device.kind != "gpu":
        vector = device.vector_width
        return {**shared, "N0": min(vector // 4, p.out_depth), "K0": vector, "LANEWISE": 1, "LOCAL_M": 8}
    split = 4 if p.depth >= 32 and device.has_own_local_memory else 1
    return {**shared, "K0": 4, "LANEWISE": 0, "WINDOW": 1, "SPLIT": split, "LOCAL_M": 128 // (across * split)}


def launch(p: ConvTranspose2d, config: Config) -> Launch:
    phase_height, phase_width = map(ceil_div, p.output, p.stride)
    split = config["SPLIT"]
    channel_blocks = ceil_div(p.out_depth, config["N0"])
    pixel_blocks = p.batch * phase_height * ceil_div(phase_width, config["M0"])
    local_size = split * config["LOCAL_N"], config["LOCAL_M"]
    (across, down), _ = cover((split * channel_blocks, pixel_blocks), local_size)

    # Without a split the source does not need the local size, so configs that differ only there share a build.
    tuned = {name: value for name, value in config.items() if split > 1 or not name.startswith("LOCAL")}
    return Launch(
        source("conv_transpose2d/gather.cl"),
        "conv_transpose2d",
        [buffer.name for buffer in buffers(p)],
        (across * math.prod(p.stride), down, p.groups),
        (*local_size, 1),
        defines={
            **image_macros(p),
            **weight_steps_of(p).macros,
            **p.epilogue_macros,
            **p.slice_macros,
            **tuned,
            "OUT_CHANNELS": p.out_channels,
        },
        local_bytes=4 * config["M0"] * config["N0"] * (math.prod(local_size) + 1) if split > 1 else 0,
    )


GATHER = Kernel(
    name="gather",
    advantage="it has no idle columns where output channels are few",
    space=space,
    default=default,
    small=small,
    plan=lambda p, config: Plan(buffers(p), [launch(p, config)]),
    # Untuned, it has under half of the implicit GEMM's rate, but no idle columns.
    cost=lambda p, device: 2.5 * flops(p),
    suits=lambda p, config, device: (device.kind != "cpu" and device.has_own_local_memory) or config["SPLIT"] == 1,
)
