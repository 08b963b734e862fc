"""CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

# Where a spreadsheet may split a cell, and find a formula at the start of the next part.
_AFTER_A_SPLIT = re.compile(r'(?<=[;\t\r\n])(?=[ "]{0,64}[=+\-@])')


def csv_text(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def csv_bytes(text: str) -> bytes:
    """Encode a file. Spreadsheets need a byte-order mark for anything but ASCII, and programs are best without one."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def _as_text(cell: Any) -> Any:
    """Mark text that a spreadsheet would run, also where one splits it at a semicolon or tab. NaN is an empty cell."""
    if isinstance(cell, str):
        cell = _AFTER_A_SPLIT.sub("'", cell)
        may_run = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        return f"'{cell}" if may_run else cell
    is_nan = cell != cell
    return None if is_nan else cell
