"""Printing. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Container, Iterable, Sequence
from typing import Any


def plain(text: str) -> str:
    """Names and logs come from users and drivers, and must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def show(text: str = "") -> None:
    print(plain(text))


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Container[int] = ()) -> None:
    """Aligned columns, never wrapped or cut. Those numbered in `right` align to the right."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line)]
        show("  ".join(cells).rstrip())
