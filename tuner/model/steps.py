"""A model at fixed input shapes, as a flat list of problems and the tensors between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tuner.core import Array
from tuner.core.fields import stored_dtype
from tuner.core.problem import Problem


@dataclass(frozen=True, eq=False)
class Tensor:
    """A flat array on the device. Each step that uses it gives it a shape of its own.

    A constant has its `values`. Any other tensor is one of the model's inputs, or is written by one step; or by
    several, each of which writes a slice of its rows. `name` is for messages, and need not be unique.
    """

    name: str
    dtype: str
    size: int
    values: Array | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(stored_dtype(self.dtype)).itemsize


@dataclass(frozen=True, eq=False)
class Step:
    """One problem of a model.

    Attributes:
        name: The node that it stands for, with a suffix where one node makes several steps.
        reads: The tensor of each of the problem's inputs, by buffer name. It may be longer than the buffer.
        writes: The tensor of each of its outputs.
        fused: The other nodes whose work it does.
        part: Where it writes a slice of a Concat's result, the tensor that it would otherwise write, if there is one.
            That has no memory, and serves only to find the slice among a model's `originals`.
    """

    name: str
    problem: Problem
    reads: Mapping[str, Tensor]
    writes: Mapping[str, Tensor]
    fused: Sequence[str] = ()
    part: Tensor | None = None


class Port(NamedTuple):
    """One of a model's inputs or outputs, in the model's own layout and type. An empty one has no tensor."""

    shape: tuple[int, ...]
    dtype: str
    tensor: Tensor | None


class Guard(NamedTuple):
    """An int32 that a step writes. Unless it is 0, the run has failed, for the reason that `message` gives."""

    tensor: Tensor
    message: str


class Original(NamedTuple):
    """A tensor of the ONNX file, whose element i is at `offset + sum(i * strides)` in a tensor of ours."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def read_from(self, values: Array) -> Array:
        flat = values.reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides, writeable=False)


@dataclass(frozen=True, eq=False)
class ModelSteps:
    """All the steps of a model, in the order in which they run.

    `originals` says which of the file's tensors each of ours holds. A step's partial result has none.
    """

    steps: Sequence[Step]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    guards: Sequence[Guard]
    originals: Mapping[Tensor, Original]
