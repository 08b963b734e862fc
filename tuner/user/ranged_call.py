"""A call with ranges among its constants, as a problem that makes an ordinary call at each size."""

import contextlib
import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.core import Config, Device, Grid, Launch, LocalMemory, Misfit, Plan, Space, misfit, parse
from tuner.core.problem import Problem
from tuner.core.ranged_problem import RangedProblem, require_few_ranges
from tuner.core.ranges import DEFAULT_MAX_CONFIGS, Range, Sizes, describe_sizes, largest_first, used_as_a_macro
from tuner.core.space import EmptySpace
from tuner.core.traced import Trace, Traced
from tuner.core.traced_rules import rule_holds
from tuner.errors import InputError, located
from tuner.support.host import available_host_bytes
from tuner.support.source import without_comments
from tuner.support.units import format_bytes
from tuner.user.amounts import as_amounts, evaluate, global_offset, launch_size, local_size, whole_number
from tuner.user.arguments import Derived, Local, Out, Scalar, Scratch, Step
from tuner.user.call import KernelCall, require_forms, space_of, steps_of
from tuner.user.call_problem import problem_of_call
from tuner.user.entry_rules import declared_shapes, size_rules, step_rules, unwrapped, views_of
from tuner.user.program import ProgramMaker

# A size is taken to have no config where so many, from the default outwards, have no launch there.
_MOST_CONFIGS_TRIED = 2000


def ranged_or_plain_problem(call: KernelCall) -> Problem:
    """Turn a call into a problem, which is a `RangedProblem` where a constant is a range."""
    require_forms(call)
    _refuse_misplaced_ranges(call)
    ranges = {name: value for name, value in call.constants.items() if isinstance(value, Range)}
    if not ranges:
        if call.max_configs is not None:
            raise InputError('max_configs is for a call with a range, such as constants={"N": tuner.Range(1, 4096)}')
        return problem_of_call(call)

    if call.recorded:
        raise InputError(f"recorded=True cannot go with the range {min(ranges)}, since a recording has one size")
    if call.data_sets:
        raise InputError(
            f"data_sets cannot go with the range {min(ranges)}, whose configs are checked at many sizes already"
        )
    require_few_ranges(ranges)
    _refuse_views(call)
    _refuse_fixed_expected(call, ranges)
    ranged = _RangedCall(call, ranges)
    largest = ranged.largest_problem()
    return RangedProblem.over(
        dataclasses.replace(largest, optional=[name for name in largest.optional if name not in ranges]),
        ranges,
        max_configs=DEFAULT_MAX_CONFIGS if call.max_configs is None else call.max_configs,
        make=ranged.problem_at,
        is_legal=ranged.is_legal,
        size_rules=functools.partial(size_rules, ranged.space, ranged.steps, largest.fields),
        trace_rules=ranged.trace_rules,
    )


def refuse_ranges(call: KernelCall) -> None:
    """Raise InputError where a call that is to run once has a range among its constants."""
    require_forms(call)
    for name, value in call.constants.items():
        if isinstance(value, Range):
            raise InputError(f"constants: {name} is a range, which only tune_kernel takes; give one size")


