"""The space, default and launch of a matrix product. Every convolution that is a product uses them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.core import ELEMENT_TYPES, Buffer, Config, Device, Kernel, Launch, Plan, Space, Stage, ceil_div, round_up
from tuner.core.device import DOT_PRODUCTS, FEATURE_OPTIONS, is_phone_like
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import cover, covering, powers_of_two
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.gemm.weights import Weights, Write, pack, sum_weights
from tuner.support.source import load_source

_SMALL_C = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Product:
    """This describes `count` products of m × k by k × n. `rows` is the source that places A and C, and `macros` are its
    own.

    `args` are the buffers A, B and C, and `types` are theirs. B is packed from `weights` where its layout or a config
    says so. `arithmetic` is float, half, bytes, or one of DOT_PRODUCTS. In 8 bits, k counts words of four bytes.
    """

    count: int
    m: int
    n: int
    k: int
    args: Sequence[str]
    types: tuple[str, str, str]
    is_half: bool
    b_sets: int
    epilogue: Epilogue | Quantization = field(default_factory=Epilogue)
    weights: Weights | None = None
    arithmetic: str = "float"
    b_layout: str = "PACKED"
    rows: str = "matrices"
    macros: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_transposed(self) -> bool:
        return self.b_layout == "TRANSPOSE_B"

    @property
    def has_runs_of_four(self) -> bool:
        """Say whether A can be read four elements at a time."""
        is_planar = self.macros.get("NCHW_INPUT", self.macros.get("NCHW"))
        return not is_planar and self.k // (self.weights.taps if self.weights else 1) % 4 == 0

    @property
    def shifts(self) -> tuple[int, int | None]:
        """Return what an 8-bit input and its weights gain. Dot products take them unsigned; the rest centre weights."""
        if self.arithmetic in ("bytes", "avx2") or not isinstance(self.epilogue, Quantization):
            return 0, None
        is_unsigned = self.arithmetic in DOT_PRODUCTS
        x, w = (128 * (is_unsigned and each == "int8") for each in (self.epilogue.dtype, self.epilogue.weight_dtype))
        return x, w

    @property
    def b_parts(self) -> int:
        return 2 if self.arithmetic in ("bytes", "avx2") else 1

    @property
    def is_small(self) -> bool:
        """Say whether C alone is too small to fill a large GPU."""
        return self.count * self.m * self.n <= _SMALL_C

    @property
    def launch_args(self) -> list[str]:
        """Return A, B, the epilogue's buffers and C, as product.cl takes them."""
        return [*self.args[:2], *self.epilogue.epilogue_args, self.args[2]]

    @property
    def defines(self) -> dict[str, Any]:
        """Return the macros of product.cl and of the rows' source, which every design needs."""
        return {
            **{"HALF": self.is_half, "M": self.m, "N": self.n, "K": self.k},
            **{**self.epilogue.epilogue_macros, "RESIDUAL_PIXELS": 0},
            **dict(zip(("A_TYPE", "B_TYPE", "C_TYPE"), self.types, strict=True)),
            **{name: self.b_layout == name for name in ("PACKED", "TRANSPOSE_B")},
            **{"X_SHIFT": self.shifts[0], "W_SHIFT": self.shifts[1] or 0, "B_PARTS": self.b_parts, "IMAGE": 0},
            **({self.arithmetic.upper(): 1} if self.arithmetic in DOT_PRODUCTS else {}),
            **{"HALF_SUMS": self.arithmetic == "half", "B_SETS": self.b_sets, **self.macros},
        }


def dense_rows(m: int, n: int, groups: int = 1) -> dict[str, int]:
    """Return the macros of matrices.cl for a C of [count, m, n]."""
    return {"GROUPS": groups, "C_IMAGE": groups * m * n, "C_GROUP": m * n, "C_ROW": n}


def space(product: Product) -> Space:
    # Larger sizes change neither the value lists nor the rules, so those products share one listing.
    m, n, transposed_k = min(product.m, 1024), min(product.n, 2048), min(product.k, 16) * product.is_transposed
    has_half_b = product.weights and product.is_half and product.b_layout == "PACKED" and product.arithmetic == "float"
    choices = bool(product.weights), product.has_runs_of_four, bool(has_half_b)
    return _space(m, n, transposed_k, _splits(product), product.arithmetic, *choices)


