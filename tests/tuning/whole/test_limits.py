"""The limits on a model's outputs and on its steps, judged on values that the host makes."""

import numpy as np
import onnx
import pytest

from tests.helpers import PAPER_GPU, problem_of
from tests.inference.on_host import run_by_references
from tests.onnx_helpers import model_of, node, typed_model, values
from tuner.checking.step_outputs import judge_step
from tuner.errors import InputError
from tuner.model import ModelOptions
from tuner.model.runnable import RunnableModel
from tuner.tuning.whole.configured import ConfiguredModel
from tuner.tuning.whole.output_check import ModelCheck


def read(folder, model, **options):
    onnx.save(model, folder / "net.onnx")
    return RunnableModel.read(folder / "net.onnx", ModelOptions(**options))


def judged(model, y):
    linked = ConfiguredModel.from_table(model, PAPER_GPU, None).linked
    (output,) = ModelCheck(model).errors(linked, {"y": y})
    return output


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-3), ("float16", 5e-2)])
def test_an_output_is_held_to_its_types_limit(tmp_path, dtype, limit):
    product = model_of([node("MatMul", "x w", "y")], {"x": [1, 8]}, {"w": values(8, 500)})
    model = read(tmp_path, product, dtype=dtype)
    y = model.expected["y"]
    size = np.sqrt(np.mean(y**2))

    assert judged(model, y + 0.9 * limit * size).is_right
    assert not judged(model, y + 1.1 * limit * size).is_right
    assert not judged(model, np.where(np.arange(500) == 7, np.nan, y)).is_right


@pytest.mark.parametrize(("dtype", "gain"), [("float32", 3e4), ("float16", 100)])
def test_a_model_that_magnifies_rounding_is_allowed_that_and_no_more(tmp_path, dtype, gain):
    nodes = [node("MatMul", "x w", "large"), node("Sin", "large", "y")]
    model = read(tmp_path, model_of(nodes, {"x": [16, 32]}, {"w": gain * values(32, 32) / 4}), dtype=dtype)
    (y,) = run_by_references(model.steps, model.inputs)

    output = judged(model, y)
    assert output.is_right
    assert output.error > {"float32": 1e-3, "float16": 5e-2}[dtype]
    assert not judged(model, -y).is_right


def test_a_float16_file_is_compared_with_a_run_in_float32(tmp_path):
    weights = {"w": values(64, 8).astype(np.float16)}
    model = read(tmp_path, model_of([node("MatMul", "x w", "y")], {"x": [4, 64]}, weights, onnx.TensorProto.FLOAT16))
    exact = model.inputs["x"].astype(float) @ weights["w"].astype(float)
    np.testing.assert_allclose(model.expected["y"], exact, atol=1e-5)


def test_an_8_bit_model_needs_its_cosine(tmp_path):
    nodes = [node("QuantizeLinear", "x scale zero", "y")]
    weights = {"scale": np.float32(0.02), "zero": np.uint8(128)}
    model = read(tmp_path, typed_model(nodes, {"x": values(300)}, weights))
    y = model.expected["y"]

    assert judged(model, y + (np.arange(300) % 2).astype(np.uint8)).is_right
    assert not judged(model, np.full_like(y, 128)).is_right


def test_a_model_of_integers_must_be_exact(tmp_path):
    model = read(tmp_path, typed_model([node("Add", "x x", "y")], {"x": np.zeros(5000, np.int32)}, {}))
    y = model.expected["y"]

    assert judged(model, y).is_right
    assert not judged(model, y + (np.arange(5000) == 7)).is_right


def lookup_model():
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Cast", "attention_mask", "kept", to=onnx.TensorProto.FLOAT),
        node("Mul", "rows kept", "y"),
    ]
    inputs = {"ids": np.zeros(200, np.int64), "attention_mask": np.zeros(200, np.int64)}
    return typed_model(nodes, inputs, {"table": values(7)})


def test_seeded_inputs_are_valid_indices_and_masks_of_ones(tmp_path):
    inputs = read(tmp_path, lookup_model()).inputs
    assert set(inputs["ids"]) == set(range(7))
    assert set(inputs["attention_mask"]) == {1}


def test_a_sample_with_an_index_out_of_range_is_refused(tmp_path):
    model = read(tmp_path, lookup_model(), inputs={"ids": np.full(200, 7)})
    with pytest.raises(InputError, match="ONNX Runtime cannot run it on these inputs"):
        ModelCheck(model)


def test_a_step_whose_sums_cancel_may_be_off_by_their_rounding_and_no_more():
    problem = problem_of({"op": "gemm", "m": 4, "n": 4, "k": 64})
    half = values(4, 32)
    shapes = {buffer.name: buffer.shape for buffer in problem.buffers}
    inputs = {"a": np.hstack([half, -half]).reshape(shapes["a"]), "b": np.ones(shapes["b"], np.float32)}
    output = problem.buffers[-1]

    assert not judge_step(problem, inputs, {output.name: np.full(output.shape, 1e-6, np.float32)}).complaint
    assert judge_step(problem, inputs, {output.name: np.full(output.shape, 1e-3, np.float32)}).complaint


def test_onnx_runtimes_own_error_in_a_small_sigmoid_is_no_fault(tmp_path):
    nodes = [node("Add", "x offset", "low"), node("Sigmoid", "low", "small"), node("Identity", "small", "y")]
    model = read(tmp_path, model_of(nodes, {"x": [1]}, {"offset": np.float32(-14)}))
    exact = 1 / (1 + np.exp(14 - model.inputs["x"].astype(float)))

    assert judged(model, exact.astype(np.float32)).is_right
    assert not judged(model, (exact + 1e-5).astype(np.float32)).is_right
