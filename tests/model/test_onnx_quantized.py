"""Models from ONNX Runtime's quantizer, whose layers must compute what the model does."""

import logging
import types

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import tuner
from tests.onnx_helpers import campaign_of, model_of, node, run_model, sample_output, typed_model, values
from tuner.model.reading.graph import session

X = {"x": values(1, 4, 6, 5)}


def quantized(folder, form, **options):
    nodes = [
        *(node("Conv", "x w1 b1", "first", pads=[1] * 4), node("Relu", "first", "relu")),
        *(node("Conv", "relu w2", "second", group=8), node("Flatten", "second", "flat")),
        *(node("Gemm", "flat w3 b3", "third", transB=1), node("MatMul", "third w4", "fourth")),
    ]
    shapes = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (7, 96), "b3": (7,), "w4": (7, 40)}
    paths = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(model_of(nodes, {"x": X["x"].shape}, {name: values(*shape) for name, shape in shapes.items()}), paths[0])
    logging.disable()
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        batches = iter([X])
        reader = types.SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static(*paths, reader, quantization.QuantFormat[form], reduce_range=True, **options)
    logging.disable(logging.NOTSET)
    return onnx.load(paths[1])


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_each_layer_computes_its_nodes_output(tmp_path, form, layout):
    model = quantized(tmp_path, form, per_channel=True, activation_type=quantization.QuantType.QUInt8)
    campaign = campaign_of(model, tmp_path, fuse=True, inputs=X, layout=layout)
    assert not campaign.omitted
    assert [each.operation.name for each in campaign.problems] == ["qconv2d", "qconv2d", "qgemm", "qgemm"]
    assert {each.fields.out_dtype for each in campaign.problems} == {"float32" if form == "dynamic" else "uint8"}
    outputs = {each.name: each.output[0] for each in model.graph.node}
    for problem in campaign.problems:
        (name,) = problem.nodes
        last = outputs[problem.fused.get(name, [name])[-1]]
        model.graph.output.insert(0, onnx.ValueInfoProto(name=last))
        (theirs,) = session(model).run([last], X)
        (ours,) = problem.operation.reference(problem.fields, problem.samples[0]).values()
        ours = np.moveaxis(ours, -1, 1) if layout == "nhwc" and ours.ndim == 4 else ours
        np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, 1e-5, form != "dynamic", err_msg=name)


def test_a_qdq_model_is_float_until_it_is_fused(tmp_path):
    model = quantized(tmp_path, "QDQ")
    campaign = campaign_of(model, tmp_path)
    assert {each.fields.dtype for each in campaign.problems} == {"float32"}
    assert "with --fuse they are taken in 8 bits" in campaign.coverage[-1]
    assert run_model(model, X).shape == (1, 40)


def test_a_samples_rounding_ties_blame_no_config(tmp_path):
    """Under these scales, every odd sum lies half-way between two steps of the output."""
    rng, zero = np.random.default_rng(0), np.array(0, np.int8)
    nodes = [
        *(node("QuantizeLinear", "x tenth zero", "xq"), node("DequantizeLinear", "xq tenth zero", "xd")),
        *(node("DequantizeLinear", "w tenth zero", "wd"), node("Gemm", "xd wd", "sum"), node("Relu", "sum", "relu")),
        *(node("QuantizeLinear", "relu step zero", "yq"), node("DequantizeLinear", "yq step zero", "y")),
    ]
    constants = {"w": rng.integers(-3, 4, (16, 4), np.int8), "zero": zero}
    constants |= {"tenth": np.array(0.1, np.float32), "step": np.array(0.02, np.float32)}
    onnx.save(model_of(nodes, {"x": (8, 16)}, constants), tmp_path / "m.onnx")
    sample = {"x": (rng.integers(-9, 10, (8, 16)) / 10).astype(np.float32)}
    (result,) = tuner.tune(tmp_path / "m.onnx", fuse=True, input=sample, trials=2, dir=tmp_path)
    assert list(result.trials.status) == ["ok", "ok"]
    assert (result.problem["op"], result.table.entries[0]["samples"]) == ("qgemm", 1)


@pytest.mark.parametrize(("layout", "expected"), [(None, "nhwc"), ("nchw", "nchw")])
def test_a_convolution_with_its_channels_last_is_read_so(layout, expected, tmp_path):
    rng = np.random.default_rng(0)
    x = {"x": rng.integers(0, 9, (1, 8, 6, 8), np.uint8)}
    weights = {"w": rng.integers(0, 2, (4, 8, 3, 3), np.uint8), "s": np.float32(1), "z": np.uint8(0)}
    conv = node("QLinearConv", "x s z w s z s z", "y", domain="com.microsoft", channels_last=1)
    model = typed_model([conv], x, weights)
    (problem,) = campaign_of(model, tmp_path, inputs=x, layout=layout).problems
    p, ours = problem.fields, sample_output(problem)
    assert (p.layout, p.height, p.width, p.channels) == (expected, 8, 6, 8)
    np.testing.assert_array_equal(np.moveaxis(ours, 1, -1) if layout else ours, run_model(model, x))


