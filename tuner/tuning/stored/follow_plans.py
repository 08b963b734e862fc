"""Finding the formulas of an operation's plans over a box of sizes, by making a plan with traced numbers.

A plan's code may branch on a size. So the box falls into *cases*, each of the sizes at which the code takes one path:

    sizes left --> trace the first --> its conditions pick out its case --> compare with real plans of that case
         ^                                      |
         `--------------- the others -----------'

A header tests a case's conditions at run time. A path that no size of the survey took thus finds no config.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array, Config, Kernel, Plan, parse
from tuner.core.formulas import Formulas, Place, gives, numbers_of, structural_difference
from tuner.core.kernel import KernelRoutes
from tuner.core.plan import Misfit
from tuner.core.ranged_problem import RangedProblem
from tuner.core.ranges import Range, Sizes, describe_sizes
from tuner.core.traced import Trace, Traced
from tuner.core.traced_rules import is_legal
from tuner.core.vectorized import evaluate_all
from tuner.errors import InputError

# A box of up to so many sizes is surveyed whole, and a larger one by a sample of about as many.
_SURVEYED_SIZES = 1 << 16
# A case's formulas are compared with real plans at about so many of its sizes.
_COMPARED_SIZES = 32
_MAX_CASES = 128


class Unfollowable(InputError):
    """A plan depends on a size in a way that C cannot work out."""


class Case(NamedTuple):
    """A plan at some sizes, and the formulas that give it at the others where their conditions hold."""

    sizes: Sizes
    plan: Plan
    formulas: Formulas


def follow_plans(problem: RangedProblem, kernel: Kernel, config: Config, box: Mapping[str, Range]) -> list[Case]:
    """Return the cases of a box. Raise Unfollowable where a plan depends on a size in another way than by formulas."""
    left = _survey(box)
    is_whole = _count(box) <= _SURVEYED_SIZES
    surveyed = left
    cases: list[Case] = []

    for _ in range(_MAX_CASES):
        if not len(left):
            return cases
        trace = Trace()
        traced = _traced_plan(problem, kernel, config, left.at(0), trace)

        conditions = list(trace.conditions)
        if is_whole:
            conditions = [text for text in conditions if not surveyed.holds(text).all()]
        is_alike = np.ones(len(left), bool)
        for text in conditions:
            is_alike &= left.holds(text)

        if traced:
            compared = _sizes_to_compare(left.where(is_alike), trace)
            plans = [_real_plan(problem, kernel, config, sizes) for sizes in compared]
            formulas = Formulas(_texts(traced, trace, compared, plans), conditions=conditions)
            cases.append(Case(compared[0], plans[0], formulas))
        left = left.where(~is_alike)
    raise Unfollowable(f"its plan takes more than {_MAX_CASES} different paths, as {' and '.join(box)} changes")


@dataclasses.dataclass(frozen=True)
class _Points:
    """Many sizes, as an array of values for each ranged field."""

    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def at(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self.columns.items()}

    def where(self, is_kept: Array) -> "_Points":
        return _Points({name: column[is_kept] for name, column in self.columns.items()})

    def values(self, text: str) -> Array:
        """Return an expression's value at each size, with NaN where it divides by zero."""
        values = evaluate_all(text, self.columns)
        if values is None:
            values = np.array([_value_or_nan(text, self.at(row)) for row in range(len(self))])
        return values

    def holds(self, text: str) -> Array:
        return np.asarray(np.nan_to_num(self.values(text)) != 0)


def _value_or_nan(text: str, sizes: Sizes) -> float:
    try:
        return float(parse(text)(sizes))
    except (ZeroDivisionError, InputError):
        return math.nan


