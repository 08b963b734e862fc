"""A fused layer gives ONNX Runtime's value after the fused nodes, and takes no node that would change a result."""

import json

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import cli
from tests.onnx_helpers import campaign_of, model_of, node, run_model, sample_output, typed_model, values
from tuner.lookup import Table
from tuner.model.layers.activation_names import with_name

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "three": 3, "six": 6, "root2": 2**0.5}
WEIGHTS = {
    **{"w": values(4, 4, 3, 3), "m": values(6, 6), "row": values(6), "each": values(1, 4, 1, 1)},
    **{name: values(4, seed=seed) + 1.5 for seed, name in enumerate(("b", "gain", "shift", "mean", "variance"))},
    **{name: np.float32(number) for name, number in NUMBERS.items()},
}
X = 3 * values(2, 4, 5, 6)
CONV = node("Conv", "x w b", "a", pads=[1] * 4)
NORM = node("BatchNormalization", "a gain shift mean variance", "n", epsilon=0.1)
OWN = {"domain": "com.microsoft"}


def chain(text):
    """Make nodes from words such as "Add a three p; Relu p y"."""
    return [node(words[0], " ".join(words[1:-1]), words[-1]) for words in map(str.split, text.split(";"))]


FUSED = {
    "relu": ([CONV, NORM, *chain("Add n x s; Relu s y")], True),
    "relu6": ([CONV, *chain("Clip a zero six y")], False),
    "hard_swish": ([CONV, *chain("Add a three p; Clip p zero six q; Mul a q r; Div r six y")], False),
    "silu": ([CONV, *chain("Mul a each p; Sub p each q; Sigmoid q r; Mul r q y")], False),
    "gelu": (chain("MatMul x m p; Add row p a; Div a root2 q; Erf q r; Add r one s; Mul a s t; Mul t half y"), False),
    "sigmoid": ([node("ConvTranspose", "x w", "a", group=1, strides=[2, 1]), NORM, *chain("Sigmoid n y")], False),
    "tanh": ([node("FusedConv", "x w b x", "y", pads=[1] * 4, activation="Tanh", **OWN)], True),
    "none": ([CONV, *chain("Add x a y")], True),
    "max(x, 0.25 * x)": ([CONV, node("LeakyRelu", "a", "y", alpha=0.25)], False),
}


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("activation", FUSED)
def test_a_fused_layer_computes_what_its_nodes_do(activation, layout, tmp_path):
    nodes, has_residual = FUSED[activation]
    model = model_of(nodes, {"x": X.shape}, WEIGHTS)
    (problem,) = campaign_of(model, tmp_path, fuse=True, inputs={"x": X}, layout=layout).problems
    assert (problem.fields.activation, problem.fields.residual) == (activation, has_residual)
    (ours,) = problem.operation.reference(problem.fields, problem.samples[0]).values()
    theirs = run_model(model, {"x": X})
    theirs = theirs.transpose(0, 2, 3, 1) if getattr(problem.fields, "layout", "") == "nhwc" else theirs
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=1e-4, atol=1e-4)


def test_gemms_factors_are_folded(tmp_path):
    gemm = node("FusedGemm", "x m row", "y", alpha=2.0, beta=0.5, transB=1, activation="Relu", **OWN)
    model, x = model_of([gemm], {"x": (3, 6)}, WEIGHTS), values(3, 6)
    (problem,) = campaign_of(model, tmp_path, fuse=True, inputs={"x": x}).problems
    (ours,) = problem.operation.reference(problem.fields, problem.samples[0]).values()
    np.testing.assert_allclose(ours.reshape(3, 6), run_model(model, {"x": x}), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "fused"),
    [
        ("Relu a r; Concat a r y", []),  # Another node reads the bare value.
        ("Relu a r; Add r x y", ["r"]),  # The residual comes after the activation.
        ("Relu a r; Mul r each y", ["r"]),
        ("Add a x s; Mul s each y", ["s"]),  # The factor would scale the residual too.
        ("GlobalAveragePool x g; Add a g y", []),  # What is added is broadcast.
        ("Add a row y", []),  # It is one value for each column, not for each channel.
        ("Sigmoid a s; Mul s x y", ["s"]),
        ("Softmax a y", []),
        ("PRelu a each y", []),
    ],
)
def test_a_node_that_would_change_a_result_is_not_fused(text, fused, tmp_path):
    nodes = [CONV, *chain(text)]
    if nodes[-1].op_type == "Concat":
        nodes[-1].attribute.append(onnx.helper.make_attribute("axis", 1))
    (problem,) = campaign_of(model_of(nodes, {"x": X.shape}, WEIGHTS), tmp_path, fuse=True).problems
    assert list(problem.fused.get("a", [])) == fused


