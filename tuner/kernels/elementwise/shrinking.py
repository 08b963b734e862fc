"""A small problem that is read like a large one, for a simulator."""

import dataclasses

from tuner.core import Config
from tuner.kernels.common.launches import shrink
from tuner.kernels.elementwise.definition import Elementwise, Input

# The widest vector. Sizes, strides and offsets keep their remainders by it, and with those their tails and alignments.
_PERIOD = 16


def small(p: Elementwise, config: Config) -> Elementwise:
    # Vectors lie along the last axis, and along one on which an input is contiguous.
    long_axes = [axis for axis, size in enumerate(p.shape) if size > 1]
    contiguous = [axis for axis in long_axes[:-1] if any(tensor.strides[axis] == 1 for tensor in p.inputs)]
    vector_axes = [*long_axes[-1:], *contiguous[-1:]]
    shape = tuple(
        shrink(size, _PERIOD, 2 * _PERIOD) if axis in vector_axes else min(size, 3 if len(long_axes) <= 4 else 2)
        for axis, size in enumerate(p.shape)
    )

    tensors = [_small_input(tensor, p.shape, shape) for tensor in p.inputs]
    return dataclasses.replace(
        p,
        shape=shape,
        strides=tuple(tensor.strides for tensor in tensors) if p.strides else (),
        offsets=tuple(tensor.offset for tensor in tensors) if p.strides else tuple(max(0, at) for at in p.offsets),
        windows=tuple(_ends(tensor) for tensor in tensors) if p.windows else (),
    )


def _small_input(tensor: Input, shape: tuple[int, ...], small_shape: tuple[int, ...]) -> Input:
    window = tuple(map(_small_span, tensor.window, shape, small_shape))

    # The axes keep their order in memory, and each steps just over those inside it.
    strides = list(tensor.strides)
    extent = 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        step = shrink(abs(strides[axis]), _PERIOD, extent)
        strides[axis] = step if strides[axis] >= 0 else -step
        extent += step * (small_shape[axis] - 1)

    moved = Input(tensor.dtype, 0, tuple(strides), window)
    return moved._replace(offset=tensor.reach[0] % _PERIOD - moved.reach[0])


def _small_span(span: range, size: int, small_size: int) -> range:
    def scaled(end: int) -> int:
        near = round(end * small_size / size)
        return min(small_size, near - near % _PERIOD + end % _PERIOD) if small_size >= _PERIOD else near

    start = scaled(span.start)
    return range(start, max(start, scaled(span.stop)))


def _ends(tensor: Input) -> tuple[int, ...]:
    return tuple(end for span in tensor.window for end in (span.start, span.stop))
