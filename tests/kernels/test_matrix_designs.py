"""The rarer choices of a product on matrix units, on ragged problems. test_matrix.py draws the others at random."""

import dataclasses

import pytest

from tests.helpers import PAPER_GPU, problem_of
from tests.kernels.test_matrix import FEATURES, require_right
from tuner.core import PREPARE, first_default

PLAIN = {
    **{"WARPS_M": 4, "WARPS_N": 1, "MR": 1, "NR": 4, "KB": 128, "STAGES": 2, "OVERLAP": 0, "COPIERS": 4},
    **{"PATCH": 0, "SPLIT": 1, "REPEATS": 1, "CREWS": 1, "TRAYS": 0, "FLIPPED": 0, "TENSOR_MAPS": 0},
}
ADDENDS = {"bias": True, "residual": True}
HALVES = {"op": "gemm", "m": 69, "n": 72, "k": 200, "dtype": "float16", **ADDENDS}
TF32 = HALVES | {"k": 100, "dtype": "float32", "math": "tf32"}
LAYER = {"op": "conv2d", "height": 7, "width": 9, "channels": 64, "out_channels": 40, "dtype": "float16", **ADDENDS}
TRANSPOSED = {"transpose_b": True}

# Each has a problem, and what its config changes. The first few cover every file between them.
DESIGNS = {
    "flipped crews with maps": (
        HALVES | {"activation": "gelu"},
        {"TRAYS": 1, "FLIPPED": 1, "NR": 2, "TENSOR_MAPS": 1, "REPEATS": 3, "CREWS": 2},
    ),
    "joined slices": (HALVES | TRANSPOSED | {"batch": 2}, {"SPLIT": 3, "KB": 64, "TENSOR_MAPS": 1}),
    "crews with trays": (
        HALVES | TRANSPOSED,
        {"TRAYS": 1, "CREWS": 2, "REPEATS": 3, "STAGES": 3, "OVERLAP": 1, "KB": 64},
    ),
    "joined tf32": (TF32, {"SPLIT": 2}),
    "joined without copiers": (LAYER | {"filter": 3, "pad": 1}, {"SPLIT": 5, "COPIERS": 0}),
    "too many parts to join": (TF32 | {"k": 400}, {"SPLIT": 12, "NR": 12}),
    "tf32 with maps": (TF32, {"TENSOR_MAPS": 1, "REPEATS": 2}),
    "crews that take registers": (TF32 | TRANSPOSED, {"CREWS": 2, "REPEATS": 2, "MR": 2, "NR": 24, "KB": 64}),
    "flipped patch": (
        LAYER | {"filter": 3, "pad": 1},
        {"TRAYS": 1, "FLIPPED": 1, "PATCH": 1, "WARPS_N": 2, "NR": 2, "KB": 64, "TENSOR_MAPS": 1, "REPEATS": 2},
    ),
    "flipped crews": (HALVES | {"residual": False}, {"TRAYS": 1, "FLIPPED": 1, "NR": 2, "CREWS": 2, "REPEATS": 3}),
    "a ring longer than the taps": (LAYER | {"filter": [1, 2]}, {"PATCH": 1, "KB": 64, "STAGES": 5, "REPEATS": 2}),
    "a pointwise layer's maps": (LAYER | {"filter": 1, "channels": 200}, {"TENSOR_MAPS": 1}),
    "trays without copiers": (LAYER | {"filter": 1, "out_pitch": 56, "out_offset": 8}, {"TRAYS": 1, "COPIERS": 0}),
}
QUICK = 2


def check_design(runner, design):
    values, changes = DESIGNS[design]
    problem = problem_of(values)
    kernel = problem.kernels(dataclasses.replace(runner.device, features=FEATURES))["wgmma"]
    plan = kernel.plan(PLAIN | changes)
    if (
        "wgmma" not in runner.device.features
        and plan.launches[-1].defines["LOCAL_BYTES"] > runner.device.local_memory_bytes
    ):
        pytest.skip("the device has too little local memory for the twin")
    require_right(runner, problem, plan)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_is_right(quick_runner, design, full):
    if not full and quick_runner.device.kind != "gpu" and design not in list(DESIGNS)[:QUICK]:
        pytest.skip("each is a build; run with --full")
    check_design(quick_runner, design)


@pytest.mark.full_only
@pytest.mark.parametrize("design", DESIGNS)
def test_oclgrind_finds_no_bad_access_or_race(simulator, design):
    check_design(simulator, design)


def test_joined_slices_take_one_launch():
    sizes = {"m": 40, "n": 64, "k": 1024}
    problem = problem_of({"op": "gemm", **sizes, "dtype": "float16"})
    plan = problem.kernels(dataclasses.replace(PAPER_GPU, features=FEATURES))["wgmma"].plan(PLAIN | {"SPLIT": 3})
    assert [launch.entry for launch in plan.launches if launch.stage != PREPARE] == ["product"]


def test_a_driver_without_tensor_maps_is_given_none():
    problem = problem_of({"op": "gemm", "m": 4096, "n": 2304, "k": 768, "math": "tf32"})
    newer, older = (
        problem.kernels(dataclasses.replace(PAPER_GPU, compute_units=132, features=features))["wgmma"]
        for features in (FEATURES, ("wgmma",))
    )
    config = first_default([newer]).config
    assert config["TENSOR_MAPS"]
    assert "requires the feature tensor_maps" in older.objection(config)
    assert not first_default([older]).config["TENSOR_MAPS"]
