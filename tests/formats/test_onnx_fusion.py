"""A fused layer gives ONNX Runtime's value after the fused nodes, and takes no node that would change a result."""

import json

import numpy as np
import onnx
import pytest

import tuner
from tests.helpers import cli
from tests.onnx_helpers import campaign_of, model_of, node, run_model, values
from tuner.lookup import Table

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
