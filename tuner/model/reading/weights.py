"""A model's weights as arrays, apart from its graph, so that planning it again copies none of them."""

import contextlib
from typing import Any

import onnx

from tuner.core import Arrays


def detach_weights(model: Any) -> tuple[Any, Arrays]:
    """Return a model whose weights have only their names, types and shapes; and their values. It changes the model.

    A weight that is in another file, or is no plain array, stays as it is.
    """
    arrays = {}
    for tensor in model.graph.initializer:
        if tensor.HasField("raw_data") and tensor.data_location != onnx.TensorProto.EXTERNAL:
            with contextlib.suppress(ValueError, TypeError, KeyError):
                values = onnx.numpy_helper.to_array(tensor)
                if values.dtype.isbuiltin == 1:
                    arrays[tensor.name] = values
                    tensor.ClearField("raw_data")

    # A message keeps the memory of its cleared fields, and its copy does not.
    return onnx.ModelProto.FromString(model.SerializeToString()), arrays


def with_weights(outline: Any, arrays: Arrays) -> Any:
    """Return a new model, which is whole again."""
    model = onnx.ModelProto()
    model.CopyFrom(outline)
    for tensor in model.graph.initializer:
        if tensor.name in arrays:
            tensor.raw_data = arrays[tensor.name].tobytes()
    return model
