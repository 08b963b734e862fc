"""The space, default and launch of a product with a few rows, as where a language model decodes."""

from tuner.core import Config, Device, Launch, Space, ceil_div
from tuner.kernels.common.launches import powers_of_two
from tuner.kernels.gemm.product import Product, design_source

MOST_ROWS = 16


def space(product: Product) -> Space:
    widest = 8 if product.is_half else 4
    return Space(
        {
            "VEC": powers_of_two(widest, product.k),
            "NR": powers_of_two(8 if product.is_transposed else widest, product.n),
            "LOCAL_N": powers_of_two(32, product.n),
            "LOCAL_K": powers_of_two(256, product.k),
            "KB": [1, 2, 4, 8],
        },
        rules=["LOCAL_N * LOCAL_K <= 1024", "M * NR <= 64", "M * NR * VEC * KB <= 1024"],
        sizes={"M": product.m},
    )


def default(product: Product, device: Device) -> Config:
    widest = 8 if product.is_half else 4
    slices = min(128 if product.m < 4 else 64, powers_of_two(128, product.k // widest)[-1])
    if product.is_transposed:
        return {"VEC": widest, "NR": 2 if product.m < 4 else 4, "LOCAL_N": 2, "LOCAL_K": slices, "KB": 8}
    return {"VEC": 4, "NR": widest, "LOCAL_N": 4, "LOCAL_K": slices, "KB": 8}


def suits(product: Product, config: Config, device: Device) -> bool:
    """A GPU wants wide reads of B, by enough neighbours to fill a cache line."""
    side, width = ("LOCAL_K", "VEC") if product.is_transposed else ("LOCAL_N", "NR")
    extent = product.k if product.is_transposed else product.n
    is_wide = config[width] >= min(4, extent) and config[side] * config[width] >= min(16, extent)
    return device.kind != "gpu" or (is_wide and config["LOCAL_N"] * config["LOCAL_K"] >= min(64, product.k))


def launch(product: Product, config: Config) -> Launch:
    threads, columns = config["LOCAL_N"] * config["LOCAL_K"], config["LOCAL_N"] * config["NR"]
    return Launch(
        design_source(product.rows, "thin"),
        "product",
        product.launch_args,
        (threads * ceil_div(product.n, columns), product.count),
        (threads, 1),
        defines={**product.defines, **config},
        local_bytes=4 * product.m * columns * (config["LOCAL_K"] + 1),
    )
