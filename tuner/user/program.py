"""A call's source, compiler options and macros, for each config."""

import functools
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tuner.core import Candidate, Config
from tuner.errors import InputError
from tuner.support.overrides import override_of, with_override
from tuner.support.source import load_source, without_comments
from tuner.user.amounts import evaluate, generate
from tuner.user.call import KernelCall

_CACHED_SOURCES = 256
_CACHED_PROGRAMS = 4096


class Program(NamedTuple):
    """All that the compiler is given for one config."""

    source: str
    options: Sequence[str]
    defines: Mapping[str, Any]


class _Options(NamedTuple):
    """Compiler options, with the include folders taken out."""

    flags: list[str]
    folders: tuple[str, ...]


class ProgramMaker:
    """The maker of each config's program. It calls the user's generators once for each config."""

    def __init__(self, call: KernelCall, sizes: Mapping[str, Any]) -> None:
        self._call = call
        self._sizes = sizes
        self._override = _override_names(call.override)
        self._read_once: Callable[..., str] = functools.lru_cache(_CACHED_SOURCES)(_read_source)
        self._make_once = functools.lru_cache(_CACHED_PROGRAMS)(self._make)

        self._fixed_options = None if callable(call.options) else _split_options(call.options, call.include_dirs)
        if self._fixed_options and not callable(call.source):
            self.load_source(call.source)  # So that a missing file is reported at once.

    def for_config(self, config: Config) -> Program:
        return self._make_once(Candidate("", config))  # A candidate can be hashed, and a config cannot.

    def load_source(self, source: Any, folders: tuple[str, ...] | None = None) -> str:
        """Return a source's text with its includes inlined. `folders` replaces the call's own include folders."""
        if isinstance(source, list | tuple):
            source = tuple(source)
            for number, part in enumerate(source):
                if not isinstance(part, str | os.PathLike):
                    raise InputError(f"source[{number}]: give OpenCL text or a Path, not {type(part).__name__}")
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"source: give OpenCL text or a Path, or a list of those, not {type(source).__name__}")

        if folders is None:
            folders = (self._fixed_options or _split_options((), self._call.include_dirs)).folders
        return self._read_once(source, folders)

    def _make(self, candidate: Candidate) -> Program:
        call = self._call
        config = candidate.config
        names = {**self._sizes, **config}

        options = self._fixed_options
        if options is None:
            options = _split_options(generate("options", call.options, dict(names), config), call.include_dirs)

        given = generate("source", call.source, dict(names), config) if callable(call.source) else call.source
        source = self.load_source(given, options.folders)

        defines = self._given_defines(names)
        offered = call.macros(names) if call.macros else config
        texts = [value for value in (*names.values(), *defines.values()) if isinstance(value, str)]
        macros = {name: self._sizes[name] for name in call.sizes}
        macros |= _used_macros(offered, source, [*options.flags, *texts])
        overridden = {name: value for name, value in {**macros, **defines}.items() if name in self._override}
        if callable(call.source):
            macros = _without_those_defined_in(source, macros)
        return self._with_overrides(Program(source, options.flags, {**macros, **defines}), overridden)

    def _with_overrides(self, program: Program, values: Mapping[str, Any]) -> Program:
        """Return the program with the source's own definitions of the call's `override` set to these values."""
        source = program.source
        macros = dict(program.defines)
        for name in self._override:
            changed = with_override(source, name)
            if changed is None:
                if callable(self._call.source):  # Another config's source may have it.
                    continue
                raise InputError(f"override: neither the source nor its includes have a #define {name}; leave it out")
            if name not in values:
                raise InputError(f"override: {name} is no parameter, size or name in defines, so it has no other value")
            if override_of(name) in words_of(source):
                raise InputError(f"override: {name} needs the name {override_of(name)}, which the source uses")

            source = changed
            macros.pop(name, None)
            macros[override_of(name)] = values[name]
        return Program(source, program.options, macros)

    def _given_defines(self, names: Mapping[str, Any]) -> dict[str, Any]:
        """Return the call's `defines`, with each function replaced by its value."""
        defines = evaluate(self._call.defines, names) or {}
        if not isinstance(defines, Mapping):
            raise InputError(f"defines: the function must return a dict by name, not {defines!r:.60}")
        return {name: evaluate(value, names) if inspect.isfunction(value) else value for name, value in defines.items()}


@functools.lru_cache(_CACHED_SOURCES)
def words_of(source: str) -> frozenset[str]:
    """Return the words of a source outside its comments, and `##` if it pastes tokens."""
    return frozenset(re.findall(r"\w+|##", without_comments(source).replace("\\\n", "")))


def _override_names(given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)):
        raise InputError(f'override: give a list of macros\' names, such as ["TILE"], not {given!r:.60}')
    return sorted(set(names))


def _used_macros(macros: Mapping[str, Any], source: str, other_texts: Sequence[str]) -> dict[str, Any]:
    """Leave out the macros that nothing names, so that configs that differ only in launch sizes share a build."""
    words = words_of(source)
    if "##" in words:  # Pasted tokens can name any macro.
        return dict(macros)
    other_text = " ".join(other_texts)
    return {name: value for name, value in macros.items() if name in words or name in other_text}


def _without_those_defined_in(source: str, macros: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the macros whose values a generator wrote into the source, unless they are only its defaults."""
    defined = re.findall(r"#\s*define\s+(\w+)", source)
    guarded = re.findall(r"#\s*(?:ifndef|if\s*!\s*defined)[\s(]+(\w+)", source) if defined else ()
    return {name: value for name, value in macros.items() if name not in defined or name in guarded}


def _read_source(source: str | os.PathLike[str] | tuple[str | os.PathLike[str], ...], folders: Sequence[str]) -> str:
    if isinstance(source, tuple):
        # A part may be any scrap of code, such as "v.x", so only the plainest names are taken for files.
        parts = [Path(part) if re.fullmatch(r"[\w./-]+\.cl", str(part)) else part for part in source]
        return load_source(parts, folders)

    is_file_name = isinstance(source, str) and re.fullmatch(r"[^\n{#]+\.\w+", source)
    return load_source(Path(source) if is_file_name else source, folders)


def _split_options(options: Any, include_dirs: Any) -> _Options:
    """Move the folders given with -I to `include_dirs`, so that their files are inlined and count in the hash."""
    _require_texts("options", options)
    _require_texts("include_dirs", include_dirs)

    flags = []
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else list(include_dirs)
    words = iter(_option_words(options))
    for word in words:
        if word.startswith("-I"):
            quoted = word.removeprefix("-I").strip() or next(words, "")
            folders.append(quoted.strip("\"'"))
        else:
            flags.append(word)

    for folder in folders:
        if not Path(folder).is_dir():
            raise InputError(f"include_dirs: {folder} is not a folder")
    return _Options(flags, tuple(map(str, folders)))


def _require_texts(what: str, given: Any) -> None:
    items = given if isinstance(given, list | tuple) else [given]
    if any(map(callable, items)) or not isinstance(given, Iterable | os.PathLike):
        raise InputError(f"{what}: give text or a list of it, not {given!r:.60}")


def _option_words(options: Any) -> list[str]:
    """Split options into words. An item of a list stays whole, spaces and all, unless it holds several options."""
    if isinstance(options, str):
        return shlex.split(options, posix=False)

    words = []
    for item in map(str, options):
        words += shlex.split(item, posix=False) if " -" in item else [item]
    return words
