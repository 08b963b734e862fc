"""The design for a few queries, as where a language model decodes. Work-groups divide the keys."""

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.core.device import is_phone_like
from tuner.kernels.attention import join, tensors
from tuner.kernels.attention.definition import Attention, flops
from tuner.kernels.common.launches import covering, source
from tuner.kernels.common.teams import floor_power_of_two, gpu_group, rolled_steps, runs_items_in_turn

# With more queries than this, the other designs' tiles are full, and this one does not compete.
_MOST_QUERIES = 64
# It is the default for one query, and for so few rows against so many keys.
_FEW_ROWS = 8
_MANY_KEYS = 256

_ROWS = (1, 2, 3, 4, 5, 6, 7, 8)
_GROUPS = (4, 8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048)
# The work-groups that a compute unit gets by default. A desktop GPU's holds two of 128 work-items at once, however many
# registers they take, and a second wave would be nearly empty. A CPU's cores even out their loads with a few more.
_GROUPS_PER_GPU_UNIT = 2
_GROUPS_PER_CORE = 4
_GPU_ITEMS = 128
# The parameters that only shape the launches, so that configs which differ in them share a build.
_LAUNCH_ONLY = ("GROUPS", "JOIN_SLICES")


def space(p: Attention) -> Space:
    quads = p.head_size // 4
    return Space(
        {
            "VEC": [4, 8, 16],
            "TEAM": [size for size in range(1, quads + 1) if quads % size == 0],
            "TEAMS": [1, 2, 4, 8, 16, 32],
            "DEPTH": [1, 2, 4, 8],
            "ROWS": covering(_ROWS, p.rows if p.queries == 1 else max(_ROWS)),
            "GROUPS": _GROUPS,
            "JOIN_SLICES": [1, 4, 16],
        },
        rules=[
            "HEAD_SIZE % (TEAM * VEC) == 0",
            "TEAM * TEAMS <= 256",
            # What a work-item holds must fit in a GPU's registers, unless it is alone, as on a CPU.
            "TEAM * TEAMS == 1 or (ROWS + DEPTH) * HEAD_SIZE <= 128 * TEAM",
            "ROWS * DEPTH * HEAD_SIZE <= 256 * TEAM * VEC",  # the unrolled step must build quickly
        ],
        sizes={"HEAD_SIZE": p.head_size},
    )


