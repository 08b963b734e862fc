"""What is worked out from a model's weights, kept so that planning it at another size does not do that again.

An array counts as unchangeable where its memory is a `bytes` object, as that of a weight from a file is. What is kept
of it lives as long as that memory does.
"""

import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tuner.core import Array

# Both are by the id of a whole array. The first has its parts' digests, and the second what was made from its parts.
_DIGESTS: dict[int, dict[Hashable, str]] = {}
_DERIVED: dict[int, dict[Hashable, Array]] = {}


def content_digest(values: Array) -> str:
    """Hash a contiguous array. A part of one that cannot change is hashed only once."""
    whole = _whole_of(values)
    if not isinstance(whole.base, bytes):
        return _digest(values)

    known = _record_of(whole, _DIGESTS)
    part = values.ctypes.data, values.nbytes
    if part not in known:
        known[part] = _digest(values)
    return known[part]


def keep_what_is_derived(weights: Iterable[Array]) -> None:
    """Have `derived` keep what it makes from some weights. That costs memory, and pays where they are planned again."""
    for whole in map(_whole_of, weights):
        if isinstance(whole.base, bytes):
            _record_of(whole, _DERIVED)


def derived(name: str, sources: Sequence[Array], make: Callable[[], Array]) -> Array:
    """Return the array that `make` gives, which must follow from `name` and the sources alone. Do not write to it."""
    wholes = list(map(_whole_of, sources))
    if not all(id(whole) in _DERIVED for whole in wholes):
        return make()

    known = _DERIVED[id(wholes[0])]
    key = name, *((each.ctypes.data, each.shape, each.strides, each.dtype) for each in sources)
    if key not in known:
        made = make()
        known[key] = np.frombuffer(made.tobytes(), made.dtype).reshape(made.shape)
        keep_what_is_derived([known[key]])
        for other in wholes[1:]:  # Its address may become another array's.
            weakref.finalize(other, known.pop, key, None)
    return known[key]


def _whole_of(values: Array) -> Array:
    """Return the array of which one is a view. `as_strided` puts an object between them that is no array."""
    whole = values
    holder: Any = values.base
    while hasattr(holder, "base"):
        if isinstance(holder, np.ndarray):
            whole = holder
        holder = holder.base
    return whole


def _record_of(whole: Array, records: dict[int, dict[Hashable, Any]]) -> dict[Hashable, Any]:
    if id(whole) not in records:
        records[id(whole)] = {}
        weakref.finalize(whole, records.pop, id(whole))
    return records[id(whole)]


def _digest(values: Array) -> str:
    return hashlib.sha256(values.data).hexdigest()[:32]
