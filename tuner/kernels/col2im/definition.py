"""The mathematics of col2im."""

from dataclasses import dataclass

from tuner.core import Arrays, Buffer
from tuner.core.fields import AnyType, Count, Size
from tuner.kernels.common.launches import check_indexable


@dataclass(frozen=True, kw_only=True)
class Col2im:
    """The fields of a col2im problem, which describe its output: a batch of images with channels first."""

    batch: Size = 1
    height: Size
    width: Size
    channels: Size
    groups: Count = 1
    dtype: AnyType = "float32"

    def __post_init__(self) -> None:
        if self.channels % self.groups:
            raise ValueError(f"channels: {self.channels} is not a multiple of groups ({self.groups}); change either")
        check_indexable(buffers(self))


def buffers(p: Col2im) -> list[Buffer]:
    return [
        Buffer("columns", "input", (p.batch, p.groups, p.height * p.width, p.channels // p.groups), p.dtype),
        Buffer("y", "output", (p.batch, p.channels, p.height, p.width), p.dtype),
    ]


def reference(p: Col2im, inputs: Arrays) -> Arrays:
    return {"y": inputs["columns"].transpose(0, 1, 3, 2).copy().reshape(p.batch, p.channels, p.height, p.width)}
