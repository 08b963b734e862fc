"""A script's kernel, as a call and a problem of ours."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.compat.kernel_tuner.arguments import ScriptArguments
from tuner.compat.kernel_tuner.grid import GRID_SIZE_NAMES, LaunchGrid
from tuner.compat.kernel_tuner.macros import TuneParams, macro_texts, usual_macros
from tuner.core import Config, Plan
from tuner.core.problem import Problem
from tuner.errors import InputError
from tuner.support.source import without_comments
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call
from tuner.user.program import ProgramMaker


@dataclass(frozen=True)
class ScriptKernel:
    """What a script says of its kernel, to both `tune_kernel` and `run_kernel`."""

    name: str
    source: Any
    lang: str | None
    compiler_options: Sequence[str] | None
    defines: Mapping[str, Any] | None
    grid: LaunchGrid


def require_tunable(parameters: Any) -> None:
    """Refuse the parameters that a result or a macro would hide, and those that stand for a device's settings."""
    if not isinstance(parameters, Mapping):
        raise InputError('tune_params: give a dict of value lists, such as {"block_size_x": [32, 64]}')
    for name in parameters:
        if name in (*GRID_SIZE_NAMES, "time"):
            raise InputError(f"tune_params: the name {name!r} is taken; choose another")
        if str(name).startswith("nvml_"):
            raise InputError(f"tune_params: {name} is not supported, since no clock or power limit is ever set here")


def call_of(
    kernel: ScriptKernel, space: TuneParams, given: Sequence[Any], answer: Sequence[Any] | None
) -> tuple[KernelCall, ScriptArguments]:
    """Return a call that lacks only its check, and the script's arguments."""
    if kernel.lang is not None and kernel.lang.lower() != "opencl":
        raise InputError(f"lang={kernel.lang!r} is not supported; only OpenCL kernels can be run")
    grid = kernel.grid
    call = KernelCall(
        source=_only_source(kernel.source),
        options=kernel.compiler_options or (),
        entry=kernel.name,
        copies_arrays=True,
        space=space,
        global_size=grid.global_size,
        local_size=grid.local_size,
        problem={} if grid.problem_size is None or callable(grid.problem_size) else {"problem_size": grid.problem_size},
    )

    # Where the name is a parameter, no one kernel's declaration holds for all configs.
    text = _opencl_text(call)
    arguments = ScriptArguments.of(given, answer, "" if kernel.name in space else text, kernel.name)
    call = dataclasses.replace(call, args=arguments.for_call())

    if kernel.defines is None:
        return dataclasses.replace(call, macros=functools.partial(usual_macros, grid, space)), arguments
    # A script's own `defines` replace all other macros.
    defines = functools.partial(macro_texts, kernel.defines, space)
    return dataclasses.replace(call, macros=lambda _: {}, defines=defines), arguments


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


def _only_source(source: Any) -> Any:
    if not isinstance(source, list | tuple):
        return source
    if len(source) != 1:
        raise InputError("a list of several files as kernel_source is not supported; #include the others")
    return source[0]


def _opencl_text(call: KernelCall) -> str:
    """Return the source without its comments, or nothing where a function generates it. Refuse CUDA."""
    if callable(call.source):
        return ""
    text = without_comments(ProgramMaker(call, sizes={}).load_source(call.source))
    if "__global__" in text and not re.search(r"\b(__)?kernel\b", text):
        raise InputError("this is a CUDA kernel, and only OpenCL kernels can be run")
    return text
