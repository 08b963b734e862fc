"""Layers are found behind exporters' patterns, with the shapes that ONNX Runtime computes."""

import resource

import numpy as np
import onnx
import pytest

from tests.onnx_helpers import campaign_of, model_of, node, run_model, typed_model, values
from tuner import InputError
from tuner.api import load_campaign
from tuner.model import ModelOptions


def ints(**named):
    return {name: np.array(each, np.int64) for name, each in named.items()}


def flattened():
    nodes = [
        *(node("Conv", "x w", "c"), node("Shape", "c", "s"), node("Gather", "s zero", "n")),
        *(node("Unsqueeze", "n", "n1", axes=[0]), node("Concat", "n1 rest", "to", axis=0)),
        *(node("Reshape", "c to", "flat"), node("MatMul", "flat m", "y")),
    ]
    weights = {"w": values(4, 3, 3, 3), "m": values(36, 7), **ints(zero=0, rest=[-1])}
    return model_of(nodes, {"x": ("N", 3, 5, 5)}, weights, opset=11), (2, 3, 5, 5)


def attention_heads():
    nodes = [
        *(node("Shape", "x", "s", start=2), node("Div", "s heads", "size"), node("Shape", "x", "lead", end=2)),
        *(node("Concat", "lead heads size", "to", axis=0), node("Reshape", "x to", "split")),
        *(node("Transpose", "split", "q", perm=[0, 2, 1, 3]), node("Transpose", "split", "k", perm=[0, 2, 3, 1])),
        node("MatMul", "q k", "y"),
    ]
    return model_of(nodes, {"x": ("N", "T", 12)}, ints(heads=[3])), (2, 5, 12)


def made_dynamic_after_export():
    nodes = [node("Conv", "x w", "a"), node("Relu", "a", "b"), node("Conv", "b w", "y")]
    model = onnx.shape_inference.infer_shapes(model_of(nodes, {"x": (1, 3, 7, 7)}, {"w": values(3, 3, 3, 3)}))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model, (16, 3, 7, 7)


def local_function():
    inner = node("Conv", "in filters", "out")
    inner.attribute.append(onnx.helper.make_attribute_ref("strides", onnx.AttributeProto.INTS))
    default = [onnx.helper.make_attribute("strides", [2, 2])]
    imports = [onnx.helper.make_opsetid("", 16)]
    model = model_of([node("Block", "x w", "y", domain="own")], {"x": (1, 3, 9, 9)}, {"w": values(4, 3, 3, 3)})
    model.functions.append(
        onnx.helper.make_function("own", "Block", ["in", "filters"], ["out"], [inner], imports, None, default)
    )
    return model, (1, 3, 9, 9)


def after(first, shape, channels):
    """A convolution behind a node whose output's size decides its own."""

    def make():
        weights = {"w": values(4, 4, 3, 3), "last": values(2, channels, 1, 1)}
        return model_of([first, node("Conv", "a last", "y")], {"x": shape}, weights), shape

    return make


