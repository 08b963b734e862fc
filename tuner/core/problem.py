"""A problem: an operation with every field filled in."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.core.description import describe_fields
from tuner.core.device import BYTE_FLOPS, Device
from tuner.core.fields import validate
from tuner.core.identity import BUILT_IN_FIELDS, stored_fields
from tuner.core.kernel import BoundKernel, Candidate, Kernel, first_default, routes
from tuner.core.operation import Operation, Tolerance, origin_of
from tuner.core.plan import NO_LIMITS, Arrays, Buffer, MemoryLimits, Plan
from tuner.core.space import Config, Grid
from tuner.errors import InputError, located
from tuner.support.labels import entry_label, problem_label

_KEPT_PLANS = 64


@dataclass(frozen=True, eq=False)
class Problem:
    """A problem is an operation with every field filled in. `where` says where the user wrote it, for messages.

    `nodes` names the layers of a model that it stands for, and `fused` the nodes that each has taken in. `samples` are
    real inputs of those layers, on which a winner must be right too. A lookup may leave out the `optional` fields.

    A kernel that is tuned in one call has its `arguments`' sizes, and `entry_rules` says where a config is legal.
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

    @classmethod
    def parse(cls, operation: Operation, values: Mapping[str, Any], where: str = "") -> "Problem":
        fields = {name: value for name, value in values.items() if name not in ("op", "max_error")}
        with located(where or operation.name):
            return cls(operation, validate(operation.fields, fields), _max_error(values.get("max_error")), where)

    def as_dict(self, every_field: bool = False) -> dict[str, Any]:
        """Return the problem in the form that stores and tables hold, or with the fields that those leave out."""
        limit = {} if self.max_error is None else {"max_error": self.max_error}
        if self.is_built_in:
            fields = {name: getattr(self.fields, name) for name in field_names(self.operation)}
            fields = fields if every_field else stored_fields(fields)
        else:
            fields = self.fields if isinstance(self.fields, dict) else dataclasses.asdict(self.fields)
            if type(self.fields).__module__.startswith("tuner."):  # A user's operation may extend a built-in one.
                fields = stored_fields(fields)
        try:
            return dict(json.loads(json.dumps({"op": self.operation.name, **fields, **limit}, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.operation.name}: fields must be numbers, text or lists of them: {error}") from None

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
        return sum(buffer.nbytes * (2 if buffer.role == "inout" else 1) for buffer in self.buffers)

    @property
    def cost(self) -> int:
        """Estimate, in FLOPs, what it adds to its model's time."""
        return len(self.nodes) * (self.flops + BYTE_FLOPS * self.bytes_moved)

    @property
    def tolerance(self) -> Tolerance:
        tolerance = self.operation.tolerance(self.fields)
        if tolerance.off_by_one and self.max_error is not None:
            return Tolerance(off_by_one=min(tolerance.off_by_one, self.max_error))
        return tolerance if self.max_error is None else Tolerance(max_error=self.max_error, floor=tolerance.floor)

    def kernels(self, device: Device, memory: MemoryLimits = NO_LIMITS) -> dict[str, BoundKernel]:
        """Return the kernels that can compute this problem, by name. The first one's default is the problem's."""
        kernels = [kernel for kernel in self._supported() if set(kernel.requires) <= set(device.features)]
        if not kernels:
            raise InputError(self.lacking(self._supported()[0].name, device))
        if self.max_error is None:  # The cheapest may be too inaccurate for a limit of the user's own.
            kernels.sort(key=lambda kernel: kernel.cost(self.fields, device))
        return {kernel.name: BoundKernel(kernel, self.fields, device, memory) for kernel in kernels}

    def lacking(self, name: str, device: Device) -> str | None:
        """Return what keeps a kernel from a device, where that is a feature."""
        wanted = [feature for kernel in self.operation.kernels if kernel.name == name for feature in kernel.requires]
        missing = " and ".join(feature for feature in wanted if feature not in device.features)
        return f"the kernel {name} requires the feature {missing}, which {device} lacks" if missing else None

    def space_sizes(self) -> dict[str, tuple[int, bool]]:
        """Return each kernel's legal configs, summed over its stages, and whether that count is exact."""
        sizes = {}
        for kernel in self._supported():
            stages = [stage for route in routes(kernel, self.fields) for stage in route.stages.values()]
            listings = [Grid(stage.space).listing for stage in stages]
            sizes[kernel.name] = sum(part.count for part in listings), all(part.complete for part in listings)
        return sizes

    def _supported(self) -> list[Kernel]:
        kernels = [kernel for kernel in self.operation.kernels if kernel.supports(self.fields)]
        if not kernels:
            raise InputError(f"no kernel of {self.operation.name} supports this problem")
        return kernels


class BoundProblem:
    """This is a problem on one device. It says which candidates fit there, and keeps their latest plans."""

    def __init__(self, problem: Problem, device: Device, memory: MemoryLimits = NO_LIMITS) -> None:
        self.problem, self.device, self.kernels = problem, device, problem.kernels(device, memory)
        self.plan: Callable[[Candidate], Plan] = functools.lru_cache(_KEPT_PLANS)(
            lambda candidate: self.kernels[candidate.kernel].plan(candidate.config)
        )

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
        """Return a stored config as this release spells it, with the parameters that were added since."""
        is_known = self.problem.is_built_in and kernel in self.kernels
        return Candidate(kernel, self.kernels[kernel].completed(config) if is_known else config)

    def fits(self, candidate: Candidate) -> bool:
        return candidate.kernel in self.kernels and self.kernels[candidate.kernel].fits(candidate.config)


def describe_operation(operation: Operation) -> dict[str, Any]:
    """Return an operation's fields, and each kernel's space on the first example that the kernel supports."""
    examples = [Problem.parse(operation, values) for values in operation.examples]
    kernels: dict[str, dict[str, Any]] = {}
    for kernel in operation.kernels:
        kernels[kernel.name] = {}
        for example in [example for example in examples if kernel.supports(example.fields)][:1]:
            route = routes(kernel, example.fields)[0]
            spaces = [kernel.space(example.fields), *(stage.space for stage in route.stages.values() if stage.name)]
            staged = route.join({name: stage.space.parameters for name, stage in route.stages.items()})
            kernels[kernel.name] = {
                "example": example.label,
                "parameters": {**staged, **spaces[0].parameters},
                "rules": [rule for space in spaces for rule in space.rules if isinstance(rule, str)],
            }
    return {
        "op": operation.name,
        "fields": field_names(operation),
        "defaults": field_defaults(operation),
        "kernels": kernels,
    }


def field_names(operation: Operation) -> list[str]:
    """The built-in operations inherit their fields in an order that reads badly, so theirs are sorted."""
    names = [field.name for field in dataclasses.fields(operation.fields)]
    if origin_of(operation)["kind"] != "built-in":
        return names
    return sorted(names, key=[*BUILT_IN_FIELDS, *names].index)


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
