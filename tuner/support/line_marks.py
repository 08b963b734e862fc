"""Following a program's #line marks, from a line of its whole text to the user's file and line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# NVIDIA's compiler ignores the marks, and gives every place as a line of the whole text under this name.
_UNMARKED_PLACE = re.compile(r"^<kernel>:(\d+)(?=:)", re.MULTILINE)


class MarkedLine(NamedTuple):
    """A line of a program, with the file and the number that the marks give it. Before the first mark, no file."""

    text: str
    file: str | None
    number: int


def marked_lines(program: str) -> Iterator[MarkedLine]:
    file, number = None, 1
    for line in program.split("\n"):
        yield MarkedLine(line, file, number)
        if mark := re.match(r'#line (\d+) "(.*)"', line):
            file, number = mark[2], int(mark[1])
        else:
            number += 1


def ignores_marks(log: str) -> bool:
    return bool(_UNMARKED_PLACE.search(log))


def with_marked_places(log: str, program: str) -> str:
    """Return a build log in which each place names the user's file and line."""
    places = {
        position: f"{line.file}:{line.number}" for position, line in enumerate(marked_lines(program), 1) if line.file
    }
    return _UNMARKED_PLACE.sub(lambda found: places.get(int(found[1]), found[0]), log)