SAME = {"auto_pad": "SAME_UPPER", "strides": [2, 2], "output_padding": [1, 1]}
PATTERNS = {
    **{each.__name__: each for each in (flattened, attention_heads, made_dynamic_after_export, local_function)},
    "same_with_output_padding": after(node("ConvTranspose", "x w", "a", **SAME), (1, 4, 8, 8), 4),
    "fused": after(node("FusedConv", "x w", "a", domain="com.microsoft", activation="Relu"), (1, 4, 8, 8), 4),
    "contributed": after(node("Gelu", "x", "a", domain="com.microsoft"), (1, 4, 8, 8), 4),
    "ceil_mode": after(
        node("MaxPool", "x", "a", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1), (1, 4, 5, 5), 4
    ),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_last_layer_has_the_size_that_onnx_runtime_computes(pattern, tmp_path):
    model, shape = PATTERNS[pattern]()
    campaign = campaign_of(model, tmp_path, shapes={"x": shape})
    assert not campaign.omitted
    assert np.prod(campaign.problems[-1].buffers[-1].shape) == run_model(model, {"x": values(*shape)}).size


def test_a_gemm_of_other_ranks_is_read(tmp_path):
    model = model_of([node("Gemm", "x w", "y")], {"x": (2, 3, 4)}, {"w": values(4, 5)}, opset=29)
    fields = campaign_of(model, tmp_path).problems[0].fields
    assert (fields.m, fields.n, fields.k) == (6, 5, 4)


def test_a_shape_that_depends_on_data_needs_a_sample(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("Greater", "pick zero", "kept")]
    nodes += [node("Compress", "a kept", "b", axis=0), node("MatMul", "b w", "y")]
    model = model_of(nodes, {"x": (5, 4), "pick": (5,)}, {"w": values(4, 4), "zero": np.float32(0)})
    campaign = campaign_of(model, tmp_path)
    assert campaign.coverage[0].startswith("1 of its 2 convolutions")
    assert "give a sample as --input" in campaign.omitted[0].reason
    np.save(tmp_path / "x.npy", values(5, 4).astype(np.float64))
    inputs = {"x": tmp_path / "x.npy", "pick": np.array([1, -1, 1, 1, -1])}
    assert [each.fields.m for each in campaign_of(model, tmp_path, inputs=inputs).problems] == [5, 3]


OPEN = model_of([node("Conv", "x w", "y")], {"x": ("?", 3, "?", "?")}, {"w": values(4, 3, 1, 1)})


@pytest.mark.parametrize("spelling", ["2x3x4x5", "2X3X4X5", "2,3,4,5", "[2, 3, 4, 5]", "2×3×4×5", (2, 3, 4, 5)])
def test_a_whole_shape_is_given_whatever_its_axes_are_called(spelling, tmp_path):
    fields = campaign_of(OPEN, tmp_path, shapes={"x": spelling}).problems[0].fields
    assert (fields.batch, fields.height, fields.width) == (2, 4, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"batch": 1}}, r"give --dim x\.2=N --dim x\.3=N, or whole shapes as --shape x=Nx3xNxN"),
        ({"shapes": {"x": "1x3x4x4"}, "dims": {"batch": 2}}, "--dim batch"),
        ({"shapes": {"x": "1x3x4x4"}, "dims": {"side": 2}}, "symbolic size 'side'"),
        ({"shapes": {"x": "1x4x4x4"}}, "a fixed size cannot change"),
        ({"shapes": {"z": "1"}}, "input 'z'"),
        ({"inputs": {"x": "absent.npy"}}, "cannot be read"),
        ({"inputs": {"x": np.full((1, 3, 2, 2), np.nan)}}, "NaN"),
        ({"shapes": {"x": "1x3x4x4"}, "only": "z*"}, "matches no layer"),
        ({"shapes": {"x": "1x3x4x4"}, "top": 0}, "--top"),
        ({"shapes": {"x": "1x3x-4x4"}}, "from 0 to"),
        ({"inputs": {"x": np.full((1, 3, 2, 2), 1e300)}}, "which the model's float32 cannot"),
    ],
    ids=range(11),
)
def test_bad_flags_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        campaign_of(OPEN, tmp_path, **options)


def test_top_and_only_choose_layers_and_account_for_the_rest(tmp_path):
    nodes = [node("MatMul", "x a", "head/0"), node("MatMul", "head/0 b", "head/1"), node("MatMul", "head/1 c", "y")]
    model = model_of(nodes, {"x": (4, 2)}, {"a": values(2, 8), "b": values(8, 64), "c": values(64, 2)})
    for options, kept in (({"top": 2}, ["head/1", "y"]), ({"only": "head/*", "top": 1}, ["head/1"])):
        campaign = campaign_of(model, tmp_path, **options)
        assert [each.nodes[0] for each in campaign.problems] == kept
        assert (campaign.coverage[0][:10], len(campaign.omitted)) == (f"{len(kept)} of its 3", 3 - len(kept))


def test_a_qdq_model_says_that_it_is_tuned_as_float(tmp_path):
    nodes = [node("DequantizeLinear", "q scale", "w"), node("MatMul", "x w", "y")]
    model = model_of(nodes, {"x": (2, 4)}, {"q": np.ones((4, 3), np.int8), "scale": np.float32(0.1)})
    assert "taken as floats" in campaign_of(model, tmp_path).coverage[-1]


