"""Sums, extremes and their places, along one axis of a tensor."""

import dataclasses
import math
from typing import Any

import numpy as np

from tuner.core import Buffer, Config, Device, Kernel, Launch, Operation, Plan, Space, ceil_div, round_up
from tuner.core.lending import Lending
from tuner.core.plan import ELEMENT_TYPES
from tuner.kernels.common.launches import cover, powers_of_two, shrink, source
from tuner.kernels.common.teams import cpu_group, floor_power_of_two, gpu_group, runs_items_in_turn
from tuner.kernels.reduce.definition import (
    ARGMAXES,
    FLOATS,
    SUMS,
    Reduce,
    buffers,
    flops,
    reference,
    tolerance,
    trial_inputs,
)

# A work-item takes at most this many steps, which bounds a float sum's rounding. A longer axis is cut into more parts.
_MAX_STEPS = 4096
_MAX_PARTS = 1024
# Cutting an axis costs a second launch. It pays where a CPU's core gets this many elements,
_CPU_PART_ELEMENTS = 1 << 17
# and where a GPU's work-item would take more than this many steps.
_GPU_PART_STEPS = 16
# The work-groups that keep one of a GPU's compute units busy.
_GROUPS_PER_UNIT = 4
# The vectors of a row that a GPU's team reads side by side: with four floats in each, 256 bytes.
_GPU_COLUMNS = 16


def _vector_axis(p: Reduce) -> int:
    """Return the size of the axis along which vectors lie: the last one that is not 1."""
    return p.length if p.inner == 1 else p.inner


def _lines(p: Reduce, item_elements: int) -> int:
    """Count the rows, or the strips of columns, where a work-item reads so many elements in a step."""
    return p.outer * ceil_div(p.inner, item_elements)


def _steps(p: Reduce, item_elements: int) -> int:
    """Count the steps that one work-item would take along a whole line."""
    return ceil_div(p.length, item_elements) if p.inner == 1 else p.length


def _accumulator(p: Reduce) -> str:
    """Return the dtype of partial results. Integer sums are unsigned, since only those wrap in OpenCL C."""
    if p.dtype in FLOATS:
        return "int32" if p.function in ARGMAXES else "float32"
    if p.function in SUMS:
        return "uint32" if p.function == "sum" and p.dtype != "int64" else "uint64"
    return "int64" if p.dtype == "int64" else "int32"


def space(p: Reduce) -> Space:
    return Space(
        {
            "VEC": powers_of_two(min(16, _vector_axis(p))),
            "RUN": [1, 2, 4],
            "TEAM": powers_of_two(256, p.length),
            "TEAMS": powers_of_two(256, p.outer * p.inner),
            "PARTS": powers_of_two(_MAX_PARTS, ceil_div(p.length, _GPU_PART_STEPS)),
        },
        rules=[
            "RUN == 1 or RUN * VEC <= VECTOR_AXIS",
            "TEAM * TEAMS <= 256",
            "TEAM == 1 or RUN == 1",  # a team's members hide each other's latency
            "TEAM * PARTS * (RUN * VEC if INNER == 1 else 1) < 2 * LENGTH",  # else half of the work-items are idle
            "PARTS == 1 or PARTS * RESULTS <= 2 ** 22",  # so many results fill any device, and their parts take memory
        ],
        sizes={"LENGTH": p.length, "INNER": p.inner, "VECTOR_AXIS": _vector_axis(p), "RESULTS": p.outer * p.inner},
    )


def default(p: Reduce, device: Device) -> Config:
    config = _cpu_default(p, device) if runs_items_in_turn(device) else _gpu_default(p, device)
    return {**config, "PARTS": floor_power_of_two(min(config["PARTS"], _MAX_PARTS))}


