"""The types that matrix units multiply, and the launch that writes a tensor in one of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.core import Buffer, Launch, round_up
from tuner.kernels.common.launches import cover, powers_of_two, source


@dataclass(frozen=True)
class Operand:
    """`name` is PTX's, `dtype` is that of its buffers, and `parts` counts the values that stand for one input."""

    name: str
    dtype: str
    nbytes: int
    parts: int = 1

    @property
    def macros(self) -> dict[str, Any]:
        return {"OPERAND": self.name, "OPERAND_BYTES": self.nbytes}

    def depth(self, count: int) -> int:
        """Return how many values a row of so many inputs becomes."""
        return self.parts * round_up(count, 16 // self.nbytes)


_OPERANDS = {
    ("float16", "float32"): Operand("f16", "float16", 2),
    ("float32", "tf32"): Operand("tf32", "float32", 4),
    ("float32", "split"): Operand("bf16", "uint16", 2, parts=3),
}


def operand_of(p: Any) -> Operand | None:
    """Return what a problem's dtype and math let the matrix units multiply."""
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
    chunks = operand.depth(depth) // operand.parts * operand.nbytes // 16
    across = powers_of_two(32 if depth_step == 1 else 16, chunks)[-1]
    local_size = (across, 256 // across) if depth_step == 1 else (16, across)
    sizes = cover((chunks, rows) if depth_step == 1 else (rows, chunks), local_size)
    defines = {"HALF": operand.name == "f16", "ROWS": rows, "DEPTH": depth, "DEPTH_STEP": depth_step, **operand.macros}
    arguments = source("gemm/operand.cl"), "write_operand", [tensor, written.name]
    return written, Launch(*arguments, *sizes, defines={**defines, **macros}, stage=stage)
