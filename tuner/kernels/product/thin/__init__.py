"""The design for a product with a few rows, as where a language model decodes."""

import dataclasses

from tuner.core import Config, Device, Grid, Launch, Space, ceil_div
from tuner.kernels.common.launches import powers_of_two
from tuner.kernels.product.definition import Product

MOST_ROWS = 16


def space(product: Product) -> Space:
    widest = _widest_read(product)
    parameters = {
        "VEC": powers_of_two(widest, product.k),
        "NR": powers_of_two(8 if product.is_b_transposed else widest, product.n),
        "LOCAL_N": powers_of_two(32, product.n),
        "LOCAL_K": powers_of_two(256, product.k),
        "KB": [1, 2, 4, 8],
    }
    rows = "MR" if product.dynamic_m else "M"
    rules = [
        "LOCAL_N * LOCAL_K <= 1024",
        f"{rows} * NR <= 64",  # the sums must fit in registers
        f"{rows} * NR * VEC * KB <= 1024",  # the unrolled loop must build quickly
    ]
    if product.dynamic_m:
        return Space({"MR": powers_of_two(MOST_ROWS), **parameters}, rules)
    return Space(parameters, rules, sizes={"M": product.m})


def default(product: Product, device: Device) -> Config:
    widest = _widest_read(product)
    has_few_rows = product.m < 4
    slices = min(128 if has_few_rows else 64, powers_of_two(128, product.k // widest)[-1])
    if product.is_b_transposed:
        config = {"VEC": widest, "NR": 2 if has_few_rows else 4, "LOCAL_N": 2, "LOCAL_K": slices, "KB": 8}
    else:
        config = {"VEC": 4, "NR": widest, "LOCAL_N": 4, "LOCAL_K": slices, "KB": 8}
    if not product.dynamic_m:
        return config

    # The other parameters give way to the rules, since a smaller MR would read B more often.
    rows = _covering_rows(product)
    fixed_space = space(dataclasses.replace(product, m=rows, dynamic_m=False))
    return {"MR": rows, **next(Grid(fixed_space).nearest(config))}


def suits(product: Product, config: Config, device: Device) -> bool:
    """Say whether a config can be fast. A GPU wants wide reads of B, by enough neighbours to fill a cache line."""
    if product.dynamic_m and config["MR"] > _covering_rows(product):
        return False
    if device.kind != "gpu":
        return True

    # Along the axis on which B is contiguous:
    extent = product.k if product.is_b_transposed else product.n
    width = config["VEC" if product.is_b_transposed else "NR"]
    neighbours = config["LOCAL_K" if product.is_b_transposed else "LOCAL_N"]

    is_wide = width >= min(4, extent) and neighbours * width >= min(16, extent)
    return bool(is_wide and config["LOCAL_N"] * config["LOCAL_K"] >= min(64, product.k))


def launch(product: Product, config: Config) -> Launch:
    group_size = config["LOCAL_N"] * config["LOCAL_K"]
    tile_n = config["LOCAL_N"] * config["NR"]
    global_size = [group_size * ceil_div(product.n, tile_n), product.count]
    local_size = [group_size, 1]
    tile_m = product.m
    if product.dynamic_m:
        tile_m = config["MR"]
        global_size.append(ceil_div(product.m, tile_m))
        local_size.append(1)

    merging_steps = (tile_m * tile_n // group_size + 2) * (config["LOCAL_K"] + 2)
    return Launch(
        product.source("thin/thin.cl"),
        "product",
        product.args,
        global_size,
        local_size,
        defines={**product.macros, **config},
        local_bytes=4 * tile_m * tile_n * (config["LOCAL_K"] + 1),
        loop_steps=product.k // (config["LOCAL_K"] * config["VEC"]) + merging_steps,
    )


def _covering_rows(product: Product) -> int:
    """Return the least MR under which B is read as seldom as it can be."""
    return powers_of_two(MOST_ROWS, product.m)[-1]


def _widest_read(product: Product) -> int:
    """Return the elements in 16 bytes."""
    return 8 if product.is_half else 4
