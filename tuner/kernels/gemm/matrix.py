"""The space, default and launches of a product on matrix units, as a kernel for each of its two designs."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tuner.core import PREPARE, Buffer, Config, Device, Kernel, Launch, Plan, Space, ceil_div, round_up
from tuner.core.device import BYTE_FLOPS
from tuner.core.plan import ELEMENT_TYPES, Misfit
from tuner.kernels.common.launches import cover, covering, powers_of_two
from tuner.kernels.gemm.matrix_tiling import COLUMN_BYTES, MatrixProduct, estimate_cycles, tiling_of
from tuner.kernels.gemm.product import design_source

# The wgmma feature is proved with this much local memory, although the driver reports 48 KiB.
_WGMMA_LOCAL_BYTES = 224 << 10
# The default sampler passes over configs whose estimate is more than this many times the best one.
_PROMISING = 1.3
# A product needs this many sums for each tile that a work-group repeats, or too few work-groups would be left.
_SHARE = 1 << 19


def kernels(
    describe: Callable[[Any], MatrixProduct], supports: Callable[[Any], bool], small: Callable[[Any, Config], Any]
) -> list[Kernel]:
    """Return a kernel for each design. `describe` gives a problem's product."""
    describe = functools.lru_cache(maxsize=64)(describe)

    def kernel(design: str) -> Kernel:
        return Kernel(
            name=design,
            requires=(design,),
            supports=supports,
            space=lambda p: _space(describe(p), design),
            default=lambda p, device: _best_estimate(describe(p), design, device)[1],
            plan=lambda p, config: _plan(describe(p), design, config),
            small=small,
            cost=lambda p, device: _cost(describe(p), design),
            suits=lambda p, config, device: _suits(describe(p), design, config, device),
        )

    return [kernel("wgmma"), kernel("mma")]


