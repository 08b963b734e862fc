"""Writing an output into a slice of a wider tensor, so that joining several outputs takes no copy.

    |<------------------ out_pitch ------------------>|
    |<- out_offset ->|<- out_length ->|               |
    |   untouched    |    written     |   untouched   |     each row of the last axis, such as a pixel's channels

An operation's fields extend `OutputSlice`, it goes through `with_output_slices`, and its kernels use output_slice.cl.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tuner.checking.random_inputs import uniform
from tuner.core import Array, Arrays, Buffer, Config, Kernel, Operation, Tolerance
from tuner.core.fields import SliceSize
from tuner.core.problem import field_names
from tuner.kernels.common.geometry import Macros
from tuner.kernels.common.launches import shrink
from tuner.support.plurals import counted

_SLICE_FIELDS = ("out_pitch", "out_offset")
# The lanes of the widest vector. A small problem's slice keeps its remainders by it, and with those its alignment.
_WIDEST_VECTOR = 16

Fields = TypeVar("Fields")


@dataclass(frozen=True, kw_only=True)
class OutputSlice:
    """The fields that place an output on the last axis of a wider tensor. With a pitch of 0, the output is dense."""

    out_pitch: SliceSize = 0
    out_offset: SliceSize = 0

    @property
    def out_length(self) -> int:
        """The length of the output's own last axis."""
        raise NotImplementedError

    @property
    def is_sliced(self) -> bool:
        return self.out_pitch > 0

    @property
    def slice_macros(self) -> Macros:
        """The macros of output_slice.cl."""
        if not self.is_sliced:
            return {}
        return {"OUT_LENGTH": self.out_length, "OUT_PITCH": self.out_pitch, "OUT_OFFSET": self.out_offset}

    def stays_aligned(self, lanes: int) -> bool:
        """Say whether vectors that are aligned in a dense output are so in this one."""
        return not self.is_sliced or math.gcd(self.out_pitch - self.out_length, self.out_offset) % lanes == 0

    def check_slice(self, layout: str = "nhwc") -> None:
        """Raise ValueError for a slice that is no part of a wider tensor's last axis."""
        if not self.is_sliced:
            if self.out_offset:
                raise ValueError("out_offset: give out_pitch too, which is the length of the wider tensor's last axis")
            return

        if layout != "nhwc":
            raise ValueError("out_pitch: only an output in nhwc can be a slice of a wider one")
        if self.out_offset + self.out_length > self.out_pitch:
            raise ValueError(
                f"out_pitch: {self.out_pitch} has no room for {counted(self.out_length, 'element')} "
                "from the out_offset "
                f"{self.out_offset} on; give at least {self.out_offset + self.out_length}"
            )
        if self.out_length == self.out_pitch:
            raise ValueError(f"out_pitch: an output that fills all {self.out_pitch} is dense; leave out_pitch out")

    def widened(self, dense: Buffer) -> Buffer:
        """Return the buffer that holds an output. A wider one is in-out, since the rest of it must stay as it is."""
        if not self.is_sliced:
            return dense
        return Buffer(dense.name, "inout", (*dense.shape[:-1], self.out_pitch), dense.dtype)

    def own_part(self, wide: Array) -> Array:
        """Return a view of the slice in the wider tensor."""
        return wide[..., self.out_offset : self.out_offset + self.out_length]


def is_sliced(p: object) -> bool:
    """Say whether the fields of any operation ask for a slice."""
    return isinstance(p, OutputSlice) and p.is_sliced


def dense_twin(p: Fields) -> Fields:
    """Return the same problem with an output of its own."""
    return dataclasses.replace(p, out_pitch=0, out_offset=0) if is_sliced(p) else p  # type: ignore[type-var]


def with_output_slices(dense: Operation) -> Operation:
    """Return an operation whose mathematics, which were written for dense outputs, hold for slices too.

    Its output must be its last buffer, which its `buffers` have `widened`.
    """

    def reference(p: OutputSlice, inputs: Arrays) -> Any:
        assert dense.reference
        outputs = dense.reference(dense_twin(p), inputs)
        if not p.is_sliced:
            return outputs
        ((name, values),) = outputs.items()
        wide = inputs[name].astype(np.result_type(inputs[name], values))
        p.own_part(wide)[...] = values
        return {name: wide}

    def inputs(p: OutputSlice, rng: np.random.Generator) -> Arrays:
        drawn = dense.inputs(dense_twin(p), rng) if dense.inputs else {}
        output = dense.buffers(p)[-1]
        return {**drawn, output.name: _telltale_values(output, rng)} if p.is_sliced else drawn

    def tolerance(p: OutputSlice) -> Tolerance:
        own = dense.tolerance(dense_twin(p))
        if not p.is_sliced:
            return own
        # The share that may be off by one is counted over the whole buffer.
        return dataclasses.replace(own, off_by_one=own.off_by_one * p.out_length / p.out_pitch)

    return dataclasses.replace(
        dense,
        reference=reference,
        inputs=inputs,
        tolerance=tolerance,
        flops=lambda p: dense.flops(dense_twin(p)),
        kernels=[_with_small_slices(kernel) for kernel in dense.kernels],
        field_order=[*(name for name in field_names(dense) if name not in _SLICE_FIELDS), *_SLICE_FIELDS],
        _moved_buffers=lambda p: dense.buffers(dense_twin(p)),
    )


def _telltale_values(output: Buffer, rng: np.random.Generator) -> Array:
    """Return what a trial's wider tensor starts with, so that a stray write shows, and so does a missing one.

    Floats are NaN: no number passes for that, and it has no part in the size against which errors are measured.
    """
    if np.dtype(output.dtype).kind == "f":
        return np.full(tuple(output.shape), np.nan, output.dtype)
    return uniform(output, rng)


def _with_small_slices(kernel: Kernel) -> Kernel:
    dense_small: Callable[[Any, Config], OutputSlice] | None = kernel.small
    if dense_small is None:
        return kernel

    def small(p: OutputSlice, config: Config) -> OutputSlice:
        shrunk = dense_small(dense_twin(p), config)
        if not p.is_sliced:
            return shrunk
        before = shrink(p.out_offset, _WIDEST_VECTOR)
        after = shrink(p.out_pitch - p.out_offset - p.out_length, _WIDEST_VECTOR)
        return dataclasses.replace(shrunk, out_pitch=before + shrunk.out_length + after, out_offset=before)

    return dataclasses.replace(kernel, small=small)
