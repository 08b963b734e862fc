"""The kernel of elementwise: its space, its defaults and its launch.

VEC       lanes in a vector
TILED     1: inputs that are contiguous along the rows are read in square tiles, and transposed in registers
RUN       the most vectors that a work-item computes in a row
LOCAL_X   the most work-items that a work-group has along a row
GROUP     the most work-items in a work-group. Those that a row has no use for take further rows, and then planes

Only the first two are macros, so most configs share a build.
"""

import numpy as np

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.core.fields import stored_dtype
from tuner.kernels.common.launches import cover, covering, powers_of_two, source
from tuner.kernels.elementwise.axes import axes_of
from tuner.kernels.elementwise.definition import Elementwise, buffers
from tuner.kernels.elementwise.macros import macros_and_arguments
from tuner.kernels.elementwise.shrinking import small

_MAX_LANES = 16
# The least limit on a work-group's third dimension among GPUs, which is NVIDIA's.
_MAX_LOCAL_PLANES = 64
# The elements that a CPU's work-group should compute, to be worth handing to a thread.
_CPU_GROUP_ELEMENTS = 8192
# The bytes of a GPU's widest access.
_GPU_ACCESS_BYTES = 16


def space(p: Elementwise) -> Space:
    axes = axes_of(p)
    columns = axes.columns.size
    return Space(
        {
            "VEC": powers_of_two(_MAX_LANES, max(columns, axes.rows.size) if axes.transposed else columns),
            "TILED": [0, 1] if axes.transposed else [0],
            "RUN": covering([1, 2, 4, 16, 64, 512], columns),
            "LOCAL_X": covering([1, 4, 16, 64, 256], columns),
            "GROUP": covering([1, 4, 16, 64, 128, 256], p.size),
        },
        rules=[
            "LOCAL_X <= GROUP",
            "VEC > 1 or not TILED",  # a tile of one element is no tile
        ],
    )


def default(p: Elementwise, device: Device) -> Config:
    return _gpu_default(p) if device.kind == "gpu" else _cpu_default(p, device)


def _cpu_default(p: Elementwise, device: Device) -> Config:
    """Give each work-item a long run of wide vectors."""
    axes = axes_of(p)
    columns = axes.columns.size
    is_tiled = bool(axes.transposed) and axes.rows.size > 4

    # Part of a vector costs as much as several whole ones, so short rows take a width that divides them.
    lanes = _MAX_LANES if device.vector_width != 4 else 8
    if columns < 256 and columns % 4 == 0:
        lanes = min(lanes, columns & -columns)
    elif not is_tiled:
        lanes = min(lanes, 1 << (columns - 1).bit_length())

    run = 4 if is_tiled else 512
    item_elements = min(columns, run * lanes) * (lanes if is_tiled else 1)
    group = max(1, _CPU_GROUP_ELEMENTS // item_elements)
    return {"VEC": lanes, "TILED": int(is_tiled), "RUN": run, "LOCAL_X": 1, "GROUP": group}


def _gpu_default(p: Elementwise) -> Config:
    """Give each work-item one wide access, next to its neighbour's."""
    axes = axes_of(p)
    columns = axes.columns.size
    if axes.transposed and axes.rows.size >= 4:
        # A work-group is 16 tiles wide and 8 high, so that both its reads and its writes fill whole cache lines.
        return {"VEC": 4, "TILED": 1, "RUN": 1, "LOCAL_X": 16, "GROUP": 128}

    element_bytes = max(np.dtype(stored_dtype(dtype)).itemsize for dtype in (*p.dtypes, p.dtype))
    lanes = min(8, _GPU_ACCESS_BYTES // element_bytes)
    if p.size > columns:  # Only a width that divides the rows keeps them all aligned.
        lanes = min(lanes, columns & -columns)
    return {"VEC": lanes, "TILED": 0, "RUN": 1, "LOCAL_X": 64 if p.size < 2**16 else 256, "GROUP": 256}


def plan(p: Elementwise, config: Config) -> Plan:
    axes = axes_of(p)
    lanes = config["VEC"]
    vectors = ceil_div(axes.columns.size, lanes)
    tile_rows = ceil_div(axes.rows.size, lanes if config["TILED"] else 1)

    local_x = _even_share(ceil_div(vectors, config["RUN"]), config["LOCAL_X"])
    local_y = _even_share(tile_rows, config["GROUP"] // local_x)
    local_z = _even_share(axes.plane_count, min(_MAX_LOCAL_PLANES, config["GROUP"] // (local_x * local_y)))

    groups_x = ceil_div(vectors, local_x * config["RUN"])
    span = ceil_div(vectors, groups_x * local_x) * local_x * lanes

    macros, arguments = macros_and_arguments(p, lanes, bool(config["TILED"]))
    launch = Launch(
        source("elementwise/elementwise.cl"),
        "elementwise",
        [np.int32(span), *arguments],
        *cover((groups_x * local_x, tile_rows, axes.plane_count), (local_x, local_y, local_z)),
        defines=macros,
    )
    return Plan(buffers(p), [launch])


def _even_share(work_items: int, most: int) -> int:
    """Return a local size of at most `most`. A few work-groups share the items evenly, so that the last is not idle."""
    groups = ceil_div(work_items, most)
    return ceil_div(work_items, groups) if groups <= 4 else most


STRIDED = Kernel(name="strided", space=space, default=default, small=small, plan=plan)
