"""The fields of an elementwise problem, and where it reads its inputs."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from tuner.core import Buffer
from tuner.core.fields import Count, TensorType, stored_dtype
from tuner.kernels.common.launches import MAX_ELEMENTS, check_indexable
from tuner.kernels.common.output_slice import OutputSlice
from tuner.kernels.elementwise.expression import Node, parse
from tuner.lookup import spell_integer

MAX_RANK = 8
MAX_INPUTS = 16

Integer = Annotated[int, BeforeValidator(spell_integer)]


class Input(NamedTuple):
    """How one input is read. Its `window` has the output's positions on each axis at which it is."""

    dtype: str
    offset: int
    strides: tuple[int, ...]
    window: tuple[range, ...]

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest index that is read, or (0, 0) where none is."""
        if not all(self.window):
            return 0, 0
        ends = [(span[0] * stride, span[-1] * stride) for span, stride in zip(self.window, self.strides, strict=True)]
        return self.offset + sum(map(min, ends)), self.offset + sum(map(max, ends))


@dataclass(frozen=True, kw_only=True)
class Elementwise(OutputSlice):
    """The fields of an elementwise problem: one expression of several inputs, each read through strides.

    The output's element i takes x_k[offsets[k] + sum(i[axis] * strides[k][axis])] from each input k.

    Attributes:
        expression: What is computed of the inputs x0, x1 and so on, as in "t0 = add(x0, x1); mul(t0, sigmoid(t0))".
        shape: The output's sizes.
        dtypes: Each input's type.
        strides: Each input's step on each axis, in elements. Without them, all inputs are dense.
        offsets: Each input's index at the output's first element. Without them, all are 0.
        windows: For each input, () or (start0, stop0, start1, stop1, ...). Outside that it is not read, and is 0.
        dtype: The output's type.
    """

    expression: str
    shape: tuple[Count, ...]
    dtypes: tuple[TensorType, ...]
    strides: tuple[tuple[Integer, ...], ...] = ()
    offsets: tuple[Integer, ...] = ()
    windows: tuple[tuple[Integer, ...], ...] = ()
    dtype: TensorType = "float32"

    def __post_init__(self) -> None:
        self._check_counts()
        self._check_windows()
        self.check_slice()
        check_indexable(buffers(self))
        self._check_reach()
        parse(self.expression, self.dtypes, self.dtype)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The parsed expression, whose last node is the result."""
        return parse(self.expression, self.dtypes, self.dtype)

    @property
    def out_length(self) -> int:
        return self.shape[-1]

    @property
    def size(self) -> int:
        """The number of the output's elements."""
        return math.prod(self.shape)

    @property
    def inputs(self) -> list[Input]:
        """How each input is read, with the defaults filled in."""
        count = len(self.dtypes)
        strides = self.strides or (dense_strides(self.shape),) * count
        offsets = self.offsets or (0,) * count
        whole = tuple(map(range, self.shape))
        windows = [tuple(map(range, ends[::2], ends[1::2])) or whole for ends in self.windows or ((),) * count]
        return list(map(Input, self.dtypes, offsets, strides, windows))

    def _check_counts(self) -> None:
        rank, count = len(self.shape), len(self.dtypes)
        if not 1 <= rank <= MAX_RANK:
            raise ValueError(f"shape: it has {rank} axes; give 1 to {MAX_RANK}")
        if not 1 <= count <= MAX_INPUTS:
            raise ValueError(f"dtypes: it lists {count} inputs; give 1 to {MAX_INPUTS}")
        for name in ("strides", "offsets", "windows"):
            if len(getattr(self, name)) not in (0, count):
                raise ValueError(f"{name}: give one entry for each of the {count} inputs in dtypes, or leave it out")
        for number, strides in enumerate(self.strides):
            if len(strides) != rank:
                raise ValueError(f"strides: x{number} has {len(strides)}; give one for each of the {rank} axes")

    def _check_windows(self) -> None:
        for number, ends in enumerate(self.windows):
            if len(ends) not in (0, 2 * len(self.shape)):
                raise ValueError(f"windows: give x{number} a start and a stop on each axis, or an empty list")
            for start, stop, size in zip(ends[::2], ends[1::2], self.shape, strict=False):
                if not 0 <= start <= stop <= size:
                    raise ValueError(f"windows: x{number} runs from {start} to {stop}; keep it within 0 to {size}")

    def _check_reach(self) -> None:
        for number, tensor in enumerate(self.inputs):
            if tensor.reach[0] < 0:
                raise ValueError(f"offsets: x{number} would be read at {tensor.reach[0]}; raise its offset")

            # The kernel computes indices outside the window too.
            unbounded = tensor._replace(window=tuple(map(range, self.shape)))
            if max(map(abs, (*unbounded.reach, *tensor.strides))) > MAX_ELEMENTS:
                raise ValueError(f"strides: the indices of x{number} pass the limit of ±{MAX_ELEMENTS:,}")


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def buffers(p: Elementwise) -> list[Buffer]:
    inputs = [
        Buffer(f"x{number}", "input", (max(tensor.reach[1], 0) + 1,), stored_dtype(tensor.dtype))
        for number, tensor in enumerate(p.inputs)
    ]
    return [*inputs, p.widened(Buffer("y", "output", p.shape, stored_dtype(p.dtype)))]
