import numpy as np
import pytest

import tuner
from tuner.checking.expected import ExpectedOutputs
from tuner.core.problem import Problem

PLAN = tuner.Plan([tuner.Buffer("y", "output", [4])], [tuner.Launch("", "k", ["y"], [4])])


def checked_by(check):
    kernel = tuner.Kernel(name="k", plan=lambda *_: PLAN)
    operation = tuner.Operation(name="op", fields=dict, buffers=lambda _: PLAN.buffers, kernels=[kernel], check=check)
    return ExpectedOutputs(Problem(operation, {}), 0)


@pytest.mark.parametrize("keeps_state", [False, True])
def test_the_trials_of_a_check_that_keeps_state_are_not_found_by_a_fresh_copy(keeps_state):
    def fresh():
        first = {}
        remember = first.setdefault if keeps_state else first.get
        return checked_by(lambda fields, inputs, got, config: np.allclose(got["y"], remember("y", got["y"])))

    used = fresh()
    used.digest({}, PLAN)
    assert used.case({}, PLAN).answer.judge({"y": np.ones(4, np.float32)}).complaint is None
    assert (used.digest({}, PLAN) == fresh().digest({}, PLAN)) is not keeps_state
