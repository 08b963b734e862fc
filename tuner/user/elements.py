"""Numpy's vector, complex and boolean types, as plain arrays of the elements that OpenCL has."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.core import ELEMENT_TYPES, Array
from tuner.errors import InputError


@dataclass(frozen=True)
class Element:
    """How one element of a user's `dtype` lies in memory: as `width` values of `base`, a type that OpenCL has.

    dtype         base       width
    float32       float32    1
    bool          uint8      1
    complex64     float32    2
    float3        float32    4           is_padded: the fourth lane holds nothing
    any struct    uint8      its size    is_opaque
    """

    dtype: np.dtype[Any]
    base: str
    width: int
    is_padded: bool = False
    is_opaque: bool = False

    @classmethod
    def of(cls, given: Any, what: str) -> "Element":
        """Describe a dtype. Raise InputError, which names the argument `what`, where OpenCL has no such type."""
        try:
            dtype = np.dtype(given)
        except TypeError:
            raise InputError(f"{what}: {given!r} is not a numpy dtype") from None
        if not dtype.isnative:
            dtype = dtype.newbyteorder("=")

        if dtype.name in ELEMENT_TYPES:
            return cls(dtype, dtype.name, 1)
        if dtype.kind == "b":
            return cls(dtype, "uint8", 1)
        if dtype.name in ("complex64", "complex128"):
            bits_of_a_part = 8 * dtype.itemsize // 2
            return cls(dtype, f"float{bits_of_a_part}", 2)
        if not dtype.names or dtype.hasobject:
            raise InputError(f"{what}: OpenCL has no {dtype}; use one of {', '.join(ELEMENT_TYPES)}")

        members = [dtype[name] for name in dtype.names]
        base = members[0]
        has_no_gaps = len(members) * base.itemsize == dtype.itemsize
        if set(members) == {base} and base.name in ELEMENT_TYPES and has_no_gaps:
            # pyopencl names the fourth lane of a float3 "padding0".
            return cls(dtype, base.name, len(members), is_padded=dtype.names[3:] == ("padding0",))
        return cls(dtype, "uint8", dtype.itemsize, is_opaque=True)

    @property
    def trailing(self) -> tuple[int, ...]:
        """The axis that a plain array has beyond the user's, if any."""
        return (self.width,) if self.width > 1 else ()

    def unpack(self, values: Any) -> Array:
        """Return a plain array, with one more axis for a vector's lanes."""
        array = np.asarray(values, self.dtype, order="C")
        return array.reshape(-1).view(self.base).reshape((*array.shape, *self.trailing))

    def unpack_expected(self, values: Any, what: str) -> Array:
        """Unpack expected values, keeping their precision. A vector's may be plain, with a last axis for the lanes."""
        array = np.asarray(values)
        if self.is_opaque:
            if array.dtype.names != self.dtype.names:
                raise InputError(f"expected: {what} has structs, so give an array with the members {self.dtype.names}")
            # The padding stays zero, so that equal members give an equal hash.
            structs = np.zeros(array.size * self.width, np.uint8).view(self.dtype).reshape(array.shape or 1)
            _copy_members(structs, array)
            return structs

        if self.dtype.kind == "c":
            return np.stack([array.real, array.imag], axis=-1)
        if array.dtype.names:
            return Element.of(array.dtype, what).unpack(array)
        if self.is_padded and array.shape[-1:] == (3,):
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)])
        return array

    def pack(self, plain: Array) -> Array:
        """Return a plain array in the user's dtype, undoing `unpack`."""
        return plain.reshape(-1).view(self.dtype).reshape(plain.shape[: plain.ndim - len(self.trailing)])


def _copy_members(target: Array, source: Array) -> None:
    """Copy structs member by member, and so leave the padding between them as it is."""
    for name in target.dtype.names or ():
        _copy_members(target[name], source[name])
    if not target.dtype.names:
        target[...] = source
