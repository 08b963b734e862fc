"""The plan of attention on matrix units: its launch with its macros, and the join of any parts."""

from tuner.core import PREPARE, Buffer, Config, Launch, Plan, ceil_div
from tuner.core.plan import Misfit
from tuner.kernels.attention import join, tensors
from tuner.kernels.attention.definition import Attention
from tuner.kernels.attention.matrix_units import tiling
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import source
from tuner.kernels.product.matrix_units.definition import Instructions
from tuner.kernels.product.matrix_units.launches import wgmma_operands
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES


def plan(p: Attention, instructions: Instructions, config: Config) -> Plan:
    memory = tiling.memory_map(p, config)
    if instructions == "wgmma" and memory.size > WGMMA_LOCAL_BYTES:
        raise Misfit("it needs more local memory than the matrix units have")
    if tiling.needed_registers(p, config) > tiling.team_registers(config):
        raise Misfit("it needs more registers than a work-item can have")

    split = config["SPLIT"]
    group_size = tiling.WARP_SIZE * tiling.all_warps(config)
    tiles = p.batch * p.kv_heads * ceil_div(p.rows, tiling.WARP_ROWS * config["WARPS"])
    joined = ["parts", "arrivals", "y"] if config["JOIN"] else ["parts"]
    attend = Launch(
        source("attention/matrix_units/matrix_units.cl"),
        "attend",
        [*tensors.input_arguments(p), *(joined if split > 1 else ["y"])],
        (group_size * ceil_div(tiles, config["REPEATS"]), split),
        (group_size, 1),
        defines=_macros(p, instructions, config) | memory.macros,
        options=[f"-cl-nv-maxrregcount={tiling.launch_registers(config)}"] if config["HANDOVER"] else [],
        # wgmma may pass the limit that the device reports, and has been checked against its own.
        local_bytes=0 if instructions == "wgmma" else memory.size,
    )
    if split == 1:
        return Plan(p.buffers, [attend])

    if config["JOIN"]:
        arrivals = Buffer("arrivals", "scratch", [tiles], "uint32")
        clearing = source("common/matrix_instructions/clear_arrivals.cl")
        clear = Launch(clearing, "clear_arrivals", [arrivals.name], [tiles], stage=PREPARE)
        return Plan([*p.buffers, join.scratch(p, split), arrivals], [clear, attend])

    # Few rows can have many parts. The slices do not follow their number, so that a new one needs no build.
    slices = 8 if p.rows <= tiling.FEW_ROWS else 2
    return Plan([*p.buffers, join.scratch(p, split)], [attend, join.launch(p, split, slices)])


def _macros(p: Attention, instructions: Instructions, config: Config) -> Macros:
    macros: Macros = {
        **tensors.macros(p),
        **config,
        "SPLIT": config["SPLIT"] > 1,
        "REPEATS": config["REPEATS"] > 1,
        "WGMMA": instructions == "wgmma",
        "OPERAND": "f16",
        "OPERAND_B": "f16",
        "OPERAND_BYTES": tiling.HALF_BYTES,
        "KB": tiling.panel_bytes(p),
        "PADDED_SIZE": tiling.padded_size(p),
    }
    if config["HANDOVER"]:
        macros |= {"COPIER_REGISTERS": tiling.COPIER_REGISTERS, "TEAM_REGISTERS": tiling.team_registers(config)}
    if instructions == "wgmma":
        macros |= _wgmma_macros("SCORES", config["BLOCK_KEYS"] // 2, is_first_in_registers=config["Q_REGISTERS"])
        macros |= _wgmma_macros("SUMS", tiling.padded_size(p) // 2, is_first_in_registers=True)
    return macros


def _wgmma_macros(name: str, results: int, is_first_in_registers: bool) -> Macros:
    """Return the operand list of an instruction with so many results, and their constraints, for inline PTX."""
    return {
        f"{name}_LIST": wgmma_operands(results, is_first_in_registers),
        f"BIND_{name}(constraint, values)": ", ".join(f"constraint(values[{number}])" for number in range(results)),
    }
