"""Small models, and ONNX Runtime as an independent reference."""

import numpy as np
import onnx
import onnxruntime

from tuner.api import load_campaign
from tuner.formats.onnx_model import ModelOptions

onnxruntime.set_default_logger_severity(4)


def model_of(nodes, inputs, weights=None, element=onnx.TensorProto.FLOAT, opset=17):
    """`inputs` has shapes by name, and `weights` arrays by name."""
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [onnx.helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [onnx.helper.make_tensor_value_info(nodes[-1].output[0], element, None)],
        [onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    domains = {"": opset, **{node.domain: 1 for node in nodes if node.domain}}
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=[*map(_opset, domains.items())])


def _opset(pair):
    return onnx.helper.make_opsetid(*pair)


def node(op_type, inputs, output, **attributes):
    """`inputs` is names with spaces between. The node is named after its output."""
    return onnx.helper.make_node(op_type, inputs.split(" "), [output], name=output, **attributes)


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def campaign_of(model, folder, **options):
    onnx.save(model, folder / "m.onnx")
    return load_campaign(folder / "m.onnx", (), ModelOptions(**options))


def run_model(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def convolve(p, inputs):
    """A convolution problem's output, from its inputs in its own layout."""
    arrays = {name: array.astype(np.float32) for name, array in inputs.items()}
    if p.layout == "nhwc":
        arrays["x"], arrays["w"] = (arrays[name].transpose(0, 3, 1, 2) for name in "xw")
        if p.is_transposed:
            grouped = arrays["w"].reshape(p.groups, p.out_depth, p.depth, *p.filter)
            arrays["w"] = grouped.transpose(0, 2, 1, 3, 4).reshape(p.channels, p.out_depth, *p.filter)
    geometry = {"strides": p.stride, "pads": p.pad, "dilations": p.dilation, "group": p.groups}
    if p.is_transposed:
        node = onnx.helper.make_node("ConvTranspose", list(arrays), ["y"], output_padding=p.output_pad, **geometry)
    else:
        node = onnx.helper.make_node("Conv", list(arrays), ["y"], **geometry)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    y = run_model(model_of([node], {name: array.shape for name, array in arrays.items()}), arrays)
    return y.transpose(0, 2, 3, 1) if p.layout == "nhwc" else y
