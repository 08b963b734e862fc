"""A winner is checked on a sample whatever it holds, and the run says what it leaves out or cannot hold."""

import json

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import cli
from tests.onnx_helpers import campaign_of, model_of, node, run_model, sample_output, typed_model, values
from tuner.checking.sample_reference import SampleReference
from tuner.core import Buffer

PRODUCT = [node("MatMul", "x w", "y")]


@pytest.mark.parametrize(("real", "size"), [(np.float16, 300), (np.float32, 300), (np.float32, 1e5)])
def test_a_sample_that_overflows_float16_is_checked_and_named(real, size, tmp_path):
    x, w = (size * values(4, 8)).astype(real), (300 * values(8, 8)).astype(real)
    model = typed_model(PRODUCT, {"x": x}, {"w": w})
    campaign = campaign_of(model, tmp_path, inputs={"x": x}, dtype="float16")
    assert campaign.coverage[-1].startswith("the sample overflows float16 at y")
    assert len(campaign_of(model, tmp_path, inputs={"x": x / 1e4}, dtype="float16").coverage) == 1

    (result,) = tuner.tune(tmp_path / "m.onnx", input={"x": x}, dtype="float16", trials=1, dir=tmp_path)
    assert result.table.entries[0]["samples"] == 1


@pytest.mark.parametrize(
    ("got", "is_right"),
    [
        ([np.inf, -np.inf, 65504, 0, 30000], True),
        ([np.inf, -np.inf, np.inf, np.nan, 30000], True),
        ([65504, -np.inf, 65504, 0, 30000], False),
        ([np.inf, np.inf, 65504, 0, 30000], False),
        ([np.inf, -np.inf, -np.inf, 0, 30000], False),
        ([np.inf, -np.inf, 65504, 0, 25000], False),
        ([np.inf, -np.inf, 65504, 0, np.inf], False),
    ],
)
def test_an_overflow_hides_no_wrong_element(got, is_right):
    exact = np.array([1e9, -np.inf, 65510, np.nan, 30000])
    reference = SampleReference(Buffer("y", "output", (5,), "float16"), exact, None)
    assert reference.screening_rtol is None
    assert (reference.judge(np.array(got, np.float16)).complaint is None) == is_right


@pytest.mark.parametrize(("masking", "dtype"), [(-np.inf, None), (-3.4e38, "float16")])
def test_a_mask_is_a_sample_like_any_other(masking, dtype, tmp_path):
    inputs = {"x": values(4, 8), "mask": np.triu(np.full((4, 4), masking, np.float32), 1)}
    model = typed_model([node("MatMul", "x w", "a"), node("Add", "a mask", "y")], inputs, {"w": values(8, 4)})
    campaign = campaign_of(model, tmp_path, inputs=inputs, fuse=True, dtype=dtype)
    theirs = np.where(inputs["mask"] < 0, -np.inf, run_model(model, inputs))
    np.testing.assert_allclose(sample_output(campaign.problems[0])[0], theirs, atol=2e-3 if dtype else 1e-6)
    assert len(campaign.coverage) == 1

    (result,) = tuner.tune(tmp_path / "m.onnx", input=inputs, fuse=True, dtype=dtype, trials=1, dir=tmp_path)
    assert result.table.entries[0]["samples"] == 1


def test_a_layer_that_a_sample_cannot_check_is_named(tmp_path):
    nodes = [node("Relu", "x", "inner"), node("MatMul", "inner w", "out")]
    branch = onnx.helper.make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name="out")])
    choice = node("If", "yes", "y", then_branch=branch, else_branch=branch)
    model = model_of([choice], {"x": (2, 4)}, {"w": values(4, 4), "yes": np.array(True)})
    campaign = campaign_of(model, tmp_path, inputs={"x": values(2, 4)})
    assert not campaign.problems[0].samples
    assert campaign.coverage[-1].startswith("the sample's values cannot be read at out")


def test_a_sample_of_integers_does_not_wrap(tmp_path):
    model = typed_model(
        [node("MatMulInteger", "x w", "y")], {"x": np.ones((2, 2), np.uint8)}, {"w": np.eye(2, dtype="B")}
    )
    with pytest.raises(tuner.InputError, match="it holds 300, which the model's uint8 cannot"):
        campaign_of(model, tmp_path, inputs={"x": np.full((2, 2), 300)})


def test_json_lists_every_node_that_the_text_leaves_out(tmp_path):
    nodes = [*PRODUCT, node("Softmax", "y", "soft"), node("Einsum", "soft w", "last", equation="ij,jk->ik")]
    onnx.save(model_of(nodes, {"x": (2, 4)}, {"w": values(4, 4)}), tmp_path / "m.onnx")
    text = cli("run", "m.onnx", "--dry-run", cwd=tmp_path).stdout
    listed = json.loads(cli("run", "m.onnx", "--dry-run", "--json", cwd=tmp_path).stdout)["left_out"]
    assert "Left out: last:" in text
    assert "Left out: 1 Softmax" in text
    assert [(each["node"], each["op_type"]) for each in listed] == [("last", "Einsum"), ("soft", "Softmax")]
