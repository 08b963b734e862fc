"""The choices of memory-bound kernels whose work-items, numbered in one dimension, each move a run of vectors.

Such a kernel has the parameters VEC, the elements in a vector; RUN, the steps that a work-item takes; and LOCAL, the
work-items in a group.
"""

import numpy as np

from tuner.core import Device
from tuner.core.fields import stored_dtype
from tuner.kernels.common.launches import powers_of_two

LOCAL_SIZES = (1, 4, 16, 64, 128, 256)

_UNSIGNED_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_MOST_LANES = 16
# A CPU's cache line, and the widest access of a GPU's work-item.
_CPU_VECTOR_BYTES = 64
_GPU_VECTOR_BYTES = 16
# The work-items that keep one compute unit busy: a few groups on a CPU, and enough to hide memory's latency on a GPU.
_CPU_ITEMS_PER_UNIT = 64
_GPU_ITEMS_PER_UNIT = 1024


def element_bytes(dtype: str) -> int:
    return np.dtype(stored_dtype(dtype)).itemsize


def bits_type(dtype: str) -> str:
    """Return OpenCL's unsigned type that is as wide as an element: the BITS of bit_vectors.cl."""
    return _UNSIGNED_TYPES[element_bytes(dtype)]


def vector_widths(dtype: str, length: int) -> list[int]:
    """Return the widths to try along an axis of this length."""
    return powers_of_two(min(_MOST_LANES, _CPU_VECTOR_BYTES // element_bytes(dtype)), length)


def default_width(dtype: str, length: int, device: Device) -> int:
    """Return the device's widest vector; or one of down to a quarter of its width, if that one divides the axis."""
    most_bytes = _GPU_VECTOR_BYTES if device.kind == "gpu" else _CPU_VECTOR_BYTES
    widest = min(_MOST_LANES, most_bytes // element_bytes(dtype))
    for width in (widest, widest // 2, widest // 4):
        if width and length % width == 0:
            return width

    # A GPU gains nothing from unaligned vectors, and its neighbouring work-items coalesce single elements.
    return 1 if device.kind == "gpu" else powers_of_two(widest, length)[-1]


def default_run(longest: int, steps: int, device: Device) -> int:
    """Return the longest run, a power of two, at which so many steps still give every compute unit enough work."""
    items_per_unit = _GPU_ITEMS_PER_UNIT if device.kind == "gpu" else _CPU_ITEMS_PER_UNIT
    affordable = steps // (items_per_unit * device.compute_units)
    return powers_of_two(max(1, min(longest, affordable)))[-1]


def default_local_size(device: Device) -> int:
    return 128 if device.kind == "gpu" else 16
