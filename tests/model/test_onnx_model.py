from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.onnx_helpers import campaign_of, model_of, run_model, sample_output, values
from tuner import InputError
from tuner.api import load_campaign
from tuner.model import ModelOptions

node = onnx.helper.make_node
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


@pytest.fixture
def read(tmp_path):
    def read(model, *flags, **options):
        onnx.save(model, tmp_path / "m.onnx", **options)
        return load_campaign(tmp_path / "m.onnx", (), ModelOptions(*flags))

    return read


def one_node(op_type, shapes, **attributes):
    inputs = dict(zip("abc", shapes, strict=False))
    return model_of([node(op_type, list(inputs), ["y"], name="it", **attributes)], inputs)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        ("Conv", [(1, 4, 7, 8), (6, 2, 2, 3), (6,)], {"group": 2, "pads": [1, 0, 2, 1], "dilations": [2, 1]}),
        ("Conv", [(2, 3, 7, 8), (4, 3, 4, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", [(2, 3, 7, 8), (4, 3, 4, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ("Conv", [(1, 3, 7, 8), (4, 3, 1, 1)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", [(1, 3, 7, 8), (4, 3, 3, 3)], {"auto_pad": "VALID"}),
        ("Conv", [(2, 3, 11), (4, 3, 3)], {"pads": [2, 1], "strides": [2], "dilations": [2]}),
        (
            "ConvTranspose",
            [(1, 4, 3, 4), (4, 3, 3, 2), (6,)],
            {"group": 2, "strides": [2, 3], "output_padding": [1, 2]},
        ),
        ("ConvTranspose", [(1, 2, 3, 4), (2, 3, 3, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("ConvTranspose", [(1, 2, 3, 4), (2, 3, 3, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ("ConvTranspose", [(1, 2, 3, 4), (2, 3, 3, 3)], {"output_shape": [6, 6], "strides": [2, 2]}),
        ("ConvTranspose", [(1, 2, 3, 3), (2, 3, 3, 3)], {"output_shape": [10, 8], "strides": [3, 2]}),
        ("ConvTranspose", [(1, 2, 3, 3), (2, 3, 2, 2)], {"auto_pad": "SAME_UPPER", "strides": [1, 4]}),
        ("ConvTranspose", [(1, 2, 5), (2, 3, 4)], {"pads": [1, 2], "strides": [2]}),
        ("Gemm", [(3, 4), (5, 4), (1, 5)], {"transB": 1}),
        ("Gemm", [(4, 1), (4, 5)], {"transA": 1}),
        ("MatMul", [(2, 3, 4, 5), (5, 6)], {}),
        ("MatMul", [(1, 3, 4, 5), (3, 5, 6)], {}),
        ("MatMul", [(5,), (5, 6)], {}),
        ("MatMul", [(4, 5), (5,)], {}),
    ],
    ids=range(19),
)
def test_a_nodes_problem_computes_what_the_node_does(read, op_type, shapes, attributes):
    model = one_node(op_type, shapes, **attributes)
    (problem,) = read(model).problems
    arrays = [np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    inputs = {buffer.name: array.reshape(buffer.shape) for buffer, array in zip(problem.buffers, arrays, strict=False)}
    (ours,) = problem.operation.reference(problem.fields, inputs).values()
    theirs = run_model(model, dict(zip("abc", arrays, strict=False)))
    assert ours.size == theirs.size
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "reason"),
    [
        ("Conv", [(1, 1, 4, 4, 4), (1, 1, 2, 2, 2)], {}, "a 3-D convolution"),
        ("Gemm", [(4, 3), (4, 5)], {"transA": 1}, "first matrix is transposed"),
        ("Gemm", [(3, 4), (4, 5)], {"alpha": 2.0}, "scales by alpha"),
        ("Gemm", [(3, 4), (4, 5), (3, 5)], {}, "not one value for each column"),
        ("MatMul", [(2, 1, 4, 5), (1, 3, 5, 6)], {}, "broadcasts"),
        ("MatMul", [None, (5, 6)], {}, "shape inference did not find"),
        ("MatMul", [(4, 5), (6, 7)], {}, "5 columns, and its second has 6 rows"),
        ("MatMul", [(4, 5), (5, 6)], {"transB": 1}, "its attribute transB is not understood"),
        ("MatMul", [(4, 5), (5, 6)], {"domain": "com.microsoft"}, "the MatMul of com.microsoft is not understood"),
        ("Gemm", [(3, 4), (4, 5)], {"broadcast": 1}, "its attribute broadcast is not understood"),
        ("Gemm", [(3, 4), (4, 5)], {"alpha": 2}, "the value of its attribute alpha"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"activation": "Relu"}, "its attribute activation is not understood"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"auto_pad": "SAME"}, "the value of its attribute auto_pad"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"kernel_shape": [2, 2]}, "kernel_shape"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"strides": [2]}, "its attribute strides does not fit"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)], {"auto_pad": "VALID", "pads": [1] * 4}, "pads and auto_pad"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 3, 3), (3,)], {}, "its bias is not one value for each"),
        ("Conv", [(1, 1, 9), (1, 1, 1)], {"auto_pad": "SAME_UPPER", "strides": [5]}, "engines disagree"),
    ],
    ids=range(18),
)
def test_what_is_left_out_is_listed_with_its_reason(read, op_type, shapes, attributes, reason):
    with pytest.raises(InputError, match=f"(?s)m.onnx: it has no Conv.*it: .*{reason}"):
        read(one_node(op_type, shapes, **attributes))


