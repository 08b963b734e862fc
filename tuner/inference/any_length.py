"""Choosing a model's configs so that a new input length needs no build.

Products take their rows as an argument, and the other steps of a transformer always take their sizes so. What is left
is that the best config follows the length, and another config may be another program. So the programs that suit a few
*anchor* lengths are built at the first call. At a later length, a step runs:

    1. its own choice, where that is tuned for it, or its programs are built
    2. or else its choice at the nearest length that was planned, where that is near enough and legal
    3. or else its own choice, which is built, and serves later lengths too
"""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.core import Device, Launch, first_default
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.kernels.common.dynamic_m import DynamicM, with_dynamic_m
from tuner.lookup import Table
from tuner.model.choosing import Choice, choose_config, choose_each
from tuner.model.lengths import SIZED_BY_ARGUMENTS
from tuner.model.options import ModelOptions
from tuner.model.steps import Step
from tuner.model.whole import ModelFile
from tuner.resolving import Resolution
from tuner.resolving.ranged_plans import ranged_plans
from tuner.runtime.backends.programs import ProgramKey, program_key

# One token, a short text and a long one. Every length up to 1,024 is within _REACH of one of them.
_ANCHOR_LENGTHS = (1, 16, 256)
# A step's config may serve it at a size this many times larger, or smaller, than it was chosen for.
_REACH = 4
# A step keeps only so many of its latest configs.
_MOST_PRECEDENTS = 16


class _Precedent(NamedTuple):
    """A step's config at a length that was planned, and its size there, as `_extent` measures that."""

    extent: int
    resolution: Resolution


class AnyLengthChooser:
    """The configs of one model's steps at all the lengths that it meets."""

    def __init__(self, table: Table | None) -> None:
        self._table = table
        self._precedents: dict[tuple[str, str], list[_Precedent]] = defaultdict(list)
        self._programs: set[ProgramKey] = set()

    def anticipate(self, steps: Sequence[Step], device: Device) -> list[Launch]:
        """Adopt the own choices of the steps at one length, and return launches that have the programs to build."""
        launches: list[Launch] = []

        def adopt(step: Step) -> Choice:
            choice = self._own_choice(step, device)
            self._remember(step, choice)
            launches.extend(choice.plan.launches)
            if self._table and (plans := ranged_plans(self._table, device, with_dynamic_m(step.problem))):
                launches.extend(plans.launches)
            return choice

        choose_each(steps, adopt)
        return launches

    def choose(self, steps: Sequence[Step], device: Device) -> list[Choice]:
        return choose_each(steps, lambda step: self._choice_without_build(step, device))

    def _choice_without_build(self, step: Step, device: Device) -> Choice:
        own = self._own_choice(step, device)
        if own.resolution.how in ("exact", "range") or not _can_follow(step.problem) or self._is_built(own):
            return own

        problem = with_dynamic_m(step.problem)
        kernels = problem.kernels(device)
        extent = _extent(problem)
        precedents = self._precedents[_key(step)]
        for each in sorted(precedents, key=lambda each: abs(math.log(each.extent / extent))):
            name, config = each.resolution.candidate.kernel, each.resolution.candidate.config
            is_near = extent / _REACH <= each.extent <= extent * _REACH
            if is_near and name in kernels and kernels[name].fits(config):
                choice = Choice(each.resolution._replace(fields=problem.fields), kernels[name].plan(config))
                if self._is_built(choice):
                    return choice

        self._remember(step, own)
        return own

    def _own_choice(self, step: Step, device: Device) -> Choice:
        """Return what a step would run at this length alone, but with m as an argument, unless it is tuned without."""
        dynamic = with_dynamic_m(step.problem)
        if self._table is None:
            return choose_config(dynamic, device, None)

        choice = choose_config(step.problem, device, self._table)
        if dynamic is step.problem or choice.resolution.how == "exact" or choice.resolution.fields is not None:
            return choice
        fixed = choice.resolution.candidate
        candidate = first_default([dynamic.kernels(device)[fixed.kernel]], fixed.config)
        resolution = choice.resolution._replace(candidate=candidate, fields=dynamic.fields)
        return Choice(resolution, resolution.plan(dynamic, device))

    def _remember(self, step: Step, choice: Choice) -> None:
        precedents = self._precedents[_key(step)]
        precedent = _Precedent(_extent(step.problem), choice.resolution)
        if precedent not in precedents:
            precedents.append(precedent)
            del precedents[:-_MOST_PRECEDENTS]
        self._programs.update(map(program_key, choice.plan.launches))

    def _is_built(self, choice: Choice) -> bool:
        return self._programs.issuperset(map(program_key, choice.plan.launches))


def can_follow_lengths(steps: Sequence[Step]) -> bool:
    """Say whether a model multiplies matrices, and has no step, such as a convolution, that is built for one size."""
    problems = [step.problem for step in steps]
    return any(isinstance(each.fields, DynamicM) for each in problems) and all(map(_can_follow, problems))


def steps_at_anchors(file: ModelFile, options: ModelOptions, math_name: str) -> Iterator[Sequence[Step]]:
    """Yield a model's steps at each anchor length at which it can run. Its other sizes stay those of `options`."""
    for length in _ANCHOR_LENGTHS:
        with contextlib.suppress(InputError):
            anchored = dataclasses.replace(options, shapes=_with_length(file, options.shapes, length))
            yield file.steps(anchored, math_name).steps


def _with_length(file: ModelFile, shapes: Mapping[str, Sequence[int]], length: int) -> dict[str, Sequence[int]]:
    """Return shapes with another length. That is the first input's last free axis, and every axis of its name."""
    free_axes = [
        [(each.name, axis, size) for axis, size in enumerate(each.shape or ()) if not isinstance(size, int)]
        for each in file.inputs
    ]
    _, length_axis, length_name = next(filter(None, free_axes))[-1]

    changed = {name: list(shape) for name, shape in shapes.items()}
    for axes in free_axes:
        for name, axis, size in axes:
            if size == length_name and (size is not None or axis == length_axis):
                changed[name][axis] = length
    return dict(changed)


def _can_follow(problem: Problem) -> bool:
    return isinstance(problem.fields, DynamicM) or problem.operation.name in SIZED_BY_ARGUMENTS


def _key(step: Step) -> tuple[str, str]:
    return step.name, step.problem.operation.name


def _extent(problem: Problem) -> int:
    """Return a size that grows as the length does: that of a reduction's input, or else of the largest output."""
    is_reduction = problem.operation.name == "reduce"
    return max(buffer.size for buffer in problem.buffers if is_reduction or buffer.role != "input")
