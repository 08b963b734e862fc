"""The design for many rows on a CPU. slabs.cl explains the parameters."""

from tuner.core import Config, Device, Kernel, Plan, Space, ceil_div
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.common.teams import floor_power_of_two, runs_items_in_turn
from tuner.kernels.int4_gemm.definition import Int4Gemm, flops, small
from tuner.kernels.int4_gemm.panels import PANEL_COLUMNS, plan_on_panels

# A work-item's sums are on its thread's stack, and should stay in the second cache.
_MOST_SUMS = 1 << 16
# Widening a weight, and storing it, costs as much as multiplying it by this many rows.
_WIDENING_ROWS = 6
# The default leaves each core this many tiles, so that all finish together.
_TILES_PER_CORE = 4


def _space(p: Int4Gemm) -> Space:
    return Space(
        {
            "VEC": covering([4, 8, 16], p.n),
            "MR": covering([4, 6, 8, 12], p.most_m),
            "NR": covering([1, 2, 3, 4], ceil_div(p.n, 4)),
            "BANDS": powers_of_two(64, ceil_div(p.most_m, 4)),
            "STRIPS": powers_of_two(8, ceil_div(p.n, 16)),
            "KB": covering([32, 64, 128], p.k),
        },
        rules=["MR * NR <= 24", f"BANDS * MR * STRIPS * NR * VEC <= {_MOST_SUMS}"],
    )


def _default(p: Int4Gemm, device: Device) -> Config:
    # Vectors of 16 come with 32 registers, and narrower ones may come with only 16.
    lanes = device.vector_width
    rows, vectors = (8, 3) if lanes == PANEL_COLUMNS else (6, 2)
    bands = powers_of_two(32, ceil_div(p.m, rows))[-1]
    all_strips = ceil_div(p.n, vectors * lanes) * ceil_div(p.m, bands * rows)
    strips = min(4, floor_power_of_two(all_strips // (_TILES_PER_CORE * device.compute_units)))
    return {"VEC": lanes, "MR": rows, "NR": vectors, "BANDS": bands, "STRIPS": strips, "KB": 128}


def _plan(p: Int4Gemm, config: Config) -> Plan:
    tile_n = config["STRIPS"] * config["NR"] * config["VEC"]
    tile_m = config["BANDS"] * config["MR"]
    sizes = (ceil_div(p.n, tile_n), ceil_div(p.m, tile_m)), (1, 1)
    return plan_on_panels(p, "slabs", config, sizes, _loop_steps(p, config))


def _loop_steps(p: Int4Gemm, config: Config) -> int:
    """Count the steps of slabs.cl's loops: for each slab of K, and for the stores."""
    rows = config["BANDS"] * config["MR"]
    strip_steps = config["NR"] * config["KB"] // 2 + config["BANDS"] * (config["KB"] + 2)
    slab_steps = rows + config["STRIPS"] * strip_steps
    return int(ceil_div(p.k, config["KB"]) * slab_steps + rows * (config["STRIPS"] * config["NR"] + 2))


def _cost(p: Int4Gemm, device: Device) -> float:
    """Rank it last on Mesa's CPU device, which runs it in one lane of its vectors."""
    return flops(p) * (1 + _WIDENING_ROWS / p.m if runs_items_in_turn(device) else 100)


def _suits(p: Int4Gemm, config: Config, device: Device) -> bool:
    has_whole_vectors = config["VEC"] >= min(p.n, device.vector_width)
    return bool(has_whole_vectors and config["MR"] * config["BANDS"] >= min(p.m, 64))


KERNEL = Kernel(
    name="slabs",
    requires=("cpu",),  # A work-item's arrays take hundreds of kilobytes.
    space=_space,
    default=_default,
    plan=_plan,
    small=small,
    cost=_cost,
    suits=_suits,
    advantage="it widens each weight once for many rows",
)
