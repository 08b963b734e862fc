"""The rule that times two programs in turns, on made-up times."""

import itertools
import random

import pytest

from tuner.report.comparison import judge_ratio
from tuner.search.paired_timing import time_in_pairs


def verdict_under_noise(true_ratio, seed):
    """Each turn is off by about 20%, and the machine is twice as slow for spells of 25 turns."""
    rng, turns = random.Random(seed), itertools.count()

    def turn_ns(time_ns):
        return time_ns * rng.lognormvariate(0, 0.2) * (1 + next(turns) // 25 % 2)

    ticks = (0.02 * tick for tick in itertools.count())
    times = time_in_pairs(lambda: turn_ns(1e4), lambda: turn_ns(1e4 * true_ratio), 0.05, 10, lambda: next(ticks))
    return judge_ratio(times.ratio, 0.05)


@pytest.mark.parametrize(("ratio", "allowed"), [(1, {"same", "undecided"}), (1.2, {"slower"}), (0.8, {"faster"})])
def test_noise_and_slow_spells_neither_make_a_change_nor_hide_one(ratio, allowed):
    assert {verdict_under_noise(ratio, seed) for seed in range(20)} <= allowed


def test_steady_times_are_decided_after_the_least_rounds():
    times = time_in_pairs(lambda: 100, lambda: 101, 0.05, 10)
    assert (len(times.old_ns), judge_ratio(times.ratio, 0.05)) == (12, "same")
