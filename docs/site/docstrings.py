"""An extension of Griffe, which reads the docstrings for the API reference."""

import re
import textwrap
from typing import Any

import griffe

_EXAMPLE = re.compile(r"^Example:\n((?:(?:    .*)?(?:\n|$))+)", re.MULTILINE)


class FencedExamples(griffe.Extension):
    """Marks each docstring's example as code. In the source it is only indented, so that `help()` reads well."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(_fenced, obj.docstring.value)


def _fenced(example: re.Match[str]) -> str:
    return f"```python\n{textwrap.dedent(example[1]).strip()}\n```\n\n"
