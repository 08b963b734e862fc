"""Softmaxes and norms: a row's statistics and then its values, in one launch."""

import dataclasses

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.common.teams import GPU_GROUP, cpu_group, floor_power_of_two, runs_items_in_turn
from tuner.kernels.normalize.definition import Normalize, buffers, flops, reference, tolerance, trial_inputs

# The vectors that a work-item can keep between its passes: in a GPU's registers, and on a CPU's stack.
_KEPT_IN_REGISTERS = (4, 8)
_KEPT_ON_STACK = 512
# The largest team, in work-items. It is the largest work-group of desktop GPUs.
_MAX_TEAM = 1024


def space(p: Normalize) -> Space:
    return Space(
        {
            "VEC": powers_of_two(min(16, p.length)),
            "TEAM": powers_of_two(_MAX_TEAM, p.length),
            "TEAMS": powers_of_two(256, p.rows),
            "KEEP": [0, *_KEPT_IN_REGISTERS, _KEPT_ON_STACK],
        },
        rules=[
            "TEAM * VEC < 2 * LENGTH",  # else half of each team is idle
            "TEAMS == 1 or TEAM * TEAMS <= 256",
            "KEEP == 0 or KEEP * TEAM * VEC >= LENGTH",  # a team keeps all of its row, or none
            "KEEP <= 8 or (TEAM == 1 and TEAMS <= 64)",  # else a group's stacks take megabytes
        ],
        sizes={"LENGTH": p.length},
    )


def default(p: Normalize, device: Device) -> Config:
    return _cpu_default(p, device) if runs_items_in_turn(device) else _gpu_default(p, device)


def _cpu_default(p: Normalize, device: Device) -> Config:
    """Give each row to one work-item, with the widest vectors."""
    width = floor_power_of_two(min(16, p.length))
    keep = _KEPT_ON_STACK if p.length <= _KEPT_ON_STACK * width else 0
    return {"VEC": width, "TEAM": 1, "TEAMS": cpu_group(p.rows, p.length, device), "KEEP": keep}


def _gpu_default(p: Normalize, device: Device) -> Config:
    """Give each row to a team that can hold it in registers, where a work-group is large enough for that."""
    width = floor_power_of_two(min(4, p.length))
    vectors = ceil_div(p.length, width)

    # Fewer rows than compute units can use more of the device only through larger teams.
    largest = _MAX_TEAM if p.rows < device.compute_units else GPU_GROUP
    team = powers_of_two(min(largest, device.max_work_group_size), ceil_div(vectors, _KEPT_IN_REGISTERS[0]))[-1]
    keep = next((kept for kept in _KEPT_IN_REGISTERS if kept * team >= vectors), 0)
    return {"VEC": width, "TEAM": team, "TEAMS": max(1, GPU_GROUP // 2 // team), "KEEP": keep}


def plan(p: Normalize, config: Config) -> Plan:
    team, teams = config["TEAM"], config["TEAMS"]
    macros = {
        p.function.upper(): 1,
        "HALF": p.dtype == "float16",
        "RESIDUAL": p.residual,
        "SCALE": p.scale,
        "BIAS": p.bias,
        "ALIGNED": p.length % config["VEC"] == 0,
        **config,
    }
    if team == 1:
        del macros["TEAMS"]  # Configs that differ only in it then share a build.

    tensors = buffers(p)
    launch = Launch(
        source("normalize/normalize.cl"),
        "normalize_rows",
        [*(tensor.name for tensor in tensors), np.int32(p.rows), np.int32(p.length), np.float32(p.epsilon)],
        *cover([p.rows * team], [teams * team]),
        defines=macros,
        local_bytes=4 * teams * team if team > 1 else 0,
    )
    return Plan(tensors, [launch])


def small(p: Normalize, config: Config) -> Normalize:
    team_elements = config["TEAM"] * config["VEC"]
    length = shrink(p.length, config["VEC"], least=2 * team_elements)
    return dataclasses.replace(p, rows=min(p.rows, config["TEAMS"] + 1), length=length)


ROWS = Kernel(name="rows", space=space, default=default, small=small, plan=plan)

OPERATION = Operation(
    name="normalize",
    fields=Normalize,
    buffers=buffers,
    reference=reference,
    inputs=trial_inputs,
    tolerance=tolerance,
    flops=flops,
    kernels=[ROWS],
    examples=[
        {"function": "layer_norm", "rows": 128, "length": 768, "scale": True, "bias": True, "residual": True},
        {"function": "softmax", "rows": 1536, "length": 128},
    ],
)
