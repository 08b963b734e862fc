"""Values as Python source. Text from a program enters a script only through here, so that it stays text."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_LONGEST_COMMENT = 200


def literal(value: Any) -> str:
    """Return a number, a text, a numpy type, or a list or a tuple of those, as one line of ASCII."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))})"
    if isinstance(value, np.dtype):
        return f"np.{value!a}" if value.names else f"np.{value.name}"
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return f'float("{value}")'
    return str(value)  # For a numpy float, this has the fewest digits that give it back.


def call_text(function: str, first: str | None, keywords: Mapping[str, Any]) -> str:
    """Return a call with keywords, and perhaps a first argument, which is source already."""
    words = [f"{name}={literal(value)}" for name, value in keywords.items()]
    return f"{function}({', '.join(words if first is None else [first, *words])})"


def comment(text: str) -> str:
    """Return text that cannot leave a comment's line."""
    return re.sub(r"[^ -~]", "?", " ".join(text.split()))[:_LONGEST_COMMENT]
