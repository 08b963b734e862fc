"""A program that is given as several texts, cut again where a #line mark can stand without changing its meaning."""

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|//[^\n]*|/\*.*?\*/', re.DOTALL)
# No token goes on after one of these.
_ENDS_A_TOKEN = " \t;,{}()"


class Segment(NamedTuple):
    """A stretch of the joined text, with the number of the part in which it begins, and its first line there."""

    text: str
    part: int
    first_line: int


def segments_of(parts: Sequence[str]) -> list[Segment]:
    """Join texts with nothing between them, as clCreateProgramWithSource does, and cut that at or after each seam.

    A comment, a directive or a token may run across a seam. The cut then waits for the next line that begins afresh.
    """
    joined = _Joined("".join(parts))
    seams = [0, *itertools.accumulate(map(len, parts))]

    cuts = {}  # By position: the part, and the line in it.
    for part, (start, end) in enumerate(itertools.pairwise(seams)):
        line_starts = (start + found.end() for found in re.finditer("\n", parts[part]))
        for line, position in enumerate(itertools.chain([start], line_starts), 1):
            if position < end and joined.may_break_at(position):
                cuts[position] = part, line
                break

    spans = itertools.pairwise([*cuts, len(joined.text)])
    return [Segment(joined.text[start:end], *cuts[start]) for start, end in spans]


def with_comments_as_spaces(text: str) -> str:
    """Return the text as the preprocessor divides it into lines, with every other character in its place."""
    blanked = COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]) if found[0][0] == "/" else found[0], text)
    return blanked.replace("\\\n", "  ")


class _Joined:
    """A program's whole text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._code = with_comments_as_spaces(text)
        self._spans = [found.span() for found in COMMENT_OR_STRING.finditer(text)]

    def may_break_at(self, position: int) -> bool:
        """Say whether a new line at a position leaves the program as it is."""
        if position == 0 or self._code[position - 1] == "\n":
            return True
        if self.text[position - 1] not in _ENDS_A_TOKEN or self._is_in_comment_or_string(position):
            return False

        line_start = self._code.rfind("\n", 0, position) + 1
        before = self._code[line_start:position]
        after = self._code[position:].partition("\n")[0]
        return not (before.lstrip().startswith("#") or after.lstrip().startswith("#"))

    def _is_in_comment_or_string(self, position: int) -> bool:
        latest = bisect.bisect_left(self._spans, (position, 0)) - 1
        return latest >= 0 and position < self._spans[latest][1]