def test_a_models_own_output_is_not_fused_away(tmp_path):
    model = model_of([CONV, *chain("Relu a y")], {"x": X.shape}, WEIGHTS)
    model.graph.output.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, None))
    assert campaign_of(model, tmp_path, fuse=True).problems[0].fields.activation == "none"


def test_without_the_flag_layers_stay_bare_and_the_run_says_so(tmp_path):
    campaign = campaign_of(model_of(FUSED["relu"][0], {"x": X.shape}, WEIGHTS), tmp_path)
    assert "activation" not in campaign.problems[0].as_dict()
    assert campaign.coverage[1].endswith("give --fuse")


def test_a_fused_model_is_tuned_checked_on_its_sample_and_found_by_node(tmp_path):
    onnx.save(model_of(FUSED["relu"][0], {"x": X.shape}, WEIGHTS), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", X)
    plan = json.loads(cli("run", "net.onnx", "--fuse", "--dry-run", "--json", cwd=tmp_path).stdout)
    assert "relu" in json.dumps(plan)
    (bare,) = tuner.tune(tmp_path / "net.onnx", trials=1, dir=tmp_path)
    shown = cli("run", "net.onnx", "--fuse", "--input", "x=x.npy", "--trials", 1, cwd=tmp_path).stdout
    (path,) = (tmp_path / "results" / "tables").glob("*.json")
    table = Table.load(path)
    entry = table.node("a").entry
    assert (entry["problem"]["activation"], entry["fused"], entry["samples"]) == ("relu", {"a": ["n", "s", "y"]}, 1)
    assert bare.table.entries[0]["problem"] in [each["problem"] for each in table.entries]
    assert table.node("absent") is None
    page = (tmp_path / "reports" / "index.html").read_text()
    assert all("1 of its 1 convolutions and products" in text for text in (shown, page))


def test_a_guard_before_a_logarithm_stays(tmp_path):
    nodes = [node("Conv", "x w", "a"), *chain("Clip a least c; Log c y")]
    weights, x = {"w": np.ones((1, 1, 1, 1), "f"), "least": np.float32(1e-10)}, np.full((1, 1, 1, 1), -30, "f")
    (problem,) = campaign_of(model_of(nodes, {"x": x.shape}, weights), tmp_path, fuse=True, inputs={"x": x}).problems
    assert problem.fields.activation == "max(x, 1e-10)"
    assert np.log(sample_output(problem)).item() == pytest.approx(-23.03, abs=0.005)


def test_a_clip_at_float32s_limit_stays_where_it_stops_an_overflow(tmp_path):
    weights = {"w": np.ones((1, 1), "f"), "zero": np.float32(0), "most": np.finfo(np.float32).max}
    for text, activation in (
        ("Clip a zero most y", "relu"),
        ("Exp a e; Clip e zero most y", "clip(exp(x), 0, 3.4028235e+38)"),
    ):
        model = model_of(chain(f"MatMul x w a; {text}"), {"x": (1, 1)}, weights)
        assert campaign_of(model, tmp_path, fuse=True).problems[0].fields.activation == activation


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("min(relu(x), 6)", "relu6"),
        ("-min(-x, 0)", "relu"),
        ("x / (1 + exp(-x))", "silu"),
        ("x * (clip(x + 3, 0, 6) / 6)", "hard_swish"),
        ("x * clip(0.1666667 * x + 0.5, 0, 1)", "hard_swish"),
        ("x * 0.5 * (erf(x / 1.4142135) + 1)", "gelu"),
        ("0.5 * x * (1 + tanh(0.7978846 * (x + 0.044715 * x ** 3)))", "gelu_tanh"),
        ("0.5 * x * (1 + tanh(x * 0.7978846 * (1 + 0.044715 * x * x)))", "gelu_tanh"),
        ("x * 1 + 0", "none"),
    ],
)
def test_each_exporters_spelling_gets_its_name(expression, name):
    assert with_name(expression) == name


@pytest.mark.parametrize(
    "expression",
    [
        *("relu(x) + 1e-12", "clip(x, 1e-10, 6)", "min(relu(x), 1e+35)", "max(x, 1e-38 * x)", "x + 1e-09"),
        *("max(sigmoid(x), 1e-08)", "min(sigmoid(x), 0.9999999)", "clip(tanh(x), -0.9999999, 0.9999999)"),
        *("0.5 * tanh(0.5 * x) + 0.5", "x + 12582912 - 12582912", "1.0000005 * x", "x * clip(0.167 * x + 0.5, 0, 1)"),
    ],
)
def test_what_only_resembles_a_named_activation_keeps_its_expression(expression):
    assert with_name(expression) == expression


