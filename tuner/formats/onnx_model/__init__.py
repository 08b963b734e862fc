"""An ONNX model's layers as a campaign. Only shapes are read, so external weight files need not be present."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from tuner.core.campaign import Campaign
from tuner.errors import InputError, located


def read_model(path: Path, dims: Mapping[str, int], layout: str | None, dtype: str | None) -> Campaign:
    if importlib.util.find_spec("onnx") is None:
        raise InputError(f'{path}: reading a model needs the onnx extra: pip install "opencl-tuner[onnx]"')
    from tuner.formats.onnx_model.graph import campaign_of_model

    with located(path):
        return campaign_of_model(path, dims, layout, dtype)