def _splits(product: Product) -> int:
    """Return the most slices of K. Where C alone fills a large GPU, or K is short, they would only crowd the space."""
    may_split = product.is_small and product.k >= 64 and product.arithmetic == "float"
    return min(16, 1 << (product.k // 32).bit_length() - 1) if may_split else 1


@functools.lru_cache(maxsize=32)
def _space(
    m: int, n: int, transposed_k: int, splits: int, arithmetic: str, has_image: bool, has_runs: bool, has_half_b: bool
) -> Space:
    # Where B is transposed, the register design's vectors run along k, and a work-item has NR columns.
    columns = "NR * (VEC if STAGED or IMAGE else 1)" if transposed_k else "NR * VEC"
    return Space(
        {
            "STAGED": [0, 1, 2] if arithmetic == "float" else [0],
            "MR": covering([1, 2, 3, 4, 6, 7, 8, 12, 16], m),
            "NR": covering([1, 2, 3, 4], n),
            "VEC": [8] if arithmetic == "avx2" else powers_of_two(16, max(n, transposed_k)),
            "KB": powers_of_two(min(256, 32 * splits) if arithmetic == "float" else 4),
            "LOCAL_M": powers_of_two(64, max(m, 4)),
            "LOCAL_N": powers_of_two(32, max(n, 4)),
            "SPLIT": powers_of_two(splits),
            "VEC_K": [1, 4][: 1 + (has_runs and arithmetic != "avx2")],
            "IMAGE": [0, 1][: 1 + (has_image and arithmetic != "avx2")],
            **({"HALF_B": [0, 1]} if has_half_b else {}),
        },
        rules=[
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
            f"VEC_K == 1 or not STAGED and KB == 1 and {'IMAGE' if transposed_k else '4 <= VEC <= 8'}",
            *["not (IMAGE and HALF_B)"] * has_half_b,  # an image has the weights' own type
            "MR * LOCAL_M < 2 * M or LOCAL_M <= (4 if STAGED else 1)",  # else half of each group is idle
            f"{columns} * LOCAL_N < 2 * N or NR == 1 and LOCAL_N <= (4 if STAGED else 1)",
        ],
        sizes={"M": m, "N": n},
    )


def default(product: Product, device: Device) -> Config:
    if is_phone_like(device) or (device.kind == "gpu" and product.arithmetic != "float"):
        # Sixteen sums leave a phone's work-item enough registers, and 64 work-items fit any kernel's own limit.
        across = powers_of_two(8, ceil_div(product.n, 4))[-1]
        reads = {"VEC_K": 4, "IMAGE": int(is_phone_like(device) and device.has_own_local_memory), "HALF_B": 0}
        design = dict(zip(_DESIGN_NAMES, (0, 4, 1, 4, 1, 64 // across, across, 1), strict=True))
        return design | reads
    if product.b_parts == 2 and device.kind != "gpu":
        return dict(zip(_DESIGN_NAMES, (0, 4, min(ceil_div(product.n, 8), 2), 8, 2, 8, 1), strict=False))
    if device.kind != "gpu":
        # Twelve sums leave room for the operands in 16 vector registers; AVX-512 has 32.
        vector = min(device.vector_width, powers_of_two(16, product.k if product.is_transposed else product.n)[-1])
        vectors = min(ceil_div(product.n, vector), 4 if vector == 16 else 2)
        return dict(zip(_DESIGN_NAMES, (0, 6 if vectors > 1 else 8, vectors, vector, 2, 8, 1), strict=False))
    for least_k, least_groups, values in _GPU_DESIGNS:
        design = dict(zip(_DESIGN_NAMES, values, strict=True))
        tile_m, tile_n = design["MR"] * design["LOCAL_M"], design["NR"] * design["VEC"] * design["LOCAL_N"]
        groups = product.count * ceil_div(product.m, tile_m) * ceil_div(product.n, tile_n)
        padded = round_up(product.m, tile_m) * round_up(product.n, tile_n)
        is_tight = padded <= 1.2 * product.m * product.n or tile_m * tile_n <= 256
        # The largest design needs a large GPU's 255 registers for each work-item.
        has_room = design["MR"] < 16 or device.compute_units >= 64
        is_legal = design["SPLIT"] <= _splits(product)
        is_filled = groups >= least_groups * device.compute_units
        if is_tight and has_room and is_legal and is_filled and product.k >= least_k:
            break
    return design


# The default is the first that wastes little and fills the device: its least K, and least groups for a compute unit.
_DESIGN_NAMES = ("STAGED", "MR", "NR", "VEC", "KB", "LOCAL_M", "LOCAL_N", "SPLIT")
_GPU_DESIGNS = (
    (2048, 3, (1, 16, 2, 4, 16, 16, 16, 1)),  # 256 × 128
    (512, 2.5, (1, 8, 2, 4, 16, 8, 16, 1)),  # 64 × 128
    (256, 8, (2, 8, 2, 4, 8, 8, 16, 1)),  # 64 × 128
    (1, 2, (2, 8, 1, 4, 16, 8, 16, 1)),  # 64 × 64
    (1, 2, (2, 4, 2, 4, 16, 8, 8, 1)),  # 32 × 64
    (1, 3, (2, 4, 1, 4, 16, 8, 8, 1)),  # 32 × 32
    (1, 0.7, (2, 4, 1, 4, 64, 8, 8, 4)),  # 32 × 32
    (1, 2, (2, 2, 1, 2, 32, 8, 8, 1)),  # 16 × 16
    (512, 0, (2, 2, 1, 4, 128, 8, 4, 8)),  # 16 × 16
    (1, 0, (2, 2, 1, 2, 32, 8, 8, 1)),  # 16 × 16
)


def suits(config: Config, device: Device) -> bool:
    if device.kind == "gpu" and config["STAGED"]:
        return device.has_own_local_memory
    if device.kind == "gpu":
        is_small = config["LOCAL_M"] * config["LOCAL_N"] <= 128 if is_phone_like(device) else not config["IMAGE"]
        return is_small and config["MR"] * config["NR"] * config["VEC"] <= 64
    # A CPU's local memory is the same cache as its global, its images are slow, and it broadcasts from memory.
    return device.kind != "cpu" or not (config["STAGED"] or config["IMAGE"] or config["VEC_K"] > 1)


def idleness(n: int, device: Device) -> float:
    """Return how many times its FLOPs a product costs, where its columns do not fill the narrowest good tile."""
    return max(1, (32 if device.kind == "gpu" else device.vector_width) / n)


def half_cost(device: Device) -> float:
    """Return half arithmetic's cost over float's. Phones have twice the rate, and most CPUs only imitate it."""
    return 0.55 if is_phone_like(device) else 4


def packed_as(product: Product, config: Config) -> tuple[Product, list[Write]]:
    """Return the product as it reads B under a config, and the writes that prepare that."""
    weights, is_image = product.weights, bool(config["IMAGE"])
    if weights is None or not (is_image or product.b_layout == "PACKED"):
        return product, []
    is_narrow = is_image or config.get("HALF_B") or product.arithmetic == "half"
    dtype, shift = "uint32" if weights.is_integer else weights.dtype if is_narrow else "float32", product.shifts[1]
    writes = [pack(weights, dtype, is_image, product.b_parts, shift)]
    writes += [sum_weights(weights, shift)] if weights.is_integer else []
    (a, _, c), (a_type, _, c_type) = product.args, product.types
    changes: dict[str, Any] = {"args": [a, "packed", c], "types": (a_type, ELEMENT_TYPES[dtype], c_type)}
    return dataclasses.replace(product, b_layout="PACKED", **changes), writes


def plan_of(buffers: Sequence[Buffer], writes: Sequence[Write], last: Launch) -> Plan:
    return Plan([*buffers, *(buffer for buffer, _ in writes)], [*(each for _, each in writes), last])


def kernel(
    name: str, describe: Callable[[Any], tuple[Product, Sequence[Buffer], Sequence[Write]]], **more: Any
) -> Kernel:
    """Return a kernel that is one product. `describe` also gives the problem's buffers, and any writes that make A."""
    describe = functools.lru_cache(maxsize=64)(describe)

    def plan(p: Any, config: Config) -> Plan:
        product, buffers, writes = describe(p)
        product, packing = packed_as(product, config)
        return plan_of(buffers, [*packing, *writes], launch(product, config))

    return Kernel(
        name=name,
        space=lambda p: space(describe(p)[0]),
        default=lambda p, device: default(describe(p)[0], device),
        plan=plan,
        suits=lambda p, config, device: suits(config, device),
        **more,
    )


def launch(product: Product, config: Config) -> Launch:
    staged, split = config["STAGED"], config["SPLIT"]
    columns = config["NR"] * (config["VEC"] if staged or not product.is_transposed else 1)
    work_items = ceil_div(product.n, columns), ceil_div(product.m, config["MR"]) * split, product.count
    pitch_a = round_up(config["MR"] * config["LOCAL_M"], 4) + 4
    pitch_b = round_up(columns * config["LOCAL_N"], 4) + 4 * product.is_transposed
    partial_sums = split * config["MR"] * config["LOCAL_M"] * columns * config["LOCAL_N"] if split > 1 else 0
    return Launch(
        design_source(product.rows, "tiled" if staged else "registers"),
        "product",
        product.launch_args,
        *cover(work_items, (config["LOCAL_N"], config["LOCAL_M"] * split, 1)),
        defines={
            **product.defines,
            **{name: value for name, value in config.items() if staged or not name.startswith("LOCAL")},
            # PoCL can take minutes to build this loop unrolled, with its many conversions from half.
            **({"KB": 1} if product.is_half and product.is_transposed and not staged else {}),
        },
        options=FEATURE_OPTIONS.get(product.arithmetic, ()),
        local_bytes=4 * max(staged * config["KB"] * (pitch_a + pitch_b), partial_sums),
    )


def as_stage(product: Product) -> Stage:
    return Stage("gemm", space(product), functools.partial(default, product), suits=suits)


@functools.cache
def design_source(rows: str, design: str) -> str:
    return load_source(f'#include "{rows}.cl"\n#include "{design}.cl"', [Path(__file__).parent])
