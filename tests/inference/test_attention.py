"""Attention in models: which spellings are fused, in how few launches, and that they give what ONNX Runtime does."""

import functools

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import cli
from tests.inference.on_host import run_by_references, steps_of
from tests.inference.random_graphs import assert_close
from tests.inference.transformer_graphs import BATCH, HEADS, LOWEST, TOKENS, Encoder, bert, minilm, paddle, vit, whisper
from tests.onnx_helpers import campaign_of, values
from tuner.model import ModelOptions, read_model
from tuner.model.choosing import choose_configs
from tuner.model.reading.graph import session
from tuner.model.runnable import RunnableModel
from tuner.model.whole import ModelFile
from tuner.runtime.in_process.queues import device_of, shared_queue

TRIANGLE = np.tri(TOKENS, dtype=bool)


def encoder(add_layers, layers=2, **options):
    e = Encoder(**options)
    add_layers(e, layers)
    return e


def attentions(steps):
    return [step.problem.fields for step in steps if step.problem.operation.name == "attention"]


@pytest.fixture
def lowered(tmp_path):
    """Give a function that checks an encoder's results against ONNX Runtime's, and returns its steps."""

    def lower(e, *other_outputs, dtype=None, opset=17):
        model = e.model(*other_outputs, opset=opset)
        onnx.save(model, tmp_path / "m.onnx")
        steps = steps_of(tmp_path / "m.onnx", e.feed, dtype=dtype)
        wanted = session(model).run(None, e.feed)
        assert_close(run_by_references(steps, e.feed), wanted, has_halves=bool(dtype) or e.is_quantized)
        return steps.steps

    return lower


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize("add_layers", [minilm, bert, vit, whisper, paddle])
def test_an_encoder_layer_takes_seven_launches(lowered, intel, add_layers, dtype):
    two, three = (lowered(encoder(add_layers, layers), dtype=dtype) for layers in (2, 3))
    assert len(three) - len(two) == 7
    assert [(p.heads, p.packed) for p in attentions(three)] == [(HEADS, True)] * 3

    masks = {step.reads.get("mask") for step in three if step.problem.operation.name == "attention"}
    assert len(masks) == 1
    assert attentions(three)[0].mask == ("keys" if add_layers in (minilm, bert) else "none")

    choices = choose_configs(three, device_of(shared_queue("intel")), None)
    assert sum(launch.stage != "prepare" for choice in choices for launch in choice.plan.launches) == len(three)


@pytest.mark.parametrize(("gelu", "name"), [("erf", "gelu"), ("tanh", "gelu_tanh")])
def test_dynamically_quantized_products_are_joined_and_take_their_bias_and_gelu(lowered, gelu, name):
    steps = lowered(encoder(minilm, 1, is_quantized=True, gelu=gelu))
    products = [step.problem.fields for step in steps if step.problem.operation.name == "qgemm"]
    assert [(p.n, p.activation) for p in products] == [(48, "none"), (16, "none"), (32, name), (16, "none")]
    assert all(p.float_bias for p in products)
    assert attentions(steps)[0].packed
    assert [step.problem.fields.residual for step in steps if step.problem.operation.name == "normalize"] == [True] * 2


def hidden_by(fill, is_seen=TRIANGLE):
    return np.where(is_seen, 0, fill).astype(np.float32)


