"""The design that sums in registers alone, for CPUs and phones' GPUs. `blocked` has its space."""

from tuner.core import Config, Device, Launch, ceil_div
from tuner.core.device import FEATURE_OPTIONS, is_phone_like
from tuner.kernels.common.launches import cover, powers_of_two
from tuner.kernels.product.definition import Product


def gpu_default(product: Product, device: Device) -> Config:
    """Return sixteen sums, which leave a phone enough registers, in 64 work-items, which fit any kernel's limit."""
    across = powers_of_two(8, ceil_div(product.n, 4))[-1]
    sums = {"MR": 4, "NR": 1, "VEC": 4}
    reads = {"KB": 1, "VEC_K": 4, "IMAGE": int(is_phone_like(device) and device.has_own_local_memory), "HALF_B": 0}
    return {"STAGED": 0, **sums, **reads, "LOCAL_M": 64 // across, "LOCAL_N": across, "SPLIT": 1}


def cpu_default(product: Product, device: Device) -> Config:
    """Return as many sums as leave room for the operands in the vector registers."""
    if product.b_parts == 2:
        sums = {"MR": 4, "NR": min(ceil_div(product.n, 8), 2), "VEC": 8}
    else:
        # Twelve sums suit 16 vector registers; AVX-512 has 32.
        along = product.k if product.is_b_transposed else product.n
        width = min(device.vector_width, powers_of_two(16, along)[-1])
        vectors = min(ceil_div(product.n, width), 4 if width == 16 else 2)
        sums = {"MR": 6 if vectors > 1 else 8, "NR": vectors, "VEC": width}
    return {"STAGED": 0, **sums, "KB": 2, "LOCAL_M": 8, "LOCAL_N": 1}


def launch(product: Product, config: Config) -> Launch:
    # Where B is transposed the vectors run along K, so a work-item has only NR columns.
    columns = config["NR"] * (1 if product.is_b_transposed else config["VEC"])
    work_items = ceil_div(product.n, columns), ceil_div(product.m, config["MR"]), product.count

    # The source does not need the local size, so configs that differ only there share a build.
    tuned = {name: value for name, value in config.items() if not name.startswith("LOCAL")}
    if product.is_half and product.is_b_transposed:
        tuned["KB"] = 1  # PoCL can take minutes to build this loop unrolled, with its many conversions from half.

    return Launch(
        product.source("registers/registers.cl"),
        "product",
        product.args,
        *cover(work_items, (config["LOCAL_N"], config["LOCAL_M"], 1)),
        defines={**product.macros, **tuned},
        options=FEATURE_OPTIONS.get(product.arithmetic, ()),
        loop_steps=_loop_steps(product, config),
    )


def _loop_steps(product: Product, config: Config) -> int:
    """Count the steps along K, with those that enter and leave the loops for each tap and for each run of halves."""
    step = config["VEC"] if product.is_b_transposed else config.get("VEC_K", 1)
    taps = product.weights.taps.per_phase if product.weights else 1
    return int(ceil_div(product.k, step) + 4 * taps + product.k // 16)