def test_constants_of_terabytes_are_never_made(tmp_path):
    nodes = [node("ConstantOfShape", "size", "big"), node("Tile", "big twice", "bigger")]
    nodes += [node("ReduceSum", "bigger", "total"), node("Add", "x total", "a"), node("MatMul", "a w", "y")]
    model = model_of(nodes, {"x": (2, 4)}, {"w": values(4, 3), **ints(size=[2**20, 2**20], twice=[2, 2])})
    before_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert campaign_of(model, tmp_path).problems[0].fields.n == 3
    with pytest.raises(InputError, match="give --shape instead"):
        campaign_of(model, tmp_path, inputs={"x": values(2, 4)})
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kib < 200_000


def test_every_truncation_is_refused(tmp_path):
    whole = flattened()[0].SerializeToString()
    for length in [*range(0, len(whole), 37), *range(len(whole) - 12, len(whole))]:
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated"):
            load_campaign(tmp_path / "m.onnx", (), ModelOptions({"N": 1}))


def test_missing_weights_stop_only_a_sample_run(tmp_path):
    nodes = [node("Conv", "x w", "a"), node("BatchNormalization", "a c c c c", "b"), node("Relu", "b", "y")]
    model = model_of(nodes, {"x": (1, 4, 5, 5)}, {"w": values(4, 4, 3, 3), "c": np.ones(4, np.float32)})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "weights.bin").unlink()
    fields = load_campaign(tmp_path / "m.onnx", (), ModelOptions(fuse=True)).problems[0].fields
    assert (fields.bias, fields.activation) == (True, "relu")
    with pytest.raises(InputError, match=r"--input needs the weights.*weights\.bin"):
        load_campaign(tmp_path / "m.onnx", (), ModelOptions(inputs={"x": values(1, 4, 5, 5)}))


@pytest.mark.parametrize(
    ("declared", "options"),
    [
        ("past", {"shapes": {"cache": "0x4"}}),
        ("past", {"dims": {"past": "0"}}),
        ("past", {"inputs": {"x": values(3, 4), "cache": "cache.npy"}}),
        (0, {}),
    ],
)
def test_a_cache_may_be_empty(declared, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("cache.npy", values(0, 4))
    nodes = [node("MatMul", "cache w", "old"), node("Concat", "old x", "all", axis=0), node("MatMul", "all w", "y")]
    model = model_of(nodes, {"x": (3, 4), "cache": (declared, 4)}, {"w": values(4, 4)})
    campaign = campaign_of(model, tmp_path, **options)
    assert [(each.nodes, each.fields.m) for each in campaign.problems] == [(("y",), 3)]
    assert campaign.omitted == [("old", "MatMul", "an input is missing or empty")]


def test_two_branches_may_use_one_name(tmp_path):
    def choice(name, x):
        nodes = [node("Relu", x, "inner"), onnx.helper.make_node("MatMul", ["inner", "w"], ["out"], f"{name}/product")]
        branch = onnx.helper.make_graph(nodes, name, [], [onnx.ValueInfoProto(name="out")])
        return node("If", "yes", name, then_branch=branch, else_branch=branch)

    weights = {"w": values(4, 4), "yes": np.array(True)}
    model = model_of([choice("p", "a"), choice("q", "b")], {"a": (2, 4), "b": (7, 4)}, weights)
    assert [each.fields.m for each in campaign_of(model, tmp_path).problems] == [2, 7]


def test_an_overridable_weight_gives_a_shape_and_takes_no_branch(tmp_path):
    branch = onnx.helper.make_graph([node("MatMul", "x w", "out")], "branch", [], [onnx.ValueInfoProto(name="out")])
    nodes = [node("If", "yes", "p", then_branch=branch, else_branch=branch)]
    nodes += [node("Reshape", "x to", "flat"), node("MatMul", "flat w", "y")]
    weights = {"yes": np.array(True), **ints(to=[-1, 4])}
    model = typed_model(nodes, {"x": values(2, 3, 4), **weights}, {"w": values(4, 4), **weights})
    campaign = campaign_of(model, tmp_path)
    assert ([each.fields.m for each in campaign.problems], len(campaign.omitted)) == ([6], 2)
