"""The two designs that widen the weights in registers, on any device. registers.cl explains the parameters."""

import math

from tuner.core import Config, Device, Kernel, Plan, Space, ceil_div
from tuner.core.device import is_phone_like
from tuner.kernels.common.launches import cover, covering, powers_of_two
from tuner.kernels.common.teams import floor_power_of_two, gpu_group, runs_items_in_turn
from tuner.kernels.int4_gemm.definition import Int4Gemm, small
from tuner.kernels.int4_gemm.panels import PANEL_COLUMNS, plan_on_panels

_MOST_THIN_ROWS = 16
# Widening a weight costs as much as multiplying it by this many rows, without and with its scale, on a CPU.
_THIN_WIDENING_ROWS = 4
_BLOCKED_WIDENING_ROWS = 8


def _tile_parameters(p: Int4Gemm, rows: list[int]) -> dict[str, list[int]]:
    return {
        "VEC": covering([2, 4, 8, 16], p.n),
        "MR": covering(rows, p.most_m),
        "NR": covering([1, 2, 3, 4], ceil_div(p.n, 4)),
        "RUN": [1, 4, 8],
        "LOCAL_N": powers_of_two(64, ceil_div(p.n, 2)),
    }


def _thin_space(p: Int4Gemm) -> Space:
    return Space(
        {**_tile_parameters(p, [1, 2, 3, 4, 8]), "LOCAL_K": powers_of_two(64, p.codes.blocks)},
        rules=["LOCAL_N * LOCAL_K <= 512", "MR * NR <= 8"],  # two sets of sums must fit in registers
    )


def _blocked_space(p: Int4Gemm) -> Space:
    return Space(
        {**_tile_parameters(p, [2, 4, 6, 8, 12, 16]), "LOCAL_M": powers_of_two(16, ceil_div(p.most_m, 2))},
        rules=["LOCAL_N * LOCAL_M <= 256", "MR * NR <= 24"],  # the sums must fit in registers
    )


def _cpu_run(p: Int4Gemm) -> int:
    """A CPU spreads a float over a vector as it reads it, but converts halves best by the vector."""
    return 8 if p.dtype == "float16" else 1


def _thin_default(p: Int4Gemm, device: Device) -> Config:
    rows = min(p.m, 4)
    if runs_items_in_turn(device):
        vectors = 4 if rows <= 2 else 2
        return {"VEC": device.vector_width, "MR": rows, "NR": vectors, "RUN": _cpu_run(p), "LOCAL_N": 1, "LOCAL_K": 1}

    # Four neighbours read a panel's width, and two panels share each read of a.
    slices = min(gpu_group(device) // 8, floor_power_of_two(p.codes.blocks))
    run = 8 if p.dtype == "float16" else 4
    return {"VEC": 4, "MR": rows, "NR": 1, "RUN": run, "LOCAL_N": 8, "LOCAL_K": slices}


def _blocked_default(p: Int4Gemm, device: Device) -> Config:
    if runs_items_in_turn(device):
        lanes = device.vector_width
        vectors = 2 if lanes == PANEL_COLUMNS else 1
        return {"VEC": lanes, "MR": 8, "NR": vectors, "RUN": _cpu_run(p), "LOCAL_N": 1, "LOCAL_M": 4}

    vectors = 1 if is_phone_like(device) else 2
    return {"VEC": 4, "MR": 8, "NR": vectors, "RUN": 4, "LOCAL_N": 16, "LOCAL_M": max(1, gpu_group(device) // 32)}


def _suits(p: Int4Gemm, config: Config, device: Device) -> bool:
    """Say whether a config can be fast. A CPU wants its whole vectors, and a GPU wide reads by many work-items."""
    work_items = config["LOCAL_N"] * config.get("LOCAL_K", 1) * config.get("LOCAL_M", 1)
    if runs_items_in_turn(device):
        return bool(config["VEC"] >= min(p.n, device.vector_width) and config.get("LOCAL_K", 1) == 1)
    sums = config["MR"] * config["NR"] * config["VEC"]
    return bool(config["VEC"] <= 4 and config["RUN"] > 1 and sums <= 128 and work_items >= min(32, p.n // 4))


def _plan(p: Int4Gemm, config: Config, *, is_thin: bool) -> Plan:
    macros = {"THIN": is_thin, "LOCAL_K": 1, "LOCAL_M": 1, **config}
    slices = macros["LOCAL_K"]
    columns = config["NR"] * config["VEC"]
    work_items = (ceil_div(p.n, columns), slices, ceil_div(p.m, config["MR"]))
    sizes = cover(work_items, (config["LOCAL_N"], slices, macros["LOCAL_M"]))
    local_bytes = 4 * config["MR"] * columns * slices * config["LOCAL_N"] if slices > 1 else 0
    loop_steps = (ceil_div(p.codes.blocks, slices) + 1) * (p.block // 8 + 2) + config["MR"] * config["NR"] * (
        slices + 2
    )
    return plan_on_panels(p, "registers", macros, sizes, loop_steps, local_bytes)


def _cost(p: Int4Gemm, tile_rows: int, widening_rows: int) -> float:
    """Count the FLOPs, with those that the weights' widening for each tile of rows is worth."""
    return 2 * p.n * p.k * (p.m + widening_rows * ceil_div(p.m, tile_rows))


def _thin_cost(p: Int4Gemm, device: Device) -> float:
    if p.m > _MOST_THIN_ROWS:
        return math.inf
    # With so few rows, only slices of K can fill a GPU.
    return _cost(p, 4 if runs_items_in_turn(device) else _MOST_THIN_ROWS, _THIN_WIDENING_ROWS)


THIN = Kernel(
    name="thin",
    supports=lambda p: p.dynamic_m or p.m <= _MOST_THIN_ROWS,
    space=_thin_space,
    default=_thin_default,
    plan=lambda p, config: _plan(p, config, is_thin=True),
    small=small,
    cost=_thin_cost,
    suits=_suits,
    advantage="it scales each block's sums instead of its weights",
)
BLOCKED = Kernel(
    name="blocked",
    space=_blocked_space,
    default=_blocked_default,
    plan=lambda p, config: _plan(p, config, is_thin=False),
    small=small,
    cost=lambda p, device: _cost(p, 8, _BLOCKED_WIDENING_ROWS),
    suits=_suits,
)
