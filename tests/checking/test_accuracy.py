import numpy as np
import pytest

from tuner.checking.accuracy import Reference
from tuner.core.operation import Tolerance


def passes(got, want, dtype="float32", **tolerance):
    return Reference("y", np.array(want), Tolerance(**tolerance)).judge(np.array(got, dtype)).complaint is None


def test_error_is_the_worst_gap_over_the_rms_of_the_non_zero_elements():
    want = np.zeros((300, 1000))
    want[0, :2] = 3, -3
    got = want.astype(np.float32)
    got[299, 998] = 0.75
    error, complaint = Reference("y", want, Tolerance()).judge(got)
    assert error == pytest.approx(0.25)
    assert (complaint["index"], complaint["got"], complaint["want"]) == ([299, 998], "0.75", "0.0")


@pytest.mark.parametrize(("dtype", "limit"), [("float16", 2e-2), ("float32", 1e-3), ("float64", 1e-9)])
def test_each_dtype_has_its_limit(dtype, limit):
    assert passes([1 + 0.8 * limit], [1.0], dtype)
    assert not passes([1 + 1.2 * limit], [1.0], dtype)


def test_the_floor_spares_a_lone_small_output_but_not_an_all_zero_one():
    assert not passes([2e-6], [1e-6])
    assert passes([2e-6], [1e-6], floor=1)
    assert not passes([1e-30], [0.0], floor=1)


@pytest.mark.parametrize("tolerance", [{}, {"max_error": 1e30}, {"atol": 1e30}, {"rtol": 1e30}])
def test_nan_and_a_wrong_infinity_never_pass(tolerance):
    assert not passes([1, np.nan], [1.0, 2.0], **tolerance)
    assert not passes([1, np.inf], [1.0, 2.0], **tolerance)
    assert not passes([1, 2], [1.0, np.inf], **tolerance)
    assert passes([1, np.inf], [1.0, np.inf], **tolerance)


def test_an_expected_infinity_does_not_loosen_the_limit():
    assert not passes([1.1, np.inf], [1.0, np.inf])


def test_rtol_and_atol_hold_for_each_element():
    assert passes([1009, 0.05], [1000.0, 0.0], rtol=0.01, atol=0.1)
    assert not passes([1009, 0.2], [1000.0, 0.0], rtol=0.01, atol=0.1)


def test_integers_compare_exactly_at_any_size():
    assert not passes([2**62 + 1], [2**62], "int64", atol=10)
    assert passes([2**62], [2**62], "int64")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_magnitudes_are_judged_like_others(scale):
    assert passes([scale * (1 + 1e-12)], [scale], "float64")
    assert not passes([scale * 1.001], [scale], "float64")
