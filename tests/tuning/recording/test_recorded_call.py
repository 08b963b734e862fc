"""What is kept of a `tune_kernel` call."""

from tests.helpers import cli
from tests.tuning.faulty_copy import X, tune


def test_arrays_that_no_current_trial_needs_are_deleted(tmp_path):
    tune(tmp_path, [0], expected=[X + 1])
    tune(tmp_path, [0])
    assert len(list((tmp_path / "results" / "data").glob("*.npz"))) == 2
    assert "is gone" in cli("retry", 1, "--dir", tmp_path, status=2).stderr
    cli("retry", 2, "--dir", tmp_path)
