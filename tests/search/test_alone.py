import math

import pytest

import tuner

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
