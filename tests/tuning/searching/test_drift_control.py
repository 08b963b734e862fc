import types

import pytest

from tuner.core import Candidate, Outcome
from tuner.tuning.searching.drift_control import DriftControl


@pytest.mark.parametrize(("later", "note"), [([100, 160, 101], None), ([104, 125, 130], "took 25% longer")])
def test_a_lasting_drift_is_reported_and_one_odd_reading_is_not(later, note):
    readings = iter(later)
    control = DriftControl(types.SimpleNamespace(measure=lambda *_: Outcome("ok", (next(readings),))))
    outcomes = [Outcome("wrong"), *(Outcome("ok", (100 + number,)) for number in range(24))]
    stored = [control.after(Candidate("k", {"A": n}), each, n == 24) for n, each in enumerate(outcomes)]
    assert [each["drift"] for each in stored if each] == [time / 100 for time in later]
    assert note in control.note() if note else control.note() is None
