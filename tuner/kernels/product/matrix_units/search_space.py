"""The space of a product on matrix units. matrix_units.cl explains the parameters."""

import functools

from tuner.core import Space, ceil_div
from tuner.kernels.common.launches import covering, powers_of_two
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits

# A product needs this many sums for each tile that a work-group repeats, or too few work-groups would be left.
_SUMS_PER_REPEAT = 1 << 19

_RULES = (
    "2 <= CREWS * WARPS_M * WARPS_N <= 16",
    # The sums must fit in registers, and so must two steps of a swapped B. Two crews may take the copiers' too.
    "MR * NR <= 32 or MR * NR <= 48 and CREWS == 2 and MR == 2",
    "CREWS == 2 or (4 * MR * NR + 32 + 8 * (MR if SWAPPED else 1)) * (WARPS_M * WARPS_N + COPIERS) <= 2048",
    "CREWS == 1 or WARPS_M * WARPS_N == 4",
    "CREWS == 1 or COPIERS and SPLIT == 1",
    "CREWS == 1 or REPEATS > 1",
    "STAGES > 2 or not OVERLAP",  # at least one slab must be on its way
    "SPLIT == 1 or not PATCH and not TRAYS",
    "REPEATS == 1 or COPIERS and SPLIT == 1",  # only copiers are free while the sums are stored
    # A patch has two slots, and the ring may not run so far ahead that it needs a third.
    "not PATCH or STAGES <= TAPS + 1 or DEPTH_BYTES <= 2 * KB",
    # A B that runs along N is copied in whole squares.
    "TRANSPOSED or (MR * WARPS_M % 2 if SWAPPED else KB - 128 if FLIPPED else 16 * NR % KB) == 0",
    # Sums go to a tray two fragments at a time, and a row of it has at most 256.
    "not TRAYS or NR % 2 == 0",
    "not FLIPPED or TRAYS and MR * WARPS_M <= 16",
    "COPIERS or not TENSOR_MAPS",
    # A box knows nothing of taps, and maps serve only once the ring has gone round.
    "not TENSOR_MAPS or not PATCH or DEPTH_BYTES % KB == 0",
    "not TENSOR_MAPS or STAGES * KB * SPLIT < REPEATS * TAPS * DEPTH_BYTES",
    # Otherwise half of each tile is idle.
    "WARPS_N == 1 or 8 * NR * WARPS_N < 2 * (M if FLIPPED else N)",
    "MR == 1 or 16 * MR * WARPS_M < 2 * (N if FLIPPED else M)",
)


@functools.lru_cache(maxsize=16)
def space(lowered: LoweredToUnits, instructions: Instructions) -> Space:
    product = lowered.product
    is_wgmma = instructions == "wgmma"
    k_bytes = product.k * lowered.operand.nbytes
    has_signals = is_wgmma and not lowered.is_integer
    has_trays = is_wgmma and lowered.has_rows_of_halves

    # The instructions' rows and columns. Where a config may flip them, each must cover both.
    m, n = (product.n, product.most_m) if lowered.is_swapped else (product.most_m, product.n)
    most_m, most_n = (max(m, n), max(m, n)) if has_trays else (m, n)
    fragments_across = [1, 2, 4, 6, 8, 12, 16, 24, 32] if is_wgmma else [2, 4, 6, 8]
    if has_trays:
        fragments_across = sorted([*fragments_across, 10, 14, 20, 26, 28])

    most_splits = max(1, k_bytes // 512) if product.is_small else 1
    most_repeats = product.most_m * product.n * lowered.phases // _SUMS_PER_REPEAT if is_wgmma else 1
    # mma has no copiers, and has finished a slab when it returns, so it has nothing to overlap.
    parameters = {
        "WARPS_M": covering([4, 8, 12, 16] if is_wgmma else [1, 2, 4, 8], max(2, ceil_div(most_m, 16))),
        "WARPS_N": covering([1, 2] if is_wgmma else [1, 2, 4], ceil_div(most_n, 16)),
        "MR": powers_of_two(4, ceil_div(most_m, 64 if is_wgmma else 16)),
        "NR": covering(fragments_across, ceil_div(most_n, 8)),
        "KB": [128] if lowered.is_swapped else covering([64, 128], k_bytes),
        # The slots in the ring of slabs, as CUDA's libraries call them. Neither `blocked`'s STAGED nor a plan's stages.
        "STAGES": covering([2, 3, 4, 5, 6, 8, *([12, 16] if has_signals else [])], max(3, ceil_div(k_bytes, 64) + 1)),
        "OVERLAP": _flag(is_wgmma),
        "COPIERS": [0, 4] if is_wgmma else [0],
        # Whether a tile's input is copied once for all its taps. Here it is a flag; the macro of this name counts rows.
        "PATCH": _flag(lowered.patch is not None),
        "SPLIT": [split for split in (1, 2, 3, 4, 5, 6, 8, 12, 16) if split <= most_splits],
        "REPEATS": [repeats for repeats in (1, 2, 3, 4, 5, 6, 7, 8, 12) if repeats <= max(1, most_repeats)],
        "CREWS": [1, 2] if has_signals and most_repeats > 1 and not lowered.is_swapped else [1],
        "TRAYS": _flag(has_trays),
        "FLIPPED": _flag(has_trays and not product.has_row_bias),
        "TENSOR_MAPS": _flag(has_signals and not lowered.codes),
    }
    sizes = {
        "M": m,
        "N": n,
        "TAPS": lowered.taps,
        "DEPTH_BYTES": lowered.depth_bytes,
        "TRANSPOSED": product.is_b_transposed,
        "SWAPPED": lowered.is_swapped,
    }
    return Space(parameters, _RULES, sizes)


def _flag(is_possible: bool) -> list[int]:
    return [0, 1] if is_possible else [0]
