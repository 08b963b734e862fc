"""A script's arguments as Kernel Tuner gives them to a kernel, and the kernel's outputs as it gives them back."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.core import Array
from tuner.errors import InputError
from tuner.support.plurals import counted
from tuner.user.arguments import InOut, Local


class ScriptArguments(NamedTuple):
    """A script's arguments. Kernel Tuner copies an array's memory as it lies, so one in Fortran order stays in it.

    `buffers` has the places of the arrays. `written` has those of the outputs: the arrays that have an answer, and
    those that the source does not plainly declare constant. They are restored before each launch.

    The class is a plain tuple so that a check that holds it can be hashed, and its stored trials found again.
    """

    given: Sequence[Any]
    answer: list[Array | None] | None
    buffers: Sequence[int]
    written: Sequence[int]

    @classmethod
    def of(cls, given: Any, answer: Any, source: str, entry: str) -> "ScriptArguments":
        """Sort the arguments by how the kernel `entry` of a source without comments declares them."""
        if not isinstance(given, list | tuple) or (answer is not None and len(answer) != len(given)):
            raise InputError(
                "give arguments as a list, and answer as a list of the same length, with None for an input"
            )
        answers = None
        if answer is not None:
            answers = [None if each is None else np.array(each) for each in answer]

        declarations = _declarations(source, entry, len(given))
        buffers = [place for place, each in enumerate(given) if _is_buffer(each, declarations[place])]
        written = [
            place
            for place in buffers
            if not _is_constant(declarations[place]) or (answers is not None and answers[place] is not None)
        ]
        return cls(given, answers, buffers, written)

    def for_call(self) -> list[Any]:
        """Return the arguments as `tuner.tune_kernel` takes them."""
        args = [_as_value(each) for each in self.given]
        for place in self.buffers:
            values = self._in_memory_order(place, self.given[place])
            args[place] = InOut(values) if place in self.written else values
        return args

    def expected(self) -> list[Array | None]:
        """Return each output's answer. Whatever its shape, it lists the argument's elements row by row."""
        assert self.answer is not None
        expected: list[Array | None] = []
        for place in self.written:
            answer = self.answer[place]
            argument = self.given[place]
            if answer is not None and answer.size != argument.size:
                raise InputError(
                    f"answer[{place}] has {counted(answer.size, 'element')}, and its argument has {argument.size}"
                )
            expected.append(None if answer is None else self._in_memory_order(place, answer.reshape(argument.shape)))
        return expected

    def after_launch(self, outputs: Sequence[Array]) -> list[Any]:
        """Return every argument as a launch left it. Each array is new, with its argument's shape and order."""
        found = list(self.given)
        for place in set(self.buffers) - set(self.written):
            found[place] = np.array(self.given[place])
        for place, output in zip(self.written, outputs, strict=True):
            found[place] = output.T if _is_fortran(self.given[place]) else output.reshape(self.given[place].shape)
        return found

    def for_verify(self, outputs: Sequence[Array]) -> list[Array | None]:
        """Return what `verify` is given: the arrays that have an answer, or all where there is no `answer`."""
        shown = [place for place in self.buffers if self.answer is None or self.answer[place] is not None]
        return [each if place in shown else None for place, each in enumerate(self.after_launch(outputs))]

    def _in_memory_order(self, place: int, values: Array) -> Array:
        """Return an array whose rows lie as the argument at that place does in memory."""
        return np.atleast_1d(values.T if _is_fortran(self.given[place]) else values)


def _is_fortran(array: Array) -> bool:
    return array.flags.f_contiguous and not array.flags.c_contiguous


def _declarations(source: str, entry: str, count: int) -> list[str]:
    """Return the text of each of a kernel's parameters, which is empty where the source does not show it plainly."""
    lists = re.findall(rf"\bvoid\s+{re.escape(entry)}\s*\(([^()#]*)\)", source)
    declarations: list[str] = lists[0].split(",") if len(lists) == 1 else []
    return declarations if len(declarations) == count else [""] * count


def _is_buffer(argument: Any, declaration: str) -> bool:
    """Say whether an argument is a buffer. An array with no axes is, unless it must be a value, as a vector must."""
    if not isinstance(argument, np.ndarray):
        return False
    if argument.ndim:
        return True
    if declaration:
        return "*" in declaration or "[" in declaration
    return not argument.dtype.names


def _is_constant(declaration: str) -> bool:
    return bool(re.search(r"\b(const|(__)?constant)\b[^*]*\*", declaration))


def _as_value(argument: Any) -> Any:
    """Turn pyopencl's LocalMemory into ours. It is known by its name, since only the runtime imports pyopencl."""
    if type(argument).__name__ == "LocalMemory" and hasattr(argument, "size"):
        return Local(argument.size)
    return argument
