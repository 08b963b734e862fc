"""The space that a script starts with: the program's macros, and local sizes where it left those to the driver."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.capture.names import UniqueNames
from tuner.capture.recording import Launch
from tuner.core import Device
from tuner.core.space import MAX_PARAMETERS
from tuner.support.source import without_comments

_LOCAL_NAMES = ("LOCAL_X", "LOCAL_Y", "LOCAL_Z")
_MOST_LOCAL_SIZES = 12
# A longer value is code or a table, which nobody tunes, and which would fill every line of a report.
_LONGEST_TUNED_TEXT = 40
_INTEGER = r"0|-?[1-9]\d{0,14}"


@dataclass(frozen=True)
class StartingSpace:
    """A space whose first values are the program's own launch.

    Attributes:
        macros: The one value of each -D macro that may be tuned.
        defines: The other -D macros.
        local_sizes: The values of each axis's local size, where 0 stands for the driver's choice; or nothing.
        rules: The rules on those.
        own_macros: The macros that the source itself defines as an integer, with their values.
    """

    macros: dict[str, int | str]
    defines: dict[str, int | str]
    local_sizes: dict[str, list[int]]
    rules: list[str]
    own_macros: dict[str, int]

    @property
    def parameters(self) -> dict[str, Sequence[Any]]:
        return {**{name: [value] for name, value in self.macros.items()}, **self.local_sizes}


def starting_space(launch: Launch, given: Mapping[str, str | None], source: str, device: Device) -> StartingSpace:
    """Return the space of a launch, whose -D macros are `given`."""
    code = without_comments(source)
    macros, defines = _sorted_macros(given, code)

    local_sizes = {}
    if launch.local_size is None:
        names = UniqueNames(re.findall(r"\w+", " ".join([code, *given, *map(str, given.values())])))
        for name, size, most in zip(_LOCAL_NAMES, launch.global_size, device.max_work_item_sizes, strict=False):
            local_sizes[names.take(name)] = [0, *_local_sizes(size, min(most, device.max_work_group_size))]

    rules = []
    if len(local_sizes) > 1:
        rules.append(" == ".join(f"({name} > 0)" for name in local_sizes))
        rules.append(f"{' * '.join(local_sizes)} <= {device.max_work_group_size}")

    # The first definition of a name is the one that counts, where later ones are defaults under #ifndef.
    own_macros: dict[str, int] = {}
    for name, value in re.findall(rf"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+({_INTEGER})\s*$", code, re.M | re.A):
        if name not in given:
            own_macros.setdefault(name, int(value))
    return StartingSpace(macros, defines, local_sizes, rules, own_macros)


def _sorted_macros(given: Mapping[str, str | None], code: str) -> tuple[dict[str, int | str], dict[str, int | str]]:
    """Return the macros that may be tuned, and the others. One without a value is a switch, which 0 leaves on."""
    macros: dict[str, int | str] = {}
    defines: dict[str, int | str] = {}
    for name, text in given.items():
        if text is None:
            defines[name] = 1
            continue

        is_plain = name.isidentifier() and 0 < len(text) <= _LONGEST_TUNED_TEXT
        has_room = len(macros) < MAX_PARAMETERS - len(_LOCAL_NAMES)
        chosen = macros if is_plain and has_room and not _is_defined_outright(name, code) else defines
        chosen[name] = int(text) if re.fullmatch(_INTEGER, text, re.ASCII) else text
    return macros, defines


def _is_defined_outright(name: str, code: str) -> bool:
    """Say whether the source may replace a macro's value, and does not merely give it a default."""
    has_definition = re.search(rf"#\s*define\s+{name}\b", code)
    has_guard = re.search(rf"#\s*(?:ifndef|if\s*!\s*defined)[\s(]+{name}\b", code)
    is_undefined = re.search(rf"#\s*undef\s+{name}\b", code)
    return bool(has_definition and (is_undefined or not has_guard))


def _local_sizes(global_size: int, most: int) -> list[int]:
    """Return divisors of a global size. Where there are many, those with the most factors of two are preferred."""
    divisors = [size for size in range(1, most + 1) if global_size % size == 0]

    def odd_part(size: int) -> int:
        while size % 2 == 0:
            size //= 2
        return size

    return sorted(sorted(divisors, key=odd_part)[:_MOST_LOCAL_SIZES])