def test_symbolic_sizes_and_flags(read):
    model = one_node("Conv", [("N", 3, "side", None), (4, 3, 3, 3)])
    with pytest.raises(InputError, match=r"give --dim side=N --dim a\.3=N"):
        read(model, {"batch": 2})
    with pytest.raises(InputError, match="did you mean 'side'"):
        read(model, {"sid": 2})
    with pytest.raises(InputError, match="batch is fixed"):
        read(one_node("Conv", [(1, 3, 5, 5), (4, 3, 3, 3)]), {"batch": 8})
    fields = read(model, {"N": "2", "side": 5, "a.3": 6}, "NHWC", "fp16").problems[0].fields
    assert (fields.batch, fields.height, fields.width, fields.layout, fields.dtype) == (2, 5, 6, "nhwc", "float16")


def test_a_half_model_keeps_its_dtype_and_needs_no_weight_file(tmp_path):
    weights = {"w": np.ones((32, 32, 3, 3), np.float16)}
    model = model_of([node("Conv", ["x", "w"], ["y"])], {"x": (1, 32, 5, 5)}, weights, onnx.TensorProto.FLOAT16)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    (problem,) = load_campaign(tmp_path / "m.onnx").problems
    assert (problem.fields.dtype, problem.fields.layout, problem.nodes) == ("float16", "nchw", ("y",))


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=r"m\.onnx: not an ONNX model"):
        load_campaign(tmp_path / "m.onnx")


@pytest.mark.parametrize(("name", "layers", "distinct"), [("resnet50", 54, 24), ("shufflenet", 50, 15)])
def test_equal_layers_of_real_models_are_merged(name, layers, distinct):
    problems = load_campaign(LIGHT / f"light_{name}.onnx").problems
    assert (sum(len(problem.nodes) for problem in problems), len(problems)) == (layers, distinct)


@pytest.mark.parametrize("shape", [(5,), (3, 5)])
def test_beta_is_not_dropped_where_what_is_added_is_an_input(shape, tmp_path):
    gemm = node("Gemm", ["a", "b", "c"], ["y"], beta=0.5)
    with pytest.raises(InputError, match="it scales by beta, and what it adds is not a constant"):
        campaign_of(model_of([gemm], {"a": (3, 4), "c": shape}, {"b": values(4, 5)}), tmp_path, fuse=True)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (3, 1)])
def test_a_beta_of_zero_adds_nothing(shape, fuse, tmp_path):
    inputs = {"a": values(3, 4), "b": values(4, 5), "c": np.full(shape, np.inf, np.float32)}
    model = one_node("Gemm", [each.shape for each in inputs.values()], beta=0.0)
    (problem,) = campaign_of(model, tmp_path, fuse=fuse, inputs=inputs).problems
    assert not problem.fields.bias
    np.testing.assert_allclose(sample_output(problem)[0], inputs["a"] @ inputs["b"], atol=1e-6)
