"""Winograd's filter transform: U = G g Gᵀ for each filter g."""

import dataclasses

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div, round_up
from tuner.kernels.common.convolution import Convolution, phases, weight_steps_of
from tuner.kernels.common.launches import cover, powers_of_two, shrink
from tuner.kernels.common.winograd import source_with_constants
from tuner.kernels.winograd_filter.definition import WinogradFilter, buffers, reference, tolerance


def space(p: WinogradFilter) -> Space:
    return Space(
        {
            "VEC": powers_of_two(8, p.out_channels),
            "LOCAL_O": powers_of_two(128, p.out_channels),
            "LOCAL_C": powers_of_two(128, p.channels),
        },
        rules=[
            "LOCAL_O == 1 or LOCAL_O * VEC < 2 * OUT_CHANNELS",  # else half of each group is idle
            "LOCAL_O * LOCAL_C <= 256",
        ],
        sizes={"OUT_CHANNELS": p.out_channels},
    )


def default(p: WinogradFilter, device: Device) -> Config:
    if device.kind == "gpu":
        return {"VEC": 1, "LOCAL_O": 16, "LOCAL_C": 8}
    return {"VEC": 8, "LOCAL_O": 2, "LOCAL_C": 16}


def launch(p: WinogradFilter, config: Config, owner: Convolution | None = None) -> Launch:
    """Return the launch. As a stage of the convolution `owner`, it reads that one's weights and writes a packed B."""
    packed = owner is not None
    width = round_up(p.out_channels, 16) if packed else p.out_channels

    # Alone, w is laid out as the weights of any plain convolution with these filters.
    owner = owner or Convolution(
        height=p.filter[0],
        width=p.filter[1],
        channels=p.channels,
        out_channels=p.out_channels,
        filter=p.filter,
        layout=p.layout,
    )
    return Launch(
        source_with_constants("winograd_filter/filter.cl", "filter", p.tile, p.filter),
        "winograd_filter",
        ["w", "u"],
        *cover((ceil_div(width, config["VEC"]), p.channels), (config["LOCAL_O"], config["LOCAL_C"])),
        defines={
            "HALF": p.dtype == "float16",
            "PACKED": packed,
            "VEC": config["VEC"],
            "CHANNELS": p.channels,
            "OUT_CHANNELS": p.out_channels,
            **weight_steps_of(owner).macros,
            "TRANSPOSED": owner.is_transposed,
            "WHOLE_H": owner.filter[0],
            "WHOLE_W": owner.filter[1],
            "PHASES_H": phases(owner)[0],
            "PHASES_W": phases(owner)[1],
            "FILTER_H": p.filter[0],
            "FILTER_W": p.filter[1],
            "SPAN_H": p.span[0],
            "SPAN_W": p.span[1],
        },
    )


TRANSFORM = Kernel(
    name="transform",
    space=space,
    default=default,
    plan=lambda p, config: Plan(buffers(p), [launch(p, config)]),
    small=lambda p, config: dataclasses.replace(
        p, channels=shrink(p.channels, 4), out_channels=shrink(p.out_channels, 16)
    ),
)


OPERATION = Operation(
    name="winograd_filter",
    fields=WinogradFilter,
    buffers=buffers,
    layouts=lambda p: {"w": "ohwi" if p.layout == "nhwc" else "oihw"},
    reference=reference,
    tolerance=tolerance,
    kernels=[TRANSFORM],
    field_order=("channels", "out_channels", "filter", "tile", "layout", "dtype"),
    examples=[{"channels": 256, "out_channels": 256, "filter": 3, "tile": 4}],
)
