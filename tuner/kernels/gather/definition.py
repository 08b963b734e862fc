"""The mathematics of gather."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from tuner.core import Arrays, Buffer
from tuner.core.description import Traits
from tuner.core.fields import Size, TensorType, stored_dtype
from tuner.kernels.common.launches import check_indexable
from tuner.lookup import spell_word

IndexType = Annotated[Literal["int32", "int64"], BeforeValidator(spell_word), Traits(spelling="word")]


@dataclass(frozen=True, kw_only=True)
class Gather:
    """The fields of a gather problem: `count` slices are taken from the middle axis of [outer, length, inner]."""

    outer: Size = 1
    length: Size
    count: Size
    inner: Size = 1
    dtype: TensorType = "float32"
    index_dtype: IndexType = "int64"

    def __post_init__(self) -> None:
        check_indexable(buffers(self))


def buffers(p: Gather) -> list[Buffer]:
    return [
        Buffer("x", "input", (p.outer, p.length, p.inner), stored_dtype(p.dtype)),
        Buffer("indices", "input", (p.count,), p.index_dtype),
        Buffer("y", "output", (p.outer, p.count, p.inner), stored_dtype(p.dtype)),
        Buffer("strays", "output", (1,), "int32"),
    ]


def inputs(p: Gather, rng: np.random.Generator) -> Arrays:
    """Draw indices of both signs. Up to a quarter of them, and at most four, are out of range."""
    indices = rng.integers(-p.length, p.length, p.count).astype(p.index_dtype)

    # The limits of int64 would be in range if they were cut to 32 bits.
    limits = np.iinfo(p.index_dtype)
    strays = [p.length, -p.length - 1, limits.min, limits.max][: p.count // 4]
    indices[rng.choice(p.count, len(strays), replace=False)] = strays
    return {"indices": indices}


def reference(p: Gather, inputs: Arrays) -> Arrays:
    indices = inputs["indices"].astype(np.int64)
    is_stray = (indices < -p.length) | (indices >= p.length)

    y = np.take(inputs["x"], np.where(is_stray, 0, indices), axis=1)
    y[:, is_stray] = 0
    return {"y": y, "strays": np.array([is_stray.sum()], np.int32)}
