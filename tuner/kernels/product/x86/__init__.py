"""The design for x86's 8-bit instructions, which gathers rows of A once and multiplies them by many columns."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from tuner.core import Config, Device, Kernel, Launch, Plan, Space, ceil_div
from tuner.core.device import FEATURE_OPTIONS
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.product import blocked
from tuner.kernels.product.definition import Lowered, Product
from tuner.kernels.product.writes import plan_after

# The sums in one vector, by the name of the arithmetic.
WIDTHS = {"vnni": 16, "avx2": 8}
# The vectors of sums that leave room for the operands, in AVX-512's 32 registers and in AVX2's 16.
_MOST_SUMS = {"vnni": 24, "avx2": 12}
_CACHE_LINE_WORDS = 16
# A default's gathered rows leave most of a second-level cache to the weights.
_MOST_GATHERED_BYTES, _CACHED_WEIGHT_BYTES = 256 << 10, 768 << 10

# Rough costs, counted in vector multiplications from the assembly on Ice Lake.
_LEAST_BUSY_SUMS = 10  # of a step with fewer sums, which waits for the one before it
_BROADCAST_COST, _WEIGHT_COST = 0.25, 0.5  # of reading a word of A, and a vector of B
_STORE_COST = 10  # of finishing a vector of sums
_ROW_COST, _COPY_COST = 25, 10  # of gathering a row, and each of its vectors
_CONSTANTS_COST = 50  # of a work-item's first use of a vector of columns
_NEAR_FETCH_COST, _FAR_FETCH_COST = 0.5, 8  # of its first read of a vector of B, which is or is not in that cache


def kernel(name: str, lower: Callable[[Any], Lowered], **more: Any) -> Kernel:
    """Return a kernel that is one product. `lower` takes a problem's fields, and `more` goes to `Kernel`."""
    lower = functools.lru_cache(maxsize=64)(lower)

    def plan(p: Any, config: Config) -> Plan:
        lowered = lower(p)
        product, packing = blocked.with_packed_b(lowered.product, {"IMAGE": 0})
        return plan_after([*packing, *lowered.writes], lowered.buffers, [_launch(product, config)])

    return Kernel(
        name=name,
        space=lambda p: _space(lower(p).product),
        default=lambda p, device: _default(lower(p).product, device),
        plan=plan,
        **more,
    )


def _space(product: Product) -> Space:
    return Space(_values(product), rules=[f"MR * NR <= {_MOST_SUMS[product.arithmetic]}"])


def _values(product: Product) -> dict[str, list[int]]:
    vectors = ceil_div(product.n, WIDTHS[product.arithmetic])
    return {
        "MR": covering([1, 2, 3, 4, 5, 6, 7, 8, 12], product.most_m),
        "NR": covering([1, 2, 3, 4], vectors),
        "STRIPS": powers_of_two(32, ceil_div(product.most_m, 4)),
        "PARTS": powers_of_two(16, ceil_div(vectors, 2)),  # The work-items that share a row's columns.
    }


def _default(product: Product, device: Device) -> Config:
    """Return the block of sums, and then a work-item's share, that a rough count of instructions favours."""
    values = _values(product)
    heights = [mr for mr in values["MR"] if mr * _row_bytes(product) <= device.local_memory_bytes] or [1]
    blocks = itertools.product(heights, values["NR"])
    fitting = [block for block in blocks if math.prod(block) <= _MOST_SUMS[product.arithmetic]]
    mr, nr = min(fitting, key=lambda block: ceil_div(product.m, block[0]) * _step_cost(product, *block))

    shares = itertools.product(values["STRIPS"], values["PARTS"])
    configs = [{"MR": mr, "NR": nr, "STRIPS": strips, "PARTS": parts} for strips, parts in shares]
    room = min(device.local_memory_bytes, _MOST_GATHERED_BYTES)
    cached = [config for config in configs if _local_bytes(product, config) <= room] or configs[:1]
    return min(cached, key=lambda config: _launch_cost(product, config, device))


def _step_cost(product: Product, mr: int, nr: int) -> float:
    """Estimate one step of K for a strip and all columns, in multiplications."""

    def block_cost(vectors: int) -> float:
        return max(mr * vectors, _LEAST_BUSY_SUMS) + _BROADCAST_COST * mr + _WEIGHT_COST * vectors

    whole_blocks, last_vectors = divmod(ceil_div(product.n, WIDTHS[product.arithmetic]), nr)
    return whole_blocks * block_cost(nr) + (block_cost(last_vectors) if last_vectors else 0)


def _launch_cost(product: Product, config: Config, device: Device) -> float:
    """Estimate a launch's time, in multiplications."""
    width = WIDTHS[product.arithmetic]
    all_strips = ceil_div(product.m, config["MR"])
    row_shares = ceil_div(all_strips, config["STRIPS"])
    blocks = ceil_div(product.n, config["NR"] * width)
    parts = ceil_div(blocks, ceil_div(blocks, config["PARTS"]))

    steps = product.k + _STORE_COST
    multiplying = all_strips * steps * _step_cost(product, config["MR"], config["NR"])
    gathering = parts * product.m * (_ROW_COST + _COPY_COST * product.k / width)
    is_b_cached = 4 * product.b_parts * product.k * product.n <= _CACHED_WEIGHT_BYTES
    fetch_cost = _NEAR_FETCH_COST if is_b_cached else _FAR_FETCH_COST
    fetching = row_shares * ceil_div(product.n, width) * (_CONSTANTS_COST + fetch_cost * product.k)
    one_product = multiplying + gathering + fetching

    # The cores end about half a work-item apart.
    return one_product * (product.count / device.compute_units + 0.5 / (row_shares * parts))


def _local_bytes(product: Product, config: Config) -> int:
    """Return the size of x86.cl's `gathered`."""
    return int(config["STRIPS"] * config["MR"] * _row_bytes(product))


def _row_bytes(product: Product) -> int:
    return 4 * (product.b_parts * _pitch(product) + 2)


def _pitch(product: Product) -> int:
    """Return the words from one gathered row to the next: an odd count of cache lines, so that rows share no sets."""
    lines = ceil_div(product.k + WIDTHS[product.arithmetic] - 1, _CACHE_LINE_WORDS)
    return (lines | 1) * _CACHE_LINE_WORDS


def _launch(product: Product, config: Config) -> Launch:
    width = WIDTHS[product.arithmetic]
    own_rows = config["STRIPS"] * config["MR"]
    blocks = ceil_div(product.n, config["NR"] * width)
    own_blocks = ceil_div(blocks, config["PARTS"])
    tuned = {name: value for name, value in config.items() if name != "PARTS"}
    return Launch(
        product.source("x86/x86.cl"),
        "product",
        product.args,
        (ceil_div(product.m, own_rows), ceil_div(blocks, own_blocks), product.count),
        (1, 1, 1),
        defines={**product.macros, **tuned, "VEC": width, "BLOCKS": own_blocks, "PITCH": _pitch(product)},
        options=FEATURE_OPTIONS.get(product.arithmetic, ()),
        local_bytes=_local_bytes(product, config),
    )