# What is done to the scores, and the mask and `causal` of the step; or None, where there may be no step.
MASKS = {
    "added first": (lambda e, s: e.op("Add", e.added_mask(), s), ("keys", False)),
    "subtracted": (lambda e, s: e.op("Sub", s, e.op("Where", e.is_padding(), 20.0, 0.0)), ("keys", False)),
    "filled": (lambda e, s: e.op("Where", e.is_padding(), float(LOWEST), s), ("keys", False)),
    "filled with -1e4": (lambda e, s: e.op("Where", e.is_padding(), -1e4, s), ("keys", False)),
    "filled with -3": (lambda e, s: e.op("Where", e.is_padding(), -3.0, s), None),
    "scaled afterwards": (lambda e, s: e.op("Mul", e.op("Add", s, values(TOKENS)), 3.0), ("keys", False)),
    "all zeros": (lambda e, s: e.op("Add", s, np.zeros((BATCH, HEADS, TOKENS, TOKENS), np.float32)), ("none", False)),
    "one for each query": (lambda e, s: e.op("Add", s, values(TOKENS, 1)), ("full", False)),
    "one for each head": (lambda e, s: e.op("Add", s, values(HEADS, 1, TOKENS)), None),
    "a constant triangle": (lambda e, s: e.op("Add", s, hidden_by(LOWEST)), ("none", True)),
    "a chosen triangle": (lambda e, s: e.op("Where", TRIANGLE, s, -np.inf), ("none", True)),
    "a triangle that is off by one": (
        lambda e, s: e.op("Add", s, hidden_by(LOWEST, np.tri(TOKENS, k=-1))),
        ("full", False),
    ),
    "a shallow triangle": (lambda e, s: e.op("Add", s, hidden_by(-2)), ("full", False)),
    "a finite triangle, and padding": (
        lambda e, s: e.op("Where", e.is_padding(), float(LOWEST), e.op("Add", s, hidden_by(LOWEST))),
        ("full", False),
    ),
    "an infinite triangle, and padding": (
        lambda e, s: e.op("Add", e.op("Add", s, hidden_by(-np.inf)), e.added_mask()),
        ("keys", True),
    ),
    "scores that are used twice": (lambda e, s: e.op("Add", s, s), None),
    "scores that are negated": (lambda e, s: e.op("Mul", s, -1.0), None),
}


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize("name", MASKS)
def test_masks(lowered, name, dtype):
    masked, wanted = MASKS[name]
    e = Encoder()
    e.eager("x", lambda scores: masked(e, scores))
    assert [(p.mask, p.causal) for p in attentions(lowered(e, dtype=dtype))] == ([wanted] if wanted else [])


def gathered(e, mask):
    return e.op("Gather", mask, np.int64([4, 2, 0, 1, 3]), axis=3)


def given(e, size):
    e.feed["bias"] = hidden_by(-size, e.feed["mask"].reshape(BATCH, 1, 1, TOKENS))
    return "bias"


def penalty(e, size):
    return e.op("Where", e.is_padding(), size, 0.0)


# Each hides the padding from the scores `s`, by a number of some size. The last sequence is hidden wholly.
SIZED_MASKS = {
    "added": lambda e, s, size: e.op("Add", s, penalty(e, -size)),
    "subtracted": lambda e, s, size: e.op("Sub", s, penalty(e, size)),
    "negated": lambda e, s, size: e.op("Add", s, e.op("Neg", penalty(e, size))),
    "gathered": lambda e, s, size: e.op("Sub", s, gathered(e, penalty(e, size))),
    "an input": lambda e, s, size: e.op("Add", s, given(e, size)),
    "a high constant": lambda e, s, size: e.op("Sub", s, hidden_by(size, np.tri(TOKENS, k=-1))),
}


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("name", SIZED_MASKS)
def test_a_wholly_hidden_row_is_right_in_float16(lowered, name, is_fused):
    for size in (1e4, 3e4, 65504.0, 1e5, 1e9, -float(LOWEST)):
        e = Encoder()
        e.eager("x", functools.partial(SIZED_MASKS[name], e, size=size))
        other_outputs = [] if is_fused else [e.probabilities]
        assert len(attentions(lowered(e, *other_outputs, dtype="float16"))) == is_fused


@pytest.mark.parametrize("softcap", [0.0, 30.0])
@pytest.mark.parametrize("size", [1e4, 5e4, 1e9])
def test_a_wholly_hidden_row_of_the_operator_is_right_in_float16(lowered, size, softcap):
    e = Encoder()
    mask = e.op("Expand", penalty(e, -size), [BATCH, 1, TOKENS, TOKENS])
    e.op("Attention", *(e.heads(e.linear("x")) for _ in "qkv"), mask, softcap=softcap)
    lowered(e, dtype="float16", opset=23)


