"""What an operator's function is given of the node that it lowers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.core import Array
from tuner.model.layers.nodes import LeftOut
from tuner.model.lowering.builder import StepBuilder
from tuner.model.lowering.values import FLOATS, Value
from tuner.model.lowering.views import Shape

Operator = Callable[..., Value | Sequence[Value | None]]
"""A function of a Node, of the node's inputs, and of its attributes as keywords. It raises LeftOut to refuse the node.

An input that the node leaves out is None. An attribute that is not a keyword must be at its default.
"""


@dataclass(frozen=True)
class Node:
    """A node that is being lowered.

    Attributes:
        opset: The version of the standard operators that its model uses.
        shapes: The shape of each output, as ONNX infers it.
        dtype: The type of its first output.
        is_wanted: Whether anything reads each output.
    """

    builder: StepBuilder
    opset: int
    shapes: Sequence[Shape]
    dtype: str
    is_wanted: Sequence[bool]

    @property
    def shape(self) -> Shape:
        """The shape of its first output."""
        return self.shapes[0]


def known(value: Value, what: str) -> Array:
    """Return an input that must be known when the model is planned."""
    if (array := value.array) is None:
        raise LeftOut(f"its input {what} depends on the data of the model's inputs")
    return array


def integers(given: Value | Sequence[int] | None, what: str) -> list[int]:
    """Return whole numbers that are an input in some opsets and an attribute in others. Those left out are none."""
    return list(known(given, what).reshape(-1).tolist() if isinstance(given, Value) else given or ())


def require_floats(*values: Value) -> None:
    for value in values:
        if value.dtype not in FLOATS:
            raise LeftOut(f"it is {value.dtype}, and there is a kernel only for float32 and float16")
