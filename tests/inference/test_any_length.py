"""A model with a free length: tuning it over a range, and running it at a new one without a build."""

import numpy as np
import onnx
import pytest

import tuner
from tests.inference.random_graphs import assert_close
from tests.inference.transformer_graphs import Encoder
from tests.made_up_ranges import product_entry, span
from tests.onnx_helpers import values
from tuner import InputError, ops
from tuner.api import load_campaign
from tuner.model import ModelOptions
from tuner.model.reading.graph import session
from tuner.model.whole import ModelFile
from tuner.runtime.in_process import executable
from tuner.runtime.in_process.program_supply import ProgramSupply
from tuner.runtime.in_process.queues import device_of
from tuner.store.tables import table_of


class FreeEncoder(Encoder):
    """An encoder of x[batch, length, width] whose reshapes keep the length as they find it."""

    def heads(self, x, perm=(0, 2, 1, 3)):
        return self.op("Transpose", self.op("Reshape", x, [0, 0, -1, self.head_size]), perm=perm)

    def joined_heads(self, y):
        return self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, self.width])

    def added_mask(self):
        seen = self.op("Cast", self.op("Unsqueeze", "mask", [1, 2]), to=onnx.TensorProto.FLOAT)
        return self.op("Mul", self.op("Sub", 1.0, seen), -1e30)

    def save(self, folder):
        model = self.model()
        for value in model.graph.input:
            for dim, name in zip(value.type.tensor_type.shape.dim, ("batch", "length"), strict=False):
                dim.dim_param = name
        onnx.save(model, folder / "m.onnx")
        return folder / "m.onnx"


def encoder(folder, **options):
    e = FreeEncoder(**options)
    mask = e.added_mask()
    e.post_norm_layer("x", e.eager("x", lambda scores: e.op("Add", scores, mask)))
    return e.save(folder)


def one_product(folder):
    e = FreeEncoder()
    e.linear("x")
    return e.save(folder)


def require_right(model, path, length, is_rough=False, batch=1):
    feed = {"x": values(batch, length, 16), "mask": np.int64([np.arange(length) % 5 < 4] * batch)}
    assert_close(model.run(None, feed), session(onnx.load(path)).run(None, feed), has_halves=is_rough)


def forbid_builds(monkeypatch):
    monkeypatch.setattr(ProgramSupply, "_load", lambda *_: pytest.fail("a program was not in memory"))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_an_encoder_builds_nothing_at_a_new_length(intel, tmp_path, monkeypatch, is_quantized, full):
    if not full:
        pytest.skip("it builds a layer's programs for several lengths; run with --full")
    path = encoder(tmp_path, is_quantized=is_quantized)
    model = tuner.Model(path, device="intel")
    require_right(model, path, 37, is_quantized)
    forbid_builds(monkeypatch)
    for length in (1, 2, 3, 4, 5, 9, 16, 63, 64, 65, 300, 512):
        require_right(model, path, length, is_quantized)


@pytest.mark.parametrize(("dtype", "is_quantized"), [("float16", False), (None, True)])
def test_a_new_length_converts_and_joins_no_weight_again(tmp_path, dtype, is_quantized):
    file = ModelFile(encoder(tmp_path, is_quantized=is_quantized))

    def weights_at(length):
        steps = file.steps(ModelOptions(dtype=dtype, shapes={"x": (1, length, 16), "mask": (1, length)})).steps
        return [step.reads["b"].values for step in steps if step.problem.operation.name.endswith("gemm")]

    first, second = weights_at(5), weights_at(9)
    assert len(first) == 4
    assert all(np.shares_memory(*pair) for pair in zip(first, second, strict=True))


def test_a_product_builds_nothing_at_a_new_length_without_a_table(intel, tmp_path, monkeypatch):
    path = one_product(tmp_path)
    model = tuner.Model(path, device="intel")
    require_right(model, path, 1)
    forbid_builds(monkeypatch)
    for length in (2, 5, 37, 600):
        require_right(model, path, length)


def test_a_model_runs_the_pieces_of_a_range_and_builds_them_all_at_first(intel, tmp_path, monkeypatch):
    path, device = one_product(tmp_path), device_of(ops.get_queue("intel"))
    winners = {(1, 20): ("blocked", {"MR": 2}), (21, 30): ("thin", {"MR": 8}), (31, 300): ("blocked", {"MR": 7})}
    entry = product_entry({"op": "gemm", "n": 16, "k": 16, "bias": True}, device, winners)
    model = tuner.Model(path, table_of([entry], device), device="intel")
    require_right(model, path, 3)

    forbid_builds(monkeypatch)
    launches, built_kernels = [], executable.built_kernels
    monkeypatch.setattr(executable, "built_kernels", lambda q, own: launches.extend(own) or built_kernels(q, own))
    for batch, length, tile_rows in ((1, 25, 8), (1, 20, 2), (1, 299, 7), (3, 9, 8)):
        require_right(model, path, length, batch=batch)
        assert launches[-1].defines["MR"] == tile_rows


