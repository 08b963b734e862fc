"""An operation: the mathematics that kernels compete to compute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.accuracy import Tolerance
from tuner.kernel import Kernel
from tuner.plan import Arrays, Buffer


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """`fields` is a dataclass that describes one problem; each function's first argument is an instance of it.

    `buffers` lists the inputs and outputs. `reference` maps the inputs, by name, to the expected outputs.
    `inputs` defaults to uniform values: floats in [-1, 1), integers over their whole range.
    `examples` are typical problems, for which `tuner kernels` shows the spaces.
    """

    name: str
    fields: type
    buffers: Callable[[Any], Sequence[Buffer]]
    reference: Callable[[Any, Arrays], Any]
    kernels: Sequence[Kernel]
    inputs: Callable[[Any, np.random.Generator], Arrays] | None = None
    tolerance: Callable[[Any], Tolerance] = lambda fields: Tolerance()
    flops: Callable[[Any], int] = lambda fields: 0
    examples: Sequence[Mapping[str, Any]] = ()
