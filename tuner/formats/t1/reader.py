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
from tuner.formats.t1.document import Document, Extent, KernelPart, ReferenceArgument, TuningParameter, read_document
from tuner.user.amounts import whole_number
from tuner.user.arguments import InOut, Local
from tuner.user.call import KernelCall
from tuner.user.call_problem import problem_of_call

# Our samplers for KTT's and Kernel Tuner's names of a search. Any other name gets the default one.
_SAMPLERS = {"deterministic": "exhaustive", "brute_force": "exhaustive", "random": "random", "random_sample": "random"}
# Under KTT a difference up to this always passes, and it is the threshold where a file gives none.
_KTT_THRESHOLD = 1e-4
_TRUTH_VALUES = {"true": True, "false": False}


def read_t1(path: Path) -> Campaign:
    """Read a T1 file, with the source and the data files that it names."""
    document = read_document(path)
    with located(path):
        space, default = _space_and_default(document)
        problem = problem_of_call(_call(path, document.KernelSpecification, space, default))

        # The origin lets `retry` and `verify` read the file again.
        operation = with_origin(problem.operation, "t1", path=str(path.resolve()))
        problem = dataclasses.replace(problem, operation=operation, where=str(path))
        return Campaign(path.stem, [problem], _settings(document, space))


def _space_and_default(document: Document) -> tuple[Space, Mapping[str, Any]]:
    """Return the space, and the legal config that is nearest to the parameters' own Defaults."""
    listed = document.ConfigurationSpace
    constants: dict[str, Any] = dict(_TRUTH_VALUES)
    if (problem_size := document.KernelSpecification.ProblemSize) is not None:
        constants["ProblemSize"] = _as_list(problem_size)

    parameters = {each.Name: _values(each, constants) for each in listed.TuningParameters}
    if len(parameters) < len(listed.TuningParameters):
        raise InputError("TuningParameters: two have the same Name; remove one")
    with located("ConfigurationSpace"):
        space = Space(parameters, [condition.Expression for condition in listed.Conditions], constants)

    default = {each.Name: _default(each) for each in listed.TuningParameters if each.Default not in (None, [])}
    for name, value in default.items():
        if value not in parameters[name]:
            raise InputError(f"parameter {name}: its Default, {value!r}, is not among its Values; add or change it")
    return space, next(Grid(space).nearest(default))


def _call(path: Path, kernel: KernelPart, space: Space, default: Mapping[str, Any]) -> KernelCall:
    """Return the call of `tune_kernel` that a kernel's specification stands for."""
    is_kernel_tuner = kernel.ProblemSize is not None
    reader = DataReader(path.parent, space.parameters, space.sizes, normal=is_kernel_tuner)

    # An argument without a name of its own goes by its position.
    names = [argument.Name for argument in kernel.Arguments]
    labels = [name if name and names.count(name) == 1 else f"Arguments[{i}]" for i, name in enumerate(names)]
    args = []
    for position, (argument, label) in enumerate(zip(kernel.Arguments, labels, strict=True)):
        with located(f"argument {label}"):
            args.append(reader.argument(argument, position))

    outputs = {label: arg.initial for label, arg in zip(labels, args, strict=True) if isinstance(arg, InOut)}
    if not outputs:
        raise InputError("Arguments: nothing is an output; give a Vector the AccessType WriteOnly or ReadWrite")

    expected = {}
    sums = {}  # By an output's position: its expected values, and the most that its differences may add up to.
    for reference in kernel.ReferenceArguments:
        with located(f"reference {reference.Name}"):
            if reference.TargetName not in outputs:
                raise unknown("TargetName", reference.TargetName, outputs)
            like = outputs[reference.TargetName]
            values = reader.fill(reference, like.dtype, like.shape, labels.index(reference.TargetName))
            expected[reference.TargetName] = Expected(values, _tolerance(reference))
            if reference.ValidationMethod == "AbsoluteDifference":
                threshold = max(_KTT_THRESHOLD, reference.ValidationThreshold or 0)
                sums[list(outputs).index(reference.TargetName)] = values, threshold

    if kernel.SharedMemory:
        args.append(Local(kernel.SharedMemory))

    global_size, local_size = _launch_sizes(kernel)
    source = find_file(path.parent, kernel.KernelFile)
    defines = None
    if is_kernel_tuner:
        defines = functools.partial(_kernel_tuner_macros, source.read_bytes(), global_size, local_size)

    return KernelCall(
        source=source,
        entry=kernel.KernelName,
        args=args,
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
        defines=defines,
    )


