"""The mathematics of a batched matrix product."""

from dataclasses import dataclass

import numpy as np

from tuner.core import Arrays, Buffer
from tuner.core.fields import Size
from tuner.kernels.common.arithmetic import Arithmetic
from tuner.kernels.common.epilogue import Epilogue
from tuner.kernels.common.launches import check_indexable


@dataclass(frozen=True, kw_only=True)
class Gemm(Arithmetic, Epilogue):
    batch: Size = 1
    m: Size
    n: Size
    k: Size
    transpose_b: bool = False
    shared_b: bool = False

    def __post_init__(self) -> None:
        # A batch of one is the same problem either way, and should have one entry.
        object.__setattr__(self, "shared_b", self.shared_b and self.batch > 1)
        self.check_math()
        check_indexable(buffers(self))


def buffers(p: Gemm) -> list[Buffer]:
    b_shape = (p.n, p.k) if p.transpose_b else (p.k, p.n)
    return [
        Buffer("a", "input", (p.batch, p.m, p.k), p.dtype),
        Buffer("b", "input", (1 if p.shared_b else p.batch, *b_shape), p.dtype),
        *p.with_epilogue_buffers(p.n, Buffer("c", "output", (p.batch, p.m, p.n), p.dtype)),
    ]


def reference(p: Gemm, inputs: Arrays) -> Arrays:
    b = inputs["b"].astype(np.float64)
    c = inputs["a"].astype(np.float64) @ (b.transpose(0, 2, 1) if p.transpose_b else b)
    return {"c": p.finish(c + inputs["bias"] if p.bias else c, inputs)}