class _RangedCall:
    """A call and its ranges. `space` is that of the largest sizes."""

    def __init__(self, call: KernelCall, ranges: Mapping[str, Range]) -> None:
        self._call = call
        self._ranges = ranges
        self.steps = steps_of(call)
        self.space = space_of(self._at({name: each.high for name, each in ranges.items()}))

        whole_space = Space(self.space.parameters)
        if objection := whole_space.objection({**next(iter(whole_space)), **call.default}):
            raise InputError(f"default: {dict(call.default)} is not in the space: {objection}")

    def largest_problem(self) -> Problem:
        """Return the problem of the largest size that has a config, and refuse the mistakes that show there."""
        for sizes in largest_first(self._ranges):
            if (config := self._first_legal(sizes)) is not None:
                break
        else:
            ranges = " and ".join(f"{name}={each}" for name, each in self._ranges.items())
            raise InputError(f"no config is legal at any size that was tried of {ranges}; relax the rules")

        self._require_room(sizes, config)
        self._require_one_program(sizes, config)
        with located(f"at the range's largest size, {describe_sizes(sizes)}"):
            return problem_of_call(dataclasses.replace(self._at(sizes), default=config))

    def problem_at(self, sizes: Sizes) -> Problem:
        """Return the problem at some sizes, or raise Misfit where the rules leave it no config."""
        if (config := self._first_legal(sizes)) is None:
            raise Misfit(f"no config is legal at {describe_sizes(sizes)}")
        with located(f"at {describe_sizes(sizes)}"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "nothing uses the parameter")  # The largest size has said so.
            return problem_of_call(dataclasses.replace(self._at(sizes), default=config))

    def is_legal(self, config: Config, sizes: Sizes, device: Device | None = None) -> bool:
        """Say whether a config obeys the rules and has launches at some sizes. No argument is made for that."""
        names = {**self.space.sizes, **sizes, **config}
        try:
            if not all(evaluate(rule, names) for rule in self.space.rules):
                return False
            launches = [_bare_launch(step, names) for step in self.steps]
            extents = [whole_number(extent, names) for shape, _ in declared_shapes(self.steps) for extent in shape]
        except (Misfit, ZeroDivisionError):
            return False

        if min(extents, default=1) < 1 or not all(map(_has_whole_groups, launches)):
            return False
        return device is None or misfit(Plan([], launches), device) is None

    def trace_rules(self, config: Config, device: Device, sizes: Sizes, trace: Trace) -> bool:
        """Do as `is_legal` does, on sizes that note in a trace all that decides the answer."""
        traced = {name: Traced(size, name, trace) for name, size in sizes.items()}
        names = {**self.space.sizes, **traced, **config}
        steps = [_without_functions(step, names) for step in self.steps]
        return all(rule_holds(rule, names, sizes, trace) for rule in (*self.space.rules, *step_rules(steps, device)))

    def _at(self, sizes: Sizes) -> KernelCall:
        return dataclasses.replace(self._call, constants={**self._call.constants, **sizes})

    def _first_legal(self, sizes: Sizes) -> Config | None:
        """Return the legal config that is nearest to the default at some sizes, if there is one."""
        configs = Grid(space_of(self._at(sizes))).nearest(self._call.default)
        with contextlib.suppress(EmptySpace):
            for config in itertools.islice(configs, _MOST_CONFIGS_TRIED):
                if self.is_legal(config, sizes):
                    return config
        return None

    def _require_room(self, sizes: Sizes, config: Config) -> None:
        """Refuse a size whose arrays could not even be made, before a function of the user's is asked to."""
        names = {**self.space.sizes, **sizes, **config}
        for shape, item_bytes in declared_shapes(self.steps):
            nbytes = item_bytes
            for extent in shape:
                nbytes *= whole_number(extent, names)
            if nbytes > available_host_bytes():
                raise InputError(
                    f"the range is too large for the device and the host: at {describe_sizes(sizes)}, an argument "
                    f"takes {format_bytes(nbytes)}, and {format_bytes(available_host_bytes())} is free; lower its end"
                )

    def _require_one_program(self, largest: Sizes, config: Config) -> None:
        """Refuse a source, macros or options that follow a ranged size. Only a build shows its use as a plain name."""

        def program_at(sizes: Sizes) -> Any:
            return ProgramMaker(self._call, {**self.space.sizes, **sizes}).for_config(config)

        program = program_at(largest)
        source = without_comments(program.source)
        for name, each in self._ranges.items():
            is_tested = re.search(rf"^[ \t]*#[ \t]*(if|elif|ifdef|ifndef)\b.*\b{re.escape(name)}\b", source, re.M)
            others = {each.low, max(each.low, largest[name] - each.multiple_of)}
            if is_tested or any(program_at({**largest, name: size}) != program for size in others):
                raise used_as_a_macro(name)


