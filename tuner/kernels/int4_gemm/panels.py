"""The plan of a portable design, whose weights are prepared in the panels of panels.cl."""

from collections.abc import Sequence

import numpy as np

from tuner.core import PREPARE, Buffer, Config, Launch, Plan, ceil_div
from tuner.kernels.common.launches import source
from tuner.kernels.int4_gemm.definition import Int4Gemm

PANEL_COLUMNS = 16


def plan_on_panels(
    p: Int4Gemm,
    design: str,
    macros: Config,
    sizes: tuple[Sequence[int], Sequence[int]],
    loop_steps: int,
    local_bytes: int = 0,
) -> Plan:
    """Return the plan that packs the weights and runs a design, which is named as its file and its kernel are."""
    panels, blocks = ceil_div(p.n, PANEL_COLUMNS), p.codes.blocks
    packed = [
        Buffer("panel_codes", "scratch", (panels, blocks, p.block // 8, PANEL_COLUMNS), "uint32"),
        Buffer("panel_scales", "scratch", (panels, blocks, PANEL_COLUMNS), p.dtype),
    ]
    if p.zero_points:
        packed.append(Buffer("panel_zeros", "scratch", (panels, blocks, PANEL_COLUMNS), "uint8"))
    names = [buffer.name for buffer in packed]
    shared_macros = {"HALF": p.dtype == "float16", **p.codes.macros}

    pack = Launch(
        source("int4_gemm/pack_panels.cl"),
        "pack_panels",
        [*p.codes.args, *reversed(names)],
        [panels * blocks * PANEL_COLUMNS],
        defines=shared_macros,
        stage=PREPARE,
    )
    multiply = Launch(
        source(f"int4_gemm/{design}.cl"),
        design,
        [np.int32(p.m), "a", *names, *p.epilogue_args, "c"],
        *sizes,
        defines={**shared_macros, **p.epilogue_macros, **macros},
        local_bytes=local_bytes,
        loop_steps=loop_steps,
    )
    return Plan([*p.buffers, *packed], [pack, multiply])
