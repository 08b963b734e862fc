"""The second launch of every design that divides the keys, and the scratch that it reads. parts.cl has the layout."""

import math

import numpy as np

from tuner.core import Buffer, Launch
from tuner.core.plan import Misfit
from tuner.kernels.attention import tensors
from tuner.kernels.attention.definition import Attention
from tuner.kernels.common.launches import MAX_ELEMENTS, source

# A slice's neighbouring work-items read up to a cache line of 128 bytes.
_MOST_QUADS = 8
_PARTIAL_BYTES = 32


def scratch(p: Attention, part_count: int) -> Buffer:
    """Return the buffer `parts`. Raises Misfit where it is too large for int offsets."""
    parts = Buffer("parts", "scratch", (p.batch, p.queries, p.heads, part_count, p.head_size + 8))
    if parts.size > MAX_ELEMENTS:
        raise Misfit("its parts are too large to index")
    return parts


def launch(p: Attention, part_count: int, slices: int) -> Launch:
    """Return the launch that makes y of the parts. So many slices of a work-group share each row's parts."""
    quads = math.gcd(p.head_size // 4, _MOST_QUADS)
    return Launch(
        source("attention/join.cl"),
        "join_parts",
        ["parts", np.int32(part_count), "y"],
        [p.buffers[-1].size // 4, slices],
        [quads, slices],
        defines={**tensors.macros(p), "JOIN_QUADS": quads, "JOIN_SLICES": slices},
        local_bytes=_PARTIAL_BYTES * quads * slices if slices > 1 else 0,
    )
