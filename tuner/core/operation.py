"""An operation: the mathematics that kernels compete to compute."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.core.kernel import Kernel
from tuner.core.plan import Arrays, Buffer
from tuner.core.space import Config
from tuner.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far a float output may be from its reference. Integers compare exactly, except in a normalized image.

    With nothing given, each element may be off by what rounding explains. With `rtol` or `atol`, each must meet
    abs(got - want) <= atol + rtol * abs(want). With `max_error` or `floor`, the worst error is divided by the root mean
    square of the reference's non-zero elements, or by `floor` if that is larger, and may reach `max_error`. That
    defaults to the dtype's limit.
    """

    max_error: float | None = None
    floor: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    # Beside rtol or atol, a difference of this much always passes, as under KTT.
    _least: float = field(default=0.0, repr=False)
    # This share of an 8-bit layer's outputs, or two of them, may be off by one.
    off_by_one: float = field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name}: cannot use {value!r}; give a finite number that is 0 or more")
            object.__setattr__(self, name, None if value is None else float(value))

    @property
    def is_elementwise(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def is_given(self) -> bool:
        return self != Tolerance()


RESERVED_FIELDS = ("op", "cache", "max_error", "sweep")


@dataclass(frozen=True)
class Baseline:
    """A baseline stands for expected values where there is no host reference: the output of `config`, which must
    repeat.

    The default fills in a partial config. `source`, `entry` and the sizes replace the kernel's own, and the arguments
    stay. With an `entry`, the config need not be in the space.
    This is a weaker check, since a fault that the baseline shares goes unseen, and every result says so.
    """

    config: Config = field(default_factory=dict)
    source: str | os.PathLike[str] | None = None
    entry: str | None = field(default=None, kw_only=True)
    global_size: Any = field(default=None, kw_only=True)
    local_size: Any = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """An operation is the mathematics that kernels compete to compute. `fields` is a dataclass that describes one
    problem; each function's first argument is an instance of it.

    `buffers` lists the inputs and outputs. `reference` maps the inputs, by name, to the expected outputs; it may
    instead give a function of the config that does, or a Baseline. `check(fields, inputs, outputs, config)` is a
    comparison of one's own, beside or in place of the reference.
    `inputs` defaults to uniform values: floats in [-1, 1), integers over their whole range.
    `examples` are typical problems, for which `tuner kernels` shows the spaces.
    """

    name: str
    fields: type
    buffers: Callable[[Any], Sequence[Buffer]]
    kernels: Sequence[Kernel]
    reference: Callable[[Any, Arrays], Any] | None = None
    check: Callable[[Any, Arrays, Arrays, Config], object] | None = None
    inputs: Callable[[Any, np.random.Generator], Arrays] | None = None
    tolerance: Callable[[Any], Tolerance] = lambda fields: Tolerance()
    flops: Callable[[Any], int] = lambda fields: 0
    examples: Sequence[Mapping[str, Any]] = ()
    # Set by whatever loads the operation, so that `retry` and `verify` can find it again.
    _origin: Mapping[str, str] = field(default_factory=lambda: {"kind": "installed"}, repr=False)
    # It gives the inputs that follow the config, and the same arrays for as long as they are the same.
    _config_inputs: Callable[[Config], Arrays] | None = field(default=None, repr=False)
    # Kernel Tuner's `verify` alone decides whether a NaN is wrong.
    _trusts_check: bool = field(default=False, repr=False)
    # A call without images never looks at what only a context shows of a device, so that need not be found.
    _needs_features: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"an operation's name must be text, not {self.name!r}")
        if self.reference is None and self.check is None:
            raise InputError(f"{self.name}: give a reference or a check, since every trial is checked")
        if not self.kernels or len({kernel.name for kernel in self.kernels}) < len(self.kernels):
            raise InputError(f"{self.name}: give at least one kernel, each with a name of its own")
        if self.fields is dict:
            return
        if not dataclasses.is_dataclass(self.fields):
            raise InputError(f"{self.name}: fields must be a dataclass")
        for name in {each.name for each in dataclasses.fields(self.fields)}.intersection(RESERVED_FIELDS):
            raise InputError(f"{self.name}: a field cannot be named {name!r}, which campaigns and lookups use")


def with_origin(operation: Operation, kind: str, **details: str) -> Operation:
    return dataclasses.replace(operation, _origin={"kind": kind, **details})


def origin_of(operation: Operation) -> Mapping[str, str]:
    """Return where an operation is from: a `kind` (built-in, installed, file, t1 or call), and a file's `path`."""
    return operation._origin
