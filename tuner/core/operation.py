"""An operation: the mathematics that kernels compete to compute."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.core.kernel import Kernel
from tuner.core.lending import Lending
from tuner.core.plan import Arrays, Buffer
from tuner.core.space import Config
from tuner.errors import InputError, unknown


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far an output may be from its reference.

    With nothing given, each float may be off by what rounding explains. Integers compare exactly, except in a
    normalized image.

    Args:
        max_error: The limit on the worst error, divided by the root mean square of the reference's non-zero elements.
            With only `floor` given, it is the dtype's usual limit.
        floor: The least that the worst error is divided by, for outputs that can all be small.
        rtol: With `atol`, each element must meet abs(got - want) <= atol + rtol * abs(want).
        atol: See `rtol`.
        off_by_one: The share of an integer output's elements that may be off by one, as where a float is rounded to
            make it. Where this is above 0, two elements always may.

    Example:
        >>> tuner.Tolerance(rtol=1e-5, atol=1e-6)
    """

    max_error: float | None = None
    floor: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    # Beside rtol or atol, a difference of this much always passes, as under KTT. Only T1 files set it.
    _least: float = field(default=0.0, repr=False)
    off_by_one: float = field(default=0.0, repr=False)
    # Under the default limit, how large an output is where it has not cancelled by chance. Only ranges set it.
    _typical: float = field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name}: cannot use {value!r}; give a finite number that is 0 or more")
            object.__setattr__(self, name, None if value is None else float(value))

    @property
    def is_elementwise(self) -> bool:
        """Whether `rtol` or `atol` is given."""
        return self.rtol is not None or self.atol is not None

    @property
    def is_given(self) -> bool:
        """Whether any limit is given."""
        return self != Tolerance(_typical=self._typical)


RESERVED_FIELDS = ("op", "cache", "max_error", "sweep")


