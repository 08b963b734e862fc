"""The program that CLBlast builds for its GEMM routine.

Its text has these parts, in this order:

    the precision, the device's switches, and common types
    a bare #define for each parameter
    the kernels that copy, pad and transpose      from "#ifndef COPY_DIMX"
    the direct kernels                            from "#ifndef WGD"
    the indirect kernel                           from "#ifndef GEMMK"

A trial builds only the kernel that it runs, which takes a small part of the whole program's time.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from tuner.errors import InputError
from tuner.support.files import read_text, write_atomically
from tuner.support.source import without_comments

# The names that CLBlastOverrideParameters knows, and each one's parameters.
INDIRECT = "Xgemm"
DIRECT = "XgemmDirect"
SWITCH = "GemmRoutine"
MIN_INDIRECT_SIZE = "XGEMM_MIN_INDIRECT_SIZE"
PARAMETERS = {
    INDIRECT: "GEMMK KREG KWG KWI MDIMA MDIMC MWG NDIMB NDIMC NWG SA SB STRM STRN VWM VWN".split(),  # noqa: SIM905
    DIRECT: ["KWID", "MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD", "PADA", "PADB", "VWMD", "VWND", "WGD"],
    SWITCH: [MIN_INDIRECT_SIZE],
}
Parameters = Mapping[str, Mapping[str, int]]
"""Values of those parameters, by the same names."""

_FIRST_MACROS = ("COPY_DIMX", "WGD", "GEMMK")
_DEFINITION = re.compile(r"^#define (\w+) (\d+)\n", re.MULTILINE)
_FAST_COPY_KERNELS = ("CopyMatrixFast", "TransposeMatrixFast")
_DIRECT_KERNELS = ("XgemmDirectNN", "XgemmDirectNT", "XgemmDirectTN", "XgemmDirectTT")


@dataclasses.dataclass(frozen=True)
class Program:
    """The source and the build options that the library has for one device and precision.

    `family` is the device's, by which `spaces.py` chooses what to search. Raises InputError where the source does
    not have the parts above.
    """

    source: str
    options: str
    precision: int
    family: str

    def __post_init__(self) -> None:
        wanted = [name for names in PARAMETERS.values() for name in names]
        if missing := [name for name in wanted if name not in self.macros]:
            raise _unknown_form(f"it does not define {missing[0]}")

    @classmethod
    def load(cls, path: Path) -> "Program":
        try:
            return cls(**json.loads(read_text(path)))
        except (json.JSONDecodeError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}); `tuner clblast` writes it anew") from None

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(dataclasses.asdict(self), indent=1))

    @functools.cached_property
    def macros(self) -> dict[str, int]:
        """The numbers that the library defines in front of its kernels."""
        return {name: int(value) for name, value in _DEFINITION.findall(self._parts[0])}

    @property
    def shipped(self) -> dict[str, dict[str, int]]:
        """The parameters that the library uses where none is overridden."""
        return {kernel: {name: self.macros[name] for name in names} for kernel, names in PARAMETERS.items()}

    @functools.cached_property
    def copies_source(self) -> str:
        """The kernels that copy, pad and transpose any matrix, with their shipped parameters."""
        return self._preamble + _emptied(self._parts[1], _FAST_COPY_KERNELS)

    @functools.cached_property
    def direct_sources(self) -> dict[str, str]:
        """The source of each direct kernel alone, by its name."""
        sources = {}
        for kernel in _DIRECT_KERNELS:
            others = [name for name in _DIRECT_KERNELS if name != kernel]
            sources[kernel] = self._preamble + _emptied(self._parts[2], others)
        return sources

    @functools.cached_property
    def indirect_source(self) -> str:
        return self._preamble + self._parts[3]

    @functools.cached_property
    def _preamble(self) -> str:
        """All that stands before the kernels, without the definitions of the tuned parameters."""
        tuned = {name for names in PARAMETERS.values() for name in names}
        return _DEFINITION.sub(lambda found: "" if found[1] in tuned else found[0], self._parts[0])

    @functools.cached_property
    def _parts(self) -> list[str]:
        text = without_comments(self.source)
        parts = []
        for macro in _FIRST_MACROS:
            part, mark, rest = text.partition(f"#ifndef {macro}\n")
            if not mark:
                raise _unknown_form(f"it has no #ifndef {macro}")
            parts.append(part)
            text = mark + rest
        return [*parts, text]


def _emptied(code: str, functions: Collection[str]) -> str:
    """Return code in which some functions have no statements. Their declarations may be spread over #if lines."""
    for name in functions:
        if not (head := re.search(rf"\bvoid {name}\([^{{]*\{{", code)):
            raise _unknown_form(f"it has no kernel {name}")

        depth = 1
        for brace in re.finditer(r"[{}]", code[head.end() :]):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                code = code[: head.end()] + code[head.end() + brace.start() :]
                break
    return code


def _unknown_form(fault: str) -> InputError:
    return InputError(
        f"this CLBlast's source cannot be tuned, since {fault}. Versions 1.5 and 1.6 can, except on Mali GPUs, for "
        "which the library expands its source itself"
    )
