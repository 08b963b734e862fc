import pytest

from tuner.runtime.timing import Sampling, clock_scale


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


def test_only_a_long_first_launch_is_hopeless():
    assert not Sampling(best_ns=1e3).is_hopeless(1e6)
    assert Sampling(best_ns=1e6).is_hopeless(1e8)
    assert not Sampling().is_hopeless(1e12)


def test_only_a_long_warm_launch_in_a_search_counts_as_a_sample():
    assert Sampling(best_ns=1e7).counts(2e7)
    assert not Sampling(best_ns=1e3).counts(1e6)
    assert not Sampling(best_ns=1e7, cold=True).counts(2e7)
    assert not Sampling().counts(2e7)


def test_the_clock_is_scaled_only_when_it_is_far_off():
    assert clock_scale([(98, 100), (10, 100)]) == 1
    assert clock_scale([(1, 42), (1, 50)]) == pytest.approx(42)
    assert clock_scale([(0, 100)]) is None
