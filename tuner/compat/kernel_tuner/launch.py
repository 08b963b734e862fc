"""Kernel Tuner's grids, macros, kernel names and devices, in our terms."""

import dataclasses
import functools
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.compat.kernel_tuner.arguments import Arguments
from tuner.compat.kernel_tuner.expressions import evaluate, pasted
from tuner.core import Config, Device, Plan
from tuner.core.problem import Problem
from tuner.errors import DeviceError, InputError
from tuner.runtime.devices.selection import by_preference, list_devices
from tuner.runtime.machine.drivers import is_embedded
from tuner.support.source import without_comments
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call
from tuner.user.program import ProgramMaker

_USUAL_BLOCK = (256, 1, 1)
_USUAL_NAMES = ("block_size_x", "block_size_y", "block_size_z")
_GRID_NAMES = ("grid_size_x", "grid_size_y", "grid_size_z")


@dataclass(frozen=True)
class Grid:
    problem_size: Any
    divisors: Sequence[Any]
    given_names: Sequence[str] | None

    def __post_init__(self) -> None:
        names = () if self.given_names is None else self.given_names
        if isinstance(names, str) or len(names) > len(_USUAL_NAMES):
            raise InputError("block_size_names: give a list of up to three names")

    @property
    def names(self) -> list[str]:
        given = list(self.given_names or ())
        return [*given, *_USUAL_NAMES[len(given) :]]

    def block(self, config: Config) -> list[int]:
        return [int(config.get(name, usual)) for name, usual in zip(self.names, _USUAL_BLOCK, strict=True)]

    def groups(self, config: Config) -> list[int]:
        sizes = self.problem_size(dict(config)) if callable(self.problem_size) else self.problem_size
        sizes = list(sizes) if _is_list(sizes) else [sizes]
        if len(sizes) > len(self.names):
            raise InputError(f"problem_size: give up to three sizes, not {len(sizes)}")
        sizes += [1] * (len(self.names) - len(sizes))

        axes = zip(sizes, self.divisors, self.names, strict=True)
        return [
            math.ceil(int(evaluate(size, config)) / float(config.get(name, 1) if by is None else _product(by, config)))
            for size, by, name in axes
        ]

    def work_items(self, config: Config) -> list[int]:
        return [count * size for count, size in zip(self.groups(config), self.block(config), strict=True)]

    def macros(self, config: Config) -> dict[str, Any]:
        groups = dict(zip(_GRID_NAMES, self.groups(config), strict=True))
        return {**groups, **dict(zip(self.names, self.block(config), strict=True)), **config, "kernel_tuner": 1}


def block_size_names_in(parameters: Iterable[str]) -> list[str]:
    """Return the usual names that are spelled in another case, as BLOCK_SIZE_X, which `tune_kernel` also takes."""
    return sorted((name for name in parameters if name.lower() in _USUAL_NAMES and not name.islower()), key=str.lower)


def require_tunable(parameters: Any) -> None:
    """Refuse the parameters that a result or a macro would hide, and those that stand for a device's settings."""
    if not isinstance(parameters, Mapping):
        raise InputError('tune_params: give a dict of value lists, such as {"block_size_x": [32, 64]}')
    for name in parameters:
        if name in (*_GRID_NAMES, "time"):
            raise InputError(f"tune_params: the name {name!r} is taken; choose another")
        if str(name).startswith("nvml_"):
            raise InputError(f"tune_params: {name} is not supported, since no clock or power limit is ever set here")


