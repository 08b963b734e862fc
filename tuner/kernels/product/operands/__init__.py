"""The types that matrix units and dot products multiply, and the launch that writes a tensor in one of them."""

from dataclasses import dataclass

from tuner.core import Buffer, Launch, round_up
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.dynamic_m import m_args, m_macros
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import cover, powers_of_two, source
from tuner.kernels.common.quantization import Quantization
from tuner.kernels.product.weights import Weights
from tuner.kernels.product.writes import Write

_GROUP_SIZE = 256


@dataclass(frozen=True)
class Operand:
    """A type that instructions multiply, in rows that are padded to whole chunks.

    Attributes:
        name: The type's name in PTX.
        dtype: That of the buffers which hold it.
        nbytes: The size of one value.
        parts: How many values stand for one input.
        chunk_bytes: The size of the unit in which rows are read.
        b_name: B's name in PTX, where its sign differs from A's.
    """

    name: str
    dtype: str
    nbytes: int
    parts: int = 1
    chunk_bytes: int = 16
    b_name: str = ""

    @property
    def macros(self) -> Macros:
        return {
            "OPERAND": self.name,
            "OPERAND_B": self.b_name or self.name,
            "OPERAND_BYTES": self.nbytes,
            "CHUNK_BYTES": self.chunk_bytes,
        }

    def depth(self, count: int) -> int:
        """Return how many values a row of so many inputs becomes."""
        return self.parts * round_up(count, self.chunk_bytes // self.nbytes)


# Dot products take bytes four at a time.
WORDS = Operand("u8", "uint8", 1, chunk_bytes=4)
_PTX_BYTES = {"int8": "s8", "uint8": "u8"}
_BY_DTYPE_AND_MATH = {
    ("float16", "float16"): Operand("f16", "float16", 2),
    ("float16", "float32"): Operand("f16", "float16", 2),
    ("float32", "tf32"): Operand("tf32", "float32", 4),
    ("float32", "split"): Operand("bf16", "uint16", 2, parts=3),
}


def operand_of(p: Arithmetic | Quantization) -> Operand | None:
    """Return what a problem's dtype and math let the matrix units multiply, if anything."""
    if isinstance(p, Quantization):
        return Operand(_PTX_BYTES[p.dtype], "uint8", 1, b_name=_PTX_BYTES[p.weight_dtype])
    return _BY_DTYPE_AND_MATH.get((p.dtype, p.math))


@dataclass(frozen=True, kw_only=True)
class RowStarts:
    """Where rows start in a tensor. A row's number is three digits, and each digit has a step, in elements.

    With only `outer_step`, the rows are evenly spaced.
    """

    inner_count: int = 1
    inner_step: int = 0
    middle_count: int = 1
    middle_step: int = 0
    outer_step: int

    @property
    def macros(self) -> Macros:
        return {
            "ROW_INNER": self.inner_count,
            "INNER_STEP": self.inner_step,
            "ROW_MIDDLE": self.middle_count,
            "MIDDLE_STEP": self.middle_step,
            "OUTER_STEP": self.outer_step,
        }


@dataclass(frozen=True, kw_only=True)
class TensorRows:
    """A tensor seen as `count` rows of `depth` values, which are `depth_step` elements apart.

    Where `starts` is a `Weights`, the rows are a filter's, by (group, phase, output channel, tap).
    With `dynamic_count`, the kernel takes `count` as an argument.
    """

    tensor: str
    count: int
    depth: int
    depth_step: int = 1
    starts: RowStarts | Weights
    dynamic_count: bool = False


def write_operand(operand: Operand, rows: TensorRows, *, is_b: bool, stage: str = "") -> Write:
    """Return the write of a tensor's rows as a product's A or B, in the buffer "<tensor>_operand"."""
    written = Buffer(f"{rows.tensor}_operand", "scratch", (rows.count, operand.depth(rows.depth)), operand.dtype)
    inputs = [rows.tensor]
    if operand.nbytes == 1 and not is_b:
        inputs.append(f"{rows.tensor}_zero")  # It pads the rows.

    global_size, local_size = cover(*_geometry(operand, rows))
    launch = Launch(
        source("product/operands/write_operand.cl"),
        "write_operand",
        [*m_args(rows.count, rows.dynamic_count), *inputs, written.name],
        global_size,
        # Words are written on any device, whose driver knows best how large a work-group may be.
        None if operand == WORDS else local_size,
        defines={
            **operand.macros,
            **rows.starts.macros,
            "HALF": operand.name == "f16",
            **m_macros(rows.count, rows.dynamic_count),
            "DEPTH": rows.depth,
            "DEPTH_STEP": rows.depth_step,
            "IS_B": is_b,
        },
        stage=stage,
    )
    return Write(written, launch)


def _geometry(operand: Operand, rows: TensorRows) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the work-items and the local size. Dimension 0 runs over what is contiguous in the tensor."""
    chunks = operand.depth(rows.depth) // operand.parts * operand.nbytes // operand.chunk_bytes
    if chunks == 1:
        return (rows.count, 1), (_GROUP_SIZE, 1)
    if rows.depth_step == 1:
        across = powers_of_two(32, chunks)[-1]
        return (chunks, rows.count), (across, _GROUP_SIZE // across)
    return (rows.count, chunks), (16, powers_of_two(16, chunks)[-1])
