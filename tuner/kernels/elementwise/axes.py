"""An output's axes as the kernel sees them: columns, rows, and planes for all the others."""

import functools
import math
from typing import NamedTuple

from tuner.kernels.elementwise.definition import Elementwise, dense_strides


class Axis(NamedTuple):
    """One axis, with the output's stride, and each input's stride and window."""

    size: int
    output_stride: int
    strides: tuple[int, ...]
    windows: tuple[range, ...]

    def cuts(self, number: int) -> bool:
        """Say whether an input's window leaves out part of this axis."""
        return len(self.windows[number]) < self.size

    @property
    def is_cut(self) -> bool:
        return any(len(window) < self.size for window in self.windows)


class Axes(NamedTuple):
    """A problem's axes, merged where they can be.

    Attributes:
        columns: The output's last axis.
        rows: The axis on which the transposed inputs are contiguous. Without any, the one before the last.
        planes: The other axes, outermost first.
        transposed: The numbers of the inputs that are contiguous along the rows, and not along the columns.
    """

    columns: Axis
    rows: Axis
    planes: tuple[Axis, ...]
    transposed: tuple[int, ...]

    @property
    def plane_count(self) -> int:
        return math.prod(axis.size for axis in self.planes)


@functools.lru_cache(maxsize=1024)
def axes_of(p: Elementwise) -> Axes:
    count = len(p.dtypes)
    axes = _merged_axes(p)
    while len(axes) < 2:
        axes.insert(0, Axis(1, 0, (0,) * count, (range(1),) * count))
    columns = axes.pop()

    used = sorted(int(node.value) for node in p.nodes if node.function == "input")
    scattered = [number for number in used if abs(columns.strides[number]) > 1]
    contiguous = [[number for number in scattered if axis.strides[number] == 1] for axis in axes]
    chosen = max(range(len(axes)), key=lambda at: (len(contiguous[at]), at))
    rows = axes.pop(chosen)
    return Axes(columns, rows, tuple(axes), tuple(contiguous[chosen]))


def can_join_rows(p: Elementwise, lanes: int) -> bool:
    """Say whether each square tile of rows that are shorter than a vector is one aligned run of the output."""
    axes = axes_of(p)
    rows_run_on = axes.rows.output_stride == axes.columns.size and not p.is_sliced
    return axes.columns.size < lanes and rows_run_on and axes.rows.size % lanes == 0


def _merged_axes(p: Elementwise) -> list[Axis]:
    """Return the axes without those of one element, and with neighbours joined where every input runs on."""
    tensors = p.inputs
    merged: list[Axis] = []
    for at, (size, output_stride) in enumerate(zip(p.shape, dense_strides(p.shape), strict=True)):
        strides = tuple(tensor.strides[at] for tensor in tensors)
        axis = Axis(size, output_stride, strides, tuple(tensor.window[at] for tensor in tensors))
        if p.is_sliced and at == len(p.shape) - 1:  # A slice's rows do not run on, so they stay the columns.
            return [*merged, axis]
        if size == 1 and not axis.is_cut:
            continue

        if merged and not axis.is_cut and merged[-1].strides == tuple(stride * size for stride in strides):
            outer = merged.pop()
            windows = tuple(range(window.start * size, window.stop * size) for window in outer.windows)
            axis = Axis(outer.size * size, output_stride, strides, windows)
        merged.append(axis)
    return merged
