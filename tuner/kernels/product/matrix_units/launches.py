"""The plan of a product on matrix units: the writes of its operands, the product, and the sum of any slices of K."""

from tuner.core import ELEMENT_TYPES, Buffer, Config, Launch, Plan, ceil_div
from tuner.core.plan import Misfit
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import MAX_ELEMENTS, cover
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES, Tiling, tiling_of
from tuner.kernels.product.writes import plan_after

_WARP_SIZE = 32
# One instruction multiplies this many bytes of K.
_STEP_BYTES = 32
# The largest A whose offsets fit in a uint.
_MOST_UINT_BYTES = 1 << 32


def plan(lowered: LoweredToUnits, instructions: Instructions, config: Config) -> Plan:
    product = lowered.product
    tiling = tiling_of(lowered, config)
    if instructions == "wgmma" and tiling.memory.size > WGMMA_LOCAL_BYTES:
        raise Misfit("it needs more local memory than the matrix units have")
    if product.dynamic_m and _a_bytes(lowered) > _MOST_UINT_BYTES:
        raise Misfit("a program for any m addresses only 4 GiB of A")

    source = product.source("matrix_units/matrix_units.cl")
    defines = _macros(lowered, instructions, config, tiling)
    group_size = _WARP_SIZE * tiling.warps
    split = config["SPLIT"]
    multiply = Launch(
        source,
        "product",
        product.args if split == 1 else [*product.args[:-1], "partial"],
        (group_size * tiling.tile.groups, split, product.count // lowered.phases),
        (group_size, 1, 1),
        defines=defines,
        # wgmma may pass the limit that the device reports, and has been checked against its own.
        local_bytes=0 if instructions == "wgmma" else tiling.memory.size,
    )
    if split == 1:
        return plan_after(lowered.writes, lowered.buffers, [multiply])

    partial = Buffer("partial", "scratch", (split, product.count, product.m, product.n))
    if partial.size > MAX_ELEMENTS:
        raise Misfit("its slices' partial sums are too many to index")
    vectors = product.count * product.m * ceil_div(product.n, _stored_width(lowered, tiling))
    sizes = cover([vectors], [128])
    add = Launch(
        source, "add_partial_sums", [*product.m_args, "partial", *product.output_args], *sizes, defines=defines
    )
    return plan_after(lowered.writes, lowered.buffers, [multiply, add], scratch=[partial])


def _stored_width(lowered: LoweredToUnits, tiling: Tiling) -> int:
    """Return how many columns of C a work-item stores at once."""
    if lowered.is_swapped:
        return 2
    return min(4 if lowered.c_bytes == 4 else 8, tiling.passes.columns // 2)


def _macros(lowered: LoweredToUnits, instructions: Instructions, config: Config, tiling: Tiling) -> Macros:
    patch = lowered.patch if config["PATCH"] else None
    element = ELEMENT_TYPES[lowered.operand.dtype]
    # With a patch, a slab holds channels of one tap only.
    row_bytes = lowered.depth_bytes * (1 if patch else lowered.taps)

    macros: Macros = {
        **lowered.product.macros,
        **lowered.operand.macros,
        **config,
        **tiling.macros,  # PATCH becomes a count of rows.
        "A_TYPE": element,
        "B_TYPE": element,
        "A_OFFSET": "uint" if _a_bytes(lowered) <= _MOST_UINT_BYTES else "ulong",
        "COUNT": lowered.product.count,
        "WGMMA": instructions == "wgmma",
        "SWAPPED": lowered.is_swapped,
        "CODES": lowered.codes is not None,
        "WARP_N": 8 * config["NR"],
        "STEPS": ceil_div(min(config["KB"], row_bytes), _STEP_BYTES),
        "VEC": _stored_width(lowered, tiling),
    }
    if lowered.product.dynamic_m:
        macros["GRID_ROWS"] = "M"
    if lowered.codes:
        macros = {**lowered.codes.macros, **macros}
    if patch:
        macros["PITCH_H"], macros["PITCH_W"] = patch.pitches
    if instructions == "wgmma":
        macros |= _wgmma_macros(4 * config["NR"], lowered.is_swapped)
    return macros


def _a_bytes(lowered: LoweredToUnits) -> int:
    buffers = [*lowered.buffers, *(write.buffer for write in lowered.writes)]
    return next(buffer.nbytes for buffer in buffers if buffer.name == lowered.product.a.buffer)


def _wgmma_macros(sums: int, is_swapped: bool) -> Macros:
    """Return the operand list of an instruction with so many sums, and the sums' constraints, for inline PTX."""
    return {
        "WGMMA_OPERANDS": wgmma_operands(sums, is_first_in_registers=is_swapped),
        "WGMMA_SUMS(s)": ", ".join(f"SUM_REGISTER(s[{number}])" for number in range(sums)),
    }


def wgmma_operands(sums: int, is_first_in_registers: bool) -> str:
    """Return the operand list of an instruction with so many sums, as a string of OpenCL C."""

    def registers(start: int, stop: int) -> str:
        return "{" + ", ".join(f"%{number}" for number in range(start, stop)) + "}"

    # The first factor is four registers, or else a descriptor, as the second always is.
    factors = f"{registers(sums, sums + 4)}, %{sums + 4}" if is_first_in_registers else f"%{sums}, %{sums + 1}"
    return f'"{registers(0, sums)}, {factors}"'
