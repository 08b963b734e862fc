"""Winograd's output transform: Y = Aᵀ m A for each tile m, cropped, plus the bias."""

import dataclasses
import math
from typing import Any

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, Tolerance
from tuner.kernels.common import winograd
from tuner.kernels.common.convolution import Convolution, phases, weight_steps_of
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import shrink
from tuner.kernels.winograd_output.definition import WinogradOutput, buffers, reference


def space(p: WinogradOutput) -> Space:
    return winograd.tile_space(p.batch * math.prod(p.tiles), p.out_channels)


def default(p: WinogradOutput, device: Device) -> Config:
    if p.layout == "nchw":
        # Few channels and many tiles for each group, since neighbouring tiles are what y has side by side.
        if device.kind == "gpu":
            return {"VEC": min(2, winograd.gpu_vector(p)), "RUN": 1, "LOCAL_C": 8, "LOCAL_T": 16}
        return {"VEC": device.vector_width, "RUN": 1, "LOCAL_C": 2, "LOCAL_T": 16}
    return winograd.tile_default(p, p.out_channels, device)


def launch(p: WinogradOutput, config: Config, owner: Convolution | None = None) -> Launch:
    """Return the launch.

    As a stage of the convolution `owner`, it writes that one's output, with its epilogue. It then also takes that one's
    x and w, to redo the tiles that are not finite.
    """
    down, across = phases(owner) if owner else (1, 1)
    output = owner.output if owner else p.output
    top, left = owner.pad[:2] if owner else (0, 0)
    epilogue = owner or Epilogue(bias=p.bias)
    redo_args = ["x", "w"] if owner else []

    global_size, local_size = winograd.tile_sizes(p, p.out_channels, config)
    return Launch(
        winograd.source_with_constants("winograd_output/output.cl", "output", p.tile, p.filter),
        "winograd_output",
        ["m", *redo_args, *epilogue.epilogue_args, "y"],
        (*global_size, down * across),
        (*local_size, 1),
        defines={
            **winograd.tiling_macros(p, down * across * p.out_channels, in_pipeline=owner is not None),
            "CHANNELS": p.out_channels,
            "OUT_H": output[0],
            "OUT_W": output[1],
            "NCHW": p.layout == "nchw",
            "PHASES_H": down,
            "PHASES_W": across,
            "CROP_H": top % down,
            "CROP_W": left % across,
            **epilogue.epilogue_macros,
            "VEC": config["VEC"],
            "RUN": config["RUN"],
            "REDOES": owner is not None,
            **(_direct_macros(owner) | owner.slice_macros if owner else {}),
        },
    )


def _direct_macros(p: Convolution) -> dict[str, Any]:
    """Return the macros of direct_row.cl."""
    return {
        "HEIGHT": p.height,
        "WIDTH": p.width,
        "DEPTH": p.channels,
        "TRANSPOSED": p.is_transposed,
        "FILTER_H": p.filter[0],
        "FILTER_W": p.filter[1],
        "PAD_TOP": p.pad[0],
        "PAD_LEFT": p.pad[1],
        **weight_steps_of(p).macros,
    }


def small(p: WinogradOutput, config: Config) -> WinogradOutput:
    return dataclasses.replace(winograd.shrunk(p), out_channels=shrink(p.out_channels, 16))


TRANSFORM = Kernel(
    name="transform",
    space=space,
    default=default,
    small=small,
    plan=lambda p, config: Plan(buffers(p), [launch(p, config)]),
    suits=winograd.suits,
)


OPERATION = Operation(
    name="winograd_output",
    fields=WinogradOutput,
    buffers=buffers,
    layouts=lambda p: {"y": p.layout},
    reference=reference,
    # An output is at least as large as one input, uniform in [-1, 1), is expected to be.
    tolerance=lambda p: Tolerance(floor=math.sqrt(1 / 3)),
    kernels=[TRANSFORM],
    field_order=("batch", "height", "width", "out_channels", "filter", "tile", "pad", "bias", "layout", "dtype"),
    examples=[{"height": 56, "width": 56, "out_channels": 256, "filter": 3, "tile": 4, "pad": 1}],
)
