"""Comparing a launch's arguments with its kernel's parameters. Pure logic."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.plan import Argument, Buffer, Launch, LocalMemory
from tuner.errors import unknown


@dataclass(frozen=True)
class Parameter:
    """`dtype` and `lanes` describe the value, or what it points to. A struct is so many lanes of no dtype."""

    name: str
    type_name: str
    space: str
    is_const: bool
    dtype: str | None = None
    lanes: int | None = None


@dataclass(frozen=True)
class Signature:
    """`parameters` is None where the program has no such entry; one is None where the driver does not tell."""

    entries: Sequence[str]
    parameters: Sequence[Parameter | None] | None


def mismatches(launch: Launch, buffers: Sequence[Buffer], signature: Signature) -> Iterator[str]:
    parameters = signature.parameters
    if parameters is None:
        yield str(unknown("entry point", launch.entry, signature.entries))
    elif len(parameters) != len(launch.args):
        listed = ", ".join(f"{each.type_name} {each.name}" if each else "?" for each in parameters)
        yield f"{launch.entry}({listed}) takes {len(parameters)} arguments, and {len(launch.args)} were given"
    else:
        by_name = {buffer.name: buffer for buffer in buffers}
        for index, (argument, parameter) in enumerate(zip(launch.args, parameters, strict=True)):
            if parameter and (complaint := _mismatch(argument, parameter, by_name)):
                yield f"args[{index}] is `{parameter.type_name} {parameter.name}` in {launch.entry}, {complaint}"


def _mismatch(argument: Argument, parameter: Parameter, buffers: Mapping[str, Buffer]) -> str | None:
    if parameter.type_name.startswith(("image", "sampler_t", "pipe")) and "*" not in parameter.type_name:
        return "and images, samplers and pipes are not supported"
    wanted, lanes = np.dtype(parameter.dtype) if parameter.dtype else None, parameter.lanes
    if parameter.space == "local":
        return None if isinstance(argument, LocalMemory) else "which is local memory: give tuner.Local(bytes)"
    if parameter.space != "private":
        return (
            _pointer_mismatch(buffers[argument], parameter, wanted) if isinstance(argument, str) else "so give an array"
        )
    example = f"np.{wanted}(...)" if wanted is not None and lanes == 1 else "a numpy value of that type"
    if isinstance(argument, str | LocalMemory):
        return f"which is passed by value: give {example}"
    if wanted is None:
        is_like = lanes in (None, argument.nbytes)
    else:
        # Signed and unsigned integers of one width hold the same small values.
        given_form = argument.dtype.kind == "f", argument.dtype.itemsize, argument.size
        is_like = given_form == (wanted.kind == "f", wanted.itemsize, 4 if lanes == 3 else lanes)
    given = f"{argument.dtype}" + (f" × {argument.size}" if argument.size > 1 else "")
    return None if is_like else f"and the value is {given}: give {example}"


def _pointer_mismatch(buffer: Buffer, parameter: Parameter, wanted: np.dtype[np.generic] | None) -> str | None:
    if buffer.role == "output" and (parameter.is_const or parameter.space == "constant"):
        return "which is const, so it cannot be an output"
    given = np.dtype(buffer.dtype)
    if wanted is None and buffer._struct_bytes and parameter.lanes not in (None, buffer._struct_bytes):
        sizes = f"of {parameter.lanes} bytes, and the array's struct has {buffer._struct_bytes}"
        return f"{sizes}: give numpy's dtype align=True, or make both packed"
    # Bytes may be read as anything, and floats are often moved as unsigned integers of their width.
    if wanted is None or 1 in (given.itemsize, wanted.itemsize):
        return None
    if parameter.lanes == 3 and tuple(buffer.shape[-1:]) == (3,):
        return "and a vector of 3 takes the room of 4: pad the array's last axis, or use vload3"
    if given.itemsize == wanted.itemsize and (wanted.kind == "u" or (wanted.kind == "f") == (given.kind == "f")):
        return None
    return f"and the array is {given}: convert it with .astype(np.{wanted}), or reinterpret it with .view"
