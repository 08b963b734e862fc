"""The words for a whole model's latency."""

import pytest

from tuner.report.latency import speed_up_text
from tuner.store.model_runs import MedianTime


@pytest.mark.parametrize(
    ("default", "text"),
    [
        (MedianTime(200, [180, 220]), "2.00×, between 1.80× and 2.20×"),
        (MedianTime(200, [90, 900]), "2.00×, between 0.90× and 9.00×, so the difference may be noise"),
        (MedianTime(50, [40, 60]), "0.50×, between 0.40× and 0.60×"),
    ],
)
def test_a_speed_up_is_doubted_only_where_its_interval_includes_one(default, text):
    assert speed_up_text(default, MedianTime(100, [100, 100])) == text
