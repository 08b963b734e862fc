"""The general product: one space over the register design (STAGED = 0) and the tiled one (STAGED = 1 or 2)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tuner.core import ELEMENT_TYPES, Config, Device, Kernel, Launch, Plan, Space, Stage
from tuner.core.device import is_phone_like
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.product import registers, tiled
from tuner.kernels.product.definition import Lowered, Matrix, Product
from tuner.kernels.product.weights import pack, sum_weights
from tuner.kernels.product.writes import Write, plan_after


def kernel(name: str, lower: Callable[[Any], Lowered], **more: Any) -> Kernel:
    """Return a kernel that is one product. `lower` takes a problem's fields, and `more` goes to `Kernel`."""
    lower = functools.lru_cache(maxsize=64)(lower)

    def plan(p: Any, config: Config) -> Plan:
        lowered = lower(p)
        product, packing = with_packed_b(lowered.product, config)
        return plan_after([*packing, *lowered.writes], lowered.buffers, [launch(product, config)])

    return Kernel(
        name=name,
        space=lambda p: space(lower(p).product),
        default=lambda p, device: default(lower(p).product, device),
        plan=plan,
        suits=lambda p, config, device: suits(config, device),
        **more,
    )


def as_stage(product: Product) -> Stage:
    """Return a product as the stage "gemm" of a pipeline."""
    return Stage("gemm", space(product), functools.partial(default, product), suits=suits)


class _SpaceKey(NamedTuple):
    """All that a product's space depends on. Products with equal keys share one space, and its listing."""

    m: int
    n: int
    transposed_k: int  # 0 where B is not transposed
    splits: int
    arithmetic: str
    can_pack: bool
    has_runs_of_four: bool
    can_keep_b_half: bool


def space(product: Product) -> Space:
    can_pack = product.weights is not None
    packs_floats = can_pack and product.b_layout == "packed" and product.arithmetic == "float"
    # Sizes past these caps change neither the value lists nor the rules.
    key = _SpaceKey(
        m=min(product.most_m, 1024),
        n=min(product.n, 2048),
        transposed_k=min(product.k, 16) if product.is_b_transposed else 0,
        splits=tiled.most_splits(product),
        arithmetic=product.arithmetic,
        can_pack=can_pack,
        has_runs_of_four=product.has_runs_of_four,
        can_keep_b_half=packs_floats and product.is_half,
    )
    return _space(key)


@functools.lru_cache(maxsize=32)
def _space(key: _SpaceKey) -> Space:
    is_float = key.arithmetic == "float"
    parameters = {
        # How many slabs are staged in local memory, where none means the register design. Not the matrix units' STAGES.
        "STAGED": [0, 1, 2] if is_float else [0],
        "MR": covering([1, 2, 3, 4, 6, 7, 8, 12, 16], key.m),
        "NR": covering([1, 2, 3, 4], key.n),
        "VEC": powers_of_two(16, max(key.n, key.transposed_k)),
        "KB": powers_of_two(min(256, 32 * key.splits) if is_float else 4),
        "LOCAL_M": powers_of_two(64, max(key.m, 4)),
        "LOCAL_N": powers_of_two(32, max(key.n, 4)),
        "SPLIT": powers_of_two(key.splits),
        "VEC_K": [1, 4] if key.has_runs_of_four else [1],
        "IMAGE": [0, 1] if key.can_pack else [0],
    }
    if key.can_keep_b_half:
        parameters["HALF_B"] = [0, 1]  # 1: the packed B stays half, and is widened as it is read
    return Space(parameters, _rules(key), sizes={"M": key.m, "N": key.n})