BYTES = {"x": np.array([[1, 2], [3, -4]], np.int8)}


def qdq_gemm(x_scale=1.0, w_scale=1.0, bias=None, real=np.float32, more=()):
    nodes = [node("DequantizeLinear", "x xs", "xd"), node("DequantizeLinear", "w ws", "wd")]
    nodes += [node("Gemm", "xd wd" if bias is None else "xd wd b", "y"), *more]
    weights = {"w": np.array([[100, 50], [-20, 90]], np.int8), "xs": real(x_scale), "ws": real(w_scale)}
    return typed_model(nodes, BYTES, {**weights, "b": np.full(2, bias or 0, real), "zero": np.int8(0)})


@pytest.mark.parametrize(
    ("options", "op", "reason"),
    [
        ({"bias": 3}, "qgemm", ""),
        ({"bias": 2**31 - 2**16}, "qgemm", ""),  # No sum of these weights reaches 2**16.
        ({"bias": 2**31 - 2**10}, "gemm", "can overflow int32"),
        ({"bias": 0.4}, "gemm", "not a whole multiple"),
        ({"bias": 1, "w_scale": 1e-10}, "gemm", "can overflow int32"),
        ({"real": np.float16}, "gemm", "its output is float16"),
    ],
    ids=range(6),
)
def test_a_qdq_layer_stays_float_where_bytes_would_change_its_value(options, op, reason, tmp_path):
    model = qdq_gemm(**options)
    campaign = campaign_of(model, tmp_path, fuse=True, inputs=BYTES)
    (problem,), (theirs,) = campaign.problems, session(model).run(None, BYTES)
    assert (problem.operation.name, problem.buffers[-1].dtype) == (op, theirs.dtype)
    np.testing.assert_allclose(sample_output(problem)[0], theirs, rtol=2e-7)
    assert reason in campaign.coverage[-1]
    assert ("in 8 bits" in campaign_of(model, tmp_path).coverage[-1]) == (op == "qgemm")


def test_the_product_of_float16_scales_does_not_underflow(tmp_path):
    step = np.float16(2**-13)
    model = qdq_gemm(step, step, 2**-20, np.float16, [node("QuantizeLinear", "y ys zero", "q")])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16(2**-22), "ys"))
    (problem,) = campaign_of(model, tmp_path, fuse=True, inputs=BYTES).problems
    assert problem.samples[0]["bias"].tolist() == [64, 64]
    assert sample_output(problem).tolist() == [[[8, 18], [28, -9]]]


def test_a_dequantizer_that_another_node_reads_is_not_fused(tmp_path):
    campaign = campaign_of(qdq_gemm(more=[node("Sub", "y xd", "z")]), tmp_path, fuse=True)
    assert campaign.problems[0].fused == {"y": ["wd"]}
    assert [each.node for each in campaign.other_nodes] == ["xd", "z"]


@pytest.mark.parametrize("domain", ["", "com.microsoft"])
@pytest.mark.parametrize("element", [onnx.TensorProto.INT16, onnx.TensorProto.INT4])
def test_other_widths_are_not_promised_8_bits(element, domain, tmp_path):
    nodes = [node("DequantizeLinear", "x s", "xd"), node("DequantizeLinear", "w s", "wd", domain=domain)]
    model = typed_model([*nodes, node("MatMul", "xd wd", "y")], BYTES, {"s": np.float32(1)})
    model.graph.initializer.append(onnx.helper.make_tensor("w", element, (2, 2), [1, 2, 3, 4]))
    for fuse in (False, True):
        campaign = campaign_of(model, tmp_path, fuse=fuse)
        assert campaign.problems[0].operation.name == "gemm"
        assert campaign.coverage[-1].endswith("taken as floats; in each, its operands are not int8 or uint8")


def test_a_scale_for_each_matrix_is_not_taken_for_each_columns(tmp_path):
    weights = {"w": np.ones((2, 2, 2), np.int8), "each": np.ones((2, 1, 1), "f"), "s": np.float32(1), "z": np.int8(0)}
    model = typed_model([node("QLinearMatMul", "x s z w each z s z", "y")], {"x": weights["w"]}, weights)
    with pytest.raises(tuner.InputError, match="only the weights' output channels may differ"):
        campaign_of(model, tmp_path)
