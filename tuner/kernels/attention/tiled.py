"""The design for GPUs without matrix units, whose work-groups share tiles in local memory."""

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.core.device import is_phone_like
from tuner.kernels.attention import tensors
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.common.launches import source
from tuner.kernels.common.teams import rolled_steps, runs_items_in_turn

# For heads of up to each size: the largest tiles that fit 48 KiB of local memory, with 128 work-items.
_DESKTOP_DEFAULTS = {
    64: {"MR": 4, "NR": 4, "LOCAL_M": 16, "LOCAL_N": 8},
    128: {"MR": 4, "NR": 2, "LOCAL_M": 8, "LOCAL_N": 16},
    256: {"MR": 2, "NR": 1, "LOCAL_M": 8, "LOCAL_N": 16},
}
# Likewise for a phone's 32 KiB, with at most 16 sums and 16 fetched floats in a work-item.
_PHONE_DEFAULTS = {
    64: {"MR": 2, "NR": 4, "LOCAL_M": 16, "LOCAL_N": 8},
    128: {"MR": 2, "NR": 1, "LOCAL_M": 8, "LOCAL_N": 16},
    256: {"MR": 1, "NR": 1, "LOCAL_M": 16, "LOCAL_N": 8},
}
# Mesa's CPU device allows 32 work-items, and counts a kernel's local memory twice against its 32 KiB.
_MESA_DEFAULTS = {
    64: {"MR": 2, "NR": 4, "LOCAL_M": 4, "LOCAL_N": 8},
    128: {"MR": 2, "NR": 2, "LOCAL_M": 4, "LOCAL_N": 8},
    256: {"MR": 1, "NR": 1, "LOCAL_M": 4, "LOCAL_N": 8},
}
# The vectors of a head that an inner loop takes, as in tiled.cl.
_RUN = 16


def space(p: Attention) -> Space:
    return Space(
        {"MR": [1, 2, 4, 8], "NR": [1, 2, 4, 8], "LOCAL_M": [1, 2, 4, 8, 16, 32], "LOCAL_N": [4, 8, 16, 32]},
        rules=[
            "LOCAL_M * LOCAL_N <= 256",
            # The scores, the sums and what is fetched must fit in registers.
            "MR * NR <= 32",
            "MR * HEAD_SIZE <= 64 * LOCAL_N",
            "NR * HEAD_SIZE <= 64 * LOCAL_M or NR == 1",
        ],
        sizes={"HEAD_SIZE": p.head_size},
    )


def default(p: Attention, device: Device) -> Config:
    if device.kind == "cpu":
        by_size = _MESA_DEFAULTS
    elif is_phone_like(device):
        by_size = _PHONE_DEFAULTS
    else:
        by_size = _DESKTOP_DEFAULTS
    return next(config for size, config in by_size.items() if p.head_size <= size)


def suits(p: Attention, config: Config, device: Device) -> bool:
    """Say whether a config can be fast. A GPU wants two warps' worth of work-items, and a CPU has `lanes`."""
    if device.kind == "gpu":
        return bool(config["LOCAL_M"] * config["LOCAL_N"] >= 64)
    return not runs_items_in_turn(device)


def _tile(config: Config) -> tuple[int, int]:
    """Return a work-group's rows, and the keys in a block."""
    return config["MR"] * config["LOCAL_M"], config["NR"] * config["LOCAL_N"]


def plan(p: Attention, config: Config) -> Plan:
    rows, keys = _tile(config)
    items = config["LOCAL_M"] * config["LOCAL_N"]

    q_and_slab = (rows + keys) * (p.head_size + 4)
    weights_and_shares = rows * (keys + 4 + config["LOCAL_N"])
    launch = Launch(
        source("attention/tiled.cl"),
        "attend",
        [*tensors.input_arguments(p), "y"],
        [ceil_div(p.rows, rows) * items, p.kv_heads, p.batch],
        [items, 1, 1],
        defines={**tensors.macros(p), **config},
        local_bytes=4 * (q_and_slab + weights_and_shares),
        loop_steps=_loop_steps(p, config),
    )
    return Plan(p.buffers, [launch])


def _loop_steps(p: Attention, config: Config) -> int:
    """Count the steps of tiled.cl's loops. Leaving a loop takes one too."""
    rows, keys = _tile(config)
    items = config["LOCAL_M"] * config["LOCAL_N"]
    quads = p.head_size // 4
    run = min(quads, _RUN)

    moving = 4 * rolled_steps(ceil_div(keys * quads, items))
    scoring = ceil_div(quads, run) * (run + 2) + 1
    summing = keys // 4 + 1
    return ceil_div(rows * quads, items) + (ceil_div(p.keys, keys) + 1) * (moving + scoring + summing + 1)


KERNEL = Kernel(
    name="tiled",
    space=space,
    default=default,
    suits=suits,
    plan=plan,
    small=lambda p, config: tensors.small_problem(p, *_tile(config)),
    cost=lambda p, device: flops(p),
)
