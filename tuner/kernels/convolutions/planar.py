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
# A transposed layer whose weights do not fit there takes this much, and so passes over them fewer times.
_SECOND_LEVEL_BYTES = 192 << 10


class _GroupShape(NamedTuple):
    """One group's work: `n` rows of `k` weights, and `lines` lines of `line` pixels, which no vector crosses."""

    n: int
    k: int
    lines: int
    line: int

    def vectors(self, width: int) -> int:
        return self.lines * ceil_div(self.line, width)


def _group_shape(p: Convolution) -> _GroupShape:
    taps = math.prod(p.filter)
    if p.is_transposed:
        return _GroupShape(n=p.out_depth * taps, k=p.depth, lines=1, line=p.height * p.width)

    # Where the output's rows are as long as the input's, the whole plane is one line.
    is_flat = p.stride == (1, 1) and p.output[1] == p.width
    lines, line = (1, math.prod(p.output)) if is_flat else p.output
    return _GroupShape(n=p.out_depth, k=p.depth * taps, lines=lines, line=line)


def _supports(p: Convolution) -> bool:
    if p.layout != "nchw" or _group_shape(p).k > _MOST_K:
        return False
    if not p.is_transposed:
        return p.out_depth > 1
    is_tiling = p.filter == p.stride and p.output == (p.height * p.stride[0], p.width * p.stride[1])
    return is_tiling and not any(p.pad) and p.dilation == (1, 1) and p.stride[1] <= 4


def _space(p: Convolution) -> Space:
    shape = _group_shape(p)
    phases = convolution.phases(p)[1]
    return Space(
        {
            "MR": covering([rows for rows in (1, 2, 3, 4, 6, 8, 12) if rows % phases == 0], shape.n),
            "NR": covering([1, 2, 3, 4], shape.vectors(4)),
            "VEC": powers_of_two(16, shape.line),
            "STRIPS": powers_of_two(16, shape.vectors(8)),
            "PARTS": covering([1, 2, 4, 8, 16], ceil_div(shape.n, 8)),
        },
        rules=["MR * NR <= 24"],  # The sums must fit in registers.
    )


def _default_block(p: Convolution, vector: int) -> tuple[int, int]:
    """Return MR and NR. Twelve sums leave room for the operands in 16 vector registers; AVX-512 has 32."""
    shape = _group_shape(p)
    blocks = [(8, 3), (12, 2)] if vector == 16 else [(4, 3), (6, 2)]

    def padded(block: tuple[int, int]) -> float:
        return round_up(shape.n, block[0]) * round_up(shape.vectors(vector), block[1])

    if not p.is_transposed:
        return min(blocks, key=padded)
    # A transposed layer has many weights for its pixels, and a wider strip reads them fewer times.
    if vector == 16:
        blocks.append((6, 4))
    return min(blocks, key=lambda block: padded(block) * (1 + 0.5 / block[1]))


def _default(p: Convolution, device: Device) -> Config:
    shape = _group_shape(p)
    vector = min(device.vector_width, powers_of_two(16, shape.line)[-1])

    rows, vectors = _default_block(p, vector)

    # A work-item takes as many strips as fit the cache and leave enough work-items; too few then divide the rows.
    all_strips = p.batch * p.groups * ceil_div(shape.vectors(vector), vectors)
    wanted_items = 4 * device.compute_units
    strip_bytes = 4 * shape.k * vectors * vector
    has_many_weights = p.is_transposed and 4 * shape.n * shape.k > _CACHED_BYTES
    room = min(device.local_memory_bytes, _SECOND_LEVEL_BYTES if has_many_weights else _CACHED_BYTES)
    most_strips = max(1, min(16, room // strip_bytes, all_strips // wanted_items))
    return {
        "MR": rows,
        "NR": vectors,
        "VEC": vector,
        "STRIPS": powers_of_two(most_strips)[-1],
        "PARTS": powers_of_two(16, ceil_div(wanted_items, all_strips))[-1],
    }


def _plan(p: Convolution, config: Config) -> Plan:
    shape = _group_shape(p)
    blocks = ceil_div(shape.n, config["MR"])
    own_blocks = ceil_div(blocks, config["PARTS"])
    own_vectors = config["STRIPS"] * config["NR"]
    defines = {
        **convolution.image_macros(p),
        **p.epilogue_macros,
        **{name: value for name, value in config.items() if name != "PARTS"},
        "N": shape.n,
        "K": shape.k,
        "BLOCKS": own_blocks,
        "FLAT": p.is_transposed or (shape.lines == 1 and shape.line > p.output[1]),
    }
    program = source("convolutions/planar.cl")

    packed = Buffer("packed", "scratch", (p.groups, blocks, shape.k, config["MR"]))
    global_size, _ = cover([packed.size], [256])
    packing = Launch(program, "pack_weights", ["w", "packed"], global_size, defines=defines, stage=PREPARE)

    launch = Launch(
        program,
        "planar",
        ["x", "packed", *p.epilogue_args, "y"],
        (ceil_div(shape.vectors(config["VEC"]), own_vectors), ceil_div(blocks, own_blocks), p.batch * p.groups),
        (1, 1, 1),
        defines=defines,
        local_bytes=4 * own_vectors * config["VEC"] * shape.k,
    )
    return Plan([*p.buffers, packed], [packing, launch])


def _cost(p: Convolution, device: Device) -> float:
    """Rank it ahead of the implicit GEMM, unless lanes are idle or two vectors' windows do not fit."""
    shape = _group_shape(p)
    factor = 0.8 if 8 * shape.k * device.vector_width <= device.local_memory_bytes else 1.6
    return factor * convolution.flops(p) * round_up(shape.line, device.vector_width) / shape.line * (1 + 4 / shape.n)


PLANAR = Kernel(
    name="planar",
    advantage="its vectors run along the pixels, as the layout does",
    requires=("cpu",),
    supports=_supports,
    space=_space,
    default=_default,
    plan=_plan,
    small=convolution.small,
    cost=_cost,
    suits=lambda p, config, device: config["VEC"] >= min(device.vector_width, _group_shape(p).line / 2),
)
