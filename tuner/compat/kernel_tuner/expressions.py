"""Kernel Tuner's strings. They are Python, and the calling script's own code, so they may do what that may."""

import functools
import math
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np

from tuner.errors import InputError

_WORD = re.compile(r"\w+", re.ASCII)
_LIBRARIES = {"math": math, "np": np, "numpy": np, "ceil": math.ceil, "floor": math.floor}


def pasted(text: str, values: Mapping[str, Any]) -> str:
    """Return a text with each name replaced by its value, as a preprocessor would."""
    return _WORD.sub(lambda word: str(values.get(word[0], word[0])), text)


def evaluate(given: Any, values: Mapping[str, Any]) -> Any:
    """Return the value of a size, a divisor or a metric: a number, a function of the values, or a string.

    Values are pasted into a string, so a parameter may be the text "4" or "2 * 2".
    """
    if isinstance(given, str):
        text = pasted(given, values)
        try:
            return evaluate_with_variables(text, {})
        except (NameError, TypeError) as error:
            raise InputError(f"{given!r} becomes {text!r}, which cannot be worked out: {error}") from error
    return given(dict(values)) if callable(given) else given


def evaluate_with_variables(text: str, values: Mapping[str, Any]) -> Any:
    """Return the value of a restriction, in which a name is a variable, so that `kind == 'wide'` works."""
    return eval(compiled(text), {**_LIBRARIES, **values})


@functools.lru_cache(256)
def compiled(text: str) -> CodeType:
    """Compile an expression. Raise InputError where it is none."""
    try:
        return compile(text.strip(), "<expression>", "eval")
    except SyntaxError:
        raise InputError(f"{text!r} is not a Python expression") from None
