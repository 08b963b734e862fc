"""How a run's time is shared, on made-up numbers."""

import math

import pytest

from tuner.search.time_sharing import Prospect, Share, first_share, search_times_s, stake_ns


def test_the_stake_is_the_distance_from_the_ceiling_for_each_layer():
    assert stake_ns([100], floor_ns=40, count=3) == 180
    assert stake_ns([100], floor_ns=250, count=1) == 10
    assert stake_ns([200, 100, *[150] * 7, math.inf], floor_ns=40, count=1) == 30


def test_a_further_second_saves_as_much_in_each_search():
    prospects = [Prospect(100), Prospect(400, trial_s=0.5), Prospect(900, trials=20)]
    times_s = search_times_s(prospects, 60)
    slopes = [p.stake * p.halfway_s / (p.halfway_s + time_s) ** 2 for p, time_s in zip(prospects, times_s, strict=True)]
    assert sum(times_s) == pytest.approx(60)
    assert slopes == pytest.approx([slopes[0]] * 3)


def test_a_tiny_step_is_searched_only_in_a_long_run():
    prospects = [Prospect(1, fixed_s=0.2), Prospect(1e4, fixed_s=1)]
    assert first_share(prospects, 20).allowance_s == pytest.approx(0.2)
    assert first_share(prospects, 2000).search_s > 10
    assert first_share(prospects, math.inf).allowance_s == math.inf


def test_time_that_a_trial_limit_cannot_use_goes_to_the_others():
    assert first_share([Prospect(1), Prospect(1e4, most_s=5)], 20).search_s == pytest.approx(15)


def test_the_last_problem_gets_all_that_is_left():
    assert first_share([Prospect(5, fixed_s=1)], 7).allowance_s == pytest.approx(7)
    assert first_share([Prospect(5, fixed_s=1)], 0) == Share(0, 0, 0)


def test_overruns_are_kept_back_for_each_problem():
    allowances_s = [first_share([Prospect(1)] * 2, 20, overruns_s).allowance_s for overruns_s in ([], [-3], [1, 2, 9])]
    assert allowances_s == pytest.approx([10, 10, 7])


def test_late_problems_do_not_starve_where_early_ones_overrun():
    left_s, overruns_s, searches_s = 100.0, [], []
    for done in range(20):
        share = first_share([Prospect(1, fixed_s=1)] * (20 - done), left_s, overruns_s)
        overruns_s.append(4 if done % 3 == 1 else 0)
        searches_s.append(share.search_s)
        left_s -= share.allowance_s + overruns_s[-1]
    assert min(searches_s) > 0.5 * sum(searches_s) / 20


def test_a_search_moves_its_deadline_by_what_it_shows():
    share = Share(12, search_s=10, later_search_s=100)
    assert share.shift_s(20, 100, [120, 130, 101]) == 0
    assert share.shift_s(20, 100, [40, 120, 130]) == pytest.approx(-5)
    assert share.shift_s(20, 100, [120, 130, 95]) > 4
    assert Share(12, 10, later_search_s=4).shift_s(20, 100, [120, 130, 95]) == 1
    assert Share(12, 10, later_search_s=0).shift_s(20, 100, [40, 120, 130]) == 0
