"""A T1 file as a campaign of one problem."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tuner.checking.expected import Expected
from tuner.core import Array, Baseline, Grid, Space, Tolerance, with_origin
from tuner.core.campaign import Campaign, Settings
from tuner.core.expression import MAX_LIST_STEPS, parse
from tuner.errors import InputError, located, unknown
from tuner.formats.t1.data import DataReader, find_file
from tuner.formats.t1.document import Document, Extent, KernelPart, Parameter, ReferenceArgument, read_document
from tuner.user.amounts import whole_number
from tuner.user.arguments import InOut, Local
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

_SAMPLERS = {"deterministic": "exhaustive", "brute_force": "exhaustive", "random": "random", "random_sample": "random"}
# Under KTT a difference up to this always passes, and it is the threshold where a file gives none.
_FLOOR = 1e-4
_TRUTH_VALUES = {"true": True, "false": False}


def read_t1(path: Path) -> Campaign:
    document = read_document(path)
    with located(path):
        kernel, listed = document.KernelSpecification, document.ConfigurationSpace
        sizes = {} if kernel.ProblemSize is None else {"ProblemSize": _as_list(kernel.ProblemSize)}
        constants = {**_TRUTH_VALUES, **sizes}
        parameters = {each.Name: _values(each, constants) for each in listed.TuningParameters}
        if len(parameters) < len(listed.TuningParameters):
            raise InputError("TuningParameters: two have the same Name; remove one")
        with located("ConfigurationSpace"):
            space = Space(parameters, [condition.Expression for condition in listed.Conditions], constants)
        default = {each.Name: _default(each) for each in listed.TuningParameters if each.Default not in (None, [])}
        for name, value in default.items():
            if value not in parameters[name]:
                raise InputError(f"parameter {name}: its Default, {value!r}, is not among its Values; add or change it")
        problem = problem_of_call(_call(path, kernel, space, next(Grid(space).nearest(default))))
        operation = with_origin(problem.operation, "t1", path=str(path.resolve()))
        return Campaign(
            path.stem, [dataclasses.replace(problem, operation=operation, where=str(path))], _settings(document, space)
        )


def _call(path: Path, kernel: KernelPart, space: Space, default: Mapping[str, Any]) -> KernelCall:
    is_kernel_tuner = kernel.ProblemSize is not None
    reader = DataReader(path.parent, space.parameters, space.sizes, normal=is_kernel_tuner)
    names = [argument.Name for argument in kernel.Arguments]
    labels = [name if name and names.count(name) == 1 else f"Arguments[{i}]" for i, name in enumerate(names)]
    args = []
    for position, (argument, label) in enumerate(zip(kernel.Arguments, labels, strict=True)):
        with located(f"argument {label}"):
            args.append(reader.argument(argument, position))
    outputs = {label: arg.initial for label, arg in zip(labels, args, strict=True) if isinstance(arg, InOut)}
    if not outputs:
        raise InputError("Arguments: nothing is an output; give a Vector the AccessType WriteOnly or ReadWrite")
    expected, sums = {}, {}
    for reference in kernel.ReferenceArguments:
        with located(f"reference {reference.Name}"):
            if reference.TargetName not in outputs:
                raise unknown("TargetName", reference.TargetName, outputs)
            like = outputs[reference.TargetName]
            values = reader.fill(reference, like.dtype, like.shape, labels.index(reference.TargetName))
            expected[reference.TargetName] = Expected(values, _tolerance(reference))
            if reference.ValidationMethod == "AbsoluteDifference":
                sums[list(outputs).index(reference.TargetName)] = (
                    values,
                    max(_FLOOR, reference.ValidationThreshold or 0),
                )
    global_size, local_size = _launch_sizes(kernel)
    source = find_file(path.parent, kernel.KernelFile)
    return KernelCall(
        source=source,
        entry=kernel.KernelName,
        args=[*args, *[Local(kernel.SharedMemory)] * bool(kernel.SharedMemory)],
        labels=labels,
        copies_arrays=True,
        space=space,
        default=default,
        global_size=global_size,
        local_size=local_size,
        expected=[expected.get(label) for label in outputs] if expected else Baseline(default),
        check=functools.partial(_check_sums, sums) if sums else None,
        problem={"file": path.stem},
        options=[_anchored(option, path.parent) for option in kernel.CompilerOptions],
        include_dirs=[path.parent],
        defines=functools.partial(_kernel_tuner_macros, source.read_bytes(), global_size, local_size)
        if is_kernel_tuner
        else None,
    )


def _values(parameter: Parameter, constants: Mapping[str, Any]) -> list[Any]:
    with located(f"parameter {parameter.Name}"):
        values = parameter.Values
        try:
            values = parse(values)(constants, MAX_LIST_STEPS) if isinstance(values, str) else values
        except ZeroDivisionError:
            raise InputError("Values divides by zero") from None
        values = list(values) if isinstance(values, list | tuple) else [values]
        if parameter.Type == "string":
            return list(map(str, values))
        for value in values:
            if not isinstance(value, int | float) or (parameter.Type != "float" and value % 1 != 0):
                raise InputError(f"Values holds {value!r}, which is no {parameter.Type}")
        return [{"float": float, "bool": bool}.get(parameter.Type, int)(value) for value in values]


def _default(parameter: Parameter) -> Any:
    """Some files give it as a list of one value."""
    given = parameter.Default
    return given[0] if isinstance(given, list) and len(given) == 1 else given


def _as_list(sizes: list[int | str] | int) -> list[int | str]:
    listed = sizes if isinstance(sizes, list) else [sizes]
    return [int(size) if str(size).isdecimal() else size for size in listed]


def _launch_sizes(kernel: KernelPart) -> tuple[list[str], list[str]]:
    local = _axes(kernel.LocalSize)
    if kernel.ProblemSize is not None:
        extents = [*_as_list(kernel.ProblemSize), 1, 1][:3]
        divisors = [
            " * ".join(f"({each})" for each in given) or size
            for given, size in zip((kernel.GridDivX, kernel.GridDivY, kernel.GridDivZ), local, strict=True)
        ]
        total = [f"ceil(({n}) / ({by})) * {size}" for n, by, size in zip(extents, divisors, local, strict=True)]
    elif kernel.GlobalSize is None:
        raise InputError("KernelSpecification: give GlobalSize, or ProblemSize as Kernel Tuner does")
    elif kernel.GlobalSizeType == "OpenCL":
        total = _axes(kernel.GlobalSize)
    else:
        total = [f"{groups} * {size}" for groups, size in zip(_axes(kernel.GlobalSize), local, strict=True)]
    return total, local


def _axes(extent: Extent) -> list[str]:
    """T1 sizes are truncated to whole numbers."""
    return [f"int({size or 1})" for size in (extent.X, extent.Y, extent.Z)]


def _kernel_tuner_macros(source: bytes, total: list[str], local: list[str], names: Mapping[str, Any]) -> dict[str, int]:
    """Return the macros that Kernel Tuner adds by itself."""
    macros = {"kernel_tuner": 1}
    for axis, work_items, size in zip("xyz", total, local, strict=True):
        macros[f"block_size_{axis}"] = whole_number(size, names)
        macros[f"grid_size_{axis}"] = whole_number(work_items, names) // whole_number(size, names)
    # Each one that is defined costs a build for each of its values.
    return {
        n: value for n, value in macros.items() if n not in names and (n.encode() in source or b"include" in source)
    }


def _tolerance(reference: ReferenceArgument) -> Tolerance:
    threshold = _FLOOR if reference.ValidationThreshold is None else reference.ValidationThreshold
    if reference.ValidationMethod == "SideBySideRelativeComparison":
        return Tolerance(rtol=threshold, atol=0, _least=_FLOOR)
    return Tolerance(atol=max(_FLOOR, threshold))


def _check_sums(sums: Mapping[int, tuple[Array, float]], outputs: list[Array], config: object) -> bool:
    """T1's AbsoluteDifference bounds the sum of all the differences."""
    for index, (values, threshold) in sums.items():
        if (total := np.abs(np.subtract(outputs[index], values, dtype=np.float64)).sum()) > threshold:
            raise AssertionError(f"the differences sum to {total:.6g}, past the threshold of {threshold:g}")
    return True


def _anchored(option: str, folder: Path) -> str:
    """An include folder is sought beside the T1 file first."""
    beside = folder / option[2:].strip()
    return f"-I{beside}" if option.startswith("-I") and option[2:].strip() and beside.is_dir() else option


def _settings(document: Document, space: Space) -> Settings:
    limits = {budget.Type: budget.BudgetValue for budget in document.Budget}
    counts = [limits.get("ConfigurationCount"), limits.get("ConfigurationFraction", 0) * Grid(space).listing.count]
    trials = min((math.ceil(count) for count in counts if count), default=None)
    sampler = _SAMPLERS.get(document.Search.Name.lower()) if document.Search else None
    with located("Budget"):
        return Settings().override(trials=trials, time=limits.get("TuningDuration"), sampler=sampler)
