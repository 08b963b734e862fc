"""A T1 file's arguments and references, as arrays."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core import ELEMENT_TYPES, Array
from tuner.core.expression import MAX_LIST_STEPS, parse
from tuner.core.vectorized import evaluate_all
from tuner.errors import InputError
from tuner.formats.t1.document import Argument, Filled
from tuner.support.host import available_host_bytes
from tuner.support.units import format_bytes
from tuner.user.arguments import InOut, Local, Scalar

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
# The host memory that an array needs, in multiples of its size: itself, its reference in float64, the worker's copies.
_COPIES = 6
# The most elements that a Generator may fill where numpy cannot evaluate it, and Python must for each.
_MOST_ONE_BY_ONE = 1 << 20


class DataReader:
    """A maker of one T1 file's arrays, which keeps their total within the host's memory.

    In a `Size`, a parameter's name stands for the list of its values, as in max(filter_width). With `normal`, random
    floats are normally distributed, as Kernel Tuner's are. Without it they are uniform, as KTT's are.
    """

    def __init__(self, folder: Path, parameters: Mapping[str, Any], constants: Mapping[str, Any], normal: bool) -> None:
        self._folder = folder
        self._parameters = parameters
        self._normal = normal
        self._names = {**constants, **{name: list(values) for name, values in parameters.items()}}
        self._spare_bytes = available_host_bytes() // _COPIES

    def argument(self, argument: Argument, position: int) -> Any:
        """Return an argument in the form that `tune_kernel` takes. Its `position` seeds a random fill."""
        if argument.MemoryType == "Symbol":
            raise InputError("MemoryType is Symbol, which is CUDA's constant memory; pass it as a Vector")
        dtype, lanes = _element(argument)

        if argument.MemoryType == "Scalar":
            if isinstance(argument.FillValue, str) and lanes == 1:
                return Scalar(argument.FillValue, dtype)
            values = self.fill(argument, dtype, (lanes,), position)
            if lanes > 1:  # A vector that is passed by value is one record of its lanes.
                values = values.view([(f"s{lane}", dtype) for lane in range(lanes)])
            return values[0]

        if argument.Size is None and (argument.FillType != "BinaryRaw" or argument.MemoryType == "Local"):
            raise InputError("Size is missing: give the number of elements")
        if argument.MemoryType == "Local":
            return Local(f"int({argument.Size}) * {lanes * dtype.itemsize}")

        count = self._count(argument.Size) if argument.Size else self._raw_count(argument, lanes * dtype.itemsize)
        shape = (count, lanes) if lanes > 1 else (count,)
        values = self.fill(argument, dtype, shape, position)
        # T1 fills every buffer, so a kernel may count on the fill of one that it writes.
        return values if argument.AccessType == "ReadOnly" else InOut(values)

    def fill(self, item: Filled, dtype: np.dtype[Any], shape: tuple[int, ...], position: int) -> Array:
        """Return an array that is filled as its FillType says. `position` is the seed where the file gives none."""
        nbytes = math.prod(shape) * dtype.itemsize
        self._spare_bytes -= nbytes
        if self._spare_bytes < 0:
            raise InputError(f"too large for the host: it takes {format_bytes(nbytes)}; reduce its Size")

        if item.FillType == "BinaryRaw":
            return self._raw(item.DataSource, dtype, nbytes).reshape(shape)
        if item.FillType == "Generator":
            return _generated(item.DataSource, dtype, math.prod(shape)).reshape(shape)
        if item.FillType not in ("Constant", "Random"):
            raise InputError(f"FillType {item.FillType} is not supported; use Constant, Random, Generator or BinaryRaw")

        value = self._number(item.FillValue) if isinstance(item.FillValue, str) else item.FillValue
        if dtype.kind != "f" and value and (value % 1 or not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
            raise InputError(f"FillValue {value} is not a value of {dtype}")
        if item.FillType == "Constant":
            return np.full(shape, value or 0, dtype)

        # A uniform fill runs from 0 to FillValue.
        rng = np.random.default_rng(position if item.RandomSeed is None else item.RandomSeed)
        if dtype.kind != "f":
            low, high = sorted((0, 1 if value is None else int(value)))
            return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
        values = rng.standard_normal(shape) if self._normal else rng.random(shape) * (1 if value is None else value)
        return values.astype(dtype)

    def _raw_file(self, name: str | None) -> Path:
        if not name:
            raise InputError("DataSource is missing: name the raw file")
        return find_file(self._folder, name)

    def _raw_count(self, argument: Argument, element_bytes: int) -> int:
        path = self._raw_file(argument.DataSource)
        nbytes = path.stat().st_size
        if not nbytes or nbytes % element_bytes:
            raise InputError(f"{path} has {nbytes:,} bytes, which is no count of elements of {element_bytes}")
        return nbytes // element_bytes

    def _raw(self, name: str | None, dtype: np.dtype[Any], nbytes: int) -> Array:
        path = self._raw_file(name)
        if (found := path.stat().st_size) != nbytes:
            raise InputError(f"{path} has {found:,} bytes, and Size and Type make {nbytes:,}")
        return np.fromfile(path, dtype)

    def _count(self, size: str) -> int:
        count = int(self._number(size))
        if count < 1:
            raise InputError(f"Size is {count}; give at least 1")
        return count

    def _number(self, text: str) -> int | float:
        try:
            value = parse(text)(self._names, MAX_LIST_STEPS)
        except (InputError, ZeroDivisionError) as error:
            hint = "; write max(NAME) for a parameter" if parse(text).names & self._parameters.keys() else ""
            raise InputError(f"{error}{hint}") from None
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"{text!r} is not one number; write max(NAME) for a parameter")
        return value


def _generated(text: str | None, dtype: np.dtype[Any], count: int) -> Array:
    """Return the values of an expression in the index i."""
    if not text:
        raise InputError("DataSource is missing: give the Generator's expression in i")
    parse(text).require(["i"])

    values = evaluate_all(text, {"i": np.arange(count)})
    if values is None:
        values = _generated_one_by_one(text, count)

    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    if not ((float(info.min) <= values) & (values <= float(info.max))).all():
        raise InputError(f"the Generator {text!r} divides by zero, or gives a value that {dtype} cannot hold")
    return np.broadcast_to(values, count).astype(dtype)


def _generated_one_by_one(text: str, count: int) -> Array:
    if count > _MOST_ONE_BY_ONE:
        raise InputError(
            f"a Generator like {text!r} can fill {_MOST_ONE_BY_ONE:,} elements; use plain arithmetic or a file"
        )
    try:
        return np.array([parse(text)({"i": i}) for i in range(count)], np.float64)
    except (ZeroDivisionError, TypeError, ValueError) as error:
        raise InputError(f"the Generator {text!r} does not give a number for each i: {error}") from None


def find_file(folder: Path, name: str) -> Path:
    """Find a file beside the T1 file, as KTT does; else in the current folder or the one above, as Kernel Tuner."""
    relative = name.replace("\\", "/")
    for path in (folder / relative, Path(relative), folder / ".." / relative):
        if path.is_file():
            return path
    raise InputError(f"{name} is not a file beside the T1 file or in the current folder")


def _element(argument: Argument) -> tuple[np.dtype[Any], int]:
    """Return an argument's scalar type and how many of it make one element: float32 and 4 for a float4."""
    name = argument.Type.strip().lower()
    if name == "custom":
        if not argument.TypeSize or argument.FillType == "Random":
            raise InputError("Type custom needs a TypeSize, and a Constant or BinaryRaw fill")
        return np.dtype(np.uint8), argument.TypeSize
    if vector := re.fullmatch(r"(half|float|double)(2|4|8|16)?", name):
        return np.dtype(_FLOATS[vector[1]]), int(vector[2] or 1)
    if name != "bool" and (name not in ELEMENT_TYPES or name.startswith("float")):
        raise InputError(f"Type {argument.Type!r} is not a T1 type, such as int32, uint8, float, float4 or double")
    return np.dtype(np.uint8 if name == "bool" else name), 1
