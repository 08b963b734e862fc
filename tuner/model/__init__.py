"""An ONNX model's layers as a campaign. Without a sample input only shapes are read, so weight files may be absent."""

import importlib.util
from pathlib import Path

from tuner.core.campaign import Campaign
from tuner.errors import InputError, located
from tuner.model.options import ModelOptions as ModelOptions


def require_onnx(where: object) -> None:
    """Raise InputError without the libraries that every other module here imports."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(f'{where}: reading a model needs the onnx extra: pip install "opencl-tuner[onnx]"')


def read_whole_model(path: Path, options: ModelOptions, math: str | None) -> Campaign:
    """Return the campaign of the steps that `tuner.Model` runs."""
    require_onnx(path)
    from tuner.model.runnable import RunnableModel
    from tuner.model.whole_campaign import campaign_of_steps

    runnable = RunnableModel.read(path, options, math)
    with located(path):
        return campaign_of_steps(path, runnable, options, math)


def read_model(path: Path, options: ModelOptions) -> Campaign:
    require_onnx(path)
    from tuner.model.layers.campaign import campaign_of_model

    with located(path):
        return campaign_of_model(path, options)
