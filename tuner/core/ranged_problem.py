"""A problem over ranges of sizes, which has an ordinary problem at each size."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from tuner.core.device import Device
from tuner.core.fields import read_size, validate
from tuner.core.operation import Operation
from tuner.core.plan import Misfit
from tuner.core.problem import Problem, field_names
from tuner.core.ranges import DEFAULT_MAX_CONFIGS, MAX_RANGES, Range, Sizes, describe_sizes, largest_first
from tuner.core.space import Config, EmptySpace
from tuner.core.traced import Trace
from tuner.errors import InputError, located, unknown

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class RangedProblem(Problem):
    """A problem in which up to three fields are ranges.

    Its `fields`, and so its buffers and its cost, are those of its largest size.

    Attributes:
        ranges: The range of each such field, by name.
        max_configs: The most configs that may serve it.
        make: For a `tune_kernel` call, what gives the problem at some sizes.
        is_legal: For such a call, `is_legal(config, sizes, device)`, which is far quicker than making that problem.
        size_rules: For such a call, what a piece says of where its config is legal on a device, if it can say.
        trace_rules: For such a call, the same as `is_legal`, which notes in a trace all that decides its answer.
    """

    ranges: Mapping[str, Range]
    max_configs: int = DEFAULT_MAX_CONFIGS
    make: Callable[[Sizes], Problem] | None = None
    is_legal: Callable[[Config, Sizes, Device], bool] | None = None
    size_rules: Callable[[Device], Mapping[str, Any]] | None = None
    trace_rules: Callable[[Config, Device, Sizes, Trace], bool] | None = None

    def __post_init__(self) -> None:
        require_few_ranges(self.ranges)
        object.__setattr__(self, "max_configs", read_size("max_configs", self.max_configs))

    @classmethod
    def over(cls, problem: Problem, ranges: Mapping[str, Range], **more: Any) -> "RangedProblem":
        """Return a problem with ranges in the place of some fields. It must be at their largest sizes."""
        return cls(**_parts_of(problem), ranges=ranges, **more)

    def as_dict(self, every_field: bool = False) -> dict[str, Any]:
        return super().as_dict(every_field) | {name: each.as_dict() for name, each in self.ranges.items()}

    def at(self, sizes: Sizes) -> Problem:
        """Return the ordinary problem that runs at some sizes. Raise Misfit where there is none."""
        if self.make:
            made = self.make(sizes)
            return dataclasses.replace(
                made, operation=dataclasses.replace(made.operation, _origin=self.operation._origin)
            )

        try:
            fields: Any = validate(self.operation.fields, {**self._field_values(every_field=True), **sizes})
        except InputError as error:
            raise Misfit(f"at {describe_sizes(sizes)}: {error}") from None
        fields = self.operation.under_range(fields, self.ranges.keys())
        return Problem(**{**_parts_of(self), "fields": fields, "nodes": (), "fused": {}, "samples": ()})

    def at_largest(self, use: Callable[[Problem], T]) -> T:
        """Apply a function to the problem of the largest size that has a config, and return its result.

        The function raises Misfit or EmptySpace for a size without one. Where all do, the first error is raised.
        """
        errors = []
        for sizes in largest_first(self.ranges):
            try:
                if (problem := self.at(sizes)).supported_kernels():
                    return use(problem)
            except (Misfit, EmptySpace) as error:
                errors.append(error)
        raise errors[0] if errors else InputError(f"no kernel of {self.operation.name} supports this problem")

    def space_sizes(self) -> dict[str, tuple[int, bool]]:
        return self.at_largest(Problem.space_sizes)


def parse_problem(operation: Operation, values: Mapping[str, Any], where: str = "") -> Problem:
    """Return the problem that some values describe, which is a `RangedProblem` where any of them is a range.

    A range is a `Range` or a table's dict in its field's place, or anything that `Range.parse` reads under "range".
    """
    names = field_names(operation)
    fixed = dict(values)
    with located(where or operation.name):
        given = {} if "range" in names else _listed_ranges(fixed.pop("range", {}), fixed, names)
        given |= {name: value for name, value in fixed.items() if _is_a_range(value)}
        more = {}
        if "max_configs" in fixed and "max_configs" not in names:
            more["max_configs"] = fixed.pop("max_configs")
            if not given:
                raise InputError("max_configs is for a problem with a range, such as range.m = [1, 512]")

        ranges = {}
        for name, value in given.items():
            with located(f"range.{name}"):
                ranges[name] = Range.parse(value)
        require_few_ranges(ranges)

    largest = Problem.parse(operation, fixed | {name: each.high for name, each in ranges.items()}, where)
    if not ranges:
        return largest

    with located(where or operation.name):
        for name in ranges:
            if type(getattr(largest.fields, name)) is not int:
                raise InputError(f"range.{name}: only a field that is one whole number can be a range")
        return RangedProblem.over(largest, {name: ranges[name] for name in names if name in ranges}, **more)


def require_few_ranges(ranges: Mapping[str, Range]) -> None:
    if len(ranges) > MAX_RANGES:
        raise InputError(
            f"{', '.join(ranges)} are all ranges, and at most {MAX_RANGES} may be; fix or sweep the others"
        )


def _listed_ranges(listed: Any, fixed: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    if not isinstance(listed, Mapping):
        raise InputError("range: name a field and give its two ends, as in range.m = [1, 512]")
    for name in listed:
        if name not in names:
            raise InputError(f"range: {unknown('field', name, names)}")
        if name in fixed:
            raise InputError(f"range.{name}: {name} also has a value or a sweep; keep one of them")
    return dict(listed)


def _is_a_range(value: Any) -> bool:
    return isinstance(value, Range) or (isinstance(value, Mapping) and value.keys() == {"low", "high", "multiple_of"})


def _parts_of(problem: Problem) -> dict[str, Any]:
    return {field.name: getattr(problem, field.name) for field in dataclasses.fields(Problem)}
