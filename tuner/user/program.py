"""A call's source, compiler options and macros, for each config."""

import functools
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.core import Candidate, Config
from tuner.errors import InputError
from tuner.support.source import load_source, without_comments
from tuner.user.arguments import evaluate, generate

if TYPE_CHECKING:
    from tuner.user.call import Call


class Program(NamedTuple):
    source: str
    options: Sequence[str]
    defines: Mapping[str, Any]


class Programs:
    """It makes each config's program, and calls the user's generators once for each."""

    def __init__(self, call: "Call", sizes: Mapping[str, Any]) -> None:
        self._call, self._sizes = call, sizes
        self._load: Callable[..., str] = functools.lru_cache(256)(_load)
        self._of = functools.lru_cache(4096)(self._make)
        self._fixed = None if callable(call.options) else _split_options(call.options, call.include_dirs)
        if self._fixed and not callable(call.source):
            self.load(call.source)

    def of(self, config: Config) -> Program:
        return self._of(Candidate("", config))

    def load(self, source: Any, folders: tuple[str, ...] | None = None) -> str:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"source: give OpenCL text or a Path, not {type(source).__name__}")
        usual = self._fixed or _split_options((), self._call.include_dirs)
        return self._load(source, usual[1] if folders is None else folders)

    def _make(self, candidate: Candidate) -> Program:
        call, config = self._call, candidate.config
        names = {**self._sizes, **config}
        given = generate("options", call.options, dict(names), config) if callable(call.options) else ()
        options, folders = self._fixed or _split_options(given, call.include_dirs)
        is_generated = callable(call.source)
        source = self.load(
            generate("source", call.source, dict(names), config) if callable(call.source) else call.source, folders
        )
        derived = evaluate(call.defines, names) or {}
        if not isinstance(derived, Mapping):
            raise InputError(f"defines: the function must return a dict by name, not {derived!r:.60}")
        derived = {n: evaluate(value, names) if inspect.isfunction(value) else value for n, value in derived.items()}
        # A macro that the source never names is left out, so configs that differ only in launch sizes share a build.
        texts = " ".join(
            [*options, *(value for value in (*names.values(), *derived.values()) if isinstance(value, str))]
        )
        words, offered = words_of(source), call.macros(names) if call.macros else config
        macros = {name: value for name, value in offered.items() if name in words or "##" in words or name in texts}
        macros = {**{name: self._sizes[name] for name in call.sizes}, **macros}
        own = re.findall(r"#\s*define\s+(\w+)", source) if is_generated else ()  # A generator may write its values in.
        guarded = re.findall(r"#\s*(?:ifndef|if\s*!\s*defined)[\s(]+(\w+)", source) if own else ()
        return Program(
            source, options, {**{n: v for n, v in macros.items() if n not in own or n in guarded}, **derived}
        )


@functools.lru_cache(256)
def words_of(source: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+|##", without_comments(source).replace("\\\n", "")))


def _load(source: str | os.PathLike[str], folders: Sequence[str]) -> str:
    is_file_name = isinstance(source, str) and re.fullmatch(r"[^\n{#]+\.\w+", source)
    return load_source(Path(source) if is_file_name else source, folders)


def _split_options(given: Any, include_dirs: Any) -> tuple[list[str], tuple[str, ...]]:
    """Folders given with -I join `include_dirs`, so that their files are inlined and count in the source's hash."""
    for what, text in {"options": given, "include_dirs": include_dirs}.items():
        items = text if isinstance(text, list | tuple) else [text]
        if any(map(callable, items)) or not isinstance(text, Iterable | os.PathLike):
            raise InputError(f"{what}: give text or a list of it, not {text!r:.60}")
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else list(include_dirs)
    if isinstance(given, str):
        words = iter(shlex.split(given, posix=False))
    else:
        words = iter(word for item in given for word in _option_words(str(item)))
    options = []
    for word in words:
        if word.startswith("-I"):
            folders.append((word[2:].strip() or next(words, "")).strip("\"'"))
        else:
            options.append(word)
    for folder in folders:
        if not Path(folder).is_dir():
            raise InputError(f"include_dirs: {folder} is not a folder")
    return options, tuple(map(str, folders))


def _option_words(item: str) -> list[str]:
    return [item] if " -" not in item else shlex.split(item, posix=False)
