"""A captured call as the text of tune.py."""

import re
from pathlib import Path

import jinja2

from tuner.capture.arguments import written_blocks
from tuner.capture.call import CapturedCall
from tuner.capture.python_text import comment, literal
from tuner.support.source import without_comments

_MOST_OWN_MACROS_SHOWN = 6


def script_of(call: CapturedCall, failure: str) -> str:
    """Return a call's script. `failure` says how its launch failed when it was tried, if it did."""
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(literal=literal, comment=comment)
    template = environment.from_string(Path(__file__).with_name("tune.py.jinja").read_text())

    return template.render(
        call=call,
        space=call.space,
        arguments=call.arguments,
        declarations=[f"{each.described.type_name} {each.described.name}" for each in call.parameters],
        has_byte_outputs=_has_byte_outputs(call),
        own_macros=_own_macros(call),
        device=str(call.device),
        failure=failure,
    )


def _own_macros(call: CapturedCall) -> list[str]:
    """Return a few of the source's own macros with their values. Those that the kernel itself names come first."""
    code = without_comments(call.text)
    definition = rf"\bvoid\s+{re.escape(call.kernel.name)}\s*\((.*?)(?:\b(?:__)?kernel\b|\Z)"
    words = set(re.findall(r"\w+", " ".join(re.findall(definition, code, re.DOTALL))))

    names = sorted(call.space.own_macros, key=lambda name: name not in words)
    shown = [f"{name}={call.space.own_macros[name]}" for name in names[:_MOST_OWN_MACROS_SHOWN]]
    return shown if len(shown) == len(names) else [*shown, "and others"]


def _has_byte_outputs(call: CapturedCall) -> bool:
    """Say whether some output buffer's type says nothing of what it holds."""
    forms = [form for block in written_blocks(call.blocks, call.parameters) for form in block.forms]
    return any(form.image is None and form.dtype.itemsize == 1 for form in forms)
