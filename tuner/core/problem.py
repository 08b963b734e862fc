"""A problem: an operation with every field filled in."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.core.description import describe_fields, without_omitted
from tuner.core.device import BYTE_FLOPS, Device
from tuner.core.fields import validate
from tuner.core.kernel import BoundKernel, Candidate, Kernel, first_default, routes
from tuner.core.operation import Operation, Tolerance, origin_of
from tuner.core.plan import NO_LIMITS, Arrays, Buffer, MemoryLimits, Plan
from tuner.core.space import Config, Grid
from tuner.errors import InputError, located
from tuner.support.labels import entry_label, problem_label

_KEPT_PLANS = 64


@dataclass(frozen=True, eq=False)
class Problem:
    """An operation with every field filled in.

    Attributes:
        max_error: The user's own accuracy limit, if any.
        where: Where the user wrote it, for messages.
        is_step: Whether it is a step of a whole model, and so keeps to its kernels' `in_model` forms.
        nodes: The layers of a model that it stands for.
        fused: The nodes that each of those layers has taken in.
        samples: Real inputs of those layers, on which a winner must be right too.
        optional: The fields that a lookup may leave out.
        arguments: For a `tune_kernel` call, its arrays' sizes and its integers.
        entry_rules: For such a call, what an entry says of where a config is legal.
        entry_formulas: For such a call, what a piece says of how a config's plan follows the fields that are ranges.
        typical_output: For one size of a range, an output's root mean square at the sizes nearby, by its name.
        data_sets: For such a call, the same kernel on other data, which a config must fit and get right too.
        starts: Promising configs, which the default sampler tries straight after the default.
    """

    operation: Operation
    fields: Any
    max_error: float | None = None
    where: str = ""
    nodes: Sequence[str] = ()
    fused: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    samples: Sequence[Arrays] = ()
    optional: Sequence[str] = ()
    arguments: str = ""
    entry_rules: Callable[[Config, Device], Mapping[str, Any]] | None = None
    entry_formulas: Callable[[Config, Collection[str]], Mapping[str, Any]] | None = None
    typical_output: Callable[[str], float] | None = None
    is_step: bool = False
    data_sets: Sequence["Problem"] = ()
    starts: Sequence[Candidate] = ()

    @classmethod
    def parse(cls, operation: Operation, values: Mapping[str, Any], where: str = "") -> "Problem":
        """Return the problem that a user's values describe. Raises InputError, naming the field at fault."""
        fields = {name: value for name, value in values.items() if name not in ("op", "max_error")}
        with located(where or operation.name):
            return cls(operation, validate(operation.fields, fields), _max_error(values.get("max_error")), where)

    def as_dict(self, every_field: bool = False) -> dict[str, Any]:
        """Return the problem in the form that stores and tables hold, or with the fields that those leave out."""
        fields = self.fields if isinstance(self.fields, dict) else self._field_values(every_field)
        limit = {} if self.max_error is None else {"max_error": self.max_error}
        try:
            return dict(json.loads(json.dumps({"op": self.operation.name, **fields, **limit}, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.operation.name}: fields must be numbers, text or lists of them: {error}") from None

    def _field_values(self, every_field: bool) -> dict[str, Any]:
        given = vars(self.fields) if self.is_built_in else dataclasses.asdict(self.fields)
        values = {name: given[name] for name in field_names(self.operation)}
        # A user's operation may have a built-in one's fields.
        has_our_fields = self.is_built_in or type(self.fields).__module__.startswith("tuner.")
        return without_omitted(self.operation.fields, values) if has_our_fields and not every_field else values

    @property
    def is_built_in(self) -> bool:
        return origin_of(self.operation)["kind"] == "built-in"

    @property
    def label(self) -> str:
        """Return the problem in one line, without the fields that are at their defaults."""
        if self.is_built_in:
            return entry_label({"problem": self.as_dict(), "operation": self.description})
        return problem_label(self.as_dict(), json.loads(json.dumps(field_defaults(self.operation))), False)

    @property
    def description(self) -> dict[str, Any]:
        """Return what a table says of a built-in operation's fields."""
        return describe_fields(self.operation.fields, self.as_dict(every_field=True))

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self.operation.buffers(self.fields)

    @property
    def flops(self) -> int:
        return int(self.operation.flops(self.fields))

    @property
    def bytes_moved(self) -> int:
        """Count each input as read once and each output as written once."""
        buffers = (self.operation._moved_buffers or self.operation.buffers)(self.fields)
        return sum(buffer.nbytes * (2 if buffer.role == "inout" else 1) for buffer in buffers)

    @property
    def cost(self) -> int:
        """Estimate, in FLOPs, what it adds to its model's time."""
        return len(self.nodes) * (self.flops + BYTE_FLOPS * self.bytes_moved)

    @property
    def tolerance(self) -> Tolerance:
        """Return the operation's tolerance, under the user's own `max_error` if there is one."""
        tolerance = self.operation.tolerance(self.fields)
        if tolerance.off_by_one and self.max_error is not None:
            return Tolerance(off_by_one=min(tolerance.off_by_one, self.max_error))
        return tolerance if self.max_error is None else Tolerance(max_error=self.max_error, floor=tolerance.floor)

    def kernels(self, device: Device, memory: MemoryLimits = NO_LIMITS) -> dict[str, BoundKernel]:
        """Return the kernels that can compute this problem, by name. The first one's default is the problem's."""
        kernels = [kernel for kernel in self._supported() if not _lack(kernel, device)]
        if not kernels:
            raise InputError(self.lacking(self._supported()[0].name, device))
        if self.max_error is None:  # The cheapest may be too inaccurate for a limit of the user's own.
            kernels.sort(key=lambda kernel: kernel.cost(self.fields, device))

        further = {data_set_name(number): each.kernels(device) for number, each in enumerate(self.data_sets)}
        bound = {}
        for kernel in kernels:
            on_data_sets = {name: theirs[kernel.name] for name, theirs in further.items()}
            bound[kernel.name] = BoundKernel(kernel, self.fields, device, memory, on_data_sets)
        return bound

    def lacking(self, name: str, device: Device) -> str | None:
        """Return what keeps a kernel from a device, where that is a feature or the kernel's own objection."""
        lacks = (_lack(kernel, device) for kernel in self.operation.kernels if kernel.name == name)
        return next(filter(None, lacks), None)

    def space_sizes(self) -> dict[str, tuple[int, bool]]:
        """Return each kernel's legal configs, summed over its stages, and whether that count is exact."""
        sizes = {}
        for kernel in self._supported():
            stages = [stage for route in routes(kernel, self.fields) for stage in route.stages.values()]
            listings = [Grid(stage.space).listing for stage in stages]
            sizes[kernel.name] = sum(part.count for part in listings), all(part.complete for part in listings)
        return sizes

    def supported_kernels(self) -> list[Kernel]:
        """Return the kernels that can compute it on some device."""
        kernels = list(self.operation.kernels)
        if self.is_step:
            kernels = [kernel.in_model or kernel for kernel in kernels]
        return [kernel for kernel in kernels if kernel.supports(self.fields)]

    def _supported(self) -> list[Kernel]:
        kernels = self.supported_kernels()
        if not kernels:
            raise InputError(f"no kernel of {self.operation.name} supports this problem")
        return kernels


def data_set_name(number: int) -> str:
    return f"data_sets[{number}]"


class BoundProblem:
    """A problem on one device: which candidates fit there, and their latest plans."""

    def __init__(self, problem: Problem, device: Device, memory: MemoryLimits = NO_LIMITS) -> None:
        self.problem = problem
        self.device = device
        self.kernels = problem.kernels(device, memory)
        self.plan: Callable[[Candidate], Plan] = functools.lru_cache(_KEPT_PLANS)(
            lambda candidate: self.kernels[candidate.kernel].plan(candidate.config)
        )

    @functools.cached_property
    def data_sets(self) -> list["BoundProblem"]:
        return [BoundProblem(each, self.device) for each in self.problem.data_sets]

    @functools.cached_property
    def default(self) -> Candidate:
        return first_default(self.kernels.values())

    def shrink_default(self, candidate: Candidate, work_items: int) -> Candidate | None:
        """Replace a route's default whose built kernel allows only so many work-items, and return the new one."""
        config = self.kernels[candidate.kernel].shrink_default(candidate.config, work_items)
        smaller = None if config is None else Candidate(candidate.kernel, config)
        if smaller and candidate == self.default:
            self.default = smaller
        return smaller

    def candidate_of(self, kernel: str, config: Config) -> Candidate:
        """Return a stored config as a candidate. A built-in kernel's default fills in the parameters that it lacks."""
        is_known = self.problem.is_built_in and kernel in self.kernels
        return Candidate(kernel, self.kernels[kernel].filled_in(config) if is_known else config)

    def fits(self, candidate: Candidate) -> bool:
        return candidate.kernel in self.kernels and self.kernels[candidate.kernel].fits(candidate.config)


def describe_operation(operation: Operation) -> dict[str, Any]:
    """Return an operation's fields, and each kernel's space on the first example that the kernel supports."""
    examples = [Problem.parse(operation, values) for values in operation.examples]
    kernels = {}
    for kernel in operation.kernels:
        example = next((each for each in examples if kernel.supports(each.fields)), None)
        kernels[kernel.name] = _describe_kernel(kernel, example) if example else {}
    return {
        "op": operation.name,
        "fields": field_names(operation),
        "defaults": field_defaults(operation),
        "kernels": kernels,
    }


def _describe_kernel(kernel: Kernel, example: Problem) -> dict[str, Any]:
    """Return a kernel's parameters and written rules, with those of its first route's stages."""
    own_space = kernel.space(example.fields)
    route = routes(kernel, example.fields)[0]
    staged = route.join({name: stage.space.parameters for name, stage in route.stages.items()})
    spaces = [own_space, *(stage.space for stage in route.stages.values() if stage.name)]
    return {
        "example": example.label,
        "parameters": {**staged, **own_space.parameters},
        "rules": [rule for space in spaces for rule in space.rules if isinstance(rule, str)],
    }


def field_names(operation: Operation) -> list[str]:
    """Return an operation's fields: those of its `field_order`, and then the others."""
    declared = [field.name for field in dataclasses.fields(operation.fields)]
    return list(dict.fromkeys([*operation.field_order, *declared]))


def field_defaults(operation: Operation) -> dict[str, Any]:
    fields = () if operation.fields is dict else dataclasses.fields(operation.fields)
    return {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}


def _max_error(value: Any) -> float | None:
    if value is None:
        return None
    try:
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"max_error: cannot use {value!r}; give a number that is 0 or more, such as 1e-4")


def _lack(kernel: Kernel, device: Device) -> str | None:
    if missing := " and ".join(feature for feature in kernel.requires if feature not in device.features):
        return f"the kernel {kernel.name} requires the feature {missing}, which {device} lacks"
    if reason := kernel.objection(device):
        return f"the kernel {kernel.name} cannot run on {device}: {reason}"
    return None
