"""Comparing a launch's arguments with its kernel's parameters. Pure logic."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.core.image import KINDS, ImageSampler
from tuner.core.plan import Argument, Buffer, BufferView, Launch, LocalMemory, Plan
from tuner.core.views import views_in
from tuner.errors import unknown
from tuner.support.plurals import counted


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
        given = counted(len(launch.args), "was given", "were given")
        yield f"{launch.entry}({listed}) takes {counted(len(parameters), 'argument')}, and {given}"
    else:
        buffers = _buffers_as_seen(plan)
        for index, (argument, parameter) in enumerate(zip(launch.args, parameters, strict=True)):
            if parameter and (complaint := _mismatch(argument, parameter, buffers)):
                yield f"args[{index}] is `{parameter.type_name} {parameter.name}` in {launch.entry}, {complaint}"


def _buffers_as_seen(plan: Plan) -> dict[str | BufferView, Buffer]:
    """Return what each buffer's name and each view stands for.

    A buffer that is passed in several places counts as scratch, since any of those may be the one that writes it.
    """
    uses = Counter(name for launch in plan.launches for name in launch.buffer_names)
    by_name = {
        buffer.name: dataclasses.replace(buffer, role="scratch") if uses[buffer.name] > 1 else buffer
        for buffer in plan.buffers
    }

    seen: dict[str | BufferView, Buffer] = dict(by_name.items())
    for view in views_in(plan):
        seen[view] = dataclasses.replace(view.seen, role=by_name[view.buffer].role)
    return seen


def _mismatch(argument: Argument, parameter: KernelParameter, buffers: Mapping[str | BufferView, Buffer]) -> str | None:
    """Return the end of a message about an argument that does not fit its parameter, or None."""
    buffer = buffers[argument] if isinstance(argument, str | BufferView) else None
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
    if isinstance(argument, str | BufferView | LocalMemory | ImageSampler | None):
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

    # A typedef hides the kind, and then any image is taken.
    kind = next((name for name, each in KINDS.items() if each.type_name in parameter.type_name), None)
    if kind is None and re.search(r"\b(image[123]d\w*_t|pipe)\b", parameter.type_name):
        return "and pipes, depth images and multi-sample images are not supported"
    image = "tuner.Image(array)" if kind in (None, "2d") else f'tuner.Image(array, kind="{kind}")'
    if buffer is None or not buffer.image:
        return f"so give {image}, or for an output tuner.Out({image})"
    if kind not in (None, buffer.image_kind):
        return f'and the image is of the kind "{buffer.image_kind}": give tuner.Image(array, kind="{kind}")'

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
