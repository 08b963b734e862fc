"""The file that holds an exported model's constants. c_header/weights.h.jinja reads it.

    | "TUNERWTS" | the version, 4 bytes | the identity, 32 characters | the constants, each padded to whole words |

The C header that is written with it has the index: each constant's offset and checksum. Numbers are little-endian.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tuner.core import Array

MAGIC = b"TUNERWTS"
VERSION = 1
_WORD_BYTES = 4
_IDENTITY_CHARACTERS = 32
_HEAD_BYTES = len(MAGIC) + _WORD_BYTES + _IDENTITY_CHARACTERS


class Stored(NamedTuple):
    """A constant's distance from the file's start, in bytes, and its checksum."""

    offset: int
    checksum: tuple[int, int]


class WeightsFile:
    """Some constants, laid out as a file.

    Attributes:
        stored: Where each constant is, by name.
        nbytes: The file's size.
        identity: A hash of all that follows the head. Exports of the same constants have the same file.
    """

    def __init__(self, constants: Mapping[str, Array]) -> None:
        self._constants = constants
        self.stored: dict[str, Stored] = {}
        self.nbytes = _HEAD_BYTES

        digest = hashlib.sha256()
        for name, values in constants.items():
            padded = _padded(values)
            digest.update(padded)
            self.stored[name] = Stored(self.nbytes, _checksum(padded))
            self.nbytes += len(padded)
        self.identity = digest.hexdigest()[:_IDENTITY_CHARACTERS]

    def pieces(self) -> Iterator[bytes]:
        """Yield the file's content, a constant at a time."""
        yield MAGIC + VERSION.to_bytes(_WORD_BYTES, "little") + self.identity.encode()
        yield from map(_padded, self._constants.values())


def _padded(values: Array) -> bytes:
    return values.tobytes() + bytes(-values.nbytes % _WORD_BYTES)


def _checksum(padded: bytes) -> tuple[int, int]:
    """Return Fletcher's two sums of 32-bit words, modulo 2⁶⁴. Plain C computes them as fast as it reads the file."""
    running_sums = np.frombuffer(padded, "<u4").cumsum(dtype=np.uint64)
    return int(running_sums[-1]), int(running_sums.sum())