def _values(parameter: TuningParameter, constants: Mapping[str, Any]) -> list[Any]:
    """Return a parameter's values, each of its Type."""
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
        convert = {"float": float, "bool": bool}.get(parameter.Type, int)
        return [convert(value) for value in values]


def _default(parameter: TuningParameter) -> Any:
    """Return a parameter's Default, which some files give as a list of one value."""
    given = parameter.Default
    return given[0] if isinstance(given, list) and len(given) == 1 else given


def _as_list(sizes: list[int | str] | int) -> list[int | str]:
    listed = sizes if isinstance(sizes, list) else [sizes]
    return [int(size) if str(size).isdecimal() else size for size in listed]


def _launch_sizes(kernel: KernelPart) -> tuple[list[str], list[str]]:
    """Return the global and the local size in work-items, as an expression for each of the three axes."""
    local = _axes(kernel.LocalSize)
    if kernel.ProblemSize is not None:
        # Kernel Tuner has a group for each GridDiv of the problem's size, or else for each local size of it.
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
    else:  # CUDA and Vulkan count groups.
        total = [f"{groups} * {size}" for groups, size in zip(_axes(kernel.GlobalSize), local, strict=True)]
    return total, local


def _axes(extent: Extent) -> list[str]:
    """Return an expression for each axis. T1 truncates sizes to whole numbers."""
    return [f"int({size or 1})" for size in (extent.X, extent.Y, extent.Z)]


def _kernel_tuner_macros(source: bytes, total: list[str], local: list[str], names: Mapping[str, Any]) -> dict[str, int]:
    """Return the macros that Kernel Tuner adds by itself."""
    macros = {"kernel_tuner": 1}
    for axis, work_items, size in zip("xyz", total, local, strict=True):
        macros[f"block_size_{axis}"] = whole_number(size, names)
        macros[f"grid_size_{axis}"] = whole_number(work_items, names) // whole_number(size, names)

    # A macro costs a build for each of its values, so define only those that the source may use.
    may_use = [name for name in macros if name.encode() in source or b"include" in source]
    return {name: macros[name] for name in may_use if name not in names}


def _tolerance(reference: ReferenceArgument) -> Tolerance:
    threshold = _KTT_THRESHOLD if reference.ValidationThreshold is None else reference.ValidationThreshold
    if reference.ValidationMethod == "SideBySideRelativeComparison":
        return Tolerance(rtol=threshold, atol=0, _least=_KTT_THRESHOLD)
    return Tolerance(atol=max(_KTT_THRESHOLD, threshold))


def _check_sums(sums: Mapping[int, tuple[Array, float]], outputs: list[Array], config: object) -> bool:
    """T1's AbsoluteDifference bounds the sum of all the differences."""
    for index, (values, threshold) in sums.items():
        if (total := np.abs(np.subtract(outputs[index], values, dtype=np.float64)).sum()) > threshold:
            raise AssertionError(f"the differences sum to {total:.6g}, past the threshold of {threshold:g}")
    return True


def _anchored(option: str, folder: Path) -> str:
    """Return a compiler option, with the folder of an -I taken from beside the T1 file where it is there."""
    included = option.removeprefix("-I").strip()
    if option.startswith("-I") and included and (folder / included).is_dir():
        return f"-I{folder / included}"
    return option


def _settings(document: Document, space: Space) -> Settings:
    """Return the file's budget and search. Of a count and a fraction of the space, the smaller holds."""
    limits = {budget.Type: budget.BudgetValue for budget in document.Budget}
    counts = [limits.get("ConfigurationCount"), limits.get("ConfigurationFraction", 0) * Grid(space).listing.count]
    trials = min((math.ceil(count) for count in counts if count), default=None)
    sampler = _SAMPLERS.get(document.Search.Name.lower()) if document.Search else None
    with located("Budget"):
        return Settings().override(trials=trials, time=limits.get("TuningDuration"), sampler=sampler)
