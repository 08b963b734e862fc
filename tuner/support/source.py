"""OpenCL sources with their includes inlined, so that one text decides a build and its hash."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tuner.errors import InputError
from tuner.support.files import MAX_TEXT_BYTES, read_text

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|//[^\n]*|/\*.*?\*/', re.DOTALL)
# Outside comments and printf's text a source is ASCII, so any one-byte encoding reads an old file well enough.
_LEGACY = ["latin_1"]
_INCLUDE = re.compile(r'\s*#\s*include\b\s*(?:["<]([^">]+)[">])?')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b.*$", re.MULTILINE)


def load_source(source: str | os.PathLike[str], include_dirs: Sequence[str | os.PathLike[str]] = ()) -> str:
    """Return the text of a source (given as text or as a Path), with each #include replaced by its file.

    Includes are sought beside the including file, then in `include_dirs`, then in the current folder.
    """
    folders = [*map(Path, include_dirs), Path()]
    if isinstance(source, str):
        return _inline(source.removeprefix("\ufeff").replace("\r\n", "\n"), "source", folders, (), {})
    path = Path(source)
    return _inline(read_text(path, _LEGACY), path.name, [path.parent, *folders], (path.resolve(),), {})


def without_comments(text: str) -> str:
    """Return the text with its comments blanked; lines keep their numbers."""
    return _COMMENT_OR_STRING.sub(lambda m: m[0] if m[0][0] != "/" else " " + "\n" * m[0].count("\n"), text)


def _inline(text: str, name: str, folders: list[Path], open_files: tuple[Path, ...], seen: dict[Path, int]) -> str:
    # The #line marks keep a build log's file names and line numbers those of the user's files.
    label = re.sub(r"[^\w.+ -]", "_", name)
    lines = [f'#line 1 "{label}"']
    size = 0
    for number, (line, code) in enumerate(zip(text.split("\n"), without_comments(text).split("\n"), strict=True), 1):
        include = _INCLUDE.match(code)
        if include is None:
            lines.append(line)
            continue
        if include[1] is None:
            raise InputError(f"{name}:{number}: an #include through a macro cannot be followed; name the file")
        included = _included(include[1].replace("\\", "/"), folders, open_files, seen)
        # A comment that opens on this line and goes on must still be open after it.
        lines += [included, f'#line {number} "{label}"', line[line.rfind("/*") :] if _opens_comment(line) else ""]
        size += len(included)
        if size > MAX_TEXT_BYTES:
            raise InputError(f"{name}: with its includes it is past the limit of {MAX_TEXT_BYTES >> 20} MiB")
    return "\n".join(lines)


def _included(name: str, folders: list[Path], open_files: tuple[Path, ...], seen: dict[Path, int]) -> str:
    path = next((found.resolve() for folder in folders if (found := folder / name).is_file()), None)
    if path is None:
        # It may stand in a branch that the preprocessor skips, so only the compiler can tell whether it matters.
        return f'#error "cannot find the include {name}: add its folder to include_dirs"'
    if path in open_files:
        return ""
    text = read_text(path, _LEGACY)
    body = _inline(_ONCE.sub("", text), path.name, [path.parent, *folders], (*open_files, path), seen)
    if not _ONCE.search(text):
        return body
    guard = f"INCLUDED_ONCE_{seen.setdefault(path, len(seen))}"
    return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif"


def _opens_comment(line: str) -> bool:
    return line.rfind("/*") > line.rfind("*/") and "//" not in line[: line.rfind("/*")]