def call_of(
    name: str,
    source: Any,
    grid: Grid,
    given: Sequence[Any],
    space: Mapping[str, Sequence[Any]],
    lang: str | None,
    options: Sequence[str] | None,
    defines: Mapping[str, Any] | None,
    answer: Sequence[Any] | None,
) -> tuple[KernelCall, Arguments]:
    """Return a call that lacks only its check, and the script's arguments."""
    if lang is not None and lang.lower() != "opencl":
        raise InputError(f"lang={lang!r} is not supported; only OpenCL kernels can be run")
    if isinstance(source, list | tuple):
        if len(source) != 1:
            raise InputError("a list of several files as kernel_source is not supported; #include the others")
        source = source[0]

    text = (
        ""
        if callable(source)
        else without_comments(
            ProgramMaker(KernelCall(source=source, space={}, options=options or ()), {}).load_source(source)
        )
    )
    if "__global__" in text and not re.search(r"\b(__)?kernel\b", text):
        raise InputError("this is a CUDA kernel, and only OpenCL kernels can be run")

    arguments = Arguments.of(given, answer, "" if name in space else text, name)
    size = None if callable(grid.problem_size) else grid.problem_size
    call = KernelCall(
        source=source,
        entry=name,
        args=arguments.for_call(),
        copies_arrays=True,
        space=space,
        global_size=grid.work_items,
        local_size=grid.block,
        options=options or (),
        problem={} if size is None else {"problem_size": size},
        macros=functools.partial(_usual_macros, grid, space) if defines is None else lambda _: {},
        defines=None if defines is None else functools.partial(_macro_texts, defines, space),
    )
    return call, arguments


def problem_of(call: KernelCall) -> Problem:
    """Turn a call into a problem. Where the kernel's name is a parameter, each config launches the kernel it names."""
    name = str(call.entry)
    if not isinstance(call.space, Mapping) or name not in call.space:
        return problem_of_call(call)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"nothing uses the parameter {re.escape(name)}:")
        problem = problem_of_call(call)
    (kernel,) = problem.operation.kernels

    def plan(fields: Any, config: Config) -> Plan:
        usual = kernel.plan(fields, config)
        return Plan(usual.buffers, [dataclasses.replace(each, entry=str(config[name])) for each in usual.launches])

    operation = dataclasses.replace(problem.operation, kernels=[dataclasses.replace(kernel, plan=plan)])
    return dataclasses.replace(problem, operation=operation)


def choose_device(platform: int, device: int) -> tuple[int, Device]:
    """Return a device by its place in the loader's order, with its index in ours. Kernel Tuner would not see the `cpu`
    extra's runtime, so that comes last.
    """
    listed = list_devices(in_order=True)
    names = list(dict.fromkeys(each.platform for each in sorted(listed, key=is_embedded)))
    try:
        chosen = [each for each in listed if each.platform == names[platform]][device]
    except (IndexError, TypeError):
        raise DeviceError(
            f"there is no device {device!r} on platform {platform!r}; the platforms are {names}"
        ) from None
    return by_preference(listed).index(chosen), chosen


def _is_list(given: Any) -> bool:
    return np.iterable(given) and not isinstance(given, str)


def _product(divisor: Any, config: Config) -> Any:
    if _is_list(divisor):
        return math.prod(_product(each, config) for each in divisor if each is not None)
    return int(evaluate(divisor, config)) if isinstance(divisor, str) else evaluate(divisor, config)


def _usual_macros(grid: Grid, space: Mapping[str, Sequence[Any]], config: Config) -> dict[str, str]:
    return _macro_texts({**grid.macros(config), **_as_given(config, space)}, space, config)


def _macro_texts(defines: Mapping[str, Any], space: Mapping[str, Sequence[Any]], config: Config) -> dict[str, str]:
    """Return macros as Kernel Tuner writes them, which is as Python prints them. So True is `True`, and not 1."""
    values = _as_given(config, space)

    def text(value: Any) -> str:
        if isinstance(value, str):
            return pasted(value, values)
        return str(value(dict(values)) if callable(value) else value)

    return {name: " ".join(text(value).splitlines()) for name, value in defines.items()}


def _as_given(config: Config, space: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Return a config with the script's own floats, since float32's 0.1 prints as 0.10000000149 once it is Python's."""
    values = dict(config)
    for name, value in config.items():
        if isinstance(value, float):
            narrow = (each for each in space[name] if isinstance(each, np.float16 | np.float32))
            values[name] = next((each for each in narrow if float(each) == value), value)
    return values
