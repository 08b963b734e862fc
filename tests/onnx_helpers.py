"""Small models, and ONNX Runtime as an independent reference."""

import numpy as np
import onnx
import onnxruntime

from tuner.api import load_campaign
from tuner.model import ModelOptions
from tuner.model.reading.graph import session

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


def typed_model(nodes, inputs, weights, opset=21):
    """Do as `model_of` does, with the types and shapes of the arrays in `inputs`."""
    model = model_of(nodes, {name: each.shape for name, each in inputs.items()}, weights, opset=opset)
    for value, each in zip(model.graph.input, inputs.values(), strict=True):
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(each.dtype)
    model.graph.output[0].ClearField("type")
    model.ir_version = 10
    return model


def sample_output(problem):
    """Return what a model's problem computes on its first sample."""
    (output,) = problem.operation.reference(problem.fields, problem.samples[0]).values()
    return output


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


def every_tensor(model, inputs):
    """Run a model as it is written, and return all of its tensors by name."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    names = [each.output[0] for each in model.graph.node]
    listed = {value.name for value in model.graph.output}
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return stored | inputs | dict(zip(names, session(opened).run(names, inputs), strict=True))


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