def _cpu_default(p: Reduce, device: Device) -> Config:
    """Give each line to one work-item, and cut a few long lines so that every core has some."""
    width = floor_power_of_two(min(16, _vector_axis(p)))
    vectors = _vector_axis(p) // width
    run = floor_power_of_two(min(4, vectors // 8 if p.inner == 1 else vectors))

    lines = _lines(p, run * width)
    line_elements = _steps(p, run * width) * run * width
    parts = max(1, min(2 * device.compute_units // lines, line_elements // _CPU_PART_ELEMENTS))
    teams = cpu_group(lines * parts, line_elements // parts, device)
    return {"VEC": width, "RUN": run, "TEAM": 1, "TEAMS": teams, "PARTS": parts}


def _gpu_default(p: Reduce, device: Device) -> Config:
    """Keep neighbouring work-items on neighbouring elements, and share out lines until the device is full."""
    width = floor_power_of_two(min(4, _vector_axis(p)))
    lines, steps = _lines(p, width), _steps(p, width)
    group = gpu_group(device)
    sharers_wanted = ceil_div(device.compute_units * _GROUPS_PER_UNIT * group, lines)

    if p.inner == 1:
        team = floor_power_of_two(min(group, steps // 2))
    else:
        columns = min(_GPU_COLUMNS, ceil_div(p.inner, width))
        is_narrow = columns < _GPU_COLUMNS  # Only a team's reads are then contiguous.
        team = floor_power_of_two(min(group // columns, steps // 2, group if is_narrow else sharers_wanted))

    parts = min(ceil_div(sharers_wanted, team), steps // (team * _GPU_PART_STEPS))
    return {"VEC": width, "RUN": 1, "TEAM": team, "TEAMS": group // team, "PARTS": parts}


def _macros(p: Reduce, config: Config, is_split: bool) -> dict[str, Any]:
    x, y = buffers(p)
    accumulator = _accumulator(p)
    macros = {
        f"FIND_{p.function.upper()}": 1,
        "INPUT": ELEMENT_TYPES[x.dtype],
        "OUTPUT": ELEMENT_TYPES[y.dtype],
        "ACCUMULATOR": ELEMENT_TYPES[accumulator],
        "LONG": accumulator.endswith("64"),
        "FLOATS": p.dtype in FLOATS,
        "HALF": "float16" in (x.dtype, y.dtype),
        "ROWS": p.inner == 1,
        "ALIGNED": _vector_axis(p) % config["VEC"] == 0,
        "SPLIT": is_split,
        **{name: config[name] for name in ("VEC", "RUN", "TEAM")},
    }
    if config["TEAM"] > 1:  # Without it, configs that differ only in their local size share a build.
        macros["TEAMS"] = config["TEAMS"]
    return macros


def _local_bytes(p: Reduce, config: Config) -> int:
    if config["TEAM"] == 1:
        return 0
    lanes = 1 if p.inner == 1 else config["VEC"]
    partial_bytes = np.dtype(_accumulator(p)).itemsize * (2 if p.function in ARGMAXES else 1)
    return int(config["TEAM"] * config["TEAMS"] * lanes * partial_bytes)


def plan(p: Reduce, config: Config) -> Plan:
    team = config["TEAM"]
    item_elements = config["RUN"] * config["VEC"]
    steps = _steps(p, item_elements)
    part_steps = min(round_up(ceil_div(steps, config["PARTS"]), team), _MAX_STEPS * team)
    parts = ceil_div(steps, part_steps)

    def launch(entry: str, tensors: list[str], sizes: list[int], teams: int) -> Launch:
        return Launch(
            source("reduce/reduce.cl"),
            entry,
            [*tensors, *map(np.int32, sizes)],
            *cover([teams * team], [config["TEAMS"] * team]),
            defines=_macros(p, config, is_split=parts > 1),
            local_bytes=_local_bytes(p, config),
        )

    tasks = _lines(p, item_elements) * parts
    sizes = [tasks, p.length, p.inner, parts, part_steps]
    if parts == 1:
        return Plan(buffers(p), [launch("reduce", ["x", "y"], sizes, tasks)])

    results = p.outer * p.inner
    words = 2 if p.function in ARGMAXES else 1
    partials = Buffer("partials", "scratch", (results, parts, words), _accumulator(p))
    first = launch("reduce", ["x", "partials"], sizes, tasks)
    second = launch("join_parts", ["partials", "y"], [results, p.length, parts], results)
    return Plan([*buffers(p), partials], [first, second])


def small(p: Reduce, config: Config) -> Reduce:
    item_elements = config["RUN"] * config["VEC"]
    steps = config["TEAM"] * max(2, min(config["PARTS"], 4))
    if p.inner == 1:
        length = shrink(p.length, item_elements, least=steps * item_elements)
        return dataclasses.replace(p, outer=min(p.outer, 3), length=length)
    inner = shrink(p.inner, item_elements, least=2)
    return dataclasses.replace(p, outer=min(p.outer, 2), length=min(p.length, steps + 1), inner=inner)


def _may_lend(lender: Reduce, kernel: str, borrower: Reduce) -> bool:
    """Say whether two problems run the same code: a config for rows means something else for columns."""
    is_same_walk = (lender.inner == 1) == (borrower.inner == 1)
    return is_same_walk and (lender.function, lender.dtype) == (borrower.function, borrower.dtype)


LENDING = Lending(place=lambda p: [math.log2(size) for size in (p.outer, p.length, p.inner)], may_lend=_may_lend)

LINES = Kernel(name="lines", space=space, default=default, small=small, plan=plan)

OPERATION = Operation(
    name="reduce",
    fields=Reduce,
    buffers=buffers,
    reference=reference,
    inputs=trial_inputs,
    tolerance=tolerance,
    flops=flops,
    kernels=[LINES],
    lending=LENDING,
    examples=[
        {"function": "mean", "length": 49, "inner": 2048},
        {"function": "argmax", "outer": 40, "length": 6625},
        {"function": "max", "length": 1 << 22},
    ],
)
