"""Names for files and variables, from names that a program chose."""

import itertools
import re
from collections.abc import Iterable, Iterator

_LONGEST = 80


def plain_name(text: str, also: str = "") -> str:
    """Return text as ASCII letters, digits, underscores and the characters of `also`. No dot or digit comes first."""
    name = re.sub(rf"[^\w{re.escape(also)}]", "_", text, flags=re.ASCII)[:_LONGEST]
    return name if re.match("[A-Za-z_]", name) else f"_{name}"


def numbered(name: str, separator: str) -> Iterator[str]:
    """Yield a name, and then that name with 2, 3 and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name}{separator}{number}"


class UniqueNames:
    """A giver of names that differ from each other, even on a file system that ignores case."""

    def __init__(self, reserved: Iterable[str] = (), separator: str = "_") -> None:
        self._reserved = set(reserved)
        self._taken: set[str] = set()
        self._separator = separator

    def take(self, wanted: str) -> str:
        candidates = numbered(wanted, self._separator)
        name = next(each for each in candidates if each not in self._reserved and each.lower() not in self._taken)
        self._taken.add(name.lower())
        return name
