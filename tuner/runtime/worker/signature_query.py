"""Asking the compiler for a kernel's parameters."""

import contextlib
import dataclasses
import re
from typing import Any

import pyopencl as cl

from tuner.core.plan import ELEMENT_TYPES, Launch, program_text
from tuner.runtime.opencl import BuildError, Programs
from tuner.runtime.signature import Parameter, Signature

_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}


def read_signature(programs: Programs, handle: Any, launch: Launch) -> Signature:
    program = programs.build(program_text(launch), [*launch.options, "-cl-kernel-arg-info"])
    entries = [name for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]
    if launch.entry not in entries:
        return Signature(entries, None)
    kernel = cl.Kernel(program, launch.entry)
    parameters = [_parameter(kernel, index) for index in range(kernel.num_args)]
    hidden = sorted({_base(each) for each in parameters if each and not each.dtype})
    resolved = {name: _resolve(programs, handle, launch, name) for name in hidden}
    return Signature(
        entries, [each and dataclasses.replace(each, **resolved.get(_base(each), {})) for each in parameters]
    )


def _parameter(kernel: Any, index: int) -> Parameter | None:
    info = cl.kernel_arg_info
    try:
        name, type_name = (kernel.get_arg_info(index, what).strip() for what in (info.NAME, info.TYPE_NAME))
        space = cl.kernel_arg_address_qualifier.to_string(kernel.get_arg_info(index, info.ADDRESS_QUALIFIER))
        is_const = bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
    except cl.Error:
        return None
    parameter = Parameter(name, type_name, space.lower(), is_const)
    match = re.fullmatch(r"([a-z]+?)(\d*)", _base(parameter).replace("unsigned ", "u"))
    if match and match[1] in _DTYPES:
        return dataclasses.replace(parameter, dtype=_DTYPES[match[1]], lanes=int(match[2] or 1))
    return parameter


def _base(parameter: Parameter) -> str:
    return parameter.type_name.rstrip("* ")


def _resolve(programs: Programs, handle: Any, launch: Launch, type_name: str) -> dict[str, Any]:
    """Return a typedef's size and class. They travel as a work-group size, which can be read without a launch."""
    # In clang's classes, 1 is an integer and 8 a float.
    kind = f"__builtin_classify_type(*({type_name} *)0)"
    attribute = f"reqd_work_group_size(sizeof({type_name}), {kind} == 1 ? 2 : {kind} == 8 ? 3 : 1, 1)"
    text = f"{program_text(launch)}\nkernel __attribute__(({attribute})) void tuner_probe(global int *unused) {{}}\n"
    with contextlib.suppress(BuildError, cl.Error):
        probe = cl.Kernel(programs.build(text, launch.options), "tuner_probe")
        size, code, _ = probe.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, handle)
        return {"lanes": size} if code == 1 else {"dtype": f"{'int' if code == 2 else 'float'}{8 * size}", "lanes": 1}
    return {}
