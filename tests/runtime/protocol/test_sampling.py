import pytest

from tuner.runtime.protocol.sampling import Sampling


@pytest.mark.parametrize(
    ("samples", "elapsed_s", "enough"),
    [
        ([], 9, False),
        ([301], 0, True),
        ([200], 0, False),
        ([200, 190], 0, True),
        ([900, 120], 0, False),
        ([100, 100], 9, False),
        ([100, 140, 90], 9, True),
        ([100] * 6, 0, False),
        ([100] * 7, 0, True),
        ([90, 110] * 10, 0, False),
        ([90, 110] * 50, 0, True),
    ],
)
def test_when_sampling_stops(samples, elapsed_s, enough):
    assert Sampling(best_ns=100).is_enough(samples, elapsed_s) is enough


def test_only_a_long_first_launch_needs_no_more():
    assert not Sampling(best_ns=1e3).needs_no_more(1e6)
    assert Sampling(best_ns=1e6).needs_no_more(1e8)
    assert not Sampling().needs_no_more(1e12)


def test_only_a_long_warm_launch_in_a_search_or_a_turn_counts_as_a_sample():
    assert Sampling(best_ns=1e7).counts(2e7)
    assert [Sampling(is_turn=True, cold=cold).counts(2e7) for cold in (False, True)] == [True, False]
    assert not Sampling(best_ns=1e3).counts(1e6)
    assert not Sampling(best_ns=1e7, cold=True).counts(2e7)
    assert not Sampling().counts(2e7)


def test_a_very_long_launch_is_repeated_once_in_a_search_and_not_in_a_turn():
    assert Sampling().counts(2e9)
    assert [Sampling().is_enough([2e9] * count, 2) for count in (1, 2)] == [False, True]
    assert [Sampling(is_turn=True).needs_no_more(time_ns) for time_ns in (2e9, 2e7)] == [True, False]


def test_a_clear_loser_is_timed_once_only_where_first_launches_are_known_to_be_true():
    assert not Sampling(best_ns=1000).needs_no_more(2000)
    assert not Sampling(best_ns=1000, first_excess_ns=300).needs_no_more(2000)
    assert Sampling(best_ns=1000, first_excess_ns=100).needs_no_more(2000)
