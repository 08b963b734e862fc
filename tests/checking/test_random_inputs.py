import numpy as np
import pytest

from tuner import Buffer
from tuner.checking.random_inputs import uniform


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("drawn_before", [0, 3])
@pytest.mark.parametrize("size", [3 << 18, 800_001])
def test_all_cores_draw_what_one_would(dtype, drawn_before, size):
    """`tuner retry` makes a stored trial's inputs again from their seed, on any machine."""
    ours, plain = np.random.default_rng(5), np.random.default_rng(5)
    for rng in (ours, plain):
        rng.random(drawn_before, np.float32)

    want = 0.3 * (2 * plain.random(size, np.float64 if dtype == "float64" else np.float32) - 1)
    assert np.array_equal(uniform(Buffer("x", "input", [size], dtype), ours, 0.3), want.astype(dtype))
    assert np.array_equal(ours.random(5, np.float32), plain.random(5, np.float32))
