"""Reading the files that people write, and writing ours so that a failure leaves the old ones whole."""

import contextlib
import errno
import functools
import hashlib
import math
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from tuner.errors import InputError, StorageError

MAX_TEXT_BYTES = 4 << 20
_PIECE_BYTES = 1 << 18
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700

# The errors of a file system that has no locks.
NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP
_UNICODE = ["utf_8", "utf_16", "utf_32"]


def read_text(path: Path, legacy: Sequence[str] = ()) -> str:
    """Read a text file in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark, and make its line ends plain.

    `legacy` has other encodings to accept, for files in which a wrong guess is harmless.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file; split it")

    import charset_normalizer  # Workers import this module, and read no text.

    # No reading is refused for looking unlike prose, and Unicode is preferred wherever it is valid.
    readings = charset_normalizer.from_bytes(raw, cp_isolation=[*_UNICODE, *legacy], threshold=math.inf)
    if not readings:
        line = raw.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(f"{path}: line {line} is not valid UTF-8; save the file as UTF-8")

    text = str(min(readings, key=lambda reading: reading.encoding in legacy))
    if "\0" in text:
        raise InputError(f"{path}: holds NUL bytes, so it is binary or unmarked UTF-16; save it as UTF-8 text")
    # Old DOS editors end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def write_atomically(
    path: Path, content: str | bytes | Iterable[str | bytes], durable: bool = True, private: bool = False
) -> None:
    """Replace a file in one step, making its folder if needed.

    Large content can come in pieces, which are written as they are made.
    What can be made again need not be `durable`. A `private` file is closed to other users from its first byte.
    """
    opener = functools.partial(os.open, mode=PRIVATE_FILE if private else 0o666)
    pieces = [content] if isinstance(content, str | bytes) else content
    draft = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=opener) as file:
            for piece in pieces:
                file.write(piece.encode() if isinstance(piece, str) else piece)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error.strerror) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of an open file, a piece at a time."""
    while piece := file.read(_PIECE_BYTES):
        yield piece


def cannot_write(path: Path | str, cause: object) -> StorageError:
    return StorageError(
        f"{path}: cannot be written ({cause}). Free some disk space or choose a writable place, then run the same "
        "command again; what was stored before is whole"
    )


def safe_name(text: str) -> str:
    """Return text as a part of a file name: lower-case letters, digits and hyphens."""
    name = re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-")
    if name and len(name) <= 100:
        return name
    return f"{name[:90]}{hashlib.sha256(text.encode()).hexdigest()[:8]}"
