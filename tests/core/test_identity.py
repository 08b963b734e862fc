"""What the first release stored is found again. The fixture was made by commit 4058b4b, and is never edited."""

import dataclasses
import runpy
import shutil

import numpy as np
import pytest

import tuner
from tests.helpers import FIXTURES, PAPER_GPU, problem_of, query, searched
from tuner.checking.expected import Expected
from tuner.core import Candidate, identity
from tuner.fleet import run
from tuner.runtime.processes.worker_process import Worker

CALLS = runpy.run_path(FIXTURES / "resume" / "calls.py")["CALLS"]
WITH_A_CHECK = ("check", "t1")


@pytest.fixture
def released(tmp_path, monkeypatch, intel):
    """Copy the release's folder, and give this machine's device the name that it was made under."""
    renamed, call = dataclasses.replace(intel, platform="Fixture", name="CPU", driver="1"), Worker.call
    monkeypatch.setattr(run, "devices_of", lambda *_: [renamed])
    monkeypatch.setattr(Worker, "call", lambda self, *words: call(self, *(intel if w is renamed else w for w in words)))
    return shutil.copytree(FIXTURES / "resume", tmp_path / "resume")


@pytest.mark.parametrize("name", WITH_A_CHECK)
def test_the_releases_trials_of_a_check_are_kept_and_measured_again_once(released, name):
    before = searched(released)
    CALLS[name](released)
    after = searched(released)
    assert after[: len(before)] == before
    assert len(after) == len(before) + 2
    CALLS[name](released)
    assert searched(released) == after


@pytest.mark.parametrize("name", [name for name in CALLS if name not in WITH_A_CHECK])
def test_the_releases_store_resumes_with_nothing_measured_again(released, name):
    before, ((last,),) = searched(released), query(released, "SELECT max(id) FROM trials")
    trials = CALLS[name](released).trials
    assert searched(released) == before
    assert len(trials) >= 2
    assert (trials.id <= last).sum() == (3 if name == "two stages" else 2)


def test_a_built_in_problems_key_is_the_releases():
    problem = problem_of({"op": "conv2d", "height": 8, "width": 8, "channels": 2, "out_channels": 4, "filter": 3})
    launch = tuner.Launch("text", "k", ["x", np.int32(3), tuner.LocalMemory(8)], [8], [4], defines={"A": True})
    conditions, plan = identity.timing_conditions(PAPER_GPU, "warm"), tuner.Plan(problem.buffers, [launch])
    key = identity.trial_key(conditions, problem.as_dict(), problem.tolerance, Candidate("direct", {"A": 1}), plan, [])
    assert (key, identity.source_hash(plan)) == ("27d88eca3c48d926c31c5ebfcd0310a1", "0b2250ef0667a4752d0d0ecb31a4591b")


def test_the_keys_of_arrays_and_plain_data_are_the_releases():
    x, row, limit = np.arange(6, dtype=np.float32), [1, 2.5], tuner.Tolerance(rtol=1e-3)
    plain = {"y": [row, row], "z": np.float32(2), "r": range(3)}
    limits = {"a": limit, "b": limit, "c": tuner.Tolerance(), "d": None}
    limited = {name: Expected(x, tolerance) for name, tolerance in limits.items()}
    assert identity.data_digest({"x": x}, plain, None) == "8231d5e816de431bc02b3c79f6871ba2"
    assert identity.data_digest({"x": x}, limited, None) == "9d39bdc9f9a0574b0631f70c5b229f9a"
