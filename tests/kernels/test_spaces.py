import dataclasses

import pytest

from tests.helpers import PAPER_GPU, problem_of
from tests.kernels.problems import awkward_problems
from tuner.core.kernel import first_default
from tuner.kernels import built_in_operations


def arm_width(channels, dtype):
    width = 4 if dtype == "float32" else 8
    while width > channels != 3:
        width //= 2
    return 3 if channels == 3 else width


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("channels", "out_channels"), [(1, 1), (3, 3), (35, 5), (2, 7), (512, 256)])
def test_the_gathering_space_holds_arms_rule_and_one_output_channel(channels, out_channels, dtype):
    fields = {"height": 8, "width": 8, "filter": 4, "stride": 2, "dtype": dtype}
    problem = problem_of({"op": "conv_transpose2d", "channels": channels, "out_channels": out_channels, **fields})
    kernel = problem.kernels(PAPER_GPU)["gather"]
    for n0 in (arm_width(out_channels, dtype), 1):
        preferred = {"M0": 1, "N0": n0, "K0": arm_width(channels, dtype), "SPLIT": 1}
        assert preferred.items() <= first_default([kernel], preferred).config.items()


@pytest.mark.parametrize("op", built_in_operations())
@pytest.mark.full_only(op=["attention", "conv_transpose2d"])
def test_a_tiny_device_still_gets_a_default(op):
    tiny = dataclasses.replace(PAPER_GPU, max_work_group_size=8, local_memory_bytes=2048)
    for problem in awkward_problems(op, full=False):
        kernels = problem.kernels(tiny)
        default = first_default(kernels.values())
        assert kernels[default.kernel].objection(default.config) is None
