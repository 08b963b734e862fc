"""Text as C string literals."""

from tuner.errors import InputError

# The longest string literal that C99 requires a compiler to accept.
_MAX_LITERAL_BYTES = 4095
# A question mark is escaped so that no trigraph forms.
_ESCAPES = {ord("\n"): r"\n", ord('"'): r"\"", ord("\\"): "\\\\", ord("?"): r"\?"}


def pieces_of(text: str) -> list[bytes]:
    """Return a text's lines, with the long ones cut. OpenCL joins a program's strings."""
    lines = text.encode().splitlines(keepends=True) or [b""]
    return [line[at : at + _MAX_LITERAL_BYTES] for line in lines for at in range(0, len(line) or 1, _MAX_LITERAL_BYTES)]


def c_string(text: str | bytes) -> str:
    """Return a text as a C string literal."""
    raw = text.encode(errors="replace") if isinstance(text, str) else text
    if len(raw) > _MAX_LITERAL_BYTES:
        raise InputError(f"{raw[:40]!r}... is longer than the {_MAX_LITERAL_BYTES} bytes that C allows a string")

    # Octal escapes end after three digits, where a hexadecimal one would swallow the letters that follow.
    escaped = "".join(_ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in raw)
    return '"' + escaped.replace("*/", r"*\057") + '"'
