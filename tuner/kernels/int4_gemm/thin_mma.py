"""The design for a few rows of halves on NVIDIA's mma. thin_mma.cl explains the parameters."""

import math

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div, round_up
from tuner.kernels.common.launches import covering, powers_of_two, source
from tuner.kernels.common.teams import floor_power_of_two
from tuner.kernels.int4_gemm.definition import Int4Gemm, small
from tuner.kernels.product.codes import RECORD_COLUMNS, RECORD_DEPTH, pack_records
from tuner.kernels.product.operands import operand_of
from tuner.kernels.product.writes import plan_after

_MOST_ROWS = 64
_FRAGMENT_ROWS = 8
# Its FLOPs count this many times less than those without matrix units. Up to 32 rows, that ranks it ahead of wgmma.
_SPEED = 10


def _space(p: Int4Gemm) -> Space:
    slabs = ceil_div(p.k, RECORD_DEPTH)
    return Space(
        {
            "WARPS": powers_of_two(16, slabs),
            "MR": covering([1, 2, 3, 4, 7], ceil_div(p.n, RECORD_COLUMNS)),
            "NR": powers_of_two(4, ceil_div(p.most_m, _FRAGMENT_ROWS)),
            "AHEAD": powers_of_two(8, slabs),
        },
        rules=[
            # The sums and a batch must fit in registers.
            "4 * MR * NR + AHEAD * (6 * MR + 8 * NR) + 16 <= min(240, 2048 // WARPS)",
            "AHEAD == 1 or WARPS * AHEAD < 2 * SLABS",  # otherwise half of the loads are idle
        ],
        sizes={"SLABS": slabs},
    )


def _default(p: Int4Gemm, device: Device) -> Config:
    """Keep as many reads in flight as registers allow, since the kernel is bound by the wait for them."""
    # Each work-group reads all of a, so tiles are as wide as still gives most compute units two of them.
    fragments = min(4, floor_power_of_two(p.n // (RECORD_COLUMNS * device.compute_units * 3 // 2 + 1)))
    row_fragments = powers_of_two(4, ceil_div(p.m, _FRAGMENT_ROWS))[-1]

    if row_fragments == 4:
        # The rows then take most of the registers, and reading them again for each fragment would cost most.
        return {"WARPS": 8, "MR": 2, "NR": row_fragments, "AHEAD": 1}

    tile = fragments * row_fragments
    warps = 16 if tile <= 4 else 8
    ahead = 1 if 1 < tile <= 4 else 2
    return {"WARPS": warps, "MR": fragments, "NR": row_fragments, "AHEAD": ahead}


def _plan(p: Int4Gemm, config: Config) -> Plan:
    operand = operand_of(p)
    assert operand
    records = pack_records(p.codes, by_lane=True)
    group_size = 32 * config["WARPS"]
    tile_m, tile_n = _FRAGMENT_ROWS * config["NR"], RECORD_COLUMNS * config["MR"]
    launch = Launch(
        source("int4_gemm/thin_mma.cl"),
        "thin_mma",
        [np.int32(p.m), "a", records.buffer.name, *p.epilogue_args, "c"],
        (group_size * ceil_div(p.n, tile_n), ceil_div(p.m, tile_m)),
        (group_size, 1),
        defines={
            "HALF": True,
            **p.codes.macros,
            **p.epilogue_macros,
            **operand.macros,
            "WGMMA": False,
            **config,
        },
        local_bytes=4 * config["WARPS"] * tile_m * (tile_n + 4),
    )
    return plan_after([records], p.buffers, [launch])


def _cost(p: Int4Gemm, device: Device) -> float:
    return 2 * round_up(p.m, _FRAGMENT_ROWS) * p.n * p.k / _SPEED if p.m <= _MOST_ROWS else math.inf


KERNEL = Kernel(
    name="thin_mma",
    requires=("mma",),
    supports=lambda p: p.dtype == "float16" and (p.dynamic_m or p.m <= _MOST_ROWS) and p.k % 8 == 0,
    space=_space,
    default=_default,
    plan=_plan,
    small=small,
    cost=_cost,
    advantage="it reads the weights straight into the matrix units' registers",
)
