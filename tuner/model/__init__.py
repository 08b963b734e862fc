"""An ONNX model's layers as a campaign. Without a sample input only shapes are read, so weight files may be absent."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.core.campaign import Campaign
from tuner.errors import InputError, located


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


def read_model(path: Path, options: ModelOptions) -> Campaign:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(f'{path}: reading a model needs the onnx extra: pip install "opencl-tuner[onnx]"')
    from tuner.model.layers.campaign import campaign_of_model

    with located(path):
        return campaign_of_model(path, options)
