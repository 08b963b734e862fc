"""Convolution in nchw on a CPU, with vectors along the pixels. It serves a transposed one whose taps never meet."""

import math
from typing import NamedTuple

from tuner.core import PREPARE, Buffer, Config, Device, Kernel, Launch, Plan, Space, ceil_div, round_up
from tuner.kernels.common import convolution
from tuner.kernels.common.convolution import Convolution
from tuner.kernels.common.launches import cover, covering, powers_of_two, source

# A window of single pixels must fit in the least local memory that OpenCL allows.
_MOST_K = 8192
# A default keeps its windows within about a first-level cache.
_CACHED_BYTES = 24 << 10


class _Sizes(NamedTuple):
    """A group has `n` rows of `k` weights, and its pixels are `lines` lines of `line`, which no vector crosses."""

    n: int
    k: int
    lines: int
    line: int

    def vectors(self, width: int) -> int:
        return self.lines * ceil_div(self.line, width)


def _sizes(p: Convolution) -> _Sizes:
    taps = math.prod(p.filter)
    if p.is_transposed:
        return _Sizes(p.out_depth * taps, p.depth, *p.sides)
    is_flat = p.stride == (1, 1) and p.output[1] == p.width
    return _Sizes(p.out_depth, p.depth * taps, *((1, math.prod(p.output)) if is_flat else p.output))


def _supports(p: Convolution) -> bool:
    if p.layout != "nchw" or _sizes(p).k > _MOST_K:
        return False
    if not p.is_transposed:
        return p.out_depth > 1
    is_tiling = p.filter == p.stride and p.output == (p.height * p.stride[0], p.width * p.stride[1])
    return is_tiling and not any(p.pad) and p.dilation == (1, 1) and p.stride[1] <= 4


def _space(p: Convolution) -> Space:
    sizes, phases = _sizes(p), convolution.phases(p)[1]
    return Space(
        {
            "MR": covering([rows for rows in (1, 2, 3, 4, 6, 8, 12) if rows % phases == 0], sizes.n),
            "NR": covering([1, 2, 3, 4], sizes.vectors(4)),
            "VEC": powers_of_two(16, sizes.line),
            "STRIPS": powers_of_two(16, sizes.vectors(8)),
            "PARTS": covering([1, 2, 4, 8, 16], ceil_div(sizes.n, 8)),
        },
        rules=["MR * NR <= 24"],  # The sums must fit in registers.
    )


def _default(p: Convolution, device: Device) -> Config:
    sizes = _sizes(p)
    vector = min(device.vector_width, powers_of_two(16, sizes.line)[-1])
    # Twelve sums leave room for the operands in 16 vector registers; AVX-512 has 32.
    wide = 2 if vector == 16 else 1
    shapes = [(rows * wide, vectors) for rows, vectors in ((4, 3), (6, 2))]
    rows, vectors = min(shapes, key=lambda s: round_up(sizes.n, s[0]) * round_up(sizes.vectors(vector), s[1]))
    strips_in_all, wanted = p.batch * p.groups * ceil_div(sizes.vectors(vector), vectors), 4 * device.compute_units
    most = min(16, _CACHED_BYTES // (4 * sizes.k * vectors * vector), strips_in_all // wanted)
    strips = 1 << max(1, most).bit_length() - 1
    return {
        "MR": rows,
        "NR": vectors,
        "VEC": vector,
        "STRIPS": strips,
        "PARTS": powers_of_two(16, ceil_div(wanted, strips_in_all))[-1],
    }


def _plan(p: Convolution, config: Config) -> Plan:
    sizes, blocks = _sizes(p), ceil_div(_sizes(p).n, config["MR"])
    packed, own_blocks = (
        Buffer("packed", "scratch", (p.groups, blocks, sizes.k, config["MR"])),
        ceil_div(blocks, config["PARTS"]),
    )
    defines = {**convolution.image_macros(p), **p.epilogue_macros, "N": sizes.n, "K": sizes.k, "BLOCKS": own_blocks}
    defines |= {
        "FLAT": sizes.lines == 1 and sizes.line > p.output[1],
        **{n: v for n, v in config.items() if n != "PARTS"},
    }
    vectors = config["STRIPS"] * config["NR"]
    launch = Launch(
        source("conv2d/planar.cl"),
        "planar",
        ["x", "packed", *p.epilogue_args, "y"],
        (ceil_div(sizes.vectors(config["VEC"]), vectors), ceil_div(blocks, own_blocks), p.batch * p.groups),
        (1, 1, 1),
        defines=defines,
        local_bytes=4 * vectors * config["VEC"] * sizes.k,
    )
    global_size, _ = cover([packed.size], [256])
    packing = Launch(launch.source, "pack_weights", ["w", "packed"], global_size, defines=defines, stage=PREPARE)
    return Plan([*convolution.buffers(p), packed], [packing, launch])


def _cost(p: Convolution, device: Device) -> float:
    """It counts as cheaper than the implicit GEMM, unless lanes are idle or two vectors' windows do not fit."""
    sizes = _sizes(p)
    factor = 0.8 if 8 * sizes.k * device.vector_width <= device.local_memory_bytes else 1.6
    return factor * convolution.flops(p) * round_up(sizes.line, device.vector_width) / sizes.line * (1 + 4 / sizes.n)


PLANAR = Kernel(
    name="planar",
    requires=("cpu",),
    supports=_supports,
    space=_space,
    default=_default,
    plan=_plan,
    small=convolution.small,
    cost=_cost,
    suits=lambda p, config, device: config["VEC"] >= min(device.vector_width, _sizes(p).line / 2),
)
