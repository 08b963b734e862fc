"""Asking the compiler for a kernel's parameters."""

import dataclasses
import re
from typing import Any

from tuner.core.plan import ELEMENT_TYPES, Launch, program_text
from tuner.runtime.backends.interface import ArgumentInfo, Backend, BuildError, DriverError
from tuner.runtime.backends.programs import ProgramCache
from tuner.runtime.protocol.signature import KernelParameter, Signature

_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
# OpenCL's CL_KERNEL_ARG_ADDRESS_*, CL_KERNEL_ARG_ACCESS_* and CL_KERNEL_ARG_TYPE_CONST.
_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant"}
_ACCESS = {0x11A0: "read_only", 0x11A1: "write_only"}
_CONST_BIT = 1
# What clang's __builtin_classify_type gives, and the codes by which a probe passes that on.
_CLANG_INTEGER, _CLANG_FLOAT = 1, 8
_IS_OTHER, _IS_INTEGER, _IS_FLOAT = 1, 2, 3


def read_signature(backend: Backend, programs: ProgramCache, launch: Launch) -> Signature:
    """Build a launch's program with its arguments' details, and return its kernel's parameters."""
    program = programs.build(program_text(launch), [*launch.options, "-cl-kernel-arg-info"])
    entries = backend.entries(program)
    if launch.entry not in entries:
        return Signature(entries, None)

    kernel = backend.kernel(program, launch.entry)
    parameters = [_parameter(info) if info else None for info in backend.arguments(kernel)]

    # The driver gives only the name of a typedef or a struct.
    unknown_types = sorted({_base(each) for each in parameters if each and not (each.dtype or each.is_opaque)})
    details = _probe_types(backend, programs, launch, unknown_types) if unknown_types else {}
    completed = [dataclasses.replace(each, **details.get(_base(each), {})) if each else None for each in parameters]
    return Signature(entries, completed)


def _parameter(info: ArgumentInfo) -> KernelParameter:
    parameter = KernelParameter(
        name=info.name.strip(),
        type_name=info.type_name.strip(),
        space=_SPACES.get(info.address_qualifier, "private"),
        is_const=bool(info.type_qualifier & _CONST_BIT),
        access=_ACCESS.get(info.access_qualifier, ""),
    )
    # A built-in type is an element type and perhaps a count of lanes, as in "float4".
    match = re.fullmatch(r"([a-z]+?)(\d*)", _base(parameter).replace("unsigned ", "u"))
    if match and match[1] in _DTYPES:
        return dataclasses.replace(parameter, dtype=_DTYPES[match[1]], lanes=int(match[2] or 1))
    return parameter


def _base(parameter: KernelParameter) -> str:
    return parameter.type_name.rstrip("* ")


def _probe_types(backend: Backend, programs: ProgramCache, launch: Launch, names: list[str]) -> dict[str, Any]:
    """Return each named type's `dtype` and `lanes`, as far as the compiler tells them.

    All share one build, since a library's source can take many seconds. Where that fails, each gets its own.
    """
    kernels = {f"tuner_probe_{number}": name for number, name in enumerate(names)}
    text = "\n".join([program_text(launch), *(_probe_kernel(entry, name) for entry, name in kernels.items()), ""])
    try:
        program = programs.build(text, launch.options)
        return {name: _probed(backend, backend.kernel(program, entry)) for entry, name in kernels.items()}
    except (BuildError, DriverError):
        details: dict[str, Any] = {}
        if len(names) > 1:
            for name in names:
                details |= _probe_types(backend, programs, launch, [name])
        return details


def _probe_kernel(entry: str, type_name: str) -> str:
    """Return a kernel whose required work-group size has a type's size and class. That can be read without a launch."""
    clang_class = f"__builtin_classify_type(*({type_name} *)0)"
    if_not_integer = f"{clang_class} == {_CLANG_FLOAT} ? {_IS_FLOAT} : {_IS_OTHER}"
    code = f"{clang_class} == {_CLANG_INTEGER} ? {_IS_INTEGER} : {if_not_integer}"
    attribute = f"reqd_work_group_size(sizeof({type_name}), {code}, 1)"
    return f"kernel __attribute__(({attribute})) void {entry}(global int *unused) {{}}"


def _probed(backend: Backend, probe: Any) -> dict[str, Any]:
    nbytes, kind, _ = backend.limits(probe)().required_size
    if kind == _IS_OTHER:
        return {"lanes": nbytes}
    return {"dtype": f"{'int' if kind == _IS_INTEGER else 'float'}{8 * nbytes}", "lanes": 1}
