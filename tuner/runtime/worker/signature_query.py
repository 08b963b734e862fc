"""Asking the compiler for a kernel's parameters."""

import contextlib
import dataclasses
import re
from typing import Any

from tuner.core.plan import ELEMENT_TYPES, Launch, program_text
from tuner.runtime.backends.interface import ArgumentInfo, Backend, BuildError, DriverError
from tuner.runtime.backends.programs import ProgramCache
from tuner.runtime.protocol.signature import KernelParameter, Signature

_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant"}
_ACCESS = {0x11A0: "read_only", 0x11A1: "write_only"}
_CONST_BIT = 1


def read_signature(backend: Backend, programs: ProgramCache, launch: Launch) -> Signature:
    program = programs.build(program_text(launch), [*launch.options, "-cl-kernel-arg-info"])
    entries = backend.entries(program)
    if launch.entry not in entries:
        return Signature(entries, None)
    parameters = [info and _parameter(info) for info in backend.arguments(backend.kernel(program, launch.entry))]
    hidden = sorted({_base(each) for each in parameters if each and not (each.dtype or each.is_opaque)})
    resolved = {name: _resolve(backend, programs, launch, name) for name in hidden}
    return Signature(
        entries, [each and dataclasses.replace(each, **resolved.get(_base(each), {})) for each in parameters]
    )


def _parameter(info: ArgumentInfo) -> KernelParameter:
    space, is_const = _SPACES.get(info.address_qualifier, "private"), bool(info.type_qualifier & _CONST_BIT)
    parameter = KernelParameter(
        info.name.strip(), info.type_name.strip(), space, is_const, _ACCESS.get(info.access_qualifier, "")
    )
    match = re.fullmatch(r"([a-z]+?)(\d*)", _base(parameter).replace("unsigned ", "u"))
    if match and match[1] in _DTYPES:
        return dataclasses.replace(parameter, dtype=_DTYPES[match[1]], lanes=int(match[2] or 1))
    return parameter


def _base(parameter: KernelParameter) -> str:
    return parameter.type_name.rstrip("* ")


def _resolve(backend: Backend, programs: ProgramCache, launch: Launch, type_name: str) -> dict[str, Any]:
    """Return a typedef's size and class. They travel as a work-group size, which can be read without a launch."""
    # In clang's classes, 1 is an integer and 8 a float.
    kind = f"__builtin_classify_type(*({type_name} *)0)"
    attribute = f"reqd_work_group_size(sizeof({type_name}), {kind} == 1 ? 2 : {kind} == 8 ? 3 : 1, 1)"
    text = f"{program_text(launch)}\nkernel __attribute__(({attribute})) void tuner_probe(global int *unused) {{}}\n"
    with contextlib.suppress(BuildError, DriverError):
        size, code, _ = backend.limits(
            backend.kernel(programs.build(text, launch.options), "tuner_probe")
        )().required_size
        return {"lanes": size} if code == 1 else {"dtype": f"{'int' if code == 2 else 'float'}{8 * size}", "lanes": 1}
    return {}
