"""Which of a user's files go to a fleet's workers: Python sources, kernel sources, and what the campaign lists.

An operation is Python code, so its sources are found by watching it load. It may read other files too, such as a key or
a data set. Those stay where they are.
"""

import contextlib
import functools
import os
import re
import site
import sys
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.support.files import MAX_TEXT_BYTES
from tuner.support.source import SOURCE_EVENT

_OPENCL_SUFFIXES = (".cl", ".clh")
# A header may belong to a host program, so lying beside a kernel is not enough for it to travel.
_HEADER_SUFFIXES = (".h", ".inc")
_QUOTED_SOURCE = re.compile(r"""["'<]([^"'<>\n\0]{1,200}\.(?:cl|clh|h|inc))["'>]""")
_KERNEL_DEFINITION = re.compile(r"\b(?:__)?kernel\s+(?:void|__attribute__)\b")
_watching = threading.local()


@dataclass(frozen=True)
class FileUses:
    """The files that were read, those that ran as Python, and those that `load_source` took in."""

    read: set[Path] = field(default_factory=set)
    run: set[Path] = field(default_factory=set)
    loaded: set[Path] = field(default_factory=set)


@contextlib.contextmanager
def watch_files() -> Iterator[FileUses]:
    """Note which of the user's files this thread uses. The result is filled in when the block ends."""
    _install_hook()
    names: dict[str, list[Any]] = {"open": [], "exec": [], SOURCE_EVENT: []}
    _watching.names = names
    uses = FileUses()
    try:
        yield uses
    finally:
        del _watching.names

    for event, paths in (("open", uses.read), ("exec", uses.run), (SOURCE_EVENT, uses.loaded)):
        paths.update(path for name in set(names[event]) for path in spellings(name) if _is_users_file(path))


def sources_of(uses: FileUses, modules: Collection[Path]) -> set[Path]:
    """Return the sources among the files that were used, with the kernel sources that another config may need.

    Those are the OpenCL files beside a source, and the OpenCL files and headers that a source names.
    """
    python = {*modules, *(path for path in uses.run if path.suffix == ".py")}
    sources = python | uses.loaded | set(filter(_is_kernel_source, uses.read))

    folders = {path.parent for path in sources}
    beside = (path for folder in folders for suffix in _OPENCL_SUFFIXES for path in folder.glob(f"*{suffix}"))
    sources |= set(filter(_is_users_file, beside))

    unread = list(sources)
    while unread:
        source = unread.pop()
        for name in set(_QUOTED_SOURCE.findall(_text_of(source))):
            places = {Path(os.path.normpath(folder / name)) for folder in (source.parent, *folders)}
            named = set(filter(_is_users_file, places - sources))
            sources |= named
            unread += named
    return sources


def spellings(name: Any) -> set[Path]:
    """Return a file's absolute path as it is and with links followed, since a worker has no links."""
    return {Path(form(os.fsdecode(name))) for form in (os.path.abspath, os.path.realpath)}


def modules_of(homes: Collection[Path]) -> dict[str, Path]:
    """Return the file of each imported module that lies under one of the user's folders."""
    files = {
        name: getattr(module, "__file__", None) for name, module in list(sys.modules.items()) if name != "__main__"
    }
    paths = {name: Path(file).resolve() for name, file in files.items() if isinstance(file, str)}
    return {name: path for name, path in paths.items() if any(map(path.is_relative_to, homes)) and _is_users_file(path)}


@contextlib.contextmanager
def without_modules_of(homes: Collection[Path]) -> Iterator[None]:
    """Hide the user's modules, so that they are imported again and what they use is seen."""
    hidden = {name: sys.modules.pop(name) for name in modules_of(homes)}
    try:
        yield
    finally:
        sys.modules.update(hidden)


@functools.cache
def _install_hook() -> None:
    """Install the audit hook, once, since Python cannot remove one."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in getattr(_watching, "names", ()):
            name = getattr(arguments[0], "co_filename", arguments[0])
            if isinstance(name, str | bytes | os.PathLike):
                _watching.names[event].append(name)

    sys.addaudithook(note)


def _is_kernel_source(path: Path) -> bool:
    """Say whether a file that was read is OpenCL. A template may have any suffix, and is known by its text."""
    return path.suffix in (*_OPENCL_SUFFIXES, *_HEADER_SUFFIXES) or bool(_KERNEL_DEFINITION.search(_text_of(path)))


def _text_of(path: Path) -> str:
    """Return a file's text, or nothing where it is binary, unreadable or too large for a source."""
    with contextlib.suppress(OSError):
        if path.stat().st_size <= MAX_TEXT_BYTES and b"\0" not in (content := path.read_bytes()):
            return content.decode(errors="replace")
    return ""


def _is_users_file(path: Path) -> bool:
    is_installed = any(map(path.is_relative_to, _library_folders()))
    is_the_systems = path.parts[1:2] in (("proc",), ("sys",), ("dev",), ("etc",))
    with contextlib.suppress(OSError):  # A name that a source quotes may be no valid path.
        return not is_installed and not is_the_systems and path.suffix != ".pyc" and path.is_file()
    return False


@functools.cache
def _library_folders() -> set[Path]:
    ours, standard = Path(__file__).parents[1], Path(os.__file__).parent
    folders = [*site.getsitepackages(), site.getusersitepackages(), standard, ours]
    return {path for folder in folders for path in spellings(folder)}
