"""Every rewrite of a graph keeps its value: on generated models, each layer computes what ONNX Runtime does."""

from collections import Counter

import numpy as np
import onnx
import pytest

from tests import onnx_graphs
from tests.onnx_graphs import RandomModel
from tests.onnx_helpers import every_tensor
from tuner.kernels.common.activation import activate
from tuner.model import ModelOptions
from tuner.model.layers.campaign import SampledModel
from tuner.model.reading.samples import layer_inputs


def read(model, folder, **options):
    onnx.save(model, folder / "m.onnx")
    return SampledModel(folder / "m.onnx", ModelOptions(**options))


def with_tail(m, last):
    """Follow a layer with up to three linear nodes and three elementwise ones, now and then in another order."""
    output = every_tensor(m.build(last), m.feed())[last]
    earlier = [last]
    is_linear = [True] * m.pick(0, 1, 2, 3) + [False] * m.pick(0, 1, 2, 3) + [True] * m.chance(0.2)
    if m.nodes[-1].op_type == "ConvTranspose" and all(each.name != "pads" for each in m.nodes[-1].attribute):
        is_linear = [False]  # ONNX Runtime may infer one size and compute another, and no tensor fits both.
    for linear in is_linear if output.dtype.kind == "f" else ():
        x = m.share(earlier[-1])
        earlier.append(
            onnx_graphs.linear_step(m, x, output.shape) if linear else onnx_graphs.smooth_step(m, x, earlier)
        )
    return earlier[-1]


def twin_layers(m):
    """Two products whose outputs meet, so that both may want the same nodes."""
    x, branches = m.floats((3, 4), "input"), []
    for _ in range(2):
        product = m.share(m.node("MatMul", x, m.floats((4, 4))))
        branches.append(m.pick(product, product, None) or onnx_graphs.linear_step(m, product, (3, 4)))
    return m.node(m.pick("Add", "Add", "Mul"), *branches)


def assert_same_value(layer, problem, tensors, is_half):
    (ours,) = problem.operation.reference(problem.fields, layer_inputs(layer, problem, tensors)).values()
    theirs = tensors[layer.output]
    out_dtype = problem.buffers[-1].dtype
    assert out_dtype == ("float32" if theirs.dtype == np.int32 else theirs.dtype)

    if ours.ndim == 4:
        is_last = any(each.name == "channels_last" and each.i for each in layer.node.attribute)
        theirs = np.moveaxis(theirs, -1, 1) if is_last else theirs
        ours = np.moveaxis(ours, -1, 1) if problem.fields.layout == "nhwc" else ours
        assert ours.shape[:2] + ours.shape[6 - theirs.ndim :] == theirs.shape
    gaps = np.abs(ours.reshape(theirs.shape) - theirs.astype(np.float64))
    if out_dtype.endswith("int8"):
        # A tie may round either way, and in float16 many values lie on one.
        assert gaps.max() <= 1
        assert is_half or np.count_nonzero(gaps) <= 1 + gaps.size / 50
    else:
        involved = [layer.node.output[0], *(node.output[0] for node in layer.fused if "Dequantize" not in node.op_type)]
        size = max(
            np.abs(tensors[name]).max() for name in involved if tensors[name].dtype.kind == "f" or not layer.fused
        )
        is_smooth = problem.fields.activation not in ("none", "relu")  # ONNX Runtime's are good to 1e-7 absolutely.
        assert gaps.max() <= (2e-2 if is_half else 2e-5) * max(size, 0.1 * is_smooth)


def assert_inputs_are_not_baked_in(layer, problem, one_run, another):
    """A buffer is prepared once from constants, or else holds one of the model's tensors as it is."""
    first, second = (layer_inputs(layer, problem, tensors) for tensors in (one_run, another))
    for name, buffer in second.items():
        if not np.array_equal(buffer, first[name]):
            may_repeat = name.endswith(("_scale", "_zero", "bias"))
            held = np.unique(buffer) if may_repeat else np.sort(buffer, axis=None)
            sources = (np.unique(each) if may_repeat else np.sort(each, axis=None) for each in another.values())
            assert any(np.array_equal(held, source) for source in sources), name


