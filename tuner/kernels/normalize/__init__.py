"""Softmaxes and norms: a row's statistics and then its values, in one launch."""

import dataclasses
import math

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div
from tuner.core.lending import Lending
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.common.teams import cpu_group, floor_power_of_two, gpu_group, runs_items_in_turn
from tuner.kernels.normalize.definition import Normalize, buffers, flops, reference, tolerance, trial_inputs

# The vectors that a work-item can keep between its passes: in a GPU's registers, and on a CPU's stack.
_KEPT_IN_REGISTERS = (4, 8)
_KEPT_ON_STACK = 512
# A row of up to this many elements is too short for a CPU's vectors.
_SHORT_ROW = 8
# The rows that a desktop GPU's compute unit holds at once, however many registers they take.
_RESIDENT_ROWS = 8
# The most passes over a row.
_PASSES = 3
# The largest team, in work-items. It is the largest work-group of desktop GPUs.
_MAX_TEAM = 1024


def space(p: Normalize) -> Space:
    return Space(
        {
            "VEC": powers_of_two(min(16, p.length)),
            "TEAM": powers_of_two(_MAX_TEAM, p.length),
            "TEAMS": powers_of_two(256, p.rows),
            "KEEP": [0, *_KEPT_IN_REGISTERS, _KEPT_ON_STACK],
            "AHEAD": [0, 1, 2] if p.scale and p.bias else [0, 1],
        },
        rules=[
            "TEAM * VEC < 2 * LENGTH",  # else half of each team is idle
            "TEAMS == 1 or TEAM * TEAMS <= 256",
            "KEEP == 0 or KEEP * TEAM * VEC >= LENGTH",  # a team keeps all of its row, or none
            "KEEP <= 8 or (TEAM == 1 and TEAMS <= 64)",  # else a group's stacks take megabytes
            "AHEAD == 0 or (TEAM > 1 and KEEP > 0)",  # what a team reads ahead waits in registers
        ],
        sizes={"LENGTH": p.length},
    )


def default(p: Normalize, device: Device) -> Config:
    return _cpu_default(p, device) if runs_items_in_turn(device) else _gpu_default(p, device)


def _cpu_default(p: Normalize, device: Device) -> Config:
    """Give each row to one work-item, with the widest vectors."""
    width = 1 if p.length <= _SHORT_ROW else floor_power_of_two(min(16, p.length))
    keep = _least_room((*_KEPT_IN_REGISTERS, _KEPT_ON_STACK), ceil_div(p.length, width))
    return {"VEC": width, "TEAM": 1, "TEAMS": cpu_group(p.rows, p.length, device), "KEEP": keep, "AHEAD": 0}


def _gpu_default(p: Normalize, device: Device) -> Config:
    """Give each row to a team that can hold it in registers, where a work-group is large enough for that."""
    is_discrete = device.kind == "gpu" and not device.shares_host_memory
    has_wide_halves = is_discrete and p.is_norm and p.dtype == "float16" and p.length % 8 == 0
    width = 8 if has_wide_halves else floor_power_of_two(min(4, p.length))
    vectors = ceil_div(p.length, width)

    # Fewer rows than compute units use more of a device only through larger teams, which a phone's kernels may refuse.
    group = gpu_group(device)
    largest = min(_MAX_TEAM, device.max_work_group_size) if is_discrete and p.rows < device.compute_units else group

    team = powers_of_two(largest, ceil_div(vectors, _KEPT_IN_REGISTERS[0]))[-1]
    keep = _least_room(_KEPT_IN_REGISTERS, ceil_div(vectors, team))
    ahead = _default_ahead(p, team, device) if is_discrete and p.is_norm and team > 1 and keep else 0
    return {"VEC": width, "TEAM": team, "TEAMS": max(1, group // 2 // team), "KEEP": keep, "AHEAD": ahead}


def _default_ahead(p: Normalize, team: int, device: Device) -> int:
    """Read the scale and the bias ahead too where all rows run at once, so that their registers cost nothing."""
    has_registers = team <= gpu_group(device) and p.rows <= _RESIDENT_ROWS * device.compute_units
    return 2 if p.scale and p.bias and has_registers else 1


def _least_room(choices: tuple[int, ...], vectors: int) -> int:
    """Return the first KEEP that holds so many vectors, or 0 where none does."""
    return next((keep for keep in choices if keep >= vectors), 0)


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
    if team == config["VEC"] == 1 and p.length <= _SHORT_ROW:
        macros["LENGTH"] = p.length

    tensors = buffers(p)
    launch = Launch(
        source("normalize/normalize.cl"),
        "normalize_rows",
        [*(tensor.name for tensor in tensors), np.int32(p.rows), np.int32(p.length), np.float32(p.epsilon)],
        *cover([p.rows * team], [teams * team]),
        defines=macros,
        local_bytes=4 * teams * team if team > 1 else 0,
        loop_steps=_PASSES * (ceil_div(p.length, team * config["VEC"]) + team.bit_length() + 1),
    )
    return Plan(tensors, [launch])


def small(p: Normalize, config: Config) -> Normalize:
    team_elements = config["TEAM"] * config["VEC"]
    length = shrink(p.length, config["VEC"], least=max(2 * team_elements, _SHORT_ROW + 1))
    return dataclasses.replace(p, rows=min(p.rows, config["TEAMS"] + 1), length=length)


def _place(p: Normalize) -> list[float]:
    """Return a problem's coordinates. What suits it follows the rows' length far more than their number."""
    return [math.log2(p.length), math.log2(p.rows) / 2]


LENDING = Lending(
    place=_place,
    may_lend=lambda lender, kernel, borrower: (lender.function, lender.dtype) == (borrower.function, borrower.dtype),
)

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
    lending=LENDING,
    examples=[
        {"function": "layer_norm", "rows": 128, "length": 768, "scale": True, "bias": True, "residual": True},
        {"function": "softmax", "rows": 1536, "length": 128},
    ],
)
