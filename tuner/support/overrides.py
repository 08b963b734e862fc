"""Making a source's own #define take its value from outside."""

import functools
import re

from tuner.errors import InputError
from tuner.support.source_parts import with_comments_as_spaces


def override_of(name: str) -> str:
    """Return the macro that carries the value of an overridden one."""
    return f"TUNED_{name}"


@functools.lru_cache(256)
def with_override(source: str, name: str) -> str | None:
    """Return the source with each #define of a name set to its `override_of`, or None where it has no such line.

    The definitions stay where they are, so an #undef, an #ifdef and the line numbers keep their meaning.
    """
    definition = re.compile(rf"^[ \t]*#[ \t]*define[ \t]+{re.escape(name)}\b(?P<value>.*)", re.MULTILINE)
    found = list(definition.finditer(with_comments_as_spaces(source)))
    if any(each["value"].startswith("(") for each in found):
        raise InputError(f"override: the source's {name} takes arguments, and only a plain macro can be overridden")

    for each in reversed(found):
        start, end = each.span("value")
        line_ends = "\n" * source.count("\n", start, end)
        source = f"{source[:start]} {override_of(name)}{line_ends}{source[end:]}"
    return source if found else None
