"""A recorded program as files in one folder, which builds without anything from where the program ran."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tuner.capture.build_options import BuildOptions, joined, read_options
from tuner.capture.names import UniqueNames, plain_name
from tuner.capture.recording import CannotReplay, Program, Recording, SourceFile

_WITHOUT_SOURCE = {
    "binary": "its program came from a binary, which has no source; turn off the program's cache of binaries, if any",
    "il": "its program came from SPIR-V, which has no source",
    "built-in": "it is built into the device, and has no source",
}
_INCLUDE = re.compile(r'(#[ \t]*include[ \t]*)["<]([^">\n]*)[">]')
# The options of a link that a build has no use for.
_LINK_ONLY = ("-create-library", "-enable-link-options")
_DEEPEST_LINK = 16


@dataclass(frozen=True)
class Sources:
    """A program's files by name, and its options. `units` names those that are joined; the rest are headers."""

    files: dict[str, str]
    units: list[str]
    options: BuildOptions


def sources_of(recording: Recording, program_id: str) -> Sources:
    """Return a program's sources. The parts of a linked one become units of a single build."""
    programs = list(_with_its_parts(recording, program_id, 0))
    compiled = [program for program in programs if program.origin == "source"]

    names = UniqueNames()
    wanted = ["kernel.cl"] if len(compiled) == 1 else [f"part{number}.cl" for number in range(1, len(compiled) + 1)]
    units = [names.take(name) for name in wanted]

    # A header that several parts include is one file, so that its #pragma once holds for all.
    header_names: dict[tuple[str, str], str] = {}
    files = {}
    for unit, program in zip(units, compiled, strict=True):
        for header in program.files[1:]:
            if (header.name, header.text) not in header_names:
                header_names[header.name, header.text] = names.take(plain_name(PurePosixPath(header.name).name, ".-"))

        file_names = [unit, *(header_names[header.name, header.text] for header in program.files[1:])]
        for name, file in zip(file_names, program.files, strict=True):
            files[name] = _with_includes_renamed(file, file_names)
        if len(units) > 1:
            files[unit] += "\n"  # Units are joined with nothing between them.

    options = joined([read_options(program.options) for program in programs])
    flags = [flag for flag in options.flags if flag not in _LINK_ONLY]
    return Sources(files, units, BuildOptions(options.macros, flags))


def _with_its_parts(recording: Recording, program_id: str, depth: int) -> Iterator[Program]:
    program = recording.program(program_id)
    if program.origin in _WITHOUT_SOURCE:
        raise CannotReplay(_WITHOUT_SOURCE[program.origin])
    if depth > _DEEPEST_LINK:
        raise CannotReplay(f"its program was linked from libraries that are over {_DEEPEST_LINK} deep")

    yield program
    for part in program.parts:
        yield from _with_its_parts(recording, part, depth + 1)


def _with_includes_renamed(file: SourceFile, file_names: list[str]) -> str:
    """Return a file's text, in which each #include names its file in the one folder."""

    def renamed(include: re.Match[str]) -> str:
        place = file.includes.get(include[2])
        if place is None or file_names[place] == include[2]:
            return include[0]
        return f'{include[1]}"{file_names[place]}"'

    return _INCLUDE.sub(renamed, file.text)