def default(p: Attention, device: Device) -> Config:
    """Choose a config that the number of keys does not change, so that a growing cache needs no build."""
    resident = device.compute_units * (_GROUPS_PER_GPU_UNIT if device.kind == "gpu" else _GROUPS_PER_CORE)
    groups = max((count for count in _GROUPS if count <= resident), default=_GROUPS[0])
    shared = {"GROUPS": groups, "ROWS": _default_rows(p)}
    if runs_items_in_turn(device):
        width = 16 if device.vector_width >= 16 and p.head_size % 16 == 0 else 8
        return {**shared, "VEC": width, "TEAM": 1, "TEAMS": 1, "DEPTH": 4, "JOIN_SLICES": 1}

    # A work-item reads 16 bytes at a time, where a team of such fits into a work-group.
    items = min(_GPU_ITEMS, gpu_group(device))
    width = 8 if p.dtype == "float16" or p.head_size > 4 * items else 4
    team = p.head_size // width
    return {
        **shared,
        "VEC": width,
        "TEAM": team,
        "TEAMS": min(32, floor_power_of_two(items // team)),
        "DEPTH": 2 if is_phone_like(device) else 4,
        "JOIN_SLICES": 16 if items == _GPU_ITEMS else 4,
    }


def _default_rows(p: Attention) -> int:
    """Divide one query's group of heads evenly into the fewest tiles. Any more queries share a build."""
    if p.queries > 1:
        return 4
    return ceil_div(p.group, ceil_div(p.group, max(_ROWS)))


def suits(p: Attention, config: Config, device: Device) -> bool:
    """Say whether a config can be fast. A GPU wants wide, coalesced reads, and both kinds want few passes over k."""
    items = config["TEAM"] * config["TEAMS"]
    if 2 * config["ROWS"] < min(p.rows, max(_ROWS)):
        return False
    if runs_items_in_turn(device):
        return bool(items == config["JOIN_SLICES"] == 1)
    if device.kind != "gpu":
        return True
    is_coalesced = config["VEC"] <= 8 and config["TEAM"] * config["VEC"] >= min(32, p.head_size)
    return bool(is_coalesced and items >= 32 and config["GROUPS"] >= min(device.compute_units // 2, max(_GROUPS)))


def plan(p: Attention, config: Config) -> Plan:
    items = config["TEAM"] * config["TEAMS"]
    tiles = p.kv_heads * ceil_div(p.rows, config["ROWS"])

    # The keys are divided into whole steps, and into as many parts as make up to GROUPS work-groups.
    step_keys = config["TEAMS"] * config["DEPTH"]
    most_parts = max(1, config["GROUPS"] // (p.batch * tiles))
    part_keys = step_keys * ceil_div(p.keys, step_keys * most_parts)
    part_count = ceil_div(p.keys, part_keys)

    macros = {name: value for name, value in config.items() if name not in _LAUNCH_ONLY}
    first = Launch(
        source("attention/split.cl"),
        "attend_part",
        [*tensors.input_arguments(p), np.int32(part_keys), np.int32(part_count), "parts"],
        [tiles * items, part_count, p.batch],
        [items, 1, 1],
        defines={**tensors.macros(p), **macros},
        local_bytes=_local_bytes(p, config),
        loop_steps=_loop_steps(p, config, part_keys // step_keys),
    )
    second = join.launch(p, part_count, config["JOIN_SLICES"])
    return Plan([*p.buffers, join.scratch(p, part_count)], [first, second])


def _local_bytes(p: Attention, config: Config) -> int:
    """Count split.cl's three arrays, and the gaps that their alignments can leave."""
    room = max(config["DEPTH"] * (config["TEAM"] | 1), p.head_size)
    scores_and_statistics = config["DEPTH"] + 2
    return int(4 * config["TEAMS"] * config["ROWS"] * (room + scores_and_statistics)) + 128


def _loop_steps(p: Attention, config: Config, steps: int) -> int:
    """Count the steps of split.cl's loops: along the keys, along a share of a head or a team, and of the merge."""
    rows, team, depth = config["ROWS"], config["TEAM"], config["DEPTH"]
    along_head = 2 * (depth + 1) * (rows + 2) * rolled_steps(p.head_size // (team * config["VEC"]))
    along_team = ceil_div(depth * rows, team) * rolled_steps(team)
    merging = (ceil_div(rows * p.head_size // 4, team * config["TEAMS"]) + 1) * (config["TEAMS"] + 2)
    return int((steps + 2) * (1 + along_head + along_team) + merging)


def cost(p: Attention, device: Device) -> float:
    """Rank it first where the other designs' tiles would be nearly empty, and too few to fill a device."""
    is_decoding = p.queries == 1 and not p.packed
    if not is_decoding and (p.rows > _FEW_ROWS or p.keys < _MANY_KEYS):
        return 8 * flops(p)

    # The matrix units divide the keys too, and need no second launch.
    has_matrix_units = p.dtype == "float16" and "mma" in device.features
    return flops(p) / 2 if has_matrix_units else 0


KERNEL = Kernel(
    name="split",
    supports=lambda p: p.queries <= _MOST_QUERIES,
    space=space,
    default=default,
    suits=suits,
    plan=plan,
    small=lambda p, config: tensors.small_problem(p, config["ROWS"], config["TEAMS"] * config["DEPTH"]),
    cost=cost,
    advantage="it divides the keys between work-groups",
)
