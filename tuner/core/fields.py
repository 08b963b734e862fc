"""Field types that accept the usual spellings, and pydantic's findings as messages that name the fix."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator

from tuner.core.description import OmittedAtDefault, Traits
from tuner.errors import InputError, unknown
from tuner.lookup import DEFAULT_MAX_ERROR, spell_activation, spell_integer, spell_sizes, spell_word

MAX_SIZE = 2**31 - 1
# Each math permits all that those before it do.
MATHS = ("float32", "split", "tf32", "float16")
# The accuracy limits of the maths that do not have their dtype's.
MATH_MAX_ERROR = {"tf32": 1e-2}

T = TypeVar("T")


def _in_range(value: int, least: int) -> int:
    if not least <= value <= MAX_SIZE:
        raise ValueError(f"{value} is out of range; give a whole number from {least} to {MAX_SIZE:,}")
    return value


def _sizes(length: int, least: int, forms: str) -> BeforeValidator:
    def read(value: Any) -> tuple[int, ...]:
        try:
            sizes = spell_sizes(value, length)
        except ValueError:
            raise ValueError(f"cannot read {value!r}; give {forms}") from None
        return tuple(_in_range(size, least) for size in sizes)

    return BeforeValidator(read)


_PAIR_FORMS = 'one number, [height, width] or text such as "3x3"'
_PAD_FORMS = "one number, [height, width] or [top, left, bottom, right]"
_SPELLED = BeforeValidator(spell_word)
_SIZES = Traits(spelling="sizes")
_WORD = Traits(spelling="word")
_DTYPE = Traits(spelling="word", limits=DEFAULT_MAX_ERROR)

Count = Annotated[int, BeforeValidator(lambda value: _in_range(spell_integer(value), 1))]
"""A whole number that makes another kind of problem, where a Size makes a nearby one."""
Size = Annotated[Count, Traits(size=True)]
Pair = Annotated[tuple[int, int], _sizes(2, 1, _PAIR_FORMS), _SIZES]
PairOrZero = Annotated[tuple[int, int], _sizes(2, 0, _PAIR_FORMS), _SIZES]
Pad = Annotated[tuple[int, int, int, int], _sizes(4, 0, _PAD_FORMS), _SIZES]
Layout = Annotated[Literal["nhwc", "nchw"], _SPELLED, _WORD]
FloatType = Annotated[Literal["float32", "float16"], _SPELLED, _DTYPE]
Math = Annotated[
    Literal["float32", "split", "tf32", "float16"],
    _SPELLED,
    _WORD,
    Traits(order=MATHS, limits=MATH_MAX_ERROR),
    OmittedAtDefault,
]
ByteType = Annotated[Literal["int8", "uint8"], _SPELLED, _WORD]
OutputType = Annotated[
    Annotated[Literal["int8", "uint8", "float32"], _SPELLED] | None, _WORD, Traits(default_from="dtype")
]
AnyType = Annotated[Literal["float32", "float16", "uint8"], _SPELLED, _DTYPE]
TensorType = Annotated[Literal["float32", "float16", "int8", "uint8", "int32", "int64", "bool"], _SPELLED, _DTYPE]
"""The type of a model's tensor. Its buffer has the type that `stored_dtype` gives."""
Residual = Annotated[bool, Traits(dispensable=1), OmittedAtDefault]
Bias = Annotated[bool, Traits(dispensable=2)]
SliceSize = Annotated[
    int, BeforeValidator(lambda value: _in_range(spell_integer(value), 0)), Traits(dispensable=1), OmittedAtDefault
]
"""The pitch or the offset of an output that is a slice of a wider tensor."""


def _activation(value: Any) -> str:
    try:
        return spell_activation(value)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("activation: ")) from None


Activation = Annotated[
    str, BeforeValidator(_activation), Traits(spelling="activation", dispensable=1), OmittedAtDefault
]


def stored_dtype(dtype: str) -> str:
    """Return the type of the buffer that holds a tensor: a bool is stored as a uint8 of 0 or 1."""
    return "uint8" if dtype == "bool" else dtype


def read_size(name: str, value: Any) -> int:
    try:
        return _in_range(spell_integer(value), 1)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def validate(kind: type[T], values: Mapping[str, Any], noun: str = "field") -> T:
    """Return an instance of a dataclass from a user's values. Raises InputError naming the field."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in values:
        if name not in names:
            raise unknown(noun, name, names)
    try:
        instance: T = _validator(kind)(dict(values))  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise InputError(explain_findings(error, noun)) from None
    return instance


def explain_findings(error: pydantic.ValidationError, noun: str) -> str:
    return "; ".join(_explain(finding, noun) for finding in error.errors()[:4])


@functools.cache
def _validator(kind: type) -> Callable[[Any], Any]:
    return pydantic.TypeAdapter(kind).validate_python


def _explain(finding: Any, noun: str) -> str:
    name = ".".join(str(part) for part in finding["loc"])
    if finding["type"] == "missing":
        return f"the {noun} {name!r} is missing: add it"
    if finding["type"] == "value_error":
        cause = str(finding["ctx"]["error"])
    else:
        cause = f"{finding['msg'].replace('Input should', 'must')}, not {finding['input']!r:.80}"
    return f"{name}: {cause}" if name else cause
