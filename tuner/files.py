"""Reading the files that people write, and writing ours so that a failure leaves the old ones whole."""

import codecs
import contextlib
import hashlib
import os
import re
import uuid
from pathlib import Path

from tuner.errors import InputError, StorageError

MAX_TEXT_BYTES = 4 << 20

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, fallback: str | None = None) -> str:
    """A text file with any byte-order mark removed and its line ends made plain. `fallback` is the encoding to
    assume where it is not UTF-8, for files in which a wrong guess is harmless.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file; split it")
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), "utf-8-sig")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        if fallback is None:
            line = raw.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}: line {line} is not valid UTF-8; save the file as UTF-8") from None
        text = raw.decode(fallback)
    if "\0" in text:
        raise InputError(f"{path}: holds NUL bytes, so it is binary or unmarked UTF-16; save it as UTF-8 text")
    # Old DOS editors end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def write_atomically(path: Path, content: str | bytes, durable: bool = True) -> None:
    """Replace a file in one step, making its folder if needed. What can be made again need not be `durable`."""
    draft = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error.strerror) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def cannot_write(path: Path | str, cause: object) -> StorageError:
    return StorageError(
        f"{path}: cannot be written ({cause}). Free some disk space or choose a writable place, then run the same "
        "command again; what was stored before is whole"
    )


def safe_name(text: str) -> str:
    """Text as a part of a file name: lower-case letters, digits and hyphens."""
    name = re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-")
    if name and len(name) <= 100:
        return name
    return f"{name[:90]}{hashlib.sha256(text.encode()).hexdigest()[:8]}"
