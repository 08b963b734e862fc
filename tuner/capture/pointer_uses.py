"""What a source's text shows of how it uses a pointer."""

import re

from tuner.support.source import without_comments

# As in [i], [row[i] + 1] or [i].x.
_ELEMENT = re.compile(r"\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\](?:\s*\.\s*\w+)*")
_STORE_FOLLOWS = re.compile(r"[\s)]*(?:\+\+|--|\[|(?:[-+*/%&|^]|<<|>>)?=(?!=))")
_STORE_PRECEDES = re.compile(r"(?:\+\+|--|(?<!&)&)[\s(]*$")
_TYPE_PRECEDES = re.compile(r"\w\s*\*\s*(?:\w*restrict\w*\s+)?$")
_PARAMETER_ENDS = re.compile(r"\s*[,)]")
# So many characters before a name are enough to tell how it is used.
_CONTEXT = 80


def only_reads_elements(source: str, name: str) -> bool:
    """Say whether a pointer's every use plainly reads an element, as in `next[i]`. Any other use may be a write."""
    code = without_comments(source).replace("\\\n", "")
    word = rf"\b{re.escape(name)}\b"
    if re.search(rf"#\s*define\b.*{word}", code):
        return False

    for use in re.finditer(word, code):
        before = code[max(0, use.start() - _CONTEXT) : use.start()]
        if _TYPE_PRECEDES.search(before) and _PARAMETER_ENDS.match(code, use.end()):
            continue

        element = _ELEMENT.match(code, use.end())
        if not element or _STORE_PRECEDES.search(before) or _STORE_FOLLOWS.match(code, element.end()):
            return False
    return True