def _rules(key: _SpaceKey) -> list[str]:
    rules = [
        # A slab must pay for its barrier, and longer unrolling gains nothing.
        "8 * SPLIT <= KB <= 32 * SPLIT if STAGED else KB <= 4 and SPLIT == 1",
        "not STAGED or VEC <= 4 and MR not in (3, 7)",  # local memory is read in 1s, 2s or 4s
        "MR * NR * VEC <= 128 if STAGED else MR * NR <= 28",  # the sums must fit in registers
        "SPLIT == 1 or VEC > 1 and NR < 3 and MR in (1, 2, 4, 8)",  # a small C needs small tiles only
        "LOCAL_M * LOCAL_N <= 256 and (not STAGED or LOCAL_M * LOCAL_N >= 16)",
        "SPLIT == 1 or 64 <= LOCAL_M * LOCAL_N * SPLIT <= 512",
        # The next slab must fit in registers too, and the unrolled slab must build quickly.
        "not STAGED or (MR * LOCAL_M + NR * VEC * LOCAL_N) * KB <= 48 * LOCAL_M * LOCAL_N * SPLIT",
        "not STAGED or MR * NR * VEC * KB <= 2048 * SPLIT",
        "not IMAGE or not STAGED and VEC == 4",  # a pixel is four columns
        f"VEC_K == 1 or not STAGED and KB == 1 and {'IMAGE' if key.transposed_k else '4 <= VEC <= 8'}",
    ]
    if key.can_keep_b_half:
        rules.append("not (IMAGE and HALF_B)")  # an image has the weights' own type

    # Where B is transposed, the register design's vectors run along K, and a work-item has NR columns.
    columns = "NR * (VEC if STAGED or IMAGE else 1)" if key.transposed_k else "NR * VEC"
    return [
        *rules,
        # Otherwise half of each work-group is idle.
        "MR * LOCAL_M < 2 * M or LOCAL_M <= (4 if STAGED else 1)",
        f"{columns} * LOCAL_N < 2 * N or NR == 1 and LOCAL_N <= (4 if STAGED else 1)",
    ]


def default(product: Product, device: Device) -> Config:
    if device.kind != "gpu":
        return registers.cpu_default(product, device)
    if is_phone_like(device) or product.arithmetic != "float":
        return registers.gpu_default(product, device)
    return tiled.default(product, device)


def suits(config: Config, device: Device) -> bool:
    """Say whether a config is of the kind that can be fast on a device."""
    if device.kind == "cpu":
        # Its local memory is the same cache as its global, its images are slow, and it broadcasts from memory.
        return not (config["STAGED"] or config["IMAGE"] or config["VEC_K"] > 1)
    if device.kind != "gpu":
        return True
    if config["STAGED"]:
        return device.has_own_local_memory

    has_few_sums = bool(config["MR"] * config["NR"] * config["VEC"] <= 64)
    if is_phone_like(device):
        return has_few_sums and config["LOCAL_M"] * config["LOCAL_N"] <= 128
    return has_few_sums and not config["IMAGE"]


def idleness(n: int, device: Device) -> float:
    """Return how many times its FLOPs a product costs, where its columns do not fill the narrowest good tile."""
    narrowest = 32 if device.kind == "gpu" else device.vector_width
    return max(1, narrowest / n)


def half_cost(device: Device) -> float:
    """Return half arithmetic's cost over float's. Phones have twice the rate, and most CPUs only imitate it."""
    return 0.55 if is_phone_like(device) else 4


def with_packed_b(product: Product, config: Config) -> tuple[Product, list[Write]]:
    """Return the product as it reads B under a config, and the writes that pack B, if it needs any."""
    weights = product.weights
    is_image = bool(config["IMAGE"])
    if weights is None or not (is_image or product.b_layout == "packed"):
        return product, []

    if weights.is_integer:
        dtype = "uint32"
    elif is_image or config.get("HALF_B") or product.arithmetic == "half":
        dtype = weights.dtype
    else:
        dtype = "float32"

    packing = pack(weights, dtype, is_image, product.b_parts, product.weight_shift)
    writes = [packing]
    if weights.is_integer:
        writes.append(sum_weights(weights, product.weight_shift))

    b = Matrix(packing.buffer.name, ELEMENT_TYPES[dtype])
    return dataclasses.replace(product, b=b, b_layout="packed"), writes


def launch(product: Product, config: Config) -> Launch:
    """Return the launch of the config's design. B must already be as `with_packed_b` gives it."""
    return tiled.launch(product, config) if config["STAGED"] else registers.launch(product, config)