@dataclass(frozen=True)
class Baseline:
    """A config whose output stands for the expected values, where there is no host reference.

    That output must repeat. It is a weaker check, since a fault that the baseline shares goes unseen, and every result
    says so.

    Args:
        config: The config to run. The default fills in a partial one. With an `entry`, it need not be in the space.
        source: A source, its path, or a list of those, to run in place of the kernel's own. The arguments stay.
        entry: The kernel function to run in place of the kernel's own.
        global_size: The global size in place of the kernel's own.
        local_size: The local size in place of the kernel's own.
        global_offset: The global offset in place of the kernel's own, which a `global_size` here sets aside.

    Example:
        >>> tuner.tune_kernel(source, "blur", ..., expected=tuner.Baseline({"VEC": 1}))
    """

    config: Config = field(default_factory=dict)
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None
    entry: str | None = field(default=None, kw_only=True)
    global_size: Any = field(default=None, kw_only=True)
    local_size: Any = field(default=None, kw_only=True)
    global_offset: Any = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """The mathematics that kernels compete to compute.

    Each function's first argument, `p`, is an instance of `fields`, and describes one problem.

    Args:
        name: The `op` of campaigns and lookups.
        fields: A dataclass of a problem's fields. Raise ValueError in its `__post_init__` to refuse a problem.
        buffers: `buffers(p)` lists the inputs and outputs, as `Buffer`s.
        kernels: The kernels that compete. The cheapest one's default config is the problem's; see `Kernel`'s `cost`.
        reference: `reference(p, inputs)` maps the inputs, by name, to the expected outputs. It may instead give a
            function of the config that does, or a `Baseline`.
        check: `check(p, inputs, outputs, config)` is a comparison of one's own, beside or in place of the reference.
        inputs: `inputs(p, rng)` gives the trials' inputs, by name. Those that it leaves out are uniform: floats in
            [-1, 1), and integers over their whole range.
        tolerance: `tolerance(p)` gives the `Tolerance` of the outputs.
        flops: `flops(p)` counts the arithmetic, for reports.
        counts_integers: Whether that arithmetic is on integers. A built-in operation's rate is then shown in GOP/s.
        layouts: `layouts(p)` names the order of a buffer's axes for the C header, as in `{"x": "nhwc"}`.
        input_bounds: `input_bounds(p)` gives the largest magnitude that the kernels can take in an int32 input, by
            name. The C runner refuses a larger one.
        examples: Typical problems, as dicts of fields, for which `tuner kernels` shows the spaces.
        field_order: The order in which labels and tables show the fields, where that is not the dataclass's.
        lending: The `Lending` by which a tuned problem serves others. Without one, a lookup's nearest entry does.
        under_range: `under_range(p, names)` gives the fields to plan with at one size of a problem in which the fields
            `names` are ranges, as where the kernels should then take a size as an argument.

    Example:
        >>> DOUBLE = tuner.Operation(
        ...     name="double",
        ...     fields=Sizes,
        ...     buffers=lambda p: [tuner.Buffer("x", "input", [p.n]), tuner.Buffer("y", "output", [p.n])],
        ...     reference=lambda p, inputs: {"y": 2 * inputs["x"]},
        ...     kernels=[VECTORIZED],
        ... )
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
    counts_integers: bool = False
    layouts: Callable[[Any], Mapping[str, str]] = lambda fields: {}
    input_bounds: Callable[[Any], Mapping[str, int]] = lambda fields: {}
    examples: Sequence[Mapping[str, Any]] = ()
    field_order: Sequence[str] = ()
    lending: Lending | None = None
    under_range: Callable[[Any, Collection[str]], Any] = lambda fields, names: fields

    # Where it was loaded from, so that `retry` and `verify` can find it again. See `origin_of`.
    _origin: Mapping[str, str] = field(default_factory=lambda: {"kind": "installed"}, repr=False)
    # The buffers as far as a problem reads and writes them, where it touches only a part of one.
    _moved_buffers: Callable[[Any], Sequence[Buffer]] | None = field(default=None, repr=False)

    # The rest are set only for the operation that a `tune_kernel` call makes.
    # The inputs that follow the config. It gives the same arrays for as long as they are the same.
    _config_inputs: Callable[[Config], Arrays] | None = field(default=None, repr=False)
    # Whether the check alone decides that a NaN is wrong, as Kernel Tuner's `verify` does.
    _trusts_check: bool = field(default=False, repr=False)
    # Whether the data are a program's own, and the default config is its launch.
    _is_recorded: bool = field(default=False, repr=False)
    # False for a call without images, which is spared finding what only a context shows of a device.
    _needs_features: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"an operation's name must be text, not {self.name!r}")
        if self.reference is None and self.check is None:
            raise InputError(f"{self.name}: give a reference or a check, since every trial is checked")
        if not self.kernels or len({kernel.name for kernel in self.kernels}) < len(self.kernels):
            raise InputError(f"{self.name}: give at least one kernel, each with a name of its own")
        if self.fields is not dict:
            self._check_fields()

    def _check_fields(self) -> None:
        if not dataclasses.is_dataclass(self.fields):
            raise InputError(f"{self.name}: fields must be a dataclass")
        names = [each.name for each in dataclasses.fields(self.fields)]
        if reserved := [name for name in names if name in RESERVED_FIELDS]:
            raise InputError(f"{self.name}: a field cannot be named {reserved[0]!r}, which campaigns and lookups use")
        if strangers := [name for name in self.field_order if name not in names]:
            raise InputError(f"{self.name}: field_order: {unknown('field', strangers[0], names)}")


def with_origin(operation: Operation, kind: str, **details: str) -> Operation:
    return dataclasses.replace(operation, _origin={"kind": kind, **details})


def origin_of(operation: Operation) -> Mapping[str, str]:
    """Return an operation's origin: a `kind` (built-in, installed, file, t1, clblast or call), and a file's `path`."""
    return operation._origin
