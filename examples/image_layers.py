"""Tune a small model, then run a photograph through its layers on the device, and compare with ONNX Runtime.

It needs `pip install onnx onnxruntime`.
"""

import matplotlib.cbook
import matplotlib.image
import numpy as np
import onnx
import onnxruntime
import pyopencl.array

import tuner
from tuner import ops

with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
    image = matplotlib.image.imread(file)[::4, ::4].transpose(2, 0, 1)[None].astype(np.float32) / 255

# For each layer: the operation, its node, the weights' shape, and its stride, pad and groups.
LAYERS = [
    (ops.conv2d, "Conv", (16, 3, 3, 3), 2, 1, 1),
    (ops.conv2d, "Conv", (16, 16, 3, 3), 1, 1, 1),
    (ops.conv2d, "Conv", (16, 1, 3, 3), 1, 1, 16),
    (ops.conv_transpose2d, "ConvTranspose", (16, 3, 4, 4), 2, 1, 1),
]
rng = np.random.default_rng(0)
weights = [rng.normal(0, 0.2, shape).astype(np.float32) for _, _, shape, *_ in LAYERS]

nodes = [
    onnx.helper.make_node(node, [f"x{i}", f"w{i}"], [f"x{i + 1}"], strides=[stride] * 2, pads=[pad] * 4, group=groups)
    for i, (_, node, _, stride, pad, groups) in enumerate(LAYERS)
]
graph = onnx.helper.make_graph(
    nodes,
    "layers",
    [onnx.helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, image.shape)],
    [onnx.helper.make_tensor_value_info(f"x{len(LAYERS)}", onnx.TensorProto.FLOAT, None)],
    [onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)],
)
onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), "layers.onnx")

results = tuner.tune("layers.onnx", trials=6)
table = results[0].table

# One upload. Each layer keeps its transformed weights on the device, and hands a device array to the next.
x = pyopencl.array.to_device(ops.get_queue(), np.ascontiguousarray(image))
for (operation, _, _, stride, pad, groups), w in zip(LAYERS, weights, strict=True):
    layer = ops.prepare(operation, x, w, stride=stride, pad=pad, groups=groups, layout="nchw", table=table)
    x = layer(x)

(expected,) = onnxruntime.InferenceSession("layers.onnx").run(None, {"x0": image})
error = np.abs(x.get() - expected).max() / np.sqrt(np.mean(expected**2))
print(*results, f"error against ONNX Runtime: {error:.1e}", sep="\n")
if not error < 1e-3:
    raise SystemExit("the outputs differ")
