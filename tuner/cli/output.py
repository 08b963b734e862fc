"""Printing. Results go to standard output, and all else to standard error."""

import codecs
import contextlib
import errno
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import typer

from tuner.errors import StorageError

_IN_ASCII = {"µ": "u", "×": "x", "→": "->", "±": "+-", "━": "#", "·": ".", "°": ""}
_COLUMN_GAP = "  "
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A shell's status for a command that Ctrl-C ended: 128 + SIGINT.
_INTERRUPTED = 130


def tolerate_narrow_encodings() -> None:
    """Where the terminal lacks a character, print its nearest ASCII."""

    def substitute(error: Any) -> tuple[str, int]:
        lacking = error.object[error.start : error.end]
        return "".join(_IN_ASCII.get(letter, "?") for letter in lacking), error.end

    codecs.register_error("nearest-ascii", substitute)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="nearest-ascii")


@contextlib.contextmanager
def explained_output() -> Iterator[None]:
    """Flush standard output at the end, and make a full disk under it a StorageError, as it is for any file."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        if isinstance(error, StorageError) or error.errno not in (*_DISK_IS_FULL, errno.EPIPE):
            raise

        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would flush again as it exits.
        if error.errno == errno.EPIPE:  # The reader has gone, as `head` does.
            sys.exit(1)
        raise StorageError(f"the output cannot be written ({error.strerror}); free some disk space") from None


def plain(text: str) -> str:
    """Replace control characters, since names and logs from users and drivers must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def show(text: str = "") -> None:
    """Print a result, on standard output."""
    print(plain(text))


def say(text: str) -> None:
    """Print what is no result, on standard error."""
    print(plain(text), file=sys.stderr, flush=True)


def note(text: str) -> None:
    say(f"note: {text}")


def interrupted() -> typer.Exit:
    """Tell the user what Ctrl-C has left of a search, and return the exit to raise."""
    say("Interrupted. The finished trials are stored, and the same command resumes.")
    return typer.Exit(_INTERRUPTED)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """Print aligned columns, never wrapped or cut. Those numbered in `right` align to the right.

    A first cell that would make the table wider than the terminal gets a line of its own, above the rest of its row.
    """
    lines = [[str(cell).replace("\n", " ") for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    # A pipe has no width, so that a script finds each row on one line.
    terminal_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    others_width = sum(len(_COLUMN_GAP) + width for width in widths[1:])
    room = max(len(headings[0]), terminal_width - others_width)
    if others_width < terminal_width:
        widths[0] = max(len(line[0]) for line in lines if len(line[0]) <= room)

    for line in lines:
        if len(line[0]) > widths[0]:
            show(line[0])
            line[0] = ""
        cells = [cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line)]
        show(_COLUMN_GAP.join(cells).rstrip())
