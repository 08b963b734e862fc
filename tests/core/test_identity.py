"""What the first release stored is found again. The fixture was made by commit 4058b4b, and is never edited."""

import dataclasses
import pydoc
import runpy
import shutil
import sys

import numpy as np
import pytest

import tuner
from tests.helpers import FIXTURES, PAPER_GPU, problem_of, query, searched
from tuner.core import Candidate, identity
from tuner.fleet import run
from tuner.runtime.processes.worker_process import Worker

CALLS = runpy.run_path(FIXTURES / "resume" / "calls.py")["CALLS"]


@pytest.fixture
def released(tmp_path, monkeypatch, intel):
    """Copy the release's folder, and give this machine's device the name that it was made under."""
    renamed, call = dataclasses.replace(intel, platform="Fixture", name="CPU", driver="1"), Worker.call
    monkeypatch.setattr(run, "devices_of", lambda *_: [renamed])
    monkeypatch.setattr(Worker, "call", lambda self, *words: call(self, *(intel if w is renamed else w for w in words)))
    return shutil.copytree(FIXTURES / "resume", tmp_path / "resume")


@pytest.mark.parametrize("name", CALLS)
def test_the_releases_store_resumes_with_nothing_measured_again(released, name):
    if name in ("check", "t1") and sys.version_info[:2] != (3, 11):
        pytest.skip("a function's part of a key is its bytecode, and the fixture has Python 3.11's")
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


@pytest.mark.parametrize("path", identity.OWN_OBJECTS)
def test_each_field_of_a_record_is_listed(path):
    """A new field must be placed in identity.py, where it may enter a key only when it is not at its default."""
    found, (_, *listed) = pydoc.locate(path), identity.OWN_OBJECTS[path].replace("|", "").split()
    assert f"{found.__module__}.{found.__qualname__}" == path
    is_dataclass = dataclasses.is_dataclass(found)
    assert listed == (
        [each.name for each in dataclasses.fields(found)] if is_dataclass else [*getattr(found, "_fields", ())]
    )


def test_a_record_of_ours_that_is_not_listed_is_never_taken_as_unchanged():
    assert identity.data_digest(tuner.Tolerance()) == identity.data_digest(tuner.Tolerance())
    assert identity.data_digest(Candidate("k", {})) != identity.data_digest(Candidate("k", {}))
