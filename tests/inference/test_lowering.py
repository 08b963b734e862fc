"""What small models are lowered to: how few steps, how masks fare in float16, and how refusals are worded."""

import numpy as np
import onnx
import pytest

from tests.inference.on_host import run_by_references, steps_of
from tests.inference.random_graphs import assert_close
from tests.onnx_helpers import node, run_model, typed_model, values
from tuner import InputError
from tuner.model.reading.graph import Graph

IMAGE = {"x": values(1, 4, 6, 6)}
ROWS = {"x": values(2, 3, 8)}
WEIGHTS = {
    "w": values(4, 4, 3, 3),
    "w8": values(4, 8, 1, 1),
    "w12": values(4, 12, 1, 1),
    "narrow": values(2, 4, 1, 1),
    "w6": values(4, 6, 1, 1),
    "matrix": values(8, 8),
    "by_channel": values(4) + 2,
    "by_column": values(8),
    "two": np.float32(2),
    "epsilon": np.float32(1e-5),
    "twice": np.float32([1, 1, 2, 2]),
    "flat": np.int64([1, -1]),
    "border": np.int64([0, 0, 1, 0, 0, 1]),
}


def conv(inputs, output):
    return node("Conv", inputs, output, pads=[1] * 4)


def mean(x, output):
    return node("ReduceMean", x, output, axes=[-1])


@pytest.fixture
def lowered(tmp_path):
    """Give a function that checks a model's result against ONNX Runtime's, and returns its steps' operations."""

    def lower(nodes, feed, weights=WEIGHTS, opset=17, dtype=None):
        model = typed_model(nodes, feed, {name: np.asarray(each) for name, each in weights.items()}, opset)
        onnx.save(model, tmp_path / "m.onnx")
        steps = steps_of(tmp_path / "m.onnx", feed, dtype=dtype)
        assert_close(run_by_references(steps, feed), [run_model(model, feed)], has_halves=bool(dtype))
        return " ".join(step.problem.operation.name for step in steps.steps)

    return lower


PLANS = {
    "a chain that forks and meets": (
        [node("Add", "x by_column", "a"), node("Sigmoid", "a", "b"), node("Mul", "a b", "c"), node("Tanh", "c", "y")],
        ROWS,
        "elementwise",
    ),
    "views around a chain": (
        [node("Pad", "x border", "a"), node("Exp", "a", "b"), node("Transpose", "b", "y")],
        ROWS,
        "elementwise",
    ),
    "a residual block": (
        [
            conv("x w", "a"),
            node("BatchNormalization", "a by_channel by_channel by_channel by_channel", "b"),
            node("Relu", "b", "c"),
            conv("c w", "d"),
            node("Add", "d c", "e"),
            node("HardSwish", "e", "y"),
        ],
        IMAGE,
        "elementwise conv2d conv2d elementwise",
    ),
    "one layout through pools, resizes and joins": (
        [
            conv("x w", "a"),
            node("MaxPool", "a", "b", kernel_shape=[2, 2], strides=[2, 2]),
            node("Resize", "b  twice", "c"),
            node("Concat", "a c", "d", axis=1),
            node("Conv", "d w8", "e"),
            node("GlobalAveragePool", "e", "f"),
            node("Reshape", "f flat", "y"),
        ],
        IMAGE,
        "elementwise conv2d pool2d resize elementwise conv2d reduce",
    ),
    "an Inception block": (
        [
            conv("x w", "a"),
            conv("a w", "b"),
            node("MaxPool", "a", "c", kernel_shape=[3, 3], pads=[1] * 4),
            node("AveragePool", "a", "d", kernel_shape=[2, 2], strides=[2, 2]),
            node("Resize", "d  twice", "e"),
            node("Concat", "b c e", "f", axis=1),
            node("Conv", "f w12", "y"),
        ],
        IMAGE,
        "elementwise conv2d conv2d pool2d pool2d resize conv2d elementwise",
    ),
    "a dense block, whose joins nest and have elementwise readers": (
        [
            conv("x w", "a"),
            node("Relu", "a", "a_in"),
            conv("a_in w", "b"),
            node("Concat", "a b", "ab", axis=1),
            node("Relu", "ab", "ab_in"),
            node("Conv", "ab_in w8", "c"),
            node("Concat", "ab c", "abc", axis=1),
            node("Conv", "abc w12", "y"),
        ],
        IMAGE,
        "elementwise conv2d elementwise conv2d elementwise conv2d conv2d elementwise",
    ),
    "a join of products that is the model's output": (
        [node("MatMul", "x matrix", "a"), node("MatMul", "x matrix", "b"), node("Concat", "a b", "y", axis=-1)],
        ROWS,
        "gemm gemm",
    ),
    "a join of two parts that convolutions read too": (
        [
            conv("x w", "a"),
            conv("a w", "b"),
            conv("b w", "c"),
            node("Concat", "a b c", "d", axis=1),
            node("Conv", "d w12", "y"),
        ],
        IMAGE,
        "elementwise conv2d conv2d conv2d elementwise conv2d elementwise",
    ),
    "a join that would leave a part unaligned": (
        [
            node("Conv", "x narrow", "a"),
            conv("x w", "b"),
            node("Concat", "a b", "c", axis=1),
            node("Conv", "c w6", "y"),
        ],
        IMAGE,
        "elementwise conv2d conv2d elementwise conv2d elementwise",
    ),
    "a spelt-out layer norm after a sum": (
        [
            node("Add", "x other", "s"),
            mean("s", "m"),
            node("Sub", "s m", "d"),
            node("Pow", "d two", "p"),
            mean("p", "v"),
            node("Add", "v epsilon", "e"),
            node("Sqrt", "e", "r"),
            node("Div", "d r", "n"),
            node("Mul", "n by_column", "g"),
            node("Add", "g by_column", "y"),
        ],
        ROWS | {"other": values(2, 3, 8, seed=1)},
        "normalize",
    ),
    "a spelt-out RMS norm": (
        [
            node("Mul", "x x", "p"),
            mean("p", "v"),
            node("Add", "v epsilon", "e"),
            node("Sqrt", "e", "r"),
            node("Reciprocal", "r", "i"),
            node("Mul", "x i", "n"),
            node("Mul", "by_column n", "y"),
        ],
        ROWS,
        "normalize",
    ),
    "a product with its bias and activation": (
        [node("MatMul", "x matrix", "a"), node("Add", "a by_column", "b"), node("Relu", "b", "y")],
        ROWS,
        "gemm",
    ),
    "a product with a transpose": (
        [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "x t", "y")],
        ROWS,
        "gemm",
    ),
}