def assert_fused_nodes_can_go(imported, model):
    """Without the nodes that the layers stand for, every tensor that is still needed is still made."""
    gone = [node for layer, _ in imported.layers for node in (layer.node, *layer.fused)]
    assert len({node.name for node in gone}) == len(gone)
    vanished = {node.output[0] for node in gone} - {layer.output for layer, _ in imported.layers}
    kept = [node for node in model.graph.node if node not in gone and node.op_type != "Shape"]
    needed = {name for node in kept for name in node.input} | {value.name for value in model.graph.output}
    needed |= {layer.residual for layer, _ in imported.layers}
    assert not vanished & needed


@pytest.mark.parametrize(
    ("make_layer", "traits", "expected"),
    [
        (onnx_graphs.float_layer, {}, {"conv2d", "conv_transpose2d", "gemm", "folded", "residual", "activation"}),
        (twin_layers, {}, {"gemm", "residual"}),
        (onnx_graphs.quantized_operator, {"least_opset": 10, "has_halves": False}, {"qconv2d", "qgemm", "activation"}),
        (onnx_graphs.qdq_layer, {"least_opset": 13}, {"qconv2d", "qgemm", "conv2d", "gemm", "activation"}),
    ],
    ids=["float", "twins", "operators", "qdq"],
)
def test_each_layer_of_a_random_model_has_onnx_runtimes_value(make_layer, traits, expected, full, tmp_path):
    seen, count = Counter(), (60 if make_layer is twin_layers else 150) * (4 if full else 1)
    for seed in range(count):
        m = RandomModel(seed, **traits)
        model = m.build(with_tail(m, make_layer(m)))
        runs = [every_tensor(model, m.feed()) for _ in range(2)]
        imported = read(model, tmp_path, fuse=m.chance(0.85), layout=m.pick(None, "nchw", "nhwc"))
        try:
            assert_fused_nodes_can_go(imported, model)
            for layer, problem in imported.layers:
                assert_same_value(layer, problem, runs[0], m.dtype == np.float16)
                assert_inputs_are_not_baked_in(layer, problem, *runs)
                seen.update([problem.operation.name], folded=bool(layer.folded), residual=bool(layer.residual))
                seen.update(layers=1, activation=problem.fields.activation != "none")
        except AssertionError as error:
            error.add_note(f"seed {seed}: {onnx.printer.to_text(model)}")
            raise

    # Leaving every node out would keep every value too.
    assert seen["layers"] > 0.7 * count
    assert all(seen[each] >= 3 for each in expected), seen


def test_a_random_activation_keeps_every_bound_at_every_size_of_sum(full, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-36, 1e37, 74), np.linspace(0.25, 8, 32), [3.3e38]])
    sums = np.concatenate([-sizes, [0], sizes]).astype(np.float32).reshape(-1, 1)
    names = Counter()
    for seed in range(1000 if full else 250):
        m = RandomModel(seed, least_opset=9, has_halves=False)
        # Nothing folds into weights and a bias that are inputs, so all that follows is the activation.
        operands = [
            m.tensor(lambda each=each: each, "input") for each in (sums, np.ones((1, 1), "f"), np.zeros(1, "f"))
        ]
        last = m.node("Gemm", *operands)
        for _ in range(m.pick(1, 1, 2, 3)):
            last = onnx_graphs.exact_step(m, last)

        model = m.build(last)
        ((layer, problem),) = read(model, tmp_path, fuse=True).layers
        ours, theirs = activate(problem.fields.activation, sums), every_tensor(model, m.feed())[layer.output]
        np.testing.assert_allclose(ours, theirs, 2e-7, 1e-38, err_msg=f"seed {seed}: {problem.fields.activation}")
        names[problem.fields.activation] += 1
    assert names["relu"] > 5
    assert len(names) > 50
