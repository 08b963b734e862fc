"""MatMulNBits in models: as a layer to tune, and as a step."""

import numpy as np
import onnx
import pytest

import tuner
from tests.formats import test_c_model
from tests.inference.on_host import run_by_references, steps_of
from tests.inference.random_graphs import assert_close
from tests.inference.transformer_graphs import Encoder, minilm, vit
from tests.onnx_helpers import campaign_of, node, sample_output, typed_model, values
from tuner import InputError
from tuner.core import ceil_div
from tuner.model import ModelOptions
from tuner.model.reading.graph import session
from tuner.model.runnable import RunnableModel

N, K, BLOCK = 20, 72, 32
FEED = {"x": values(2, 3, K)}


def drawn_weights(n, k, seed=0):
    """Return codes, scales and zero points. The last two are flat, as older quantizers write them."""
    rng, blocks = np.random.default_rng(seed), ceil_div(k, BLOCK)
    return {
        "b": rng.integers(256, size=(n, blocks, BLOCK // 2), dtype=np.uint8),
        "scales": values(n * blocks, seed=seed) / np.float32(6 * np.sqrt(k)),
        "zero_points": rng.integers(256, size=n * ceil_div(blocks, 2), dtype=np.uint8),
    }


def product_model(inputs="x b scales zero_points", after=(), weights=(), feed=FEED, **attributes):
    attributes = {"K": K, "N": N, "bits": 4, "block_size": BLOCK, **attributes}
    product = node("MatMulNBits", inputs, "product", domain="com.microsoft", **attributes)
    return typed_model([product, *after], feed, {**drawn_weights(N, K), **dict(weights)})


def fused_model():
    """A product with its own bias, which is then scaled, shifted, given a residual and activated."""
    after = [
        node("Mul", "product factor", "scaled"),
        node("Add", "scaled shift", "shifted"),
        node("Add", "shifted skip", "summed"),
        node("Tanh", "summed", "y"),
    ]
    weights = {name: values(N, seed=seed) for seed, name in enumerate(("bias", "factor", "shift"))}
    feed = {**FEED, "skip": values(2, 3, N)}
    return product_model("x b scales zero_points  bias", after, weights, feed), feed


def saved(model, folder):
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def test_a_product_of_no_rows_takes_no_step(tmp_path):
    feed = {"x": values(2, 0, K)}
    steps = steps_of(saved(product_model(feed=feed), tmp_path), feed)
    assert not steps.steps
    assert [each.shape for each in run_by_references(steps, feed)] == [(2, 0, N)]


def test_a_layer_is_tuned_bare_or_with_its_epilogue(tmp_path):
    model, feed = fused_model()
    (bare,) = campaign_of(model, tmp_path).problems
    assert bare.label == "int4_gemm m=6 n=20 k=72 zero_points bias"

    (fused,) = campaign_of(model, tmp_path, fuse=True, inputs=feed).problems
    assert (fused.fields.residual, fused.fields.activation) == (True, "tanh")
    (wanted,) = session(model).run(None, feed)
    np.testing.assert_allclose(sample_output(fused), wanted.reshape(6, N), atol=1e-5)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_fused_layer_is_one_step(tmp_path, dtype):
    model, feed = fused_model()
    path = saved(model, tmp_path)
    assert dtype or len(steps_of(path, feed).steps) == 1
    assert_close(tuner.Model(path, dtype=dtype).run(None, feed), session(model).run(None, feed), has_halves=bool(dtype))


def test_an_exported_model_runs_from_c(tmp_path, intel, program, full):
    if not full:
        pytest.skip("it compiles the C runner; run with --full")
    model, feed = fused_model()
    test_c_model.export(tmp_path, model)
    test_c_model.build(tmp_path, program("cc"), "-std=c99")
    assert test_c_model.PORTABLE in test_c_model.run(tmp_path, "net", *feed.values())
    test_c_model.assert_agrees(tmp_path, model, feed)


def test_weights_may_be_inputs(tmp_path):
    feed = {**FEED, "given": drawn_weights(N, K, seed=1)["b"]}
    model = product_model("x given scales", feed=feed)
    opened = tuner.Model(saved(model, tmp_path))
    for each in (feed, {**feed, "given": ~feed["given"]}):
        assert_close(opened.run(None, each), session(model).run(None, each), has_halves=False)


class Int4Encoder(Encoder):
    def linear(self, x, inputs=1, outputs=1, has_bias=True):
        n, k = outputs * self.width, inputs * self.width
        weights = drawn_weights(n, k, seed=len(self.weights)).values()
        y = self.op("MatMulNBits", x, *weights, domain="com.microsoft", K=k, N=n, bits=4, block_size=BLOCK)
        return self.op("Add", self.drawn(n), y) if has_bias else y


@pytest.mark.parametrize("add_layers", [minilm, vit])
def test_an_encoder_takes_as_few_launches_as_in_floats(tmp_path, add_layers):
    counts = []
    for encoder in (Encoder(), Int4Encoder()):
        add_layers(encoder, 2)
        steps = steps_of(saved(encoder.model(), tmp_path), encoder.feed)
        wanted = session(encoder.model()).run(None, encoder.feed)
        assert_close(run_by_references(steps, encoder.feed), wanted, has_halves=False)
        counts.append(len(steps.steps))
    assert counts[0] == counts[1]


def test_a_model_is_checked_against_float_arithmetic(tmp_path):
    """With accuracy_level 4, ONNX Runtime would round its input to 8 bits."""
    model = RunnableModel.read(saved(product_model(accuracy_level=4), tmp_path), ModelOptions(inputs=FEED))
    (wanted,) = session(product_model()).run(None, FEED)
    np.testing.assert_allclose(model.expected["product"], wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": 8}, "its weights have 8 bits, and only 4 are supported"),
        ({"block_size": 16}, "its block_size is 16"),
        ({"inputs": "x b scales  order", "weights": {"order": np.zeros(K, np.int32)}}, "g_idx is not supported"),
        ({"weights": {"zero_points": values(3 * N)}}, "its input zero_points is float, and only uint8 is supported"),
        ({"weights": {"scales": values(2 * N)}}, "its input scales has 40 elements, and its attributes ask for 60"),
        ({"inputs": "x b"}, "its input scales is missing"),
        ({"K": 64}, "the last axis of its input A is not its attribute K"),
        ({"weight_prepacked": 1}, "its attribute weight_prepacked is not understood"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        steps_of(saved(product_model(**changes), tmp_path), FEED)


def test_the_layers_after_a_refused_one_have_their_shapes(tmp_path):
    model = product_model(bits=2, after=[node("MatMul", "product w", "y")], weights={"w": values(N, 5)})
    campaign = campaign_of(model, tmp_path)
    assert [(each.fields.k, each.fields.n) for each in campaign.problems] == [(N, 5)]
    assert [each.node for each in campaign.omitted] == ["product"]
