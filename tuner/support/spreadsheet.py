"""CSV in which text stays text."""

import codecs
import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.support.files import pieces_of

# Where a spreadsheet may split a cell, and find a formula at the start of the next part.
_AFTER_A_SPLIT = re.compile(r'(?<=[;\t\r\n])(?=[ "]{0,64}[=+\-@])')
# A file up to this size is put together in memory.
_MOST_HELD_BYTES = 1 << 20


def csv_lines(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Yield each row as text, with its line end."""
    line = io.StringIO()
    writer = csv.writer(line)
    for row in rows:
        writer.writerow(map(_as_text, row))
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def csv_bytes(texts: Iterable[str]) -> Iterator[bytes]:
    """Encode a file, in pieces.

    Spreadsheets need a byte-order mark for anything but ASCII, and programs are best without one. The mark comes
    first and depends on all the rest, which therefore waits in a temporary file.
    """
    with tempfile.SpooledTemporaryFile(_MOST_HELD_BYTES) as waiting:
        is_ascii = True
        for text in texts:
            is_ascii = is_ascii and text.isascii()
            waiting.write(text.encode(errors="replace"))

        if not is_ascii:
            yield codecs.BOM_UTF8
        waiting.seek(0)
        yield from pieces_of(waiting)


def _as_text(cell: Any) -> Any:
    """Mark text that a spreadsheet would run, also where one splits it at a semicolon or tab. NaN is an empty cell."""
    if isinstance(cell, str):
        cell = _AFTER_A_SPLIT.sub("'", cell)
        may_run = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        return f"'{cell}" if may_run else cell
    is_nan = cell != cell
    return None if is_nan else cell