@functools.lru_cache(maxsize=16)
def _space(matrix: MatrixProduct, design: str) -> Space:
    product, is_wgmma = matrix.product, design == "wgmma"
    k_bytes, sums = product.k * matrix.operand.nbytes, product.m * product.n * matrix.phases
    columns = [1, 2, 4, 6, 8, 12, 16, 24, 32] if is_wgmma else [2, 4, 6, 8]
    m, n = (product.n, product.m) if matrix.is_swapped else (product.m, product.n)
    return Space(
        {
            "WARPS_M": covering([4, 8, 12, 16] if is_wgmma else [1, 2, 4, 8], max(2, ceil_div(m, 16))),
            "WARPS_N": covering([1, 2] if is_wgmma else [1, 2, 4], ceil_div(n, 16)),
            "MR": powers_of_two(4, ceil_div(m, 64 if is_wgmma else 16)),
            "NR": covering(columns, ceil_div(n, 8)),
            "KB": [128] if matrix.is_swapped else covering([64, 128], k_bytes),
            "STAGES": covering([2, 3, 4, 5, 6, 8], max(3, ceil_div(k_bytes, 64) + 1)),
            "OVERLAP": [0, 1][: 1 + is_wgmma],
            "COPIERS": [0, 4][: 1 + is_wgmma],
            "PATCH": [0, 1][: 1 + bool(matrix.patch)],
            "SPLIT": powers_of_two(min(16, max(1, k_bytes // 512)) if product.is_small else 1),
            "REPEATS": [each for each in (*range(1, 9), 12) if each == 1 or (is_wgmma and each * _SHARE <= sums)],
        },
        rules=[
            "2 <= WARPS_M * WARPS_N <= 16",
            # The sums must fit in registers, and so must two steps of a swapped B.
            "MR * NR <= 32 and (4 * MR * NR + 32 + 8 * (MR if SWAPPED else 1)) * (WARPS_M * WARPS_N + COPIERS) <= 2048",
            "STAGES > 2 or not OVERLAP",
            "SPLIT == 1 or not PATCH",
            "REPEATS == 1 or COPIERS and SPLIT == 1",  # only copiers are free while the sums are stored
            # A patch has two buffers, and the ring may not run so far ahead that it needs a third.
            "not PATCH or STAGES <= TAPS + 1 or DEPTH_BYTES <= 2 * KB",
            # A B that runs along N is copied in whole squares.
            "TRANSPOSED or (MR * WARPS_M % 2 if SWAPPED else 16 * NR % KB) == 0",
            "WARPS_N == 1 or 8 * NR * WARPS_N < 2 * N",
            "MR == 1 or 16 * MR * WARPS_M < 2 * M",
        ],
        sizes={
            "M": m,
            "N": n,
            "TAPS": matrix.taps,
            "DEPTH_BYTES": matrix.depth_bytes,
            "TRANSPOSED": product.is_transposed,
            "SWAPPED": matrix.is_swapped,
        },
    )


def _plan(matrix: MatrixProduct, design: str, config: Config) -> Plan:
    product, tiling, split = matrix.product, tiling_of(matrix, config), config["SPLIT"]
    if design == "wgmma" and tiling.local_bytes > _WGMMA_LOCAL_BYTES:
        raise Misfit("it needs more local memory than the matrix units have")
    vector = 2 if matrix.is_swapped else min(4 if matrix.c_bytes == 4 else 8, tiling.pass_n // 2)
    threads, element = 32 * tiling.warps, ELEMENT_TYPES[matrix.operand.dtype]
    pitches = matrix.patch.pitches if matrix.patch and config["PATCH"] else ()
    scratch, (a, b, *outputs) = [buffer for buffer, _ in matrix.writes], product.launch_args
    a_bytes = next(buffer.nbytes for buffer in (*matrix.buffers, *scratch) if buffer.name == a)
    defines = {
        **{**product.defines, "A_TYPE": element, "B_TYPE": element, **matrix.operand.macros, **config},
        **{"WGMMA": design == "wgmma", "COUNT": product.count, "VEC": vector, "WARP_N": 8 * config["NR"]},
        **{
            "GRID_ROWS": tiling.rows,
            "PATCH": tiling.patch_rows,
            **dict(zip(("PITCH_H", "PITCH_W"), pitches, strict=False)),
        },
        **{"PASS_N": tiling.pass_n, "SUMS_AT": tiling.sums_at, "LOCAL_BYTES": tiling.local_bytes},
        **{"COLUMNS_AT": tiling.extras_at, "ROW_SUMS_AT": tiling.extras_at + COLUMN_BYTES * tiling.tile_n},
        **{"SIGNALS": tiling.has_signals, "SIGNALS_AT": tiling.extras_at},
        "A_OFFSET": "uint" if a_bytes <= 1 << 32 else "ulong",
        **{"B_BYTES": tiling.b_bytes, "HALF_PASSES": tiling.has_half_passes, "SWAPPED": matrix.is_swapped},
        "STEPS": ceil_div(min(config["KB"], matrix.depth_bytes * (1 if pitches else matrix.taps)), 32),
        **(_wgmma_macros(4 * config["NR"], matrix.is_swapped) if design == "wgmma" else {}),
    }
    launch = functools.partial(Launch, design_source(product.rows, "matrix"), defines=defines)
    launches = [
        launch(
            "product",
            [a, b, *outputs[:-1], "partial" if split > 1 else outputs[-1]],
            (threads * tiling.groups, split, product.count // matrix.phases),
            (threads, 1, 1),
            local_bytes=tiling.local_bytes * (design != "wgmma"),
        )
    ]
    if split > 1:
        scratch.append(Buffer("partial", "scratch", (split, product.count, product.m, product.n)))
        vectors = product.count * product.m * ceil_div(product.n, vector)
        launches.append(launch("add_partial_sums", ["partial", *outputs], *cover([vectors], [128])))
    return Plan([*matrix.buffers, *scratch], [*(each for _, each in matrix.writes), *launches])


def _wgmma_macros(count: int, is_swapped: bool) -> dict[str, str]:
    def registers(start: int, stop: int) -> str:
        return "{" + ", ".join(f"%{number}" for number in range(start, stop)) + "}"

    operands = f"{registers(count, count + 4)}, %{count + 4}" if is_swapped else f"%{count}, %{count + 1}"
    return {
        "WGMMA_OPERANDS": f'"{registers(0, count)}, {operands}"',
        "WGMMA_SUMS(s)": ", ".join(f"SUM_REGISTER(s[{number}])" for number in range(count)),
    }


def _cost(matrix: MatrixProduct, design: str) -> float:
    """Estimate its time as FLOPs without matrix units, at rates that rank it rightly beside Winograd."""
    product, rate = matrix.product, (36 if design == "wgmma" else 18) / matrix.operand.nbytes
    flops = 2 * product.count * round_up(product.m, 64) * round_up(product.n, 32) * round_up(product.k, 32)
    written = sum(buffer.nbytes for buffer, launch in matrix.writes if launch.stage != PREPARE)
    return flops / rate + 3 * BYTE_FLOPS * written


@functools.lru_cache(maxsize=16)
def _best_estimate(matrix: MatrixProduct, design: str, device: Device) -> tuple[float, Config]:
    most = _WGMMA_LOCAL_BYTES if design == "wgmma" else device.local_memory_bytes
    estimates = (
        (estimate_cycles(matrix, design, config, tiling, device), config)
        for config in _space(matrix, design)
        if (tiling := tiling_of(matrix, config)).local_bytes <= most
    )
    return min(estimates, key=lambda pair: pair[0], default=(math.inf, {}))


def _suits(matrix: MatrixProduct, design: str, config: Config, device: Device) -> bool:
    cycles = estimate_cycles(matrix, design, config, tiling_of(matrix, config), device)
    return cycles <= _PROMISING * _best_estimate(matrix, design, device)[0]
