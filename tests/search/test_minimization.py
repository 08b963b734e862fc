import math

import pytest

import tuner
from tests.helpers import BOWL, bowl

SPACE = tuner.Space({"A": [1, 2, 4], "B": [8, 16]}, rules=["A * B <= 32"])


def test_it_finds_the_minimum_and_ends_with_the_space():
    found = tuner.search.minimize(SPACE, lambda c: math.nan if c["A"] == 4 else c["B"] / c["A"], trials=100)
    assert (found.config, found.time, len(found.history)) == ({"A": 2, "B": 8}, 4, 5)
    assert ({"A": 4, "B": 8}, math.inf) in found.history
    assert len(tuner.search.minimize(SPACE, lambda config: 1, trials=2).history) == 2


def test_failures_and_mistakes():
    with pytest.raises(tuner.NoWorkingConfig, match="all 5 configs"):
        tuner.search.minimize(SPACE, lambda config: math.inf)
    with pytest.raises(tuner.InputError, match="measure gave None"):
        tuner.search.minimize(SPACE, lambda config: None)


def elsewhere(bottom, scale=7):
    return tuner.search.minimize(BOWL, lambda config: scale * bowl(config, bottom), 60).history


def test_a_like_history_saves_trials_and_lends_no_times():
    history = elsewhere((1, 5, 3, 3), scale=0.01)
    guided = [tuner.search.minimize(BOWL, bowl, 10, seed, history=history) for seed in range(3)]
    assert [found.time for found in guided] == [1, 1, 1]
    assert all(time == bowl(config) for config, time in guided[0].history)
    assert min(tuner.search.minimize(BOWL, bowl, 10, seed).time for seed in range(3)) > 1


def test_a_misleading_history_is_overcome():
    history = elsewhere((6, 0, 0, 6))
    assert [tuner.search.minimize(BOWL, bowl, 70, seed, history=history).time for seed in range(2)] == [1, 1]


def test_a_history_may_have_other_values_and_failures():
    narrow = tuner.Space({**BOWL.parameters, "B": [1, 2, 24], "NEW": [1]}, ["A != 2"])
    history = [*elsewhere((1, 5, 3, 2)), ({"A": 1, "B": 1, "C": 1, "D": 1}, math.nan)]
    found = tuner.search.minimize(narrow, bowl, 5, history=history)
    assert all(config in narrow for config, _ in found.history)
    assert found.config["B"] == 24


@pytest.mark.parametrize(("history", "message"), [([1, 2], "pairs"), ([({"A": 1}, 1.0)], "no value for B")])
def test_a_history_that_cannot_guide_is_refused(history, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.search.minimize(SPACE, lambda config: 1, history=history)