def test_a_negated_mask_that_meets_no_softmax_makes_no_nan_in_float16(lowered):
    e = Encoder()
    is_padding = e.op("Reshape", e.is_padding(), [BATCH, TOKENS, 1])
    lowered_x = e.op("Sub", e.linear("x"), e.op("Where", is_padding, 1e30, 0.0))
    e.op("Mul", lowered_x, e.op("Where", is_padding, 0.0, 1.0))
    lowered(e, dtype="float16")


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize(("gelu", "name"), [("erf", "gelu"), ("tanh", "gelu_tanh")])
def test_gpt2s_products_take_their_gelu_and_residual_through_a_reshape(lowered, gelu, name, dtype):
    def conv1d(x, inputs, outputs):
        rows = e.op("Reshape", x, [-1, inputs])
        return e.op("Reshape", e.op("Gemm", rows, e.drawn(inputs, outputs), e.drawn(outputs)), [BATCH, TOKENS, outputs])

    e = Encoder(gelu=gelu)
    x = e.norm("x")
    e.op("Add", x, conv1d(e.gelu(conv1d(x, e.width, 24)), 24, e.width))
    products = [step.problem.fields for step in lowered(e, dtype=dtype) if step.problem.operation.name == "gemm"]
    assert [(p.activation, p.residual) for p in products] == [(name, False), ("none", True)]


def test_a_fill_that_does_not_absorb_what_is_added_to_it_is_not_fused(lowered):
    e = Encoder()
    e.eager("x", lambda scores: e.op("Add", e.op("Where", e.is_padding(), -1e4, scores), values(TOKENS)))
    assert not attentions(lowered(e))


@pytest.mark.parametrize("earlier", [-1e4, LOWEST, -np.inf])
def test_a_fill_that_outweighs_what_an_earlier_mask_hides_keeps_its_weight(lowered, earlier):
    """The first query of a sentence that is padded on the left sees only padding."""
    padding = hidden_by(earlier, np.arange(TOKENS) > 0)
    e = Encoder()
    e.eager("x", lambda scores: e.op("Where", TRIANGLE, e.op("Add", scores, padding), -1e4))
    lowered(e)


def test_repeated_key_heads_are_read_once(lowered):
    e = Encoder()

    def repeated(x):
        spaced = e.op("Unsqueeze", e.heads(x), [2])
        return e.op("Reshape", e.op("Expand", spaced, [BATCH, HEADS, 3, TOKENS, 8]), [BATCH, 3 * HEADS, TOKENS, 8])

    y = e.scaled_dot_product(e.heads(e.linear("x", outputs=3)), repeated(e.linear("x")), repeated(e.linear("x")))
    e.op("Transpose", y, perm=[0, 2, 1, 3])
    steps = lowered(e)
    assert len(steps) == 2
    assert [(p.heads, p.kv_heads, p.packed) for p in attentions(steps)] == [(3 * HEADS, HEADS, True)]


def test_odd_heads_are_padded_and_wide_ones_are_not_fused(lowered):
    assert [p.head_size for p in attentions(lowered(encoder(paddle, 1, head_size=15)))] == [16]
    assert not attentions(lowered(encoder(paddle, 1, head_size=264)))


def test_weights_that_are_an_output_are_computed_only_where_they_are_asked_for(lowered, tmp_path):
    e = encoder(minilm, 1)
    assert not attentions(lowered(e, e.probabilities))
    assert attentions(ModelFile(tmp_path / "m.onnx").steps(ModelOptions(outputs=e.nodes[-1].name)).steps)


def test_the_commands_compute_only_the_outputs_that_are_named(tmp_path):
    e = encoder(minilm, 1)
    path, last = tmp_path / "m.onnx", e.nodes[-1].name
    onnx.save(e.model(e.probabilities), path)

    assert "attention" not in cli("run", path, "--whole", "--dry-run", "--device", "intel").stdout
    assert "attention" in cli("run", path, "--whole", "--dry-run", "--device", "intel", "--output", last).stdout
    assert list(RunnableModel.read(path, ModelOptions(outputs=last)).expected) == [last]

    assert "with --whole" in cli("run", path, "--dry-run", "--output", last, status=2).stderr
    for command in (["bench", path, "--output"], ["export", "c", "-o", tmp_path, "--model", path, "--model-output"]):
        assert "unknown output 'hidden'" in cli(*command, "hidden", cwd=tmp_path, status=2).stderr