def rows_of(campaign):
    return {(each["n"], each["k"]): each["m"] for each in (problem.as_dict() for problem in campaign.problems)}


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"shapes": {"x": "1x1..512x16"}}, span(1, 512)),
        ({"dims": {"batch": 1, "length": "8..9"}}, span(8, 9)),
        ({"shapes": {"x": "3x1..100x16", "mask": "3x1..100"}}, span(3, 300, 3)),
        ({"dims": {"batch": "1..8", "length": 5}}, span(5, 40, 5)),
        ({"shapes": {"x": [1, tuner.Range(8, 64, multiple_of=8), 16]}}, span(8, 64, 8)),
    ],
)
def test_each_products_rows_follow_the_length(tmp_path, options, rows):
    campaign = load_campaign(encoder(tmp_path), model=ModelOptions(**options))
    assert rows_of(campaign) == dict.fromkeys([(16, 16), (32, 16), (16, 32)], rows)
    assert sum(len(problem.nodes) for problem in campaign.problems) == 6
    assert "it is no product, and runs at any length" in campaign.left_out[0]


def test_a_whole_models_products_follow_the_length(tmp_path):
    campaign = load_campaign(encoder(tmp_path), model=ModelOptions(shapes={"x": "1x1..64x16"}, whole=True, top=3))
    assert [(each.is_step, each.as_dict()["m"]) for each in campaign.problems] == [(True, span(1, 64))] * 3
    assert campaign.runnable.steps.inputs["x"].shape == (1, 64, 16)
    assert campaign.model["shapes"]["x"] == [1, span(1, 64), 16]


@pytest.mark.parametrize("whole", [False, True])
def test_a_model_runs_the_range_that_it_was_tuned_for(intel, tmp_path, monkeypatch, whole, full):
    if not full:
        pytest.skip("it tunes a range; run with --full")
    path = one_product(tmp_path)
    options = {"fuse": True, "whole": whole, "trials": 3, "device": "intel", "dir": tmp_path}
    (result,) = tuner.tune(path, shape={"x": "1x1..24x16"}, **options)
    assert (result.whole_model is not None) == whole

    model = tuner.Model(path, result.table, device="intel")
    require_right(model, path, 7)
    forbid_builds(monkeypatch)
    for length in (1, 2, 13, 24):
        require_right(model, path, length)
    assert {each.how for plan in model._plans.values() for each in plan.resolutions} == {"range"}


def with_convolution(folder, has_product):
    e = FreeEncoder()
    y = e.op("Conv", e.op("Transpose", "x", perm=[0, 2, 1]), e.drawn(16, 16, 3), pads=[1, 1], strides=[2])
    if has_product:
        e.linear(e.op("Transpose", y, perm=[0, 2, 1]))
    return e.save(folder)


def test_a_convolution_is_left_out_and_the_product_after_it_has_its_own_range(tmp_path):
    options = ModelOptions(shapes={"x": "1x9..100x16"})
    campaign = load_campaign(with_convolution(tmp_path, has_product=True), model=options)
    assert rows_of(campaign) == {(16, 16): span(5, 50)}
    assert campaign.left_out[0].startswith("Conv1: the length changes its width, and only a product's rows can be")

    with pytest.raises(InputError, match=r"no product whose rows follow the lengths 9..100(.|\n)*Conv1: the length"):
        load_campaign(with_convolution(tmp_path, has_product=False), model=options)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"shapes": {"x": "1x9..2x16"}}, "--shape x: the range from 9 to 2 is reversed"),
        ({"shapes": {"x": "1x0..2x16"}}, "0 is no size"),
        ({"dims": {"batch": 1, "length": "4.."}}, "--dim length: cannot read '4..'; give both ends"),
        ({"shapes": {"x": "1..2x1..8x16"}}, "a model can follow only one length"),
        ({"shapes": {"x": "1x4x8..16"}}, "at the length 15: .* a fixed size cannot change"),
        ({"shapes": {"x": "1x1..8x16"}, "inputs": {"mask": np.ones((1, 8))}}, "--input cannot go with a range"),
    ],
)
def test_a_bad_range_is_explained(tmp_path, options, complaint):
    with pytest.raises(InputError, match=complaint):
        load_campaign(one_product(tmp_path), model=ModelOptions(**options))
