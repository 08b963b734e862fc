"""Naming a constant by its values."""

import hashlib
import weakref

import numpy as np

from tuner.core import Array

# The digests of parts of read-only arrays: by the whole array's id, and then by the part's address and bytes.
_DIGESTS: dict[int, dict[tuple[int, int], str]] = {}


def content_digest(values: Array) -> str:
    """Hash a contiguous array. A part of one that cannot change is hashed only once."""
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole.base, bytes):
        return _digest(values)

    if id(whole) not in _DIGESTS:
        _DIGESTS[id(whole)] = {}
        weakref.finalize(whole, _DIGESTS.pop, id(whole))
    known = _DIGESTS[id(whole)]
    part = values.ctypes.data, values.nbytes
    if part not in known:
        known[part] = _digest(values)
    return known[part]


def _digest(values: Array) -> str:
    return hashlib.sha256(values.data).hexdigest()[:32]
