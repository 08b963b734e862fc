"""A ranged problem's sentences and figures, from made-up entries."""

import pytest

from tests.made_up_ranges import piece, scale_entry, span, timing
from tuner.report.range_figures import range_figures
from tuner.report.range_findings import range_conclusions

ONE_RANGE = scale_entry(
    [piece(1, N=(1, 100)), piece(16, N=(200, 4096))],
    [timing({1: 900, 16: 1500}, N=17), timing({1: 1000, 16: 1100}, N=211)],
    {1: 0.32, 2: 0.1, 3: 0.098},
    N=span(1, 4096),
)


def texts_of(figure):
    (axes,) = figure.axes
    return [text.get_text() for text in (*figure.texts, *axes.texts)]


def test_the_sentences_weigh_one_config_more_and_one_fewer():
    assert range_conclusions(ONE_RANGE) == [
        "With 2 configs, a size is expected to take 10.0% longer than with its own best one, on average.",
        "Of the 2 timed sizes, the largest loss is 10.0%, at N=211.",
        "One config fewer would lose 20.0%.",
        "One config more would gain under 0.5%.",
    ]


def test_one_range_has_a_line_for_each_config_its_threshold_and_its_gap():
    figures = range_figures(ONE_RANGE)
    assert list(figures) == ["time-by-size", "loss-by-size", "loss-by-count"]

    (axes,) = figures["time-by-size"].axes
    lines = [line.get_xydata().tolist() for line in axes.lines]
    assert lines[:4] == [[[17, 900], [211, 1000]], [[17, 900]], [[17, 1500], [211, 1100]], [[211, 1100]]]
    assert "from 200" in texts_of(figures["time-by-size"])
    assert [key.get_text() for key in axes.get_legend().get_texts()] == ["A", "B", "no config"]


def test_three_ranges_have_a_map_for_each_stretch_of_the_least_divided():
    lower = [piece(1, A=(1, 8), B=(1, 8), C=(1, 4)), piece(4, A=(9, 64), B=(1, 8), C=(1, 4))]
    upper = [piece(4, A=(1, 20), B=(1, 2), C=(5, 16)), piece(16, A=(1, 64), B=(3, 5), C=(5, 16))]
    figures = range_figures(scale_entry([*lower, *upper], A=span(1, 64), B=span(1, 8), C=span(1, 16)))
    assert [texts_of(figure) for figure in figures.values()] == [
        ["Configs at C=1..4 (1 of 2)", "A", "B"],
        ["Configs at C=5..16 (2 of 2)", "B", "C"],
    ]


@pytest.mark.parametrize("high", [1, 3, 2**40])
def test_any_width_of_range_is_drawn(high):
    entry = scale_entry([piece(1, N=(1, high))], [timing({1: 900}, N=high)], N=span(1, high))
    assert all("<svg" in figure._repr_svg_() for figure in range_figures(entry).values())
