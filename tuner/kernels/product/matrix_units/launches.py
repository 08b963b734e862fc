"""The plan of a product on matrix units: the writes of its operands, the product, and the sum of any slices of K."""

from tuner.core import ELEMENT_TYPES, PREPARE, Buffer, Config, Launch, Plan, ceil_div
from tuner.core.plan import Misfit
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import MAX_ELEMENTS, cover, source
from tuner.kernels.product.matrix_units.definition import Instructions, LoweredToUnits
from tuner.kernels.product.matrix_units.tiling import MAP_BYTES, WGMMA_LOCAL_BYTES, Tiling, tiling_of
from tuner.kernels.product.writes import Write, plan_after

_WARP_SIZE = 32
# One instruction multiplies this many bytes of K.
_STEP_BYTES = 32
# The largest A whose offsets fit in a uint.
_MOST_UINT_BYTES = 1 << 32
# The warps, of all tiles, whose slices can be joined. They have 8 million sums or more, far past any gain from a split.
_MOST_ARRIVALS = 1 << 16
# A work-item's registers where two crews and the copiers share a compute unit's 65,536: at the launch, and then after
# the copiers have handed over what they do not need. Only a warp of more fragments than this needs that.
_LAUNCH_REGISTERS = 168
_HANDOVER_REGISTERS = {"COPIER_REGISTERS": 56, "TEAM_REGISTERS": 224}
_MOST_PLAIN_FRAGMENTS = 32


def plan(lowered: LoweredToUnits, instructions: Instructions, config: Config) -> Plan:
    product = lowered.product
    tiling = tiling_of(lowered, config)
    if instructions == "wgmma" and tiling.memory.size > WGMMA_LOCAL_BYTES:
        raise Misfit("it needs more local memory than the matrix units have")
    if product.dynamic_m and _a_bytes(lowered) > _MOST_UINT_BYTES:
        raise Misfit("a program for any m addresses only 4 GiB of A")

    split = config["SPLIT"]
    sets = product.count // lowered.phases
    groups = tiling.tile.groups * sets
    has_second_launch = split > 1 and not tiling.passes.joins
    args = [*product.args[:-1], "partial"] if has_second_launch else product.args
    writes = lowered.writes
    scratch = []
    if config["TENSOR_MAPS"]:
        args.append("maps")
        scratch.append(Buffer("maps", "scratch", (groups * split, 2, MAP_BYTES), "uint8"))
    if tiling.passes.joins:
        args += ["parts", "arrivals"]
        scratch.append(Buffer("parts", "scratch", (groups, split, tiling.tile.m, tiling.tile.n)))
        writes = [_clear_arrivals(lowered, groups * config["WARPS_M"] * config["WARPS_N"]), *writes]

    group_size = _WARP_SIZE * tiling.warps
    defines = _macros(lowered, instructions, config, tiling)
    multiply = Launch(
        product.source("matrix_units/matrix_units.cl"),
        "product",
        args,
        (group_size * tiling.tile.groups, split, sets),
        (group_size, 1, 1),
        defines=defines,
        options=[f"-cl-nv-maxrregcount={_LAUNCH_REGISTERS}"] if defines["HANDOVER"] else [],
        # wgmma may pass the limit that the device reports, and has been checked against its own.
        local_bytes=0 if instructions == "wgmma" else tiling.memory.size,
        requires=["tensor_maps"] if config["TENSOR_MAPS"] else [],
    )
    if not has_second_launch:
        return plan_after(writes, lowered.buffers, [multiply], scratch)

    partial = Buffer("partial", "scratch", (split, product.count, product.m, product.n))
    if partial.size > MAX_ELEMENTS:
        raise Misfit("its slices' partial sums are too many to index")
    vectors = product.count * product.m * ceil_div(product.n, _stored_width(lowered, tiling))
    add_args = [*product.m_args, "partial", *product.output_args]
    add = Launch(multiply.source, "add_partial_sums", add_args, *cover([vectors], [128]), defines=defines)
    return plan_after(writes, lowered.buffers, [multiply, add], [*scratch, partial])


def _clear_arrivals(lowered: LoweredToUnits, warps: int) -> Write:
    """Return the write of joining.cl's counts, which is needed only once. What is prepared may not follow m."""
    if warps > _MOST_ARRIVALS:
        raise Misfit("it has too many tiles to join their slices")
    count = _MOST_ARRIVALS if lowered.product.dynamic_m else warps
    clearing = source("common/matrix_instructions/clear_arrivals.cl")
    clear = Launch(clearing, "clear_arrivals", ["arrivals"], [count], stage=PREPARE)
    return Write(Buffer("arrivals", "scratch", (count,), "uint32"), clear)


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
        "MAPS_A": config["TENSOR_MAPS"] and lowered.is_a_a_matrix,
        "HANDOVER": config["MR"] * config["NR"] > _MOST_PLAIN_FRAGMENTS,
        **_HANDOVER_REGISTERS,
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
