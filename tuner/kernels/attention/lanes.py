"""The design for CPUs, in which each lane of a vector is a row of scores."""

import math

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.kernels.attention import tensors
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.common.launches import source
from tuner.kernels.common.teams import runs_items_in_turn


def space(p: Attention) -> Space:
    return Space(
        {"VEC": [4, 8, 16], "NR": [1, 2, 3, 4], "MR": [4, 8], "KB": [16, 32, 64, 128]},
        rules=["MR * NR <= 24"],  # the tile must fit in registers
    )


def default(p: Attention, device: Device) -> Config:
    """Fill half of AVX-512's or NEON's 32 registers with sums, or 12 of AVX2's 16."""
    width = min(16, device.vector_width)
    return {"VEC": width, "NR": 3 if width == 8 else 4, "MR": 4, "KB": 64}


def plan(p: Attention, config: Config) -> Plan:
    launch = Launch(
        source("attention/lanes.cl"),
        "attend",
        [*tensors.input_arguments(p), "y"],
        [ceil_div(p.rows, config["NR"] * config["VEC"]), p.kv_heads, p.batch],
        [1, 1, 1],
        defines={**tensors.macros(p), **config},
    )
    return Plan(p.buffers, [launch])


def _objection(device: Device) -> str | None:
    """Keep it from Mesa's CPU device, where `tiled` serves."""
    if device.kind == "cpu" and not runs_items_in_turn(device):
        return "that driver does not finish its first launch in minutes"
    return None


KERNEL = Kernel(
    name="lanes",
    requires=("cpu",),  # A work-item's arrays take tens of kilobytes.
    space=space,
    default=default,
    plan=plan,
    small=lambda p, config: tensors.small_problem(p, config["NR"] * config["VEC"], config["KB"]),
    objection=_objection,
    cost=lambda p, device: flops(p) * (0.5 if runs_items_in_turn(device) else math.inf),
    advantage="its softmax runs on whole vectors",
)
