"""Designs for phones' GPUs, half arithmetic, and the limit on prepared weights."""

import dataclasses

import numpy as np
import pytest

import tuner
from tests.helpers import PAPER_GPU, make_case, problem_of
from tuner import InputError, ops
from tuner.core import first_default
from tuner.core.plan import MemoryLimits, scratch_bytes
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner

IMAGES = {"image_formats": ("float32x4", "float16x4", "uint32x4"), "max_image_sizes": (16384, 16384)}
MALI = dataclasses.replace(PAPER_GPU, has_own_local_memory=False, shares_host_memory=True, features=("half",), **IMAGES)
ADRENO = dataclasses.replace(MALI, has_own_local_memory=True, compute_units=2)
WINDOW = {"height": 5, "width": 4, "channels": 16, "out_channels": 7, "filter": 3, "pad": 1, "bias": True}
LAYERS = [
    {"op": "conv2d", **WINDOW},
    {"op": "conv_transpose2d", **WINDOW, "stride": 2, "dtype": "float16", "math": "float16"},
    {"op": "gemm", "batch": 2, "m": 19, "n": 21, "k": 12, "transpose_b": True},
    {"op": "qconv2d", **WINDOW},
]


def require_phone_designs(runner):
    ran = []
    for problem in map(problem_of, LAYERS):
        for name, kernel in problem.kernels(runner.device).items():
            for phone in (MALI, ADRENO) if name in ("direct", "blocked", "half") else ():
                config = first_default(
                    [problem.kernels(dataclasses.replace(phone, max_work_group_size=32))[name]]
                ).config
                if kernel.fits(config):
                    outcome = runner.run(kernel.plan(config), make_case(problem, seed=0), None)
                    assert outcome.ok, f"{problem.label}, {name} {config}: {outcome.evidence}"
                    ran.append((config["IMAGE"], config["VEC_K"]))
    assert set(ran) >= {(0, 4), (1, 4)}


@pytest.mark.full_only(device=["intel"])
def test_they_are_right(quick_runner):
    require_phone_designs(quick_runner)


@pytest.mark.full_only
def test_they_are_right_under_oclgrind(simulator):
    require_phone_designs(simulator)


@pytest.mark.unshared
def test_they_are_right_on_rusticl(rusticl):
    with Runner(rusticl, Deadlines()) as runner:
        require_phone_designs(runner)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("taps", [1, 3, 7])
def test_defaults_follow_the_kind_of_local_memory(layout, taps):
    sizes = {"height": 28, "width": 28, "channels": 128, "out_channels": 128, "filter": taps, "pad": taps // 2}
    for values in ({"op": "conv2d", **sizes, "layout": layout}, {"op": "gemm", "m": taps, "n": 1000, "k": 2048}):
        for device, uses_local in ((MALI, False), (PAPER_GPU, True)):
            kernels = problem_of(values).kernels(device)
            default = first_default(kernels.values())
            assert any(each.local_bytes for each in kernels[default.kernel].plan(default.config).launches) == uses_local


def test_ops_runs_weights_from_an_image():
    x, w = (np.random.default_rng(0).random(shape, np.float32) for shape in ((1, 5, 4, 8), (6, 3, 3, 8)))
    got = ops.conv2d(x, w, kernel="direct", config={"IMAGE": 1})
    np.testing.assert_allclose(got, ops.conv2d(x, w, kernel="direct"), rtol=1e-5)


def test_half_arithmetic_meets_its_limit_on_a_long_sum(runner):
    if "half" not in runner.device.features:
        pytest.skip("this runtime has no half arithmetic")
    sizes = {"height": 7, "width": 7, "channels": 512, "out_channels": 64, "filter": 3}
    for values in ({"op": "conv2d", **sizes}, {"op": "gemm", "m": 64, "n": 64, "k": 4608}):
        problem = problem_of(values | {"dtype": "float16", "math": "float16"})
        kernel = problem.kernels(runner.device)["half"]
        outcome = runner.run(kernel.plan(first_default([kernel]).config), make_case(problem, seed=0), None)
        assert outcome.ok, outcome.evidence
        assert 2e-3 < outcome.error < 1e-2, "float sums would be nearer, and one long half sum further"
    assert "half" not in problem_of(values | {"dtype": "float16"}).kernels(runner.device)
    with pytest.raises(InputError, match="math: float16 is for the dtype float16"):
        problem_of(values | {"math": "float16"})


def test_max_prepared_keeps_half_weights_in_half(tmp_path):
    values = {"op": "conv2d", **WINDOW, "out_channels": 16, "dtype": "float16"}
    nbytes = problem_of(values).buffers[1].nbytes
    kernels = problem_of(values).kernels(PAPER_GPU, MemoryLimits(max_prepared=nbytes))
    default = first_default(kernels.values())
    assert scratch_bytes(kernels[default.kernel].plan(default.config))[1] == nbytes
    (result,) = tuner.tune([values], trials=3, max_prepared=nbytes, dir=tmp_path)
    assert result.table.entries[0]["prepared_bytes"] == nbytes
    with pytest.raises(InputError, match="of prepared weights, past max_prepared"):
        tuner.tune([{"op": "qgemm", "m": 1, "n": 1, "k": 1}], max_prepared=1, dir=tmp_path)
