"""The options with which a model is read."""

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
    fuse: bool = False
    top: int | None = None
    only: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        for keyword, given in (("dims", self.dims), ("shape", self.shapes), ("input", self.inputs)):
            if not isinstance(given, Mapping):
                raise InputError(f"{keyword}: give a dict by name, not {type(given).__name__}")
