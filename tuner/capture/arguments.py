"""A recorded launch's arguments and answers, each both as `tune_kernel` takes it and as a script spells it."""

import keyword
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tuner.capture.memory import Block, Form
from tuner.capture.names import UniqueNames, plain_name
from tuner.capture.parameter_types import Parameter
from tuner.capture.python_text import call_text, literal
from tuner.capture.recording import Argument, CannotReplay
from tuner.core import Array
from tuner.core.image import sampler_of_codes
from tuner.user.arguments import Image, InOut, Local, Out, View

# The names that a script needs for itself.
_RESERVED = (
    *keyword.kwlist,
    "HERE",
    "Path",
    "np",
    "tuner",
    "load",
    "result",
    "print",
    "float",
    "__file__",
    "__debug__",
)


class Spelt(NamedTuple):
    """A value, and the Python source that makes it."""

    value: Any
    text: str


@dataclass
class Arguments:
    """All that a call has from a launch's arguments.

    Attributes:
        variables: Each block of memory, by its name in the script.
        args: An item for each of the kernel's parameters.
        expected: The answer for each Out and InOut.
        files: The arrays that the script loads, by their files' names.
    """

    variables: dict[str, Spelt] = field(default_factory=dict)
    args: list[Spelt] = field(default_factory=list)
    expected: list[Spelt] = field(default_factory=list)
    files: dict[str, Array] = field(default_factory=dict)

    def loaded(self, file_name: str, values: Array) -> Spelt:
        """Add an array's file, and return what loads it."""
        self.files[file_name] = values
        text = f"load({literal(file_name)}, {literal(values.dtype)})"
        return Spelt(values, text if values.ndim == 1 else f"{text}.reshape{literal(values.shape)}")


def may_be_written(block: Block, parameters: Sequence[Parameter]) -> bool:
    """Say whether the kernel's signature lets it write a block."""
    described = [parameters[user].described for user in block.users]
    return any(not (each.is_const or each.space == "constant" or each.access == "read_only") for each in described)


def written_blocks(blocks: Sequence[Block], parameters: Sequence[Parameter]) -> list[Block]:
    """Return the outputs: the blocks known to be written, and write-only images. Without any, all that may be."""

    def has_access(block: Block, access: str) -> bool:
        return any(parameters[user].described.access == access for user in block.users)

    written = [block for block in blocks if block.has_changed or block.is_rewritten or has_access(block, "write_only")]
    written = written or [block for block in blocks if may_be_written(block, parameters)]
    if not written:
        raise CannotReplay("it writes no memory, so a config could not be checked")
    return written


def arguments_of(
    recorded: Sequence[Argument], parameters: Sequence[Parameter], blocks: Sequence[Block], outs: Collection[Block]
) -> Arguments:
    """Return a launch's arguments. Outputs are InOuts, but for the `outs`, which the kernel wholly writes."""
    made = Arguments()
    names = UniqueNames(_RESERVED)
    written = written_blocks(blocks, parameters)

    in_memory: dict[int, Spelt] = {}
    for block in blocks:
        name = names.take(plain_name(parameters[block.users[0]].described.name))
        variable = made.variables[name] = _variable(made, name, block, block in written, block in outs)
        if block in written:
            made.expected.append(made.loaded(f"{name}.after", block.after))

        whole = Spelt(variable.value, name)
        for user, offset, form in zip(block.users, block.offsets, block.forms, strict=True):
            in_memory[user] = whole if block.is_seen_one_way else _view(whole, offset, form)

    for place, (argument, parameter) in enumerate(zip(recorded, parameters, strict=True)):
        made.args.append(in_memory.get(place) or _other_argument(made, names, argument, parameter))
    return made


def _variable(made: Arguments, name: str, block: Block, is_written: bool, is_out: bool) -> Spelt:
    if is_out:
        keywords: dict[str, Any] = {"shape": list(block.after.shape), "dtype": block.after.dtype}
        memory = Spelt(Out(**keywords), call_text("tuner.Out", None, keywords))
    else:
        memory = made.loaded(f"{name}.before", block.before)
        if is_written:
            memory = Spelt(InOut(memory.value), f"tuner.InOut({memory.text})")
    return _as_image(memory, block.forms[0]) if block.is_seen_one_way else memory


def _view(whole: Spelt, offset: int, form: Form) -> Spelt:
    keywords: dict[str, Any] = {"offset_bytes": offset, "shape": list(form.shape), "dtype": form.dtype}
    return _as_image(Spelt(View(whole.value, **keywords), call_text("tuner.View", whole.text, keywords)), form)


def _as_image(memory: Spelt, form: Form) -> Spelt:
    """Wrap memory in an Image, if its form is one."""
    if form.image is None:
        return memory
    return Spelt(Image(memory.value, **form.image), call_text("tuner.Image", memory.text, form.image))


def _other_argument(made: Arguments, names: UniqueNames, argument: Argument, parameter: Parameter) -> Spelt:
    """Return an argument that is no recorded memory: local memory, a sampler, a null pointer or a value."""
    described = parameter.described
    content = bytes.fromhex(argument.bytes or "")

    if described.space == "local":
        return Spelt(Local(argument.size), f"tuner.Local({argument.size})")
    if argument.sampler and described.dtype is None:
        sampler = sampler_of_codes(*argument.sampler)
        return Spelt(sampler, call_text("tuner.ImageSampler", None, vars(sampler)))
    if described.space != "private" and not any(content):
        return Spelt(None, "None")
    if described.space != "private" or described.is_opaque:
        raise CannotReplay(f"its argument {described.name} was made by an extension, which a layer does not see")
    if described.type_name == "queue_t":
        raise CannotReplay("it enqueues kernels from the device")

    layout = parameter.layout
    is_known = layout is not None and layout.nbytes == len(content)
    if layout and is_known and not layout.base.names:
        return _numbers(np.frombuffer(content, layout.base).copy(), layout.lanes)

    dtype = layout.base if layout and is_known else np.dtype([("bytes", np.uint8, (len(content),))])
    struct = made.loaded(f"{names.take(plain_name(described.name))}.value", np.frombuffer(content, dtype))
    return Spelt(struct.value[0], f"{struct.text}[0]")


def _numbers(values: Array, lanes: int) -> Spelt:
    """Return a scalar, or a vector as a numpy record with a field for each lane."""
    if lanes == 1:
        return Spelt(values[0], f"{literal(values.dtype)}({literal(values[0])})")

    values[lanes:] = 0  # The fourth lane of a vector of 3 holds anything.
    fields = ", ".join([values.dtype.str[1:]] * len(values))
    return Spelt(np.array(tuple(values), fields), f"np.array({literal(tuple(values))}, {literal(fields)})")
