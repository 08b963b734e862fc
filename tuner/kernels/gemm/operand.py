"""The types that matrix units multiply, and the launch that writes a tensor in one of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.core import Buffer, Launch, round_up
from tuner.kernels.common.launches import cover, powers_of_two, source
from tuner.kernels.common.quantization import Quantization


@dataclass(frozen=True)
class Operand:
    """`name` is PTX's, `dtype` is that of its buffers, and `parts` counts the values that stand for one input.

    A row is padded to whole chunks. `b_name` is B's name, where that differs.
    """

    name: str
    dtype: str
    nbytes: int
    parts: int = 1
    chunk_bytes: int = 16
    b_name: str = ""

    @property
    def macros(self) -> dict[str, Any]:
        sizes = {"OPERAND_BYTES": self.nbytes, "CHUNK_BYTES": self.chunk_bytes}
        return {"OPERAND": self.name, "OPERAND_B": self.b_name or self.name, **sizes}

    def depth(self, count: int) -> int:
        """Return how many values a row of so many inputs becomes."""
        return self.parts * round_up(count, self.chunk_bytes // self.nbytes)


# Dot products take bytes four at a time.
WORDS = Operand("u8", "uint8", 1, chunk_bytes=4)
_BYTES = {"int8": "s8", "uint8": "u8"}
_OPERANDS = {
    ("float16", "float16"): Operand("f16", "float16", 2),
    ("float16", "float32"): Operand("f16", "float16", 2),
    ("float32", "tf32"): Operand("tf32", "float32", 4),
    ("float32", "split"): Operand("bf16", "uint16", 2, parts=3),
}


def operand_of(p: Any) -> Operand | None:
    """Return what a problem's dtype and math let the matrix units multiply."""
    if isinstance(p, Quantization):
        return Operand(_BYTES[p.dtype], "uint8", 1, b_name=_BYTES[p.weight_dtype])
    return _OPERANDS.get((p.dtype, p.math))


def row_macros(inner: tuple[int, int], middle: tuple[int, int] = (1, 0), outer_step: int = 0) -> dict[str, int]:
    """Return the macros that place rows, from the (count, step) of their number's two low digits."""
    names = ("ROW_INNER", "INNER_STEP", "ROW_MIDDLE", "MIDDLE_STEP", "OUTER_STEP")
    return dict(zip(names, (*inner, *middle, outer_step), strict=True))


def write_operand(
    operand: Operand, tensor: str, rows: int, depth: int, depth_step: int, macros: Mapping[str, Any], stage: str = ""
) -> tuple[Buffer, Launch]:
    """Return a tensor's operand and the launch that writes it. operand.cl says what `macros` has."""
    written = Buffer(f"{tensor}_operand", "scratch", (rows, operand.depth(depth)), operand.dtype)
    chunks = operand.depth(depth) // operand.parts * operand.nbytes // operand.chunk_bytes
    along_chunks = depth_step == 1 and chunks > 1
    across = powers_of_two(32 if along_chunks else 16, chunks)[-1]
    local_size = (across, 256 // across) if along_chunks else (256 // across if chunks == 1 else 16, across)
    # Words are written on any device, whose driver knows best how large a work-group may be.
    local = None if operand == WORDS else local_size
    global_size, _ = cover((chunks, rows) if along_chunks else (rows, chunks), local_size)
    zero = [f"{tensor}_zero"] * (operand.nbytes == 1 and not macros["IS_B"])
    defines = {"HALF": operand.name == "f16", "ROWS": rows, "DEPTH": depth, "DEPTH_STEP": depth_step, **operand.macros}
    arguments = source("gemm/operand.cl"), "write_operand", [tensor, *zero, written.name]
    return written, Launch(*arguments, global_size, local, defines={**defines, **macros}, stage=stage)
