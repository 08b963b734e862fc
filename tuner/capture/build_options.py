"""A build's options, sorted into its macros and the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.capture.recording import CannotReplay

# A word ends at a space that is neither in double quotes nor escaped.
_WORD = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\.|\S)+')
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w,]*\))?)(?:=(.*))?", re.ASCII)
# Drivers differ in what they make of quotes and backslashes, and a comment would not end with its #define.
_LEFT_TO_THE_DRIVER = re.compile(r"""["'\\]|/\*""")


@dataclass(frozen=True)
class BuildOptions:
    """Options without their include folders, whose files are recorded.

    Attributes:
        macros: The text of each -D macro, or None for one that was given no value.
        flags: All other options, as the program wrote them.
    """

    macros: dict[str, str | None]
    flags: list[str]


def read_options(text: str) -> BuildOptions:
    macros: dict[str, str | None] = {}
    flags = []
    for option, value in _options_in(text):
        macro = _MACRO.fullmatch(value)
        if option == "-D" and macro and not _LEFT_TO_THE_DRIVER.search(value):
            macros[macro[1]] = macro[2]
        elif option == "-D" and macro:
            macros.pop(macro[1], None)  # The last definition counts.
            flags.append(f"{option} {value}")
        elif option == "-U" and value in macros:
            del macros[value]
        elif option != "-I":
            flags.append(f"{option} {value}".strip())
    return BuildOptions(macros, flags)


def joined(parts: Sequence[BuildOptions]) -> BuildOptions:
    """Return the options under which the parts of a linked program build as one source."""
    if len(parts) == 1:
        return parts[0]

    macros: dict[str, str | None] = {}
    for part in parts:
        for name, value in part.macros.items():
            if macros.setdefault(name, value) != value:
                raise CannotReplay(f"it was linked from parts that give the macro {name} different values")
    flags = dict.fromkeys(flag for part in parts for flag in part.flags)
    return BuildOptions(macros, list(flags))


def _options_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield each option with its value. Only -D, -U and -I have one, which may be the next word."""
    words = iter(_WORD.findall(text))
    for word in words:
        if word[:2] in ("-D", "-U", "-I"):
            yield word[:2], word[2:] or next(words, "")
        else:
            yield word, ""
