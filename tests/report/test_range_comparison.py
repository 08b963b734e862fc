"""Comparing tables that have ranged entries."""

import json

from tests.helpers import PAPER_GPU, cli
from tests.made_up_ranges import exact_entry, piece, scale_entry, span, timing
from tuner.report.comparison import compare_tables
from tuner.store.tables import table_of, write_table
from tuner.support.labels import entry_label

OLD = scale_entry(
    [piece(1, N=(1, 100)), piece(16, N=(101, 4096))],
    [timing({1: 500, 16: 700}, N=9), timing({1: 600}, N=17), timing({1: 2000, 16: 800}, N=1000)],
    N=span(1, 4096),
)


def verdicts(old, new):
    changes = compare_tables(table_of(old), table_of(new), 0.05)
    return [(entry_label(change.entry).removeprefix("scale "), change.verdict) for change in changes]


def test_a_range_is_the_same_as_itself_at_rising_sizes():
    assert verdicts([OLD], [OLD]) == [(f"N={size}", "same") for size in (9, 17, 100, 1000, 4096)]


def test_two_ranges_compare_the_serving_configs_at_common_sizes():
    timings = [timing({16: 700}, N=9), timing({16: 1}, N=33), timing({16: 400}, N=1000)]
    new = scale_entry([piece(16, N=(1, 4096))], timings, N=span(1, 4096))
    assert verdicts([OLD], [new]) == [("N=9", "slower"), ("N=1000", "faster"), ("N=4096", "same")]


def test_sizes_that_lose_or_gain_a_config_are_named():
    new = scale_entry([piece(1, N=(1, 100)), piece(16, N=(200, 8192))], N=span(1, 8192))
    assert verdicts([OLD], [new]) == [("N=101..199", "missing"), ("N=100", "same"), ("N=4097..8192", "new")]
    assert verdicts([OLD], []) == [("N=1..4096", "missing")]


def test_fewer_multiples_do_not_cover_a_range():
    new = scale_entry([piece(1, N=(8, 4096))], N=span(8, 4096, 8))
    assert verdicts([OLD], [new]) == [("N=1..4096", "missing"), ("N=4096", "same")]


def test_ranges_without_a_common_size_are_undecided():
    new = scale_entry([piece(1, N=(1, 5000))], N=span(1, 5000))
    assert verdicts([OLD], [new]) == [("N=1..4096", "undecided"), ("N=4097..5000", "new")]


def test_exact_entries_meet_a_range_where_it_was_timed():
    exact = [exact_entry(4, 300, N=17), exact_entry(4, N=18), exact_entry(4, N=5000)]
    expected = [("N=17", "slower"), ("N=5000", "missing"), ("N=18", "undecided"), ("N=1..4096", "new")]
    assert verdicts(exact, [OLD]) == expected


def test_the_command_prints_draws_and_lists_ranges(tmp_path):
    old, new, page = (tmp_path / name for name in ("old.json", "new.json", "page.html"))
    write_table(old, PAPER_GPU, [OLD])
    write_table(new, PAPER_GPU, [exact_entry(4, 300, N=17)])

    assert "the old one from a range" in cli("compare", old, new, "--html", page, status=1).stdout
    assert "scale N=1..4096" in page.read_text() and "None" not in page.read_text()
    lost, faster = json.loads(cli("compare", old, new, "--json", status=1).stdout)
    assert (lost["verdict"], lost["old_ns"]) == ("missing", None)
    assert (faster["ratio"], faster["old_range"]) == (0.5, OLD["problem"])
