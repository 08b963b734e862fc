"""OpenCL sources with their includes inlined, so that one text decides a build and its hash."""

import itertools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.errors import InputError
from tuner.support.files import MAX_TEXT_BYTES, read_text
from tuner.support.source_parts import COMMENT_OR_STRING, segments_of

# The audit event that is raised with the path of each source and include, for whoever must know a kernel's files.
SOURCE_EVENT = "tuner.load_source"

# Outside comments and printf's text a source is ASCII, so any one-byte encoding reads an old file well enough.
_LEGACY = ["latin_1"]
_INCLUDE = re.compile(r'\s*#\s*include\b\s*(?:["<]([^">]+)[">])?')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b.*$", re.MULTILINE)
_BRANCH = re.compile(r"^[ \t]*#[ \t]*(if|el|endif)", re.MULTILINE)
_GUARD = re.compile(r"\s*#\s*(?:ifndef|if\s*!\s*defined)[ \t(]+(\w+)[ \t)]*\n\s*#\s*define\s+\1\b")


class _Part(NamedTuple):
    """A text, with its name in messages, the folders of its includes, and its file, if it has one."""

    text: str
    name: str
    folders: list[Path]
    files: list[Path]


def load_source(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    include_dirs: Sequence[str | os.PathLike[str]] = (),
) -> str:
    """Return the text of an OpenCL source, with each #include replaced by its file.

    Includes are sought beside the including file, then in `include_dirs`, then in the current folder. One that is not
    found becomes an #error, which stops a build only where its branch is compiled.

    Args:
        source: A `Path` to the file, or the source itself as a `str`. A `str` is never taken for a file's name.
            A list of those is joined with nothing between them, as clCreateProgramWithSource does. Messages call its
            texts "source 0", "source 1" and so on.
        include_dirs: More folders in which to seek includes.

    Raises:
        InputError: A file cannot be read as text, an #include names a macro, or the whole is over 4 MiB.

    Example:
        text = tuner.load_source(Path(__file__).parent / "scale.cl", include_dirs=["common"])
    """
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not given:
        raise InputError("source: the list is empty")
    folders = [*map(Path, include_dirs), Path()]
    names = ["source"] if len(given) == 1 else [f"source {number}" for number in range(len(given))]
    parts = [_read_part(each, name, folders) for each, name in zip(given, names, strict=True)]

    try:
        return _Inliner(skips_repeats=False).inline_parts(parts)
    except _TooLong:  # Leaving repeats out changes the text, and with it the keys of stored trials, so it comes last.
        return _Inliner(skips_repeats=True).inline_parts(parts)


def _read_part(given: str | os.PathLike[str], name: str, folders: list[Path]) -> _Part:
    if isinstance(given, str):
        return _Part(given.removeprefix("\ufeff").replace("\r\n", "\n"), name, folders, [])
    path = Path(given)
    sys.audit(SOURCE_EVENT, path)
    return _Part(read_text(path, _LEGACY), path.name, [path.parent, *folders], [path.resolve()])


def without_comments(text: str) -> str:
    """Return the text with its comments blanked; lines keep their numbers."""
    return COMMENT_OR_STRING.sub(lambda m: m[0] if m[0][0] != "/" else " " + "\n" * m[0].count("\n"), text)


class _TooLong(InputError):
    """A source that its includes make too long."""


