"""Remembered ceilings, on made-up measurements and a made-up calendar."""

import time
from types import SimpleNamespace

import pytest

from tests.helpers import PAPER_GPU
from tuner.core import Ceilings
from tuner.runtime.protocol.clock import Clock
from tuner.runtime.trials import ceilings
from tuner.runtime.trials.ceilings import DeviceCeilings

DISTURBED, TRUE = Ceilings(10, 100, 9000), Ceilings(20, 300, 5000)
MINUTE, DAY = 60, 24 * 3600


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Give a function that returns the ceilings of a run at some time, in which a measurement would give `found`."""
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path))
    start = time.time()

    def run(after_s, found, is_busy=False, stored=None):
        monkeypatch.setattr(ceilings, "time", SimpleNamespace(time=lambda: start + after_s))
        monkeypatch.setattr(ceilings, "is_host_busy", lambda: is_busy)
        supervisor = SimpleNamespace(device=PAPER_GPU, clock=Clock(), ask=lambda *_: found)
        return DeviceCeilings(supervisor).known(stored)

    return run


def test_a_ceiling_from_a_busy_machine_heals(run):
    assert run(0, DISTURBED, is_busy=True) == DISTURBED
    assert run(MINUTE, TRUE) == DISTURBED  # Not yet measured again.
    assert run(11 * MINUTE, DISTURBED, is_busy=True) == DISTURBED
    assert run(22 * MINUTE, TRUE, stored=DISTURBED) == TRUE
    assert run(33 * MINUTE, DISTURBED, is_busy=True) == TRUE


def test_a_ceiling_that_is_borne_out_is_measured_more_rarely(run):
    run(0, DISTURBED)
    run(11 * MINUTE, DISTURBED)
    assert run(60 * MINUTE, TRUE) == DISTURBED
    assert run(DAY, TRUE) == TRUE


def test_the_best_ceiling_is_forgotten_after_a_month(run):
    run(0, TRUE)
    assert run(29 * DAY, DISTURBED) == TRUE
    assert run(31 * DAY, DISTURBED) == DISTURBED


def test_a_stored_ceiling_serves_where_measuring_fails(run):
    assert run(0, None, stored=TRUE) == TRUE