def _count(box: Mapping[str, Range]) -> int:
    return math.prod((each.high - each.low) // each.multiple_of + 1 for each in box.values())


def _survey(box: Mapping[str, Range]) -> _Points:
    """Return every size of a small box. Of a large one, return the corners and a sample that favours round sizes."""
    if _count(box) <= _SURVEYED_SIZES:
        return _grid({name: np.arange(each.low, each.high + 1, each.multiple_of) for name, each in box.items()})

    rng = np.random.default_rng(0)
    corners = _grid({name: np.array([each.low, each.high]) for name, each in box.items()})
    columns = {}
    for name, each in box.items():
        drawn = np.exp(rng.uniform(math.log(each.low), math.log(each.high + 1), _SURVEYED_SIZES)).astype(np.int64)
        zeroed_bits = rng.integers(0, np.log2(drawn.clip(1)).astype(np.int64) + 1)
        near_round = (drawn >> zeroed_bits << zeroed_bits) + rng.integers(-1, 2, len(drawn))
        sample = np.where(rng.random(len(drawn)) < 0.5, drawn, near_round) // each.multiple_of * each.multiple_of
        columns[name] = np.concatenate([corners.columns[name], sample.clip(each.low, each.high)])

    distinct = np.unique(np.stack(list(columns.values())), axis=1)
    return _Points(dict(zip(columns, distinct, strict=True)))


def _grid(axes: Mapping[str, Array]) -> _Points:
    meshes = np.meshgrid(*axes.values(), indexing="ij")
    return _Points({name: mesh.ravel() for name, mesh in zip(axes, meshes, strict=True)})


def _traced_plan(problem: RangedProblem, kernel: Kernel, config: Config, sizes: Sizes, trace: Trace) -> Plan | None:
    """Return the plan with traced numbers for its sizes, or None where the config is not legal there."""
    largest = problem.operation.under_range(problem.fields, problem.ranges.keys())
    traced = {name: Traced(size, name, trace) for name, size in sizes.items()}
    try:
        try:
            fields = dataclasses.replace(largest, **traced)
        except ValueError:  # That is how an operation refuses a problem.
            return None
        # A built-in kernel that takes a size as an argument has one space for all sizes.
        is_served = kernel.supports(fields) if problem.is_built_in else is_legal(kernel, fields, config, sizes, trace)
        return kernel.plan(fields, dict(config)) if is_served else None
    except Misfit:
        return None
    except Exception as error:
        raise Unfollowable(f"its plan cannot be followed at {describe_sizes(sizes)}: {error!r}") from error


def _real_plan(problem: RangedProblem, kernel: Kernel, config: Config, sizes: Sizes) -> Plan:
    """Return the plan at a size where the trace has the config legal."""
    fields = problem.at(sizes).fields
    if not problem.is_built_in and (objection := KernelRoutes(kernel, fields).objection(config)):
        raise Unfollowable(
            f"its rules cannot be followed: at {describe_sizes(sizes)}, {objection}; give a size to a rule in the "
            "Space's sizes=, and not as text"
        )
    return kernel.plan(fields, dict(config))


def _sizes_to_compare(case: _Points, trace: Trace) -> list[dict[str, int]]:
    """Return some of a case's sizes, with those at which a size or a converted number is least and greatest."""
    rows = {0, *np.random.default_rng(0).permutation(len(case))[:_COMPARED_SIZES].tolist()}
    for text in (*case.columns, *trace.conversions):
        values = np.nan_to_num(case.values(text))
        rows |= {int(values.argmin()), int(values.argmax())}
    return [case.at(row) for row in sorted(rows)]


def _texts(traced: Plan, trace: Trace, compared: Sequence[Sizes], plans: Sequence[Plan]) -> dict[Place, str]:
    """Return the expression of each number that follows a size. Each must give what the real plans have."""
    names = " and ".join(compared[0])
    for plan in (*plans[1:], traced):
        if part := structural_difference(plans[0], plan):
            raise Unfollowable(
                f"{part} changes with {names}, so one build cannot serve the range; pass a size as an argument"
            )

    real = [numbers_of(plan) for plan in plans]
    texts = {}
    for place, number in numbers_of(traced).items():
        numbers = [each[place] for each in real]
        if isinstance(number, Traced):
            guesses = [number.text]
        elif len(np.unique(numbers)) == 1:
            continue
        else:  # A scalar argument is numpy's, so it was converted on the way.
            guesses = list(trace.conversions)

        if (text := _first_that_gives(guesses, compared, numbers)) is None:
            raise Unfollowable(
                f"{place.describe(traced)} cannot be followed as {names} changes; work it out with Python's "
                "operators, min, max, ceil_div and round_up, and convert it last"
            )
        texts[place] = text
    return texts


def _first_that_gives(texts: Sequence[str], compared: Sequence[Sizes], numbers: Sequence[Any]) -> str | None:
    for text in texts:
        if all(gives(text, sizes, number) for sizes, number in zip(compared, numbers, strict=True)):
            return text
    return None