@pytest.mark.parametrize("name", PLANS)
def test_no_launch_is_wasted(lowered, name):
    nodes, feed, operations = PLANS[name]
    assert lowered(nodes, feed) == operations


def test_the_one_part_that_is_not_in_place_is_all_that_a_join_writes(lowered, tmp_path):
    lowered(*PLANS["one layout through pools, resizes and joins"][:2])
    resize, copy = (step.problem.fields for step in steps_of(tmp_path / "m.onnx", IMAGE).steps[3:5])
    assert (resize.out_pitch, resize.out_offset) == (8, 4)
    assert (copy.expression, copy.shape, copy.out_pitch, copy.out_offset) == ("x0", (36, 4), 8, 0)


# Each has a node, its constant, and its opset.
MISINFERRED = {
    "a scale that rounds up in float32": (node("Resize", "x  c", "y"), np.float32([1, 5 / 3, 1]), 13),
    "an old negative axis": (node("Unsqueeze", "x", "y", axes=[-2]), np.int64([0]), 9),
    "a backward slice without an end": (node("Slice", "x back c back back", "y"), np.int64([2**63 - 1]), 13),
}


@pytest.mark.parametrize("name", MISINFERRED)
def test_shapes_are_those_of_onnx_runtime_where_onnx_infers_others(lowered, name):
    only_node, constant, opset = MISINFERRED[name]
    lowered([only_node], ROWS, {"c": constant, "back": np.int64([-1])}, opset)


# Each makes `bias` from `keep`, which has ones and zeros, and a large number `low` or `high`.
MASKS = {
    "a product with a low number": [node("Sub", "one keep", "drop"), node("Mul", "drop low", "bias")],
    "a product with a high number": [node("Sub", "keep one", "drop"), node("Mul", "drop high", "bias")],
    "a choice": [node("Cast", "keep", "is_kept", to=onnx.TensorProto.BOOL), node("Where", "is_kept one low", "bias")],
    "a constant": [node("Identity", "stored", "bias")],
}


@pytest.mark.parametrize("size", [1e5, 1e8, 1e9, 3.4e38])
@pytest.mark.parametrize("name", MASKS)
def test_masks_still_mask_in_float16(lowered, name, size):
    # The second row is wholly masked. Its scores are equal, so that the mask's size does not change its result.
    keep = np.float32([[1, 0, 1, 0], [0, 0, 0, 0]])
    feed = {"x": np.float32([[1, 2, 3, 4], [0, 0, 0, 0]]), "keep": keep}
    numbers = {"one": 1, "low": -size, "high": size, "stored": (keep - 1) * size, "same": np.eye(4)}
    scores = [node("MatMul", "x same", "scores"), node("Add", "scores bias", "masked"), node("Softmax", "masked", "y")]
    lowered([*MASKS[name], *scores], feed, {key: np.float32(each) for key, each in numbers.items()}, dtype="float16")