def test_a_call_gets_the_outputs_that_it_names(tmp_path, intel):
    e = Encoder()
    negated = e.op("Neg", "x")
    size = e.op("Abs", "x")
    onnx.save(e.model(negated), tmp_path / "m.onnx")
    model = tuner.Model(tmp_path / "m.onnx", device="intel")
    wanted = {negated: -e.feed["x"], size: np.abs(e.feed["x"])}
    for names in ([negated], [size], [negated, size], [size, negated]):
        np.testing.assert_array_equal(model.run(names, e.feed), [wanted[name] for name in names])


@pytest.mark.parametrize("places", [[0, TOKENS], [1, -TOKENS - 1], [BATCH, 0], [-BATCH - 1, 0]])
def test_a_stray_index_into_a_mask_is_an_error_on_any_axis(tmp_path, places):
    e = Encoder()
    e.feed["places"] = np.int64([places])
    e.op("GatherND", "mask", "places")
    onnx.save(e.model(), tmp_path / "m.onnx")
    with pytest.raises(tuner.InputError, match="outside the range"):
        run_by_references(steps_of(tmp_path / "m.onnx", e.feed), e.feed)


def test_a_projection_that_is_read_elsewhere_is_not_joined(lowered):
    e = encoder(minilm, 1)
    first_projection = next(node.name for node in e.nodes if node.op_type == "Add")
    assert [p.packed for p in attentions(lowered(e, first_projection))] == [False]


def test_the_operator_reads_one_projection_in_place(lowered):
    e = Encoder()
    e.op("Attention", *(e.linear("x") for _ in "qkv"), is_causal=1, q_num_heads=HEADS, kv_num_heads=HEADS)
    steps = lowered(e, opset=23)
    assert len(steps) == 2
    assert [(p.causal, p.mask, p.packed) for p in attentions(steps)] == [(True, "none", True)]


@pytest.mark.parametrize(("options", "dtype"), [({}, "float16"), ({"is_quantized": True}, None)])
def test_an_encoder_on_a_device(tmp_path, intel, full, options, dtype):
    if options and not full:
        pytest.skip("needs --full")
    e = Encoder(**options)
    mask = e.added_mask()
    e.eager("x", lambda scores: e.op("Add", scores, mask))
    onnx.save(e.model(), tmp_path / "m.onnx")
    got = tuner.Model(tmp_path / "m.onnx", device="intel", dtype=dtype).run(None, e.feed)
    assert_close(got, session(e.model()).run(None, e.feed), has_halves=True)


@pytest.mark.parametrize("add_layers", [minilm, bert, vit, whisper])
def test_a_campaign_has_the_attentions_in_place_of_their_products(tmp_path, add_layers):
    e = encoder(add_layers)
    campaign = campaign_of(e.model(), tmp_path)
    (attention,) = [problem for problem in campaign.problems if problem.operation.name == "attention"]
    assert list(attention.nodes) == [node.name for node in e.nodes if node.op_type == "Softmax"]
    assert (attention.fields.batch, attention.fields.heads, attention.fields.packed) == (BATCH, HEADS, False)

    inner = {name for names in attention.fused.values() for name in names if name.startswith("MatMul")}
    assert len(inner) == 4
    assert inner.isdisjoint(name for problem in campaign.problems for name in problem.nodes)
    assert "Softmax" not in {node.op_type for node in campaign.other_nodes}


def test_a_campaign_needs_no_weights_and_leaves_odd_heads_as_products(tmp_path):
    def operations(head_size):
        model = encoder(paddle, head_size=head_size).model()
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=100)
        (tmp_path / "weights").unlink()
        return {problem.operation.name for problem in read_model(tmp_path / "m.onnx", ModelOptions()).problems}

    assert operations(16) == {"gemm", "attention"}
    assert operations(15) == {"gemm"}
