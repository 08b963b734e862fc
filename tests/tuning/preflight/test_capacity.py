"""What is refused for its size."""

import pytest

import tuner
from tests.helpers import COL2IM
from tuner.runtime.trials.runner import Runner
from tuner.tuning.preflight import capacity


def test_a_problem_too_large_for_the_host_is_refused_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "available_host_bytes", lambda: 1 << 20)
    monkeypatch.setattr(Runner, "__enter__", lambda self: pytest.fail("a device was opened"))
    with pytest.raises(tuner.InputError, match=r"problem 2 .*too large for the host.*reduce"):
        tuner.tune([COL2IM, {**COL2IM, "batch": 100}], dir=tmp_path)
    assert not list(tmp_path.iterdir())
