"""An ONNX model's layers as a campaign. Without a sample input only shapes are read, so weight files may be absent."""

import importlib.util
from pathlib import Path

from tuner.core.campaign import Campaign
from tuner.errors import InputError, located
from tuner.model.options import ModelOptions as ModelOptions


def read_model(path: Path, options: ModelOptions) -> Campaign:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(f'{path}: reading a model needs the onnx extra: pip install "opencl-tuner[onnx]"')
    from tuner.model.layers.campaign import campaign_of_model

    with located(path):
        return campaign_of_model(path, options)
