"""Write networks as ONNX files, with seeded random weights, so that no download is needed.

    python -m benchmarks.networks FOLDER [resnet50 mobilenetv2 minilm bert_base vit_b_16]

PyTorch exports the last three; see torch_networks.py. ResNet-50 (v1.5) and MobileNetV2, the default, need only onnx.

Their graphs are spelled as PyTorch's exporter spells torchvision's models when it folds no constants: opset 17, a
symbolic batch, and each BatchNormalization a node of its own. They take `input` (batch, 3, 224, 224) and give
`output` (batch, 1000). Standard normal pixels keep every activation of order 1, so float16 neither overflows nor
underflows.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.torch_networks import TRANSFORMERS, export

_OPSET = 17
_IR_VERSION = 8  # What PyTorch writes for that opset.
_CLASSES = 1000
_PICTURE = (3, 224, 224)

# A ReLU halves the mean square of its input, and He's initialisation makes up for that.
_RELU_GAIN = math.sqrt(2)
# A branch that is added to its block's input is this much smaller, so that sums do not grow from block to block.
_BRANCH_GAIN = 0.3

# Each stage's inner channels, its blocks, and the stride of its first block (He et al. 2015, table 1).
_RESNET50_STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]
_BOTTLENECK_EXPANSION = 4
# Each stage's expansion, output channels, blocks, and the stride of its first block (Sandler et al. 2018, table 2).
_MOBILENETV2_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class _Network:
    """A classifier's graph under construction. Each method adds nodes, and returns the name of their result."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self.channels = {"input": _PICTURE[0]}

    def node(self, operator: str, scope: str, inputs: list[str], **attributes: Any) -> str:
        name = f"/{scope}/{operator}"
        output = f"{name}_output_0"
        self._nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
        if inputs:
            self.channels[output] = self.channels[inputs[0]]
        return output

    def conv_norm(
        self, scope: str, x: str, channels: int, size: int, stride: int = 1, groups: int = 1, gain: float = _RELU_GAIN
    ) -> str:
        """Add a square convolution without a bias, and its batch norm. Together they scale `x` by about `gain`."""
        shape = (channels, self.channels[x] // groups, size, size)
        weight = self._normal(f"{scope}/conv/weight", shape, 1 / math.sqrt(math.prod(shape[1:])))
        window = {"dilations": [1, 1], "kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        convolved = self.node("Conv", f"{scope}/conv", [x, weight], group=groups, **window)
        self.channels[convolved] = channels

        statistics = [
            self._weight(f"{scope}/bn/weight", gain * self._random.uniform(0.8, 1.2, channels)),
            self._normal(f"{scope}/bn/bias", (channels,), 0.05),
            self._normal(f"{scope}/bn/running_mean", (channels,), 0.05),
            self._weight(f"{scope}/bn/running_var", self._random.uniform(0.8, 1.25, channels)),
        ]
        settings = {"epsilon": 1e-5, "momentum": 0.9, "training_mode": 0}
        return self.node("BatchNormalization", f"{scope}/bn", [convolved, *statistics], **settings)

    def relu(self, scope: str, x: str) -> str:
        return self.node("Relu", scope, [x])

    def relu6(self, scope: str, x: str) -> str:
        low = self.node("Constant", f"{scope}/min", [], value=numpy_helper.from_array(np.array(0, np.float32)))
        high = self.node("Constant", f"{scope}/max", [], value=numpy_helper.from_array(np.array(6, np.float32)))
        return self.node("Clip", scope, [x, low, high])

    def classifier(self, features: str) -> onnx.ModelProto:
        """End the graph with the pooling and the fully connected layer, and return the model."""
        pooled = self.node("GlobalAveragePool", "avgpool", [features])
        flat = self.node("Flatten", "flatten", [pooled], axis=1)
        width = self.channels[flat]
        weight = self._normal("fc/weight", (_CLASSES, width), 1 / math.sqrt(width))
        bias = self._normal("fc/bias", (_CLASSES,), 0.05)
        self.node("Gemm", "fc", [flat, weight, bias], alpha=1.0, beta=1.0, transB=1)
        self._nodes[-1].output[0] = "output"

        pictures = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", *_PICTURE])
        scores = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["batch", _CLASSES])
        graph = helper.make_graph(self._nodes, "main_graph", [pictures], [scores], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _normal(self, path: str, shape: tuple[int, ...], deviation: float) -> str:
        return self._weight(path, deviation * self._random.standard_normal(shape, np.float32))

    def _weight(self, path: str, values: Any) -> str:
        name = path.replace("/", ".")
        self._weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name


def resnet50(seed: int = 0) -> onnx.ModelProto:
    """Return ResNet-50 v1.5, in which a stage's stride is on its first 3x3 convolution."""
    net = _Network(seed)
    x = net.relu("stem", net.conv_norm("stem", "input", 64, 7, stride=2, gain=1.0))
    window = {"dilations": [1, 1], "kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
    x = net.node("MaxPool", "maxpool", [x], ceil_mode=0, **window)

    for stage, (width, blocks, stride) in enumerate(_RESNET50_STAGES, start=1):
        for block in range(blocks):
            x = _bottleneck(net, f"layer{stage}.{block}", x, width, stride if block == 0 else 1)
    return net.classifier(x)


def _bottleneck(net: _Network, scope: str, x: str, width: int, stride: int) -> str:
    channels = width * _BOTTLENECK_EXPANSION
    branch = net.relu(f"{scope}/1", net.conv_norm(f"{scope}/1", x, width, 1))
    branch = net.relu(f"{scope}/2", net.conv_norm(f"{scope}/2", branch, width, 3, stride))
    branch = net.conv_norm(f"{scope}/3", branch, channels, 1, gain=_BRANCH_GAIN)

    if net.channels[x] != channels:
        x = net.conv_norm(f"{scope}/downsample", x, channels, 1, stride, gain=1.2)
    return net.relu(scope, net.node("Add", scope, [branch, x]))


def mobilenetv2(seed: int = 0) -> onnx.ModelProto:
    """Return MobileNetV2 at a width of 1."""
    net = _Network(seed)
    x = net.relu6("stem", net.conv_norm("stem", "input", 32, 3, stride=2))

    for stage, (expansion, channels, blocks, stride) in enumerate(_MOBILENETV2_STAGES, start=1):
        for block in range(blocks):
            x = _inverted_residual(net, f"stage{stage}.{block}", x, expansion, channels, stride if block == 0 else 1)
    return net.classifier(net.relu6("head", net.conv_norm("head", x, 1280, 1)))


def _inverted_residual(net: _Network, scope: str, x: str, expansion: int, channels: int, stride: int) -> str:
    hidden = net.channels[x] * expansion
    branch = x
    if expansion != 1:
        branch = net.relu6(f"{scope}/expand", net.conv_norm(f"{scope}/expand", branch, hidden, 1))
    branch = net.conv_norm(f"{scope}/depthwise", branch, hidden, 3, stride, groups=hidden)
    branch = net.relu6(f"{scope}/depthwise", branch)

    if stride != 1 or net.channels[x] != channels:
        return net.conv_norm(f"{scope}/project", branch, channels, 1, gain=1.0)
    branch = net.conv_norm(f"{scope}/project", branch, channels, 1, gain=_BRANCH_GAIN)
    return net.node("Add", scope, [x, branch])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to write NAME.onnx")
    parser.add_argument("names", nargs="*", metavar="NAME")
    flags = parser.parse_args()
    builders = {"resnet50": resnet50, "mobilenetv2": mobilenetv2}
    if strangers := set(flags.names) - {*builders, *TRANSFORMERS}:
        parser.error(f"there is no network {min(strangers)}; choose from {', '.join([*builders, *TRANSFORMERS])}")

    flags.folder.mkdir(parents=True, exist_ok=True)
    for name in flags.names or builders:
        path = flags.folder / f"{name}.onnx"
        if name in builders:
            onnx.save(builders[name](), path)
        else:
            export(name, path)
        print(path)


if __name__ == "__main__":
    main()
