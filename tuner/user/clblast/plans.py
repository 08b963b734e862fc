"""The launches that CLBlast's routine makes, so that a trial pays for what a config costs there.

The direct kernel takes any matrices. The indirect one wants whole tiles, and each matrix in one order:

    A -> pad, transpose -> \\
                            Xgemm -> unpad, transpose -> C      a matrix that is right already is not copied
    B -> pad, transpose -> /

A plan has these launches once for each of a problem's sizes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.core import Buffer, Config, Launch, Plan
from tuner.core.expression import ceil_div, round_up
from tuner.core.gemm_call import DTYPE_OF_PRECISION, GemmCall, Size, Storage
from tuner.core.plan import Argument
from tuner.user.clblast.program import Program
from tuner.user.clblast.spaces import complete

# The kernels take alpha and beta as floats in both precisions.
_ALPHA = np.float32(1)
_BETA = np.float32(0)
_NO = np.int32(0)


class _Matrix(NamedTuple):
    buffer: str
    storage: Storage

    @property
    def arguments(self) -> list[np.int32 | str]:
        """What a copying kernel is told of it: two sizes, the leading dimension, the offset and the buffer."""
        lines, length, _ = self.storage
        return [np.int32(length), np.int32(lines), np.int32(length), _NO, self.buffer]


def kernel_stage(size: Size) -> str:
    """Return the stage of the GEMM kernel's launch at one size."""
    return str(size)


def copies_stage(size: Size) -> str:
    """Return the stage of the launches around it."""
    return f"{size} copies"


def buffer_names(size: Size) -> list[str]:
    return [f"{letter}_{size}" for letter in "abc"]


def buffers_of(calls: Sequence[GemmCall], precision: int) -> list[Buffer]:
    """Return A, B and C of each call."""
    buffers = []
    for call in calls:
        for name, storage in _matrices(call):
            role = "output" if name.startswith("c") else "input"
            buffers.append(Buffer(name, role, storage[:2], DTYPE_OF_PRECISION[precision]))  # type: ignore[arg-type]
    return buffers


def direct_plan(program: Program, calls: Sequence[GemmCall], config: Config) -> Plan:
    return Plan(buffers_of(calls, program.precision), [_direct_launch(program, call, config) for call in calls])


def indirect_plan(program: Program, calls: Sequence[GemmCall], config: Config) -> Plan:
    parameters = complete(config)
    buffers = buffers_of(calls, program.precision)
    launches = []
    for call in calls:
        given = _matrices(call)
        used = [_as_used(*pair) for pair in zip(given, _wanted_storages(call.size, parameters), strict=True)]
        for copy in used:
            if copy not in given:
                buffers.append(Buffer(copy.buffer, "scratch", copy.storage[:2], buffers[0].dtype))

        for matrix, copy in zip(given[:2], used[:2], strict=True):
            if copy != matrix:
                launches.append(_copy_launch(program, call.size, matrix, copy, pads=True))
        launches.append(_indirect_launch(program, call.size, used, parameters))
        if used[2] != given[2]:
            launches.append(_copy_launch(program, call.size, used[2], given[2], pads=False))
    return Plan(buffers, launches)


def _matrices(call: GemmCall) -> list[_Matrix]:
    return list(map(_Matrix, buffer_names(call.size), call.storages))


def _as_used(matrix: _Matrix, wanted: Storage) -> _Matrix:
    return matrix if matrix.storage == wanted else _Matrix(f"padded_{matrix.buffer}", wanted)


def _padded(size: Size, parameters: Config) -> Size:
    depth = parameters["KWG"] * parameters["KREG"]
    return Size(round_up(size.m, parameters["MWG"]), round_up(size.n, parameters["NWG"]), round_up(size.k, depth))


def _wanted_storages(size: Size, parameters: Config) -> list[Storage]:
    """Return how the indirect kernel wants A, B and C. B is by rows, and the others are so only under GEMMK=1."""
    m, n, k = _padded(size, parameters)
    is_by_rows = parameters["GEMMK"] == 1
    return [Storage.of(m, k, is_by_rows), Storage.of(k, n, is_by_rows=True), Storage.of(m, n, is_by_rows)]


def _indirect_launch(program: Program, size: Size, matrices: Sequence[_Matrix], parameters: Config) -> Launch:
    sizes = map(np.int32, _padded(size, parameters))
    arguments: list[Argument] = [*sizes, _ALPHA, _BETA, *(matrix.buffer for matrix in matrices), _NO, _NO]

    c = matrices[2].storage
    local_size = [parameters["MDIMC"], parameters["NDIMC"]]
    global_size = [c.length // parameters["MWG"] * local_size[0], c.lines // parameters["NWG"] * local_size[1]]
    staged = parameters["KWG"] * (parameters["SA"] * parameters["MWG"] + parameters["SB"] * parameters["NWG"])
    return Launch(
        program.indirect_source,
        "Xgemm",
        arguments,
        global_size,
        local_size,
        defines=parameters,
        options=program.options.split(),
        local_bytes=staged * program.precision // 8,
        stage=kernel_stage(size),
    )


def _copy_launch(program: Program, size: Size, source: _Matrix, target: _Matrix, pads: bool) -> Launch:
    macros = program.macros
    transposes = source.storage.is_by_rows != target.storage.is_by_rows
    if transposes:
        entry = "TransposePadMatrix" if pads else "TransposeMatrix"
        local_size = [macros["PADTRA_TILE"]] * 2
        per_item = [macros["PADTRA_WPT"]] * 2
    else:
        entry = "CopyPadMatrix" if pads else "CopyMatrix"
        local_size = [macros["PAD_DIMX"], macros["PAD_DIMY"]]
        per_item = [macros["PAD_WPTX"], macros["PAD_WPTY"]]

    global_size = [
        round_up(ceil_div(target.storage.length, per_item[0]), local_size[0]),
        round_up(ceil_div(target.storage.lines, per_item[1]), local_size[1]),
    ]
    # The flags are for complex numbers and for triangles.
    flags = [_NO] if pads else [_NO, _NO, _NO]
    arguments: list[Argument] = [*source.arguments, *target.arguments, _ALPHA, *flags]
    options = program.options.split()
    return Launch(
        program.copies_source, entry, arguments, global_size, local_size, options=options, stage=copies_stage(size)
    )


def _direct_launch(program: Program, call: GemmCall, config: Config) -> Launch:
    a, b, c = matrices = _matrices(call)
    # Its name says which of A and B are not in the order that Xgemm wants under GEMMK=0.
    entry = "XgemmDirect" + ("T" if a.storage.is_by_rows else "N") + ("N" if b.storage.is_by_rows else "T")

    arguments: list[Argument] = [*map(np.int32, call.size), _ALPHA, _BETA]
    for matrix in matrices:
        arguments += [matrix.buffer, _NO, np.int32(matrix.storage.length)]
    arguments += [np.int32(c.storage.is_by_rows), _NO, _NO]

    tile = config["WGD"]
    local_size = [config["MDIMCD"], config["NDIMCD"]]
    global_size = [ceil_div(call.size.m, tile) * local_size[0], ceil_div(call.size.n, tile) * local_size[1]]
    staged = tile * (2 * tile + config["PADA"] + config["PADB"])
    return Launch(
        program.direct_sources[entry],
        entry,
        arguments,
        global_size,
        local_size,
        defines=config,
        options=program.options.split(),
        local_bytes=staged * program.precision // 8,
        stage=kernel_stage(call.size),
    )
