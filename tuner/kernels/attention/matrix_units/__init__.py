"""Attention on NVIDIA's matrix units. Start with matrix_units.cl, which has a diagram of the kernel.

tiling.py         a config's padded head, registers and map of local memory
estimate.py       a config's rough time
search_space.py   the space and its default
launches.py       the plan and its macros

matrix_units.cl   the kernel, with its terms, its macros and its loop over the keys
instructions.cl   its own instructions and layouts; ptx.cl has them for NVIDIA, and portable.cl for other compilers
tile.cl           which rows and keys a work-group computes
copying.cl        the copies into local memory
ring.cl           the rings of K and V, and how the warps keep in step
softmax.cl        the masks and the running softmax
storing.cl        the sums' way out
joining.cl        the join of a tile's parts by its last work-group
"""

import dataclasses

from tuner.core import Config, Kernel
from tuner.kernels.attention.definition import Attention
from tuner.kernels.attention.matrix_units import estimate, launches, search_space
from tuner.kernels.common.launches import shrink
from tuner.kernels.product.matrix_units.definition import Instructions


def _small(p: Attention, config: Config) -> Attention:
    """Return a problem of one key head, few rows and two blocks, since the twins are slow to simulate."""
    keys = shrink(p.keys, 16, least=config["BLOCK_KEYS"] + 1)
    queries = keys if p.packed else shrink(p.queries, 16)
    return dataclasses.replace(p, batch=1, queries=queries, keys=keys, heads=min(p.group, 2), kv_heads=1)


def _kernel(instructions: Instructions) -> Kernel:
    return Kernel(
        name=instructions,
        requires=(instructions,),
        supports=lambda p: p.dtype == "float16",
        space=lambda p: search_space.space(p, instructions),
        default=lambda p, device: search_space.default(p, instructions, device),
        plan=lambda p, config: launches.plan(p, instructions, config),
        small=_small,
        cost=lambda p, device: estimate.cost_in_flops(p, instructions),
        suits=lambda p, config, device: search_space.suits(p, instructions, config, device),
        advantage="it uses the matrix units",
    )


KERNELS = [_kernel("wgmma"), _kernel("mma")]
