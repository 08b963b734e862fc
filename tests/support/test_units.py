import pytest

from tuner.errors import InputError
from tuner.support.units import format_ns, parse_bytes, parse_seconds


@pytest.mark.parametrize(
    ("text", "seconds"), [("10m", 600), (" 1H 30 min", 5400), ("90", 90), (2.5, 2.5), ("500ms", 0.5), ("1.5h", 5400)]
)
def test_durations(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1m", "0s", "1h30", "1,5h", "10:00", "5 parsecs", True, float("nan")])
def test_unclear_durations_are_refused(text):
    with pytest.raises(InputError, match="not a positive duration"):
        parse_seconds(text)


def test_sizes():
    assert [parse_bytes(text) for text in (0, "64MiB", "1.5 GB", "2k", "7b")] == [0, 64 << 20, 1_500_000_000, 2000, 7]
    with pytest.raises(InputError, match="not a size"):
        parse_bytes("-1MB")


def test_times_have_three_digits():
    assert [format_ns(t) for t in (812, 1234, 45_678, 9.1e8, 3e9)] == [
        "812 ns",
        "1.23 µs",
        "45.7 µs",
        "910 ms",
        "3.00 s",
    ]