def test_a_weight_that_an_input_overrides_is_not_baked_in(tmp_path):
    nodes = [CONV, *chain("Mul a each p; Clip p zero six y")]
    for name, fused, activation in (("six", ["p"], "none"), ("each", [], "none"), ("w", [], "none")):
        model = model_of(nodes, {"x": X.shape, name: WEIGHTS[name].shape}, WEIGHTS)
        campaign = campaign_of(model, tmp_path, fuse=True)
        assert (campaign.problems[0].fused.get("a", []), campaign.problems[0].fields.activation) == (fused, activation)
        assert "1 of its weights are inputs too" in campaign.coverage[1]

    model.ir_version = 3  # Every weight was then an input, and a constant all the same.
    assert campaign_of(model, tmp_path, fuse=True).problems[0].fields.activation == "relu6"


def test_a_sample_can_override_a_weight(tmp_path):
    inputs = {"x": X, "m": values(6, 6, seed=1)}
    model = typed_model(chain("MatMul x m p; Add p row a; Relu a y"), inputs, WEIGHTS)
    for given in (inputs, {"x": X}):
        (problem,) = campaign_of(model, tmp_path, fuse=True, inputs=given).problems
        np.testing.assert_allclose(sample_output(problem).reshape(X.shape), run_model(model, given), atol=1e-5)


def test_a_weight_that_an_input_overrides_is_still_a_bias(tmp_path):
    model = model_of(chain("MatMul x m p; Add p row a; Relu a y"), {"x": X.shape, "row": (6,)}, WEIGHTS)
    (problem,) = campaign_of(model, tmp_path, fuse=True, inputs={"x": X}).problems
    assert (problem.fields.bias, problem.fields.activation) == (True, "relu")
    np.testing.assert_array_equal(problem.samples[0]["bias"], WEIGHTS["row"])


@pytest.mark.parametrize(("weight", "factor"), [(300, 1000), (1e-3, 1e-4)])
def test_a_factor_that_takes_weights_out_of_float16_is_not_folded(weight, factor, tmp_path):
    x = np.full((1, 1), 0.1 if weight > 1 else 30000, np.float16)
    weights = {"w": np.full((1, 2), weight, np.float16), "f": np.full(2, factor, np.float16)}
    model = typed_model(chain("MatMul x w a; Mul a f y"), {"x": x}, weights)
    assert not campaign_of(model, tmp_path, fuse=True).problems[0].fused
    assert campaign_of(model, tmp_path, fuse=True, dtype="float32").problems[0].fused == {"a": ["y"]}


@pytest.mark.parametrize(
    ("last", "opset", "is_fused"),
    [
        (node("Relu", "a", "y", leak=0.1), 17, False),
        (node("Relu", "a", "y", domain="own"), 17, False),
        (node("Clip", "a", "y", min=1.0), 17, False),  # Its ends have been inputs since opset 11.
        (node("Clip", "a", "y", min=1.0), 10, True),
        (node("Gelu", "a", "y", approximate="sigmoid"), 20, False),
        (node("Add", "a row", "y", broadcast=1, axis=0), 6, False),  # It is one value for each row.
        (node("Add", "a row", "y", broadcast=1), 6, True),
        (node("Dropout", "a", "y"), 6, False),  # It trains.
        (node("Dropout", "a", "y", is_test=1), 6, True),
        (node("BatchNormalization", "a ones row row ones", "y"), 6, False),
        (node("BatchNormalization", "a ones row row ones", "y", is_test=1), 6, True),
        (node("BatchNormalization", "a ones row row ones", "y", training_mode=1), 15, False),
    ],
    ids=range(12),
)
def test_a_node_is_fused_by_what_it_means_in_its_opset(last, opset, is_fused, tmp_path):
    model = model_of(
        [node("MatMul", "x m", "a"), last], {"x": (6, 6)}, {**WEIGHTS, "ones": np.ones(6, "f")}, opset=opset
    )
    assert bool(campaign_of(model, tmp_path, fuse=True).problems[0].fused) == is_fused


def test_a_division_of_integers_is_not_folded(tmp_path):
    weights = {"w": np.ones((2, 2), np.int32), "two": np.int32(2)}
    model = typed_model(chain("MatMul x w a; Div a two y"), {"x": np.ones((2, 2), np.int32)}, weights)
    assert not campaign_of(model, tmp_path, fuse=True, dtype="float32").problems[0].fused
