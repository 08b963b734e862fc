"""Comparing a launch's arguments with its kernel's parameters. Pure logic."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.image import ImageSampler
from tuner.core.plan import Argument, Buffer, Launch, LocalMemory, Plan
from tuner.errors import unknown


@dataclass(frozen=True)
class KernelParameter:
    """One parameter of a kernel.

    `dtype` and `lanes` describe the value, or what it points to. A struct has no dtype, and its bytes are its lanes.
    """

    name: str
    type_name: str
    space: str
    is_const: bool
    access: str = ""
    dtype: str | None = None
    lanes: int | None = None

    @property
    def is_opaque(self) -> bool:
        """Whether it is an image, a sampler or a pipe."""
        return bool(re.search(r"\b(image[123]d\w*_t|sampler_t|pipe)\b", self.type_name)) or bool(self.access)


@dataclass(frozen=True)
class Signature:
    """A program's entry points, and the parameters of the one that a launch names.

    `parameters` is None where the program has no such entry. One of them is None where the driver does not tell.
    """

    entries: Sequence[str]
    parameters: Sequence[KernelParameter | None] | None


def mismatches(launch: Launch, plan: Plan, signature: Signature) -> Iterator[str]:
    """Yield a message for each way in which a launch's arguments do not fit its kernel."""
    parameters = signature.parameters
    if parameters is None:
        yield str(unknown("entry point", launch.entry, signature.entries))
    elif len(parameters) != len(launch.args):
        listed = ", ".join(f"{each.type_name} {each.name}" if each else "?" for each in parameters)
        yield f"{launch.entry}({listed}) takes {len(parameters)} arguments, and {len(launch.args)} were given"
    else:
        by_name = _buffers_as_seen_by(launch, plan)
        for index, (argument, parameter) in enumerate(zip(launch.args, parameters, strict=True)):
            if parameter and (complaint := _mismatch(argument, parameter, by_name)):
                yield f"args[{index}] is `{parameter.type_name} {parameter.name}` in {launch.entry}, {complaint}"


def _buffers_as_seen_by(launch: Launch, plan: Plan) -> dict[str, Buffer]:
    """Return the buffers by name. Those that other launches take count as scratch, since they may be the writers."""
    others = [other for other in plan.launches if other is not launch]
    shared = {argument for other in others for argument in other.args if isinstance(argument, str)}
    return {
        buffer.name: dataclasses.replace(buffer, role="scratch") if buffer.name in shared else buffer
        for buffer in plan.buffers
    }


def _mismatch(argument: Argument, parameter: KernelParameter, buffers: Mapping[str, Buffer]) -> str | None:
    """Return the end of a message about an argument that does not fit its parameter, or None."""
    buffer = buffers[argument] if isinstance(argument, str) else None
    if parameter.is_opaque:
        return _opaque_mismatch(argument, parameter, buffer)
    if isinstance(argument, ImageSampler) or (buffer and buffer.image):
        return "so it takes no image or sampler"

    wanted = np.dtype(parameter.dtype) if parameter.dtype else None
    if parameter.space == "local":
        return None if isinstance(argument, LocalMemory) else "which is local memory: give tuner.Local(bytes)"
    if parameter.space == "private":
        return _value_mismatch(argument, wanted, parameter.lanes)
    if buffer:
        return _pointer_mismatch(buffer, parameter, wanted)
    return None if argument is None else "so give an array"


def _value_mismatch(argument: Argument, wanted: np.dtype[np.generic] | None, lanes: int | None) -> str | None:
    example = f"np.{wanted}(...)" if wanted is not None and lanes == 1 else "a numpy value of that type"
    if isinstance(argument, str | LocalMemory | ImageSampler | None):
        return f"which is passed by value: give {example}"

    if wanted is None:
        is_like = lanes in (None, argument.nbytes)
    else:
        # Signed and unsigned integers of one width hold the same small values.
        given_form = argument.dtype.kind == "f", argument.dtype.itemsize, argument.size
        is_like = given_form == (wanted.kind == "f", wanted.itemsize, 4 if lanes == 3 else lanes)

    given = f"{argument.dtype} × {argument.size}" if argument.size > 1 else f"{argument.dtype}"
    return None if is_like else f"and the value is {given}: give {example}"


def _opaque_mismatch(argument: Argument, parameter: KernelParameter, buffer: Buffer | None) -> str | None:
    if "sampler_t" in parameter.type_name:
        return None if isinstance(argument, ImageSampler) else "so give tuner.ImageSampler()"
    if re.search(r"\b(image[13]d|image2d_(?!t\b)|pipe)", parameter.type_name):
        return "and of images and pipes only image2d_t is supported"
    if buffer is None or not buffer.image:
        return "so give tuner.Image(array), or for an output tuner.Out(tuner.Image(array))"
    if (parameter.access, buffer.role) in (("read_only", "output"), ("write_only", "input")):
        return f"which is {parameter.access}, so it cannot be an {buffer.role}"
    return None


def _pointer_mismatch(buffer: Buffer, parameter: KernelParameter, wanted: np.dtype[np.generic] | None) -> str | None:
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
    is_same_class = (wanted.kind == "f") == (given.kind == "f")
    if given.itemsize == wanted.itemsize and (is_same_class or wanted.kind == "u"):
        return None
    return f"and the array is {given}: convert it with .astype(np.{wanted}), or reinterpret it with .view"
