"""The kernel of elementwise: its space, its defaults and its launch.

VEC       lanes in a vector
TILED     1: inputs that are contiguous along the rows are read in square tiles, and transposed in registers
RUN       the most tiles that a work-item computes: along a row, and then in further rows
LOCAL_X   the most work-items that a work-group has along a row
GROUP     the most work-items in a work-group. Those that a row has no use for take further rows, and then planes

Only the first two are macros, so most configs share a build.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.core.fields import stored_dtype
from tuner.kernels.common.launches import covering, powers_of_two, source
from tuner.kernels.elementwise.axes import axes_of, can_join_rows
from tuner.kernels.elementwise.definition import Elementwise, buffers
from tuner.kernels.elementwise.macros import macros_and_arguments
from tuner.kernels.elementwise.shrinking import small

_MAX_LANES = 16
# One row of up to so many elements takes less time than its launch. Without vectors, all such lengths share a program.
_SHORT_ROW = 1024
_LONGEST_RUN = 512
# The elements that a CPU's work-group should compute, to be worth handing to a thread.
_CPU_GROUP_ELEMENTS = 8192
# The least limit on a work-group's third dimension among GPUs, which is NVIDIA's.
_MAX_LOCAL_PLANES = 64
# The bytes of a GPU's widest access.
_GPU_ACCESS_BYTES = 16


def space(p: Elementwise) -> Space:
    axes = axes_of(p)
    columns = axes.columns.size
    return Space(
        {
            "VEC": powers_of_two(_MAX_LANES, max(columns, axes.rows.size) if axes.transposed else columns),
            "TILED": [0, 1] if axes.transposed else [0],
            "RUN": covering([1, 2, 4, 16, 64, _LONGEST_RUN], columns * axes.rows.size),
            "LOCAL_X": covering([1, 4, 16, 64, 256], columns),
            "GROUP": covering([1, 4, 16, 64, 128, 256], p.size),
        },
        rules=[
            "LOCAL_X <= GROUP",
            "RUN * LOCAL_X <= 1024",  # else a few work-groups do all the work
            "VEC > 1 or not TILED",  # a tile of one element is no tile
        ],
    )


def default(p: Elementwise, device: Device) -> Config:
    config = _gpu_default(p) if device.kind == "gpu" else _cpu_default(p, device)
    is_short_row = axes_of(p).columns.size == p.size <= _SHORT_ROW
    return {**config, "VEC": 1} if is_short_row else config


def _cpu_default(p: Elementwise, device: Device) -> Config:
    """Give each work-item a long run of wide vectors."""
    axes = axes_of(p)
    columns = axes.columns.size
    widest = 8 if device.vector_width == 4 else _MAX_LANES

    # Planes may be tiny, and then a work-group takes many.
    group = max(1, _CPU_GROUP_ELEMENTS // (columns * axes.rows.size))
    if axes.transposed and axes.rows.size > 4:
        # A work-group covers a block, so that it uses runs of cache lines both where it reads and where it writes.
        lanes = widest if min(columns, axes.rows.size) >= widest else 8
        return {"VEC": lanes, "TILED": 1, "RUN": 16, "LOCAL_X": 1, "GROUP": max(4, group)}

    # Part of a vector costs as much as several whole ones, so a short row takes a width that divides it.
    lanes = min(widest, 1 << (columns - 1).bit_length())
    if columns < 32 and columns % 4 == 0:
        lanes = math.gcd(lanes, columns)
    return {"VEC": lanes, "TILED": 0, "RUN": _LONGEST_RUN, "LOCAL_X": 1, "GROUP": group}


def _gpu_default(p: Elementwise) -> Config:
    """Give each work-item one wide access, next to its neighbour's."""
    axes = axes_of(p)
    columns = axes.columns.size
    if axes.transposed and can_join_rows(p, 4):
        # As where an image's three planes become pixels.
        return {"VEC": 4, "TILED": 1, "RUN": 1 if p.size < 2**20 else 2, "LOCAL_X": 1, "GROUP": 256}
    if axes.transposed and columns < 4:
        # Tiles would be stored an element at a time, far apart. This way, neighbours store neighbouring elements.
        return {"VEC": 1, "TILED": 0, "RUN": 4, "LOCAL_X": 4, "GROUP": 256}
    if axes.transposed and axes.rows.size >= 4:
        # A work-group is 16 tiles wide and 8 high, so that both its reads and its writes fill whole cache lines.
        return {"VEC": 4, "TILED": 1, "RUN": 1, "LOCAL_X": 16, "GROUP": 128}

    element_bytes = max(np.dtype(stored_dtype(dtype)).itemsize for dtype in (*p.dtypes, p.dtype))
    lanes = min(8, _GPU_ACCESS_BYTES // element_bytes)
    if p.size > columns:  # Only a width that divides the rows keeps them all aligned.
        lanes = math.gcd(lanes, columns)
    return {"VEC": lanes, "TILED": 0, "RUN": 1, "LOCAL_X": 64 if p.size < 2**16 else 256, "GROUP": 256}


class _Division(NamedTuple):
    """How the tiles along one axis are shared: the work-groups, the work-items in each, and the tiles of an item."""

    groups: int
    local_size: int
    run: int


def plan(p: Elementwise, config: Config) -> Plan:
    axes = axes_of(p)
    tile_columns = config["VEC"]
    tile_rows = config["VEC"] if config["TILED"] else 1

    # What the columns leave of a work-item's run and of a work-group's size goes to the rows.
    across = _divide(ceil_div(axes.columns.size, tile_columns), config["RUN"], config["LOCAL_X"])
    spare_run = config["RUN"] // across.run
    down = _divide(ceil_div(axes.rows.size, tile_rows), spare_run, config["GROUP"] // across.local_size)
    spare_items = config["GROUP"] // (across.local_size * down.local_size)
    planes = _divide(axes.plane_count, 1, min(spare_items, _MAX_LOCAL_PLANES))

    column_span = across.local_size * across.run * tile_columns
    row_span = down.local_size * down.run * tile_rows
    macros, arguments = macros_and_arguments(p, config["VEC"], bool(config["TILED"]))
    launch = Launch(
        source("elementwise/elementwise.cl"),
        "elementwise",
        [np.int32(column_span), np.int32(row_span), *arguments],
        [each.groups * each.local_size for each in (across, down, planes)],
        [each.local_size for each in (across, down, planes)],
        defines=macros,
    )
    return Plan(buffers(p), [launch])


def _divide(tiles: int, longest_run: int, most_items: int) -> _Division:
    """Share out an axis's tiles. A few work-groups share them evenly, so that the last is not mostly idle."""
    groups = ceil_div(tiles, longest_run * most_items)
    local_size = ceil_div(tiles, groups * longest_run) if groups <= 4 else most_items
    return _Division(groups, local_size, ceil_div(tiles, groups * local_size))


STRIDED = Kernel(name="strided", space=space, default=default, small=small, plan=plan)
