"""Pointwise layers in nchw on matrix units. A device without those runs their instructions' portable twins."""

import dataclasses

import pytest

from tests.helpers import problem_of
from tests.kernels.test_matrix import FEATURES, require_right
from tuner.core import first_default

LAYER = {"op": "conv2d", "batch": 2, "height": 6, "width": 12, "channels": 520, "out_channels": 75, "filter": 1}
FORM = {"dtype": "float16", "layout": "nchw", "bias": True, "activation": "relu"}
TILE = {"MR": 1, "NR": 4, "KB": 64, "STAGES": 3, "SPLIT": 1, "TRAYS": 0, "TENSOR_MAPS": 0}


@pytest.mark.parametrize(
    ("design", "choices"),
    [
        ("wgmma", {"TRAYS": 1, "TENSOR_MAPS": 1, "COPIERS": 4}),
        ("wgmma", {"SPLIT": 2}),
        ("wgmma", {"MR": 2, "COPIERS": 0}),
        ("mma", {"MR": 2, "SPLIT": 2}),
    ],
)
@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.full_only(residual=[False])
@pytest.mark.full_only(design=["mma"], device=["intel"])
def test_nothing_is_rewritten_and_each_row_gets_its_bias(quick_runner, design, choices, residual):
    problem = problem_of({**LAYER, **FORM, "residual": residual})
    kernel = problem.kernels(dataclasses.replace(quick_runner.device, features=FEATURES))[design]
    config = first_default([kernel], TILE | choices).config
    assert choices.items() <= config.items()

    plan = kernel.plan(config)
    assert "write_operand" not in [launch.entry for launch in plan.launches]
    require_right(quick_runner, problem, plan)
