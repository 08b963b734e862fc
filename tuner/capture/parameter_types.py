"""A kernel's parameters, each with the numpy type of its value or of what it points to."""

import dataclasses
import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tuner.capture.recording import CannotReplay
from tuner.core import ELEMENT_TYPES, Launch, round_up
from tuner.runtime.protocol.signature import KernelParameter
from tuner.runtime.trials.compiler_queries import CompilerQueries
from tuner.support.source import without_comments

_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
# pyopencl's complex numbers are unions that a macro makes, of two such parts.
_COMPLEX_PARTS = {"cfloat_t": "float32", "cdouble_t": "float64"}
_PROBE = "tuner_capture_probe"
# One declaration in a struct, as in "float4 position, velocity[2]"; and one of its names.
_DECLARATION = re.compile(r"\s*((?:(?:unsigned|struct)\s+)?\w+)\s+(.+)", re.ASCII | re.DOTALL)
_DECLARATOR = re.compile(r"\s*(\w+)\s*(?:\[\s*([1-9]\d*)\s*\]\s*)?", re.ASCII)


class Layout(NamedTuple):
    """An OpenCL type in memory: `lanes` values of `base`, which is a number's type or a struct's."""

    base: np.dtype[Any]
    lanes: int
    alignment: int

    @property
    def nbytes(self) -> int:
        """Its size, in which a vector of 3 takes the room of 4."""
        return self.base.itemsize * (4 if self.lanes == 3 else self.lanes)


@dataclass(frozen=True)
class Parameter:
    """A parameter as the compiler describes it. `layout` is None where its type cannot be worked out."""

    described: KernelParameter
    layout: Layout | None


def parameters_of(launch: Launch, compiler: CompilerQueries) -> list[Parameter]:
    """Return the parameters of a launch's kernel. Only the launch's program and entry count."""
    signature = compiler.signature(launch)
    if signature is None:
        errors = [line for line in compiler.build_log(launch).splitlines() if "error" in line.lower()]
        raise CannotReplay(f"its source does not build here: {errors[0].strip() if errors else 'the compiler failed'}")
    if signature.parameters is None:
        raise CannotReplay("its recorded source has no kernel of that name")

    finder = _LayoutFinder(launch, compiler)
    parameters = []
    for described in signature.parameters:
        if described is None:
            raise CannotReplay("the driver does not tell its parameters' types")
        has_no_data = described.is_opaque or described.space == "local"
        parameters.append(Parameter(described, None if has_no_data else finder.layout_of(described)))
    return parameters


class _LayoutFinder:
    """The finder of types' layouts in one program. The compiler resolves names, and structs are read from the text."""

    def __init__(self, launch: Launch, compiler: CompilerQueries) -> None:
        self._launch = launch
        self._compiler = compiler
        self._code = without_comments(launch.source)
        self._pointer_to = functools.cache(self._ask_for_pointer_to)
        self._open_structs: set[str] = set()

    def layout_of(self, described: KernelParameter) -> Layout | None:
        if described.dtype:
            return _numbers(described.dtype, described.lanes or 1)

        # All that is known of any other type is its size, against which a struct's layout is checked.
        type_name = described.type_name.rstrip("* ")
        size = described.lanes
        if size is None:
            return None

        if type_name in _COMPLEX_PARTS:
            layout: Layout | None = _numbers(_COMPLEX_PARTS[type_name], 2)
        else:
            layout = self._struct(type_name) or self._vector(type_name, size)
        return layout if layout and layout.nbytes == size else None

    def _named(self, type_name: str) -> Layout | None:
        built_in = re.fullmatch(r"([a-z]+?)(2|3|4|8|16)?", re.sub(r"^unsigned\s+", "u", type_name))
        if built_in and built_in[1] in _DTYPES:
            return _numbers(_DTYPES[built_in[1]], int(built_in[2] or 1))
        described = self._pointer_to(type_name)
        return self.layout_of(dataclasses.replace(described, type_name=type_name)) if described else None

    def _vector(self, type_name: str, size: int) -> Layout | None:
        """Return the layout of a typedef of a vector, from the type of its first lane."""
        lane = self._pointer_to(f"__typeof__((({type_name})0).s0)")
        if lane is None or lane.dtype is None:
            return None

        lanes = size // np.dtype(lane.dtype).itemsize
        may_have_three = lanes == 4 and re.search(r"(?:char|short|int|long|half|float|double|#)\s*3\b", self._code)
        has_only_three = may_have_three and self._pointer_to(f"__typeof__((({type_name})0).s3)") is None
        return _numbers(lane.dtype, 3 if has_only_three else lanes)

    def _struct(self, type_name: str) -> Layout | None:
        """Return the layout of a struct that the source defines once, with plain members and arrays of them."""
        tag = re.escape(type_name.removeprefix("struct "))
        bodies = re.findall(rf"\btypedef\s+struct\s*\w*\s*\{{([^{{}}]*)\}}\s*{tag}\s*;", self._code)
        bodies = bodies or re.findall(rf"\bstruct\s+{tag}\s*\{{([^{{}}]*)\}}", self._code)
        if len(bodies) != 1 or type_name in self._open_structs:
            return None

        self._open_structs.add(type_name)
        members = self._members(bodies[0])
        self._open_structs.remove(type_name)
        return _laid_out(members) if members else None

    def _members(self, body: str) -> dict[str, tuple[Layout, int]] | None:
        """Return each member's layout and its count of elements, or None where one is not understood."""
        members = {}
        for text in filter(str.strip, body.split(";")):
            declaration = _DECLARATION.fullmatch(text)
            layout = self._named(" ".join(declaration[1].split())) if declaration else None
            if declaration is None or layout is None:
                return None
            for declarator in map(_DECLARATOR.fullmatch, declaration[2].split(",")):
                if declarator is None:
                    return None
                members[declarator[1]] = layout, int(declarator[2] or 1)
        return members

    def _ask_for_pointer_to(self, type_text: str) -> KernelParameter | None:
        """Have the compiler describe a type, as a parameter of a kernel that is added to the source."""
        kernel = f"typedef {type_text} {_PROBE}_type;\nkernel void {_PROBE}(global {_PROBE}_type *unused) {{}}"
        probe = dataclasses.replace(self._launch, source=f"{self._launch.source}\n{kernel}\n", entry=_PROBE)
        signature = self._compiler.signature(probe)
        return signature.parameters[0] if signature and signature.parameters else None


def _numbers(dtype: str, lanes: int) -> Layout:
    """Return the layout of a scalar or a vector, which is aligned to its size."""
    layout = Layout(np.dtype(dtype), lanes, alignment=1)
    return layout._replace(alignment=layout.nbytes)


def _laid_out(members: dict[str, tuple[Layout, int]]) -> Layout:
    """Place a struct's members as C does."""
    formats: list[Any] = []
    offsets = []
    end = 0
    for layout, count in members.values():
        # A lone vector of 3 leaves out its fourth lane, which holds nothing.
        values = layout.lanes if count == 1 else count * layout.nbytes // layout.base.itemsize
        formats.append(layout.base if values == 1 else (layout.base, (values,)))
        offsets.append(round_up(end, layout.alignment))
        end = offsets[-1] + count * layout.nbytes

    alignment = max(layout.alignment for layout, _ in members.values())
    fields: Any = {"names": list(members), "formats": formats, "offsets": offsets, "itemsize": round_up(end, alignment)}
    return Layout(np.dtype(fields), 1, alignment)
