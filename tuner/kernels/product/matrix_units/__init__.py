"""The design for NVIDIA's matrix units. Start with matrix_units.cl, which has a diagram of the kernel.

definition.py     the product as this design takes it
tiling.py         a config's tile, ring of slabs and map of local memory
estimate.py       a config's rough time
either_way.py     arithmetic with which those two take one config, or arrays of many
search_space.py   the space
promising.py      its default, and the configs that are worth a trial
launches.py       the plan and its macros

matrix_units.cl   the kernel, with its terms and its macros
instructions.cl   its own instructions and layouts; ptx.cl has them for NVIDIA, and portable.cl for other compilers
geometry.cl       a tile's sizes, and the places of its slabs
parameters.cl     the kernel's buffers
copying.cl        the copy of one slab into local memory
tensor_maps.cl    the same, by the copy engine
slabs.cl          the loop over the slabs, and how the warps keep in step
addends.cl        the reads of the bias and the residual
joining.cl        the sum of the slices of K
row_bias.cl       a bias for each row of C
storing.cl        the sums' way out to C, for which trays.cl has one form
"""

import functools
from collections.abc import Callable
from typing import Any

from tuner.core import Config, Kernel
from tuner.kernels.product.matrix_units import estimate, launches, promising, search_space
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits


def kernels(
    lower: Callable[[Any], LoweredToUnits], supports: Callable[[Any], bool], small: Callable[[Any, Config], Any]
) -> list[Kernel]:
    """Return a kernel for each family of instructions. Each function takes a problem's fields."""
    lower = functools.lru_cache(maxsize=64)(lower)

    def kernel(instructions: Instructions) -> Kernel:
        return Kernel(
            name=instructions,
            requires=(instructions,),
            supports=supports,
            space=lambda p: search_space.space(lower(p), instructions),
            default=lambda p, device: promising.default(lower(p), instructions, device),
            plan=lambda p, config: launches.plan(lower(p), instructions, config),
            small=small,
            cost=lambda p, device: estimate.cost_in_flops(lower(p), instructions),
            suits=lambda p, config, device: promising.suits(lower(p), instructions, config, device),
            advantage="it uses the matrix units",
        )

    return [kernel("wgmma"), kernel("mma")]
