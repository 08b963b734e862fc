"""The design that stages slabs of A and B in local memory, for GPUs. `blocked` has its space."""

from typing import NamedTuple

from tuner.core import Config, Device, Launch, ceil_div, round_up
from tuner.kernels.common.launches import cover
from tuner.kernels.product.definition import Product


class _Preset(NamedTuple):
    """A default, for a K of at least `least_k` and at least `least_groups` work-groups on each compute unit."""

    least_k: int
    least_groups: float
    values: tuple[int, ...]


_PRESET_PARAMETERS = ("STAGED", "MR", "NR", "VEC", "KB", "LOCAL_M", "LOCAL_N", "SPLIT")
# From the largest tile of C to the smallest.
_PRESETS = (
    _Preset(least_k=2048, least_groups=3, values=(1, 16, 2, 4, 16, 16, 16, 1)),  # 256 × 128
    _Preset(least_k=512, least_groups=2.5, values=(1, 8, 2, 4, 16, 8, 16, 1)),  # 64 × 128
    _Preset(least_k=256, least_groups=8, values=(2, 8, 2, 4, 8, 8, 16, 1)),  # 64 × 128
    _Preset(least_k=1, least_groups=2, values=(2, 8, 1, 4, 16, 8, 16, 1)),  # 64 × 64
    _Preset(least_k=1, least_groups=2, values=(2, 4, 2, 4, 16, 8, 8, 1)),  # 32 × 64
    _Preset(least_k=1, least_groups=3, values=(2, 4, 1, 4, 16, 8, 8, 1)),  # 32 × 32
    _Preset(least_k=1, least_groups=0.7, values=(2, 4, 1, 4, 64, 8, 8, 4)),  # 32 × 32
    _Preset(least_k=1, least_groups=2, values=(2, 2, 1, 2, 32, 8, 8, 1)),  # 16 × 16
    _Preset(least_k=512, least_groups=0, values=(2, 2, 1, 4, 128, 8, 4, 8)),  # 16 × 16
    _Preset(least_k=1, least_groups=0, values=(2, 2, 1, 2, 32, 8, 8, 1)),  # 16 × 16
)


def most_splits(product: Product) -> int:
    """Return the most slices of K. Where C alone fills a large GPU, or K is short, they would only crowd the space."""
    if not (product.is_small and product.k >= 64 and product.arithmetic == "float"):
        return 1
    # The largest power of two that leaves each slice 32 steps.
    return min(16, 1 << ((product.k // 32).bit_length() - 1))


def default(product: Product, device: Device) -> Config:
    """Return the first preset that wastes little and fills the device. The last one serves any product."""
    for preset in _PRESETS:
        config = dict(zip(_PRESET_PARAMETERS, preset.values, strict=True))
        tile_m, tile_n = _tile(config)
        groups = product.count * ceil_div(product.m, tile_m) * ceil_div(product.n, tile_n)
        padded = round_up(product.m, tile_m) * round_up(product.n, tile_n)

        is_tight = padded <= 1.2 * product.m * product.n or tile_m * tile_n <= 256
        # The largest preset needs a large GPU's 255 registers for each work-item.
        has_registers = config["MR"] < 16 or device.compute_units >= 64
        is_legal = config["SPLIT"] <= most_splits(product)
        fills_device = groups >= preset.least_groups * device.compute_units
        if is_tight and has_registers and is_legal and fills_device and product.k >= preset.least_k:
            break
    return config


def launch(product: Product, config: Config) -> Launch:
    across = ceil_div(product.n, config["NR"] * config["VEC"])
    down = ceil_div(product.m, config["MR"]) * config["SPLIT"]
    local_size = config["LOCAL_N"], config["LOCAL_M"] * config["SPLIT"], 1
    return Launch(
        product.source("tiled/tiled.cl"),
        "product",
        product.args,
        *cover((across, down, product.count), local_size),
        defines={**product.macros, **config},
        local_bytes=_local_bytes(product, config),
        loop_steps=_loop_steps(product, config),
    )


def _loop_steps(product: Product, config: Config) -> int:
    """Count the steps of each slab's loops, which fetch it, stash it and multiply it, as if none were unrolled."""
    items = config["LOCAL_M"] * config["LOCAL_N"] * config["SPLIT"]
    moving = 2 * (sum(_tile(config)) * config["KB"] // items + 4)
    return int((ceil_div(product.k, config["KB"]) + 2) * (moving + config["KB"] // config["SPLIT"] + 2))


def _tile(config: Config) -> tuple[int, int]:
    """Return the rows and columns of C that a work-group sums."""
    return config["MR"] * config["LOCAL_M"], config["NR"] * config["VEC"] * config["LOCAL_N"]


def _local_bytes(product: Product, config: Config) -> int:
    """Return the size of tiled.cl's `shared`, which holds the slabs and later the slices' partial sums."""
    tile_m, tile_n = _tile(config)
    pitch_a = round_up(tile_m, 4) + 4
    pitch_b = round_up(tile_n, 4) + (4 if product.is_b_transposed else 0)
    slab_floats = config["STAGED"] * config["KB"] * (pitch_a + pitch_b)
    partial_floats = config["SPLIT"] * tile_m * tile_n if config["SPLIT"] > 1 else 0
    return 4 * max(slab_floats, partial_floats)