def _refuse_misplaced_ranges(call: KernelCall) -> None:
    defines = call.defines if isinstance(call.defines, Mapping) else {}
    for name, value in {**call.sizes, **defines}.items():
        if isinstance(value, Range):
            raise used_as_a_macro(name)
    for name, value in call.problem.items():
        if isinstance(value, Range):
            raise InputError(f"problem: {name} is a range, which belongs in constants=")

    parameters = call.space if isinstance(call.space, Mapping) else {}
    for name, values in parameters.items():
        if isinstance(values, Range):
            raise InputError(f"space: {name} is a range of sizes, which belongs in constants=; give a list of values")

    for step in steps_of(call):
        given = [*as_amounts(step.global_size), *as_amounts(step.local_size)]
        given += [arg.expr if isinstance(arg, Scalar) else arg for arg in step.args]
        given += [extent for shape, _ in declared_shapes([step]) for extent in shape]
        if any(isinstance(each, Range) for each in given):
            raise InputError(
                'a range is no argument and no size itself. Name it, as in constants={"N": tuner.Range(1, 4096)}, and '
                'use that name: tuner.Scalar("N", np.int32), shape=["N"]'
            )


def _refuse_fixed_expected(call: KernelCall, ranges: Mapping[str, Range]) -> None:
    """Refuse expected values that are arrays, for an output whose shape follows a range."""
    if not isinstance(call.expected, list | tuple) or not all(isinstance(each, np.ndarray) for each in call.expected):
        return
    outputs = [arg for step in steps_of(call) for arg in step.args if isinstance(arg, Out)]
    extents = [extent for output in outputs for extent in as_amounts(output.shape) if isinstance(extent, str)]
    if call.expected and (names := {name for extent in extents for name in parse(extent).names} & ranges.keys()):
        name = min(names)
        raise InputError(
            f"expected: an output's shape follows {name}, so give a function, such as lambda c: [y[: c[{name!r}]]]"
        )


def _refuse_views(call: KernelCall) -> None:
    if any(map(views_of, steps_of(call))):
        raise InputError(
            "a call with a Range takes no tuner.View, since a sub-buffer can start at only some offsets; pass the "
            "whole buffer, and the offset as a tuner.Scalar"
        )


def _bare_launch(step: Step, names: Mapping[str, Any]) -> Launch:
    """Return a step's launch with its sizes and its local memory, and with no program and no other argument."""
    local_memory: Sequence[LocalMemory] = [
        LocalMemory(whole_number(arg.bytes_expr, names)) for arg in step.args if isinstance(arg, Local)
    ]
    group = local_size(step.local_size, names)
    offset = global_offset(step.global_offset, names)
    return Launch("", step.entry, local_memory, launch_size(step.global_size, names), group, global_offset=offset)


def _without_functions(step: Step, names: Mapping[str, Any]) -> Step:
    """Return a step with an expression in the place of each function of traced sizes, in its launch and its shapes."""

    def spelled(amounts: Any) -> Any:
        value = evaluate(amounts, names) if callable(amounts) else amounts
        if isinstance(value, list | tuple | np.ndarray):
            return list(map(spelled, value))
        return value.text if isinstance(value, Traced) else value

    args: list[Any] = []
    for arg in map(unwrapped, step.args):
        if isinstance(arg, Local):
            args.append(dataclasses.replace(arg, bytes_expr=spelled(arg.bytes_expr)))
        elif isinstance(arg, Out | Scratch | Derived):
            args.append(dataclasses.replace(arg, shape=spelled(arg.shape)))

    launch = {name: spelled(getattr(step, name)) for name in ("global_size", "local_size", "global_offset")}
    return dataclasses.replace(step, args=args, **launch)


def _has_whole_groups(launch: Launch) -> bool:
    groups = as_amounts(launch.local_size or [1] * len(launch.global_size))
    return all(
        min(total, group) >= 1 and total % group == 0 for total, group in zip(launch.global_size, groups, strict=True)
    )
