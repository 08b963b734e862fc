"""Formulas: how the numbers of one config's plan follow the sizes of a range."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from tuner.core.expression import parse
from tuner.core.plan import Launch, LocalMemory, Plan, image_format, macro_text
from tuner.core.ranges import Sizes

# The types of the scalar arguments that may follow a size. C has no half.
SCALAR_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64")


class Place(NamedTuple):
    """Where a number stands in a plan. `owner` counts buffers for a shape, and else launches."""

    kind: Literal["shape", "global_size", "local_size", "global_offset", "local_bytes", "scalar"]
    owner: int
    position: int

    def describe(self, plan: Plan) -> str:
        if self.kind == "shape":
            return f"the shape of {plan.buffers[self.owner].name}"
        entry = plan.launches[self.owner].entry
        if self.kind in ("global_size", "local_size", "global_offset"):
            return f"the {self.kind} of {entry}"
        return f"argument {self.position} of {entry}"


@dataclass(frozen=True)
class Formulas:
    """The expressions that turn a plan at one size into the plan at another.

    Attributes:
        texts: The expression of each number that follows a size.
        values: The other names that the expressions and conditions use.
        conditions: Expressions that must all hold at a size, for the rest to hold there.
        derived: The buffers whose values must be made anew for each size and config.
    """

    texts: Mapping[Place, str]
    values: Mapping[str, Any] = field(default_factory=dict)
    conditions: Sequence[str] = ()
    derived: Sequence[str] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return what a table's piece holds of a call's formulas, which have no conditions."""
        numbers = [[*place, text] for place, text in self.texts.items()]
        return {"numbers": numbers, "values": dict(self.values), "derived": list(self.derived)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Formulas":
        texts = {Place(kind, owner, position): str(text) for kind, owner, position, text in data["numbers"]}
        return cls(texts, dict(data["values"]), derived=list(map(str, data["derived"])))

    def agree_with(self, plan: Plan, sizes: Sizes) -> bool:
        """Say whether each formula gives a number of the plan of some sizes."""
        numbers = numbers_of(plan)
        names = {**self.values, **sizes}
        return all(place in numbers and gives(text, names, numbers[place]) for place, text in self.texts.items())


def gives(text: str, names: Mapping[str, Any], number: Any) -> bool:
    """Say whether an expression's value is one of a plan's numbers, once that is rounded to the number's type."""
    try:
        value = parse(text)(names)
    except ZeroDivisionError:
        return False
    return bool(number == (type(number)(value) if isinstance(number, np.floating) else value))


def numbers_of(plan: Plan) -> dict[Place, Any]:
    """Return every number of a plan that could follow a size."""
    numbers: dict[Place, Any] = {}
    for owner, buffer in enumerate(plan.buffers):
        numbers |= {Place("shape", owner, axis): size for axis, size in enumerate(buffer.shape)}

    for owner, launch in enumerate(plan.launches):
        numbers |= {Place("global_size", owner, axis): size for axis, size in enumerate(launch.global_size)}
        numbers |= {Place("local_size", owner, axis): size for axis, size in enumerate(launch.local_size or ())}
        numbers |= {Place("global_offset", owner, axis): at for axis, at in enumerate(launch.global_offset or ())}
        for position, argument in enumerate(launch.args):
            if isinstance(argument, LocalMemory):
                numbers[Place("local_bytes", owner, position)] = argument.nbytes
            elif _is_scalar(argument):
                numbers[Place("scalar", owner, position)] = np.ravel(argument)[0]  # type: ignore[arg-type]
    return numbers


def structural_difference(one: Plan, other: Plan) -> str | None:
    """Name the first part, other than their numbers, in which two plans differ."""
    if len(one.launches) != len(other.launches):
        return "the number of launches"
    if _blank_buffers(one) != _blank_buffers(other):
        return "the list of buffers"

    for ours, theirs in zip(one.launches, other.launches, strict=True):
        parts, their_parts = _fixed_parts(ours), _fixed_parts(theirs)
        for name in {**parts, **their_parts}:
            if parts.get(name) != their_parts.get(name):
                return f"{name} of {ours.entry}"
    return None


def _blank_buffers(plan: Plan) -> list[Any]:
    """Return all of the buffers but their sizes."""
    return [
        (each.name, each.role, len(each.shape), each.dtype, each.image and (each.image_kind, image_format(each)))
        for each in plan.buffers
    ]


def _fixed_parts(launch: Launch) -> dict[str, Any]:
    """Return all of a launch but its numbers, by the words that name each part."""
    parts: dict[str, Any] = {
        "the name": (launch.entry, launch.stage),
        "the source": launch.source,
        "an option": tuple(launch.options),
        "the number of axes": (len(launch.global_size), launch.local_size is None, launch.global_offset is None),
    }
    parts |= {f"the macro {name}": macro_text(value) for name, value in launch.defines.items()}

    for position, argument in enumerate(launch.args):
        fixed: Any = [argument]
        if isinstance(argument, LocalMemory):
            fixed = LocalMemory
        elif isinstance(argument, np.generic | np.ndarray):
            fixed = argument.dtype.name if _is_scalar(argument) else argument.tobytes()
        parts[f"argument {position}"] = fixed
    return parts


def _is_scalar(argument: Any) -> bool:
    return isinstance(argument, np.generic | np.ndarray) and argument.size == 1 and argument.dtype.name in SCALAR_TYPES
