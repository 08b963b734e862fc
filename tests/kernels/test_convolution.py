"""What the contract does not say of convolutions."""

import dataclasses
import itertools

import pytest

from tests.helpers import PAPER_GPU, make_case, problem_of
from tuner.checking.case import Case
from tuner.core.kernel import first_default


def conv2d(**fields):
    return problem_of({"op": "conv2d", "height": 9, "width": 8, "channels": 4, "out_channels": 4, **fields})


@pytest.mark.parametrize("channels", [3, 512])
@pytest.mark.parametrize("taps", [3, 5, 7])
@pytest.mark.full_only(taps=[5, 7], channels=[3])
def test_every_winograd_variant_passes_and_one_dropped_filter_position_fails(quick_runner, taps, channels, thorough):
    filters = [(taps, taps), (1, taps), (taps, 1)] if thorough else [(taps, taps) if channels == 3 else (1, taps)]
    for shape, dtype in itertools.product(filters, ("float32", "float16") if thorough else ("float32",)):
        problem = conv2d(channels=channels, filter=shape, pad=[size // 2 for size in shape], dtype=dtype)
        case, kernel = make_case(problem, seed=0), problem.kernels(quick_runner.device)["winograd"]
        damaged = case.inputs["w"].copy()
        damaged[:, -1, 0] = 0
        configs = kernel.route_defaults().values()
        assert {config["TILE"] for config in configs} >= {3: {2, 4, 6}, 5: {2, 4}, 7: {2}}[taps]
        # A sample takes the longest tile, which is the least accurate.
        for config in configs if thorough else [max(configs, key=lambda config: config["TILE"])]:
            assert quick_runner.run(kernel.plan(config), case, None).ok
            assert (
                quick_runner.run(kernel.plan(config), Case({**case.inputs, "w": damaged}, case.answer), None).status
                == "wrong"
            )


@pytest.mark.parametrize(
    "fields",
    [
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"filter": 1},
        {"filter": 12, "pad": 5},
        {"filter": [1, 3], "pad": 1},
    ],
)
def test_where_winograd_does_not_apply_the_others_do(fields):
    assert sorted(conv2d(**{"filter": 3, **fields}).kernels(PAPER_GPU)) == ["direct", "im2col"]


def test_a_problem_whose_intermediates_cannot_be_indexed_still_has_a_kernel():
    large = dataclasses.replace(PAPER_GPU, max_buffer_bytes=1 << 40, global_memory_bytes=1 << 40)
    assert list(conv2d(batch=64, height=512, width=512, channels=96, filter=3).kernels(large)) == ["direct"]


def tiles(problem):
    return sorted(route.shared["TILE"] for route in problem.kernels(PAPER_GPU)["winograd"].routes)


@pytest.mark.parametrize(("shape", "tile"), [((3, 3), 7), ((3, 3), 8), ((7, 7), 4), ((1, 3), 9), ((7, 1), 6)])
@pytest.mark.full_only(tile=[7, 4, 6])
def test_a_long_tile_is_offered_where_it_pays_and_stays_within_half_the_limit(quick_runner, shape, tile):
    sizes = {"batch": 4, "height": 3 * tile, "width": 3 * tile, "channels": 96, "out_channels": 16}
    problem = conv2d(**sizes, filter=shape, pad=[size // 2 for size in shape])
    kernel = problem.kernels(quick_runner.device)["winograd"]
    config = first_default([kernel], {"TILE": tile}).config
    assert config["TILE"] == tile
    assert quick_runner.run(kernel.plan(config), make_case(problem, seed=0), None).error < 5e-4


def test_many_channels_rule_out_the_longest_tiles():
    sizes = {"batch": 8, "height": 56, "width": 56, "filter": 3, "pad": 1}
    assert (max(tiles(conv2d(**sizes, channels=64))), max(tiles(conv2d(**sizes, channels=512)))) == (8, 7)


@pytest.mark.parametrize(
    ("fields", "kernel"),
    [
        ({}, "winograd"),
        ({"max_error": 1e-5}, "direct"),
        ({"channels": 3}, "direct"),
        ({"batch": 1, "height": 4, "width": 4}, "direct"),
        ({"op": "conv_transpose2d", "filter": 4, "stride": 2}, "winograd"),
        ({"op": "conv_transpose2d", "filter": 2, "stride": 2}, "direct"),
        ({"op": "conv_transpose2d", "filter": 4, "stride": 2, "out_channels": 3}, "gather"),
    ],
)
def test_the_default_kernel_follows_the_problem(fields, kernel):
    sizes = {"batch": 32, "height": 28, "width": 28, "channels": 128, "out_channels": 128, "filter": 3}
    assert first_default(conv2d(**{**sizes, **fields}).kernels(PAPER_GPU).values()).kernel == kernel


@pytest.mark.parametrize(
    "preferred", [{"MR": 4}, {"MR": 2}, {"MR": 4, "SPLIT": 2, "KB": 32}, {"MR": 1, "SPLIT": 4, "KB": 32}]
)
@pytest.mark.full_only(device=["pocl"])
def test_the_staged_product_stores_runs_and_split_sums_in_nchw(runner, preferred):
    problem = conv2d(batch=2, height=6, width=6, channels=15, out_channels=7, filter=3, pad=1, bias=True, layout="nchw")
    kernel = problem.kernels(runner.device)["direct"]
    config = {"STAGED": 2, "NR": 1, "VEC": 2, "KB": 8, "LOCAL_M": 8, "LOCAL_N": 4, "SPLIT": 1, **preferred}
    config |= {"VEC_K": 1, "IMAGE": 0}
    assert kernel.objection(config) is None
    assert runner.run(kernel.plan(config), make_case(problem, seed=0), None).ok


@pytest.mark.parametrize(("width", "stride"), [(10, 2), (12, 2), (7, 2), (7, 3)])
@pytest.mark.full_only(width=[12, 7])
def test_a_transposed_layers_vectors_run_on_into_the_next_row(quick_runner, width, stride):
    sizes = {"batch": 2, "height": 9, "width": width, "channels": 5, "out_channels": 3, "filter": stride}
    problem = conv2d(op="conv_transpose2d", **sizes, stride=stride, bias=True, residual=True, layout="nchw")
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=("cpu",)))["planar"]
    assert quick_runner.run(kernel.plan(first_default([kernel]).config), make_case(problem, seed=0), None).ok


@pytest.mark.parametrize(("channels", "first"), [(128, "planar"), (512, "direct")])
def test_planar_is_the_default_only_where_its_windows_fit(channels, first):
    cpu = dataclasses.replace(PAPER_GPU, kind="cpu", features=("cpu",), vector_width=8, local_memory_bytes=256 << 10)
    sizes = {"height": 16, "width": 16, "channels": channels, "out_channels": 64, "filter": 3, "stride": 2, "pad": 1}
    assert next(iter(problem_of({"op": "conv2d", "layout": "nchw", **sizes}).kernels(cpu))) == first


@pytest.mark.parametrize("layer", [{"filter": 3, "dtype": "float16"}, {"filter": 7, "stride": 2}])
@pytest.mark.full_only(device=["pocl"])
def test_nvidias_depthwise_default_is_right_up_to_ragged_edges(runner, layer):
    sizes = {"batch": 2, "height": 11, "width": 13, "channels": 22, "out_channels": 22, "groups": 22}
    problem = problem_of({"op": "conv2d", **sizes, **layer, "pad": [1, 2, 3, 0], "bias": True, "residual": True})
    kernel = problem.kernels(dataclasses.replace(PAPER_GPU, features=("mma",)))["direct"]
    config = first_default([kernel]).config
    assert config["COLUMNS"] == 4
    outcome = runner.run(kernel.plan(config), make_case(problem, seed=0), None)
    assert outcome.ok, outcome.evidence
