"""The figures of one device's problems together."""

import math

import numpy as np
from matplotlib.axes import Axes

from tuner.report.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LEGEND,
    PALE,
    Chart,
    bar_chart,
    beside_bar,
    chart,
    log_ticks,
    styled,
)
from tuner.report.overview_data import WIDE, Layout, Numbered, Roofline, layer_costs, roofline_of
from tuner.support.units import format_ns, format_number

# From a point to the middle of its number, and the room that a number needs around that, in inches.
_LABEL_OFFSET = (0.1, 0.08)
_LABEL_DISTANCE = 0.15


def roofline(numbered: Numbered, layout: Layout = WIDE) -> Chart | None:
    """Draw each winner's rate against its FLOPs for a byte, under the device's ceilings."""
    if (data := roofline_of(numbered)) is None:
        return None
    intensities = [point.intensity for point in data.points]
    tuned = [point.tuned for point in data.points]
    default = [point.default for point in data.points]
    ends, rates = data.limits
    left, right, bottom, top = layout.margins

    with styled():
        title = f"Roofline, with a copy at {format_number(data.copy)} GB/s"
        figure, axes = chart(title, left=left, right=right, bottom=bottom, top=top, size=layout.size)

        # Each ceiling rises at the copy's rate until it meets its arithmetic's peak.
        for (name, peak), colour in zip(data.peaks.items(), ("black", *COLOURS[1:]), strict=False):
            corners = np.array([ends[0], peak / data.copy, ends[1]])
            label = f"{name}, {format_number(peak)} G/s"
            axes.plot(corners, np.minimum(corners * data.copy, peak), color=colour, linewidth=1.3, label=label)

        axes.vlines(intensities, default, tuned, color=PALE, linewidth=1)
        axes.plot(intensities, default, "o", color=GREY, markerfacecolor="white", markersize=4, label="default")
        axes.plot(intensities, tuned, "o", color=BLUE, markersize=5, label="winner")

        axes.set(xscale="log", yscale="log", xlim=ends, ylim=rates, xlabel="FLOPs for each byte", ylabel="GFLOP/s")
        for axis in (axes.xaxis, axes.yaxis):
            log_ticks(axis)
            axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        _number_points(axes, data, layout)
        axes.grid(alpha=0.2)
        if layout is WIDE:
            axes.legend(loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=3, borderaxespad=0.1, columnspacing=1)
        else:
            figure.legend(loc="lower left", ncols=2, **LEGEND)
    return figure


def _number_points(axes: Axes, data: Roofline, layout: Layout) -> None:
    """Write each problem's number beside its point, unless it would cover a point or another number."""
    width, height = layout.size
    places = [(x * width / 100, y * height / 100) for x, y in (data.place(point, layout) for point in data.points)]

    taken = list(places)
    for point, (x, y) in zip(data.points, places, strict=True):
        middle = x + _LABEL_OFFSET[0], y + _LABEL_OFFSET[1]
        if all(math.dist(middle, other) > _LABEL_DISTANCE for other in taken if other != (x, y)):
            at = point.intensity, point.tuned
            axes.annotate(str(point.number), at, (3, 3), textcoords="offset points", size=7.5, color=BLUE)
            taken.append(middle)


def costliest_layers(numbered: Numbered) -> Chart | None:
    """Draw, for a notebook, the bars that the page has as links."""
    if not (costs := layer_costs(numbered)):
        return None
    with styled():
        # Every layer of an ONNX file has that layout, so it would only take room.
        names = [f"{each.number}. {each.label}".removesuffix(" nchw") for each in costs]
        figure, axes = bar_chart("The layers that cost most", names, left=3.7, bottom=0.3, size=WIDE.size)
        axes.barh(range(len(costs)), [each.default_ns for each in costs], 0.76, color=PALE, label="default")
        axes.barh(range(len(costs)), [each.tuned_ns for each in costs], 0.5, color=COLOURS[0], label="winner")

        for row, each in enumerate(costs):
            text = f"winner {format_ns(each.tuned_ns)}, {each.part:.0%}"
            if each.nodes > 1:
                text += f" ({each.nodes} layers)"
            beside_bar(axes, max(each.tuned_ns, each.default_ns), row, text)

        longest_ns = max(max(each.tuned_ns, each.default_ns) for each in costs)
        axes.set_xlim(0, 2.3 * longest_ns)  # The rest is room for the texts.
        figure.legend(loc="lower center", ncols=2, borderaxespad=0.1)
    return figure
