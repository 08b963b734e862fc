"""What the contract does not say of convolutions."""

import dataclasses
import itertools

import pytest

from tests.support import PAPER_GPU, make_case, problem_of
from tuner.case import Case


def conv2d(**fields):
    return problem_of({"op": "conv2d", "height": 9, "width": 8, "channels": 4, "out_channels": 4, **fields})


@pytest.mark.parametrize("channels", [3, 512])
@pytest.mark.parametrize("taps", [3, 5, 7])
def test_every_winograd_variant_passes_and_one_dropped_filter_position_fails(runner, taps, channels, full):
    filters = [(taps, taps), (1, taps), (taps, 1)] if full else [(taps, taps) if channels == 3 else (1, taps)]
    for shape, dtype in itertools.product(filters, ("float32", "float16") if full else ("float32",)):
        problem = conv2d(channels=channels, filter=shape, pad=[size // 2 for size in shape], dtype=dtype)
        case, kernel = make_case(problem, seed=0), problem.kernels(runner.device)["winograd"]
        damaged = case.inputs["w"].copy()
        damaged[:, -1, 0] = 0
        configs = kernel.route_defaults().values()
        assert sorted(config["TILE"] for config in configs) == {3: [2, 4, 6], 5: [2, 4], 7: [2]}[taps]
        for config in configs:
            assert runner.run(kernel.plan(config), case, None).ok
            assert (
                runner.run(kernel.plan(config), Case({**case.inputs, "w": damaged}, case.answer), None).status
                == "wrong"
            )


@pytest.mark.parametrize(
    "fields",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"filter": 1}, {"filter": 8}, {"filter": [1, 3], "pad": 1}],
)
def test_where_winograd_does_not_apply_the_others_do(fields):
    assert list(conv2d(**{"filter": 3, **fields}).kernels(PAPER_GPU)) == ["direct", "im2col"]


def test_a_problem_whose_intermediates_cannot_be_indexed_still_has_a_kernel():
    large = dataclasses.replace(PAPER_GPU, max_buffer_bytes=1 << 40, global_memory_bytes=1 << 40)
    assert list(conv2d(batch=64, height=512, width=512, channels=96, filter=3).kernels(large)) == ["direct"]
