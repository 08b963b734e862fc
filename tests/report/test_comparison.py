"""Comparing two tables."""

import json

import pytest

from tests.helpers import COL2IM, cli, problem_of
from tuner.errors import InputError
from tuner.lookup import Table
from tuner.report.comparison import compare_tables, parse_threshold


def entry(low, high, cache="warm", **fields):
    times = {"median_ns": (low + high) / 2, "interval_ns": [low, high]}
    return {"problem": problem_of(COL2IM | fields).as_dict(), "kernel": "k", "config": {}, "cache": cache, **times}


def document(*entries):
    return {"format": "tuner-table", "version": 1, "device": {}, "entries": list(entries)}


def verdicts(old, new, threshold=0.05):
    return [change.verdict for change in compare_tables(Table(document(*old)), Table(document(*new)), threshold)]


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1070, 1090, "slower"),
        (900, 930, "faster"),
        (1010, 1030, "same"),
        (1040, 1300, "undecided"),
        (700, 1301, "undecided"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert verdicts([entry(990, 1010)], [entry(low, high)]) == [verdict]


def test_a_table_is_the_same_as_itself_and_cache_modes_are_never_compared():
    assert verdicts([entry(500, 1500)], [entry(500, 1500)]) == ["same"]
    assert verdicts([entry(99, 101)], [entry(990, 1010, "cold")]) == ["missing", "new"]


def test_thresholds_and_damaged_times():
    assert [parse_threshold(text) for text in ("5%", " 2,5 % ", "0.1", "150%")] == [0.05, 0.025, 0.1, 1.5]
    for text in ("5", "-1%", "nan%", "much"):
        with pytest.raises(InputError, match="such as 5%"):
            parse_threshold(text)
    with pytest.raises(InputError, match="interval_ns"):
        verdicts([entry(1, 2)], [{**entry(1, 2), "interval_ns": "wide"}])


def test_the_command_fails_on_what_it_is_told_to(tmp_path):
    tables = {
        "old": [entry(990, 1010), entry(990, 1010, batch=2)],
        "slower": [entry(1090, 1110), entry(990, 1010, batch=2)],
        "fewer": [entry(900, 1200)],
    }
    for name, entries in tables.items():
        (tmp_path / name).write_text(json.dumps(document(*entries)))

    def compare(*arguments, status):
        return cli("compare", *arguments, cwd=tmp_path, status=status)

    assert "+10.0%  +7.9% to +12.1%" in compare("old", "slower", status=1).stdout
    compare("old", "slower", "--threshold", "15%", status=0)
    assert "col2im 2×6×10×24 groups=2  warm   missing" in compare("old", "fewer", status=1).stdout
    compare("old", "fewer", "--fail-on", "slower", status=0)
    listed = json.loads(compare("fewer", "old", "--json", "--fail-on", "undecided", status=1).stdout)
    assert [each["verdict"] for each in listed] == ["undecided", "new"]
    assert "did you mean 'slower'" in compare("old", "old", "--fail-on", "slow", status=2).stderr


def test_the_variation_between_runs_widens_a_verdicts_interval():
    old = [{**entry(990, 1010), "variation": 0.3}]
    assert verdicts(old, [entry(1190, 1210)]) == ["undecided"]
    assert verdicts(old, [entry(1490, 1510)]) == ["slower"]
    with pytest.raises(InputError, match="variation"):
        verdicts([{**entry(1, 2), "variation": "much"}], [entry(5, 6)])
