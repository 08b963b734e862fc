import dataclasses
import math

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, problem_of
from tuner import Space
from tuner.core.crossing import CrossedSpace
from tuner.kernels.product.matrix_units import estimate, promising, search_space
from tuner.kernels.product.matrix_units.tiling import WGMMA_LOCAL_BYTES, tiling_of

SPACE = Space({"A": [4, 1, 2], "B": [1, 2, 3], "C": [0, 5]}, ["A * B != LIMIT", "C == 0 or A > B"], {"LIMIT": 4})


@pytest.mark.parametrize(
    "cost", [lambda c: abs(c["A"] * c["B"] - 4) - c["C"], lambda c: 0 * (c["A"] + c["B"] + c["C"])]
)
def test_the_least_cost_is_that_of_the_first_legal_config(cost):
    crossed = CrossedSpace(SPACE, [["C"], ["B", "A"]])
    assert crossed.least(cost(crossed.values)) == (min(map(cost, SPACE)), min(SPACE, key=cost))
    assert crossed.least(cost(crossed.values) + np.inf) == (math.inf, {})


@pytest.mark.parametrize("instructions", ["wgmma", "mma"])
@pytest.mark.parametrize("form", [{"op": "conv2d", "dtype": "float16"}, {"op": "qconv2d"}])
def test_a_default_on_matrix_units_is_the_best_of_its_configs_one_by_one(instructions, form, monkeypatch):
    device, asked, best = dataclasses.replace(PAPER_GPU, features=(instructions, "tensor_maps")), [], promising.default
    monkeypatch.setattr(promising, "default", lambda *arguments: asked.append(arguments) or best(*arguments))
    problem = problem_of({**form, "height": 5, "width": 6, "channels": 128, "out_channels": 24, "filter": 3, "pad": 1})
    (default,) = problem.kernels(device)[instructions].route_defaults().values()

    lowered, most_bytes = asked[0][0], WGMMA_LOCAL_BYTES if instructions == "wgmma" else device.local_memory_bytes
    cycles = [
        (estimate.cycles(lowered, instructions, config, tiling, device), place, config)
        for place, config in enumerate(search_space.space(lowered, instructions))
        if (tiling := tiling_of(lowered, config)).memory.size <= most_bytes
    ]
    assert default == min(cycles)[-1]

    limit = promising._PROMISING * min(cycles)[0]
    for estimated, _, config in cycles:
        assert promising.suits(lowered, instructions, config, device) == (estimated <= limit)
