"""Depthwise convolution, in floats and in 8 bits. It stands in for the implicit GEMM, under that kernel's name."""

import dataclasses
import math

from tuner.core import ELEMENT_TYPES, Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Layer, QConvolution
from tuner.kernels.common.launches import cover, covering, powers_of_two, source
from tuner.kernels.convolutions.implicit_gemm import weights_of
from tuner.kernels.product.weights import pack, sum_weights
from tuner.kernels.product.writes import plan_after

# A float holds the sum of this many products of bytes exactly.
_EXACT_TAPS = 258


def _extents(p: Layer) -> tuple[int, int]:
    """Return the extents of the axis that vectors run along, and of the other one beside the rows and images."""
    return (p.channels, p.output[1]) if p.layout == "nhwc" else (p.output[1], p.channels)


def _runs(p: Layer) -> list[int]:
    """Return the rows that a work-item may take. More of them share an 8-bit layer's constants and conversions."""
    return covering([1, 2, 4, 7, 8, 14] if isinstance(p, QConvolution) else [1, 2, 4, 7, 8], p.output[0])


def _space(p: Layer) -> Space:
    along, others = _extents(p)
    row = along * others if p.layout == "nhwc" else along
    return Space(
        {
            "VEC": powers_of_two(16, along),
            "RUN": _runs(p),
            "COLUMNS": powers_of_two(4, p.output[1]) if p.layout == "nhwc" else [1],
            "LOCAL_V": powers_of_two(128, row),
            "LOCAL_R": powers_of_two(128, p.batch * others * p.output[0]),
        },
        rules=[
            "LOCAL_V == 1 or LOCAL_V * VEC < 2 * ROW",  # else half of each group is idle
            "LOCAL_V * LOCAL_R <= 256",
            "COLUMNS == 1 or VEC * RUN * COLUMNS <= 128",  # the sums must fit in registers
        ],
        sizes={"ROW": row},
    )


def _has_cheap_reads(p: Layer, device: Device) -> bool:
    """Say whether depthwise.cl reads under predicates, with unrolled taps, so that columns share their reads."""
    is_predicated = "mma" in device.features and p.layout == "nhwc" and p.channels % 2 == 0
    windows_overlap = p.dilation == (1, 1) and max(p.stride) <= 2
    return is_predicated and windows_overlap and math.prod(p.filter) <= 49 and not isinstance(p, QConvolution)


def _default(p: Layer, device: Device) -> Config:
    columns = 1
    most_across = 32
    if device.kind != "gpu":
        vector = device.vector_width
        run = 8 if p.output[0] <= 16 else 4
        if isinstance(p, QConvolution):
            # A run costs about three rows more than it has. Its sums must leave room in 16 or 32 registers.
            fitting = [rows for rows in _runs(p) if rows <= (14 if vector == 16 else 8)]
            run = min(fitting, key=lambda rows: ceil_div(p.output[0], rows) * (rows + 3))
    elif _has_cheap_reads(p, device):
        # Narrow vectors leave the registers for a square of pixels, which reads the least for each output.
        vector = 2
        run = 4
        columns = 4
        most_across = 128
    elif p.layout == "nhwc":
        # Every tap's read is in flight at once, so a long filter or a stride leaves registers for less.
        vector = 2 if math.prod(p.filter) > 9 else 4
        run = 4 if p.stride[0] == 1 else 1
    else:
        vector = 1
        run = 4

    along, others = _extents(p)
    row_vectors = ceil_div(along, vector) * (ceil_div(others, columns) if p.layout == "nhwc" else 1)
    across = powers_of_two(most_across, row_vectors)[-1]
    return {"VEC": vector, "RUN": run, "COLUMNS": columns, "LOCAL_V": across, "LOCAL_R": 128 // across}


def _plan(p: Layer, config: Config) -> Plan:
    # The weights have the layout of one input channel's, for all output channels.
    weights = weights_of(dataclasses.replace(p, channels=1, groups=1))
    writes = [pack(weights, "float32")]
    if weights.is_integer:
        writes.append(sum_weights(weights))

    along, others = _extents(p)
    vectors = ceil_div(along, config["VEC"])
    runs = p.batch * ceil_div(p.output[0], config["RUN"])
    others = ceil_div(others, config["COLUMNS"])
    work_items = (vectors * others, runs) if p.layout == "nhwc" else (vectors, runs * others)

    types = {"BYTES": ELEMENT_TYPES[p.dtype]} if weights.is_integer else {"Y_TYPE": "storage"}
    launch = Launch(
        source("convolutions/depthwise.cl"),
        "depthwise",
        ["x", "packed", *p.epilogue_args, "y"],
        *cover(work_items, (config["LOCAL_V"], config["LOCAL_R"])),
        defines={
            **convolution.image_macros(p),
            **p.epilogue_macros,
            **p.slice_macros,
            **types,
            "VEC": config["VEC"],
            "RUN": config["RUN"],
            "COLUMNS": config["COLUMNS"],
        },
    )
    return plan_after(writes, p.buffers, [launch])


_DEPTHWISE = Kernel(name="direct", space=_space, default=_default, plan=_plan)


def is_depthwise(p: Layer) -> bool:
    """Say whether the depthwise kernel applies. It sums in float, which must be exact for an 8-bit layer."""
    return p.depth == p.out_depth == 1 and (math.prod(p.filter) <= _EXACT_TAPS or not isinstance(p, QConvolution))


def with_depthwise(product: Kernel) -> Kernel:
    """Return a kernel that is the depthwise one where that applies, and otherwise an implicit GEMM."""

    def design(p: Layer) -> Kernel:
        return _DEPTHWISE if is_depthwise(p) else product

    return dataclasses.replace(
        product,
        supports=lambda p: True,
        space=lambda p: design(p).space(p),
        default=lambda p, device: design(p).default(p, device),
        plan=lambda p, config: design(p).plan(p, config),
        suits=lambda p, config, device: design(p).suits(p, config, device),
    )
