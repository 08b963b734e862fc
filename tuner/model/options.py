"""The options with which a model is read."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError


@dataclass(frozen=True)
class ModelOptions:
    """The flags of `tuner run` that are for a model."""

    dims: Mapping[str, Any] = field(default_factory=dict)
    layout: str | None = None
    dtype: str | None = None
    shapes: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: str | Sequence[str] = ()
    fuse: bool = False
    whole: bool = False
    top: int | None = None
    only: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        for keyword, given in (("dims", self.dims), ("shape", self.shapes), ("input", self.inputs)):
            if not isinstance(given, Mapping):
                raise InputError(f"{keyword}: give a dict by name, not {type(given).__name__}")
        if self.whole and self.layout is not None:
            raise InputError("--whole tunes the steps in the layouts that the model will run in; drop --layout")

    @property
    def output_names(self) -> list[str]:
        """The outputs that --output names, sorted. Where there are none, a model computes all of its own."""
        return sorted({self.outputs} if isinstance(self.outputs, str) else set(self.outputs))

    @property
    def patterns(self) -> list[str]:
        """The patterns of --only."""
        return [self.only] if isinstance(self.only, str) else list(map(str, self.only))

    def matching(self, names: Sequence[str], kind: str) -> set[str]:
        """Return the names that --only asks for. Raises InputError for a pattern that matches none of this `kind`."""
        patterns = self.patterns
        if not patterns or not names:
            return set(names)

        matches: set[str] = set()
        for pattern in patterns:
            found = {name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)}
            if not found:
                raise InputError(
                    f"--only {pattern!r} matches no {kind} that can be tuned; they have names like {names[0]!r}"
                )
            matches |= found
        return matches


def shape_parts(name: str, given: Any) -> Sequence[Any]:
    """Return the sizes of an input's --shape, each as it was given."""
    parts = re.split(r"\s*[x×,]\s*|\s+", given.lower().strip("[](), ")) if isinstance(given, str) else given
    if not isinstance(parts, list | tuple):
        raise InputError(f"--shape {name}: give its sizes, such as 1x3x48x192")
    return parts
