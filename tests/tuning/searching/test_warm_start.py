"""Which stored searches guide a new one."""

import dataclasses
import json

import tuner
from tests.helpers import COL2IM, PAPER_GPU, problem_of, query
from tuner.core.campaign import Campaign, Settings
from tuner.core.kernel import Candidate
from tuner.core.trial import Outcome, Trial
from tuner.store.database import Store
from tuner.tuning.searching.warm_start import find_related_searches

PLAN = tuner.Plan([], [tuner.Launch("", "k", [], [1])])


def add(store, name, problem, /, trials=4, **device):
    run = store.begin_run(Campaign("c", [], Settings()), dataclasses.replace(PAPER_GPU, **device))
    tuning = store.begin_tuning(run, problem_of(problem).as_dict(), {}, [])
    made = [Trial(0, str(n), "search", Candidate(name, {"P": n}), Outcome("ok", (1.0,))) for n in range(trials)]
    return [store.add_trial(tuning, trial, PLAN, None, []).id for trial in made]


def test_the_nearest_come_first_and_what_is_inherited_or_remote_is_left_out(tmp_path):
    with Store(tmp_path / "trials.db", create=True) as store:
        add(store, "a CPU", COL2IM, kind="cpu", name="CPU")
        add(store, "eight times the batch", {**COL2IM, "batch": 8})
        add(store, "a sister card", COL2IM, name="GPU 2")
        add(store, "twice the batch", {**COL2IM, "batch": 2})
        add(store, "only a default", {**COL2IM, "batch": 3}, trials=1)
        add(store, "another operation", {"op": "gemm", "m": 1, "n": 1, "k": 1})
        add(store, "the old driver", COL2IM, driver="0")
        own = add(store, "its own", COL2IM)
        inheriting, outdated = (
            [
                next(iter(each)).kernel
                for each in find_related_searches(store, problem_of(COL2IM).as_dict(), PAPER_GPU, "warm", ids)
            ]
            for ids in (own, [])
        )
    assert inheriting == ["the old driver", "twice the batch", "a sister card", "eight times the batch"]
    assert outdated == ["its own", *inheriting]


def test_a_neighbours_best_config_is_tried_straight_after_the_default(tmp_path):
    tuner.tune([COL2IM], dir=tmp_path, trials=4, sampler="random")
    query(tmp_path, "UPDATE trials SET samples_ns = '[1]' WHERE id = 3")
    ((favourite,),) = query(tmp_path, "SELECT config FROM trials WHERE id = 3")
    (result,) = tuner.tune([{**COL2IM, "batch": 2}], dir=tmp_path, trials=2)
    assert json.loads(favourite).items() <= result.trials.iloc[1].to_dict().items()
    assert result.best.median_ns > 1