@pytest.mark.parametrize("weight", [1e6, -1e6, -1e20])
def test_a_weight_that_float16_cannot_hold_is_named(lowered, weight):
    with pytest.raises(InputError, match=r"MatMul \(y\): its constant large holds .*float16"):
        lowered([node("MatMul", "x large", "y")], ROWS, {"large": np.float32(np.eye(8) * weight)}, dtype="float16")


def test_a_refusal_names_every_operator_without_a_kernel(lowered):
    with pytest.raises(InputError, match=r"(?s)Hardmax \(a\).*Asin \(b, y\)"):
        lowered([node("Hardmax", "x", "a"), node("Asin", "a", "b"), node("Asin", "b", "y")], ROWS)


def test_a_refusal_names_every_attribute_and_type_at_fault(lowered):
    nodes = [
        node("Pad", "x border", "a", mode="mirror"),
        node("Softmax", "a", "b", axis=0.5),
        node("Add", "x flat", "c"),
        node("Cast", "x", "d", to=onnx.TensorProto.DOUBLE),
        node("Cast", "d", "e", to=onnx.TensorProto.FLOAT),
        node("Relu", "x", "f", slope=1.0),
        node("Sum", "b c e f", "y"),
    ]
    with pytest.raises(InputError) as refusal:
        lowered(nodes, ROWS)
    assert {
        "Pad (a): the value of its attribute mode is not understood",
        "Softmax (b): its attribute axis must be of the type int",
        "Add (c): its inputs mix float and int64",
        "Cast (d): there is no kernel for the type double",
        "Relu (f): its attribute slope is not supported",
    } <= set(str(refusal.value).split("\n  "))


def test_a_constant_node_with_a_missing_input_is_refused(lowered):
    with pytest.raises(InputError, match="a Max makes"):
        lowered([node("Max", "two ", "c"), node("Add", "x c", "y")], ROWS)


def test_only_the_way_from_an_input_to_a_shape_is_computed_on_the_host(tmp_path, monkeypatch):
    feed = {"x": values(3, 4), "sizes": np.int64([1, 3])}
    nodes = [
        node("Add", "sizes sizes", "shape"),
        node("Reshape", "x shape", "shaped"),
        node("Reshape", "table shape", "shaped_table"),
        node("Exp", "shaped_table", "powers"),
        node("ReduceMax", "shape", "columns", keepdims=0),
        node("Range", "zero columns one", "places"),
        node("Cast", "places", "angles", to=onnx.TensorProto.FLOAT),
        node("Sin", "angles", "sines"),
        node("ReduceSum", "shape", "total"),
        node("Cast", "total", "shift", to=onnx.TensorProto.FLOAT),
        node("Sum", "shaped powers sines shift", "y"),
    ]
    model = typed_model(nodes, feed, {"table": values(12), "zero": np.int64(0), "one": np.int64(1)}, opset=17)
    onnx.save(model, tmp_path / "model.onnx")

    on_host = []
    run_node = Graph._run
    monkeypatch.setattr(Graph, "_run", lambda *given: on_host.append(given[1].name) or run_node(*given))
    steps = steps_of(tmp_path / "model.onnx", feed)

    assert on_host == ["shape", "columns", "places"]
    on_device = {name for step in steps.steps for name in (step.name, *step.fused)}
    assert on_device >= {"shape", "powers", "sines", "total", "shift"}
    assert_close(run_by_references(steps, feed), [run_model(model, feed)], has_halves=False)


def test_a_branch_may_make_a_shape_of_an_input(lowered):
    def branch(op_type):
        result = onnx.helper.make_tensor_value_info(op_type, onnx.TensorProto.INT64, [2])
        return onnx.helper.make_graph([node(op_type, "sizes sizes", op_type)], op_type, [], [result])

    choice = node("If", "is_double", "shape", then_branch=branch("Add"), else_branch=branch("Max"))
    for is_double, sizes in ((True, [1, 3]), (False, [6, 2])):
        feed = {"x": values(3, 4), "sizes": np.int64(sizes), "is_double": np.array(is_double)}
        lowered([choice, node("Reshape", "x shape", "shaped"), node("Softmax", "shaped", "y")], feed)


def test_a_model_that_quantizes_dynamically_gives_the_same_bytes_under_float16(tmp_path):
    feed = {"x": values(64, 8)}
    quantize = onnx.helper.make_node("DynamicQuantizeLinear", ["product"], ["y", "scale", "zero"])
    model = typed_model([node("MatMul", "x matrix", "product"), quantize], feed, {"matrix": WEIGHTS["matrix"]})
    onnx.save(model, tmp_path / "model.onnx")

    (codes,) = run_by_references(steps_of(tmp_path / "model.onnx", feed, dtype="float16"), feed)
    np.testing.assert_array_equal(codes, run_model(model, feed))