class _Inliner:
    """The inlining of one source. It knows which guarded headers the compiler is certain to have seen by each line."""

    def __init__(self, skips_repeats: bool) -> None:
        self._skips_repeats = skips_repeats
        self._size = 0
        self._once_numbers: dict[Path, int] = {}
        # Each open branch of an #if has the headers that were included in it.
        self._branches: list[set[Path]] = [set()]
        self._has_seams = False

    def inline_parts(self, parts: Sequence[_Part]) -> str:
        """Return a program's whole text."""
        if len(parts) == 1:
            return self.inline(*parts[0])

        self._has_seams = True
        texts = []
        for text, number, first_line in segments_of([part.text for part in parts]):
            part = parts[number]
            texts.append(self.inline(text, part.name, part.folders, part.files, first_line))
        return "\n".join(texts)

    def inline(
        self, text: str, name: str, folders: list[Path], open_files: list[Path], first_line: int | None = None
    ) -> str:
        """Return a file's text with its includes in place. `open_files` has it, and those that include it.

        With a `first_line`, the text is a segment of a program, and may begin inside an #if.
        """
        self._size += len(text)
        if self._size > MAX_TEXT_BYTES:
            raise _TooLong(f"{name}: with its includes it is past the limit of {MAX_TEXT_BYTES >> 20} MiB")

        # The #line marks keep a build log's file names and line numbers those of the user's files.
        label = re.sub(r"[^\w.+ -]", "_", name)
        lines = [f'#line {first_line or 1} "{label}"']
        bare = without_comments(text)
        # The #if of a guard around the whole file is no branch that could be skipped.
        guard_depth = 1 if first_line is None and _has_guard(bare) else 0
        depth = 0 if first_line is None else len(self._branches) - 1

        for number, (line, code) in enumerate(zip(text.split("\n"), bare.split("\n"), strict=True), first_line or 1):
            if branch := _BRANCH.match(code):
                if branch[1] == "if":
                    depth += 1
                if depth > guard_depth:
                    self._follow(branch[1])
                if branch[1] == "endif":
                    depth -= 1

            include = _INCLUDE.match(code)
            if include is None:
                lines.append(line)
                ends_a_branch = branch and branch[1] != "if" and not (line.endswith("\\") or _opens_comment(line))
                if self._has_seams and ends_a_branch:  # The compiler passes over a seam's mark in a skipped branch.
                    lines.append(f'#line {number + 1} "{label}"')
                continue
            if include[1] is None:
                raise InputError(f"{name}:{number}: an #include through a macro cannot be followed; name the file")
            included = self._included(include[1].replace("\\", "/"), folders, open_files)
            # A comment that opens on this line and goes on must still be open after it.
            lines += [included, f'#line {number} "{label}"', line[line.rfind("/*") :] if _opens_comment(line) else ""]
        return "\n".join(lines)

    def _follow(self, directive: str) -> None:
        if directive != "if":
            self._branches.pop()
        if directive != "endif":
            self._branches.append(set())

    def _included(self, name: str, folders: list[Path], open_files: list[Path]) -> str:
        found = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if found is None:
            # It may stand in a branch that the preprocessor skips, so only the compiler can tell whether it matters.
            return f'#error "cannot find the include {name}: add its folder to include_dirs"'
        sys.audit(SOURCE_EVENT, found)

        path = found.resolve()
        if path in open_files or (self._skips_repeats and any(path in branch for branch in self._branches)):
            return ""

        text = read_text(path, _LEGACY)
        if _ONCE.search(text) or _has_guard(without_comments(text)):
            self._branches[-1].add(path)
        body = self.inline(_ONCE.sub("", text), path.name, [path.parent, *folders], [*open_files, path])
        if not _ONCE.search(text):
            return body

        # Once inlined, `#pragma once` would mean nothing, so a guard takes its place.
        guard = f"INCLUDED_ONCE_{self._once_numbers.setdefault(path, len(self._once_numbers))}"
        return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif"


def _has_guard(code: str) -> bool:
    """Say whether all of a text without comments is inside one #ifndef, whose macro it defines first."""
    if not _GUARD.match(code) or not code.rstrip().endswith("endif"):
        return False
    directives = _BRANCH.findall(code)
    depths = list(itertools.accumulate((word == "if") - (word == "endif") for word in directives))
    return 0 not in depths[:-1] and ("el", 1) not in zip(directives, depths, strict=True)


def _opens_comment(line: str) -> bool:
    return line.rfind("/*") > line.rfind("*/") and "//" not in line[: line.rfind("/*")]
