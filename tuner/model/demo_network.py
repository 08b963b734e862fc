"""A small image classifier with seeded weights, for trying whole models without a download.

x, 1×3×96×96 -> 3×3 stem -> two 3×3 residual blocks -> two inverted bottlenecks -> pool -> Gemm -> Softmax -> y, 1×10
"""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tuner.core import Array

_IMAGE = (1, 3, 96, 96)
_CHANNELS = 32
_EXPANDED_CHANNELS = 128
_CLASSES = 10
# These versions are old enough for every supported ONNX Runtime.
_OPSET = 17
_IR_VERSION = 8


def demo_network() -> bytes:
    """Return the network as an ONNX file's content, which is the same at each call."""
    network = _Network()
    x = network.conv("stem", "x", _IMAGE[1], _CHANNELS, size=3, stride=2)
    x = network.node("Relu", "stem/relu", x)

    for block in ("residual1", "residual2"):
        y = network.conv(f"{block}/conv", x, _CHANNELS, _CHANNELS, size=3)
        y = network.node("Add", f"{block}/add", y, x)
        x = network.node("Relu", f"{block}/relu", y)

    x = network.node("MaxPool", "pool", x, kernel_shape=[2, 2], strides=[2, 2])
    wide = _EXPANDED_CHANNELS
    for block in ("bottleneck1", "bottleneck2"):
        y = network.conv(f"{block}/expand", x, _CHANNELS, wide)
        y = network.node("HardSwish", f"{block}/expand/hard_swish", y)
        y = network.conv(f"{block}/depthwise", y, wide, wide, size=3, groups=wide)
        y = network.node("HardSwish", f"{block}/depthwise/hard_swish", y)
        y = network.conv(f"{block}/project", y, wide, _CHANNELS)
        x = network.node("Add", f"{block}/add", y, x)

    x = network.node("GlobalAveragePool", "average", x)
    x = network.node("Flatten", "flatten", x)
    x = network.node("Gemm", "classes", x, network.weights("classes/weights", _CLASSES, _CHANNELS), transB=1)
    network.node("Softmax", "y", x)
    return network.serialized()


class _Network:
    """The nodes and weights so far. A node's output has the node's name."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._weights: list[Any] = []

    def node(self, op_type: str, name: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def weights(self, name: str, *shape: int) -> str:
        """Add weights whose scale keeps a layer's outputs about as large as its inputs."""
        return self._constant(name, self._random.normal(0, math.prod(shape[1:]) ** -0.5, shape))

    def conv(
        self, name: str, x: str, channels: int, out_channels: int, size: int = 1, stride: int = 1, groups: int = 1
    ) -> str:
        weights = self.weights(f"{name}/weights", out_channels, channels // groups, size, size)
        bias = self._constant(f"{name}/bias", self._random.normal(0, 0.1, out_channels))
        return self.node("Conv", name, x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def serialized(self) -> bytes:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, _IMAGE)
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, _CLASSES))
        graph = helper.make_graph(self._nodes, "demo-net", [x], [y], self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _constant(self, name: str, values: Array) -> str:
        self._weights.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
        return name
