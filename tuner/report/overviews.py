"""The figures of one device's problems together."""

from collections.abc import Sequence

import numpy as np

from tuner.report.canvas import BLUE, COLOURS, GREY, Chart, bar_chart, beside_bar, chart, log_ticks, styled
from tuner.store.records import Tuning
from tuner.support.units import format_ns, format_number

Numbered = Sequence[tuple[int, Tuning]]

_WIDE = (7.2, 3.8)
_MOST_LAYERS, _MOST_NUMBERED = 10, 30


def roofline(numbered: Numbered) -> Chart | None:
    """Return each winner's rate against its FLOPs for a byte, under the device's ceilings. It takes problems with
    FLOPs.
    """
    ceilings = next((tuning.run.ceilings for _, tuning in reversed(numbered) if tuning.run.ceilings), None)
    points = [
        (number, each.details["flops"] / each.details["bytes"], each.details["flops"], each.entry)
        for number, each in numbered
        if each.entry and each.details["flops"] and each.details["bytes"]
    ]
    if ceilings is None or not points:
        return None
    intensities = np.array([intensity for _, intensity, _, _ in points])
    tuned, default = (
        np.array([flops / (entry[key] or np.nan) for _, _, flops, entry in points])
        for key in ("median_ns", "default_ns")
    )
    ridge = ceilings.flops_per_ns / ceilings.bytes_per_ns
    ends = np.array([min(ridge / 4, intensities.min() / 2), ridge, max(ridge * 4, intensities.max() * 2)])
    with styled():
        figure, axes = chart("Roofline", left=0.8, top=0.5, size=_WIDE)
        label = f"{format_number(ceilings.bytes_per_ns)} GB/s copy, {format_number(ceilings.flops_per_ns)} GFLOP/s FMA"
        axes.plot(ends, np.minimum(ends * ceilings.bytes_per_ns, ceilings.flops_per_ns), color="black", label=label)
        axes.vlines(intensities, default, tuned, color="#c5cbd1", linewidth=1)
        axes.plot(intensities, default, "o", color=GREY, markerfacecolor="white", markersize=4, label="default")
        axes.plot(intensities, tuned, "o", color=BLUE, markersize=5, label="tuned")
        axes.set(xscale="log", yscale="log", xlim=ends[::2], xlabel="FLOPs for each byte", ylabel="GFLOP/s")
        axes.margins(y=0.1)
        for axis in (axes.xaxis, axes.yaxis):
            log_ticks(axis)
            axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        # A number that would cover another is left out.
        taken: list[np.typing.NDArray[np.float64]] = []
        for (number, *_), place in zip(points[:_MOST_NUMBERED], np.column_stack([intensities, tuned]), strict=False):
            if all(np.abs(axes.transData.transform(place) - other).max() > 13 for other in taken):
                axes.annotate(str(number), tuple(place), (3, 3), textcoords="offset points", size=7.5, color=BLUE)
                taken.append(axes.transData.transform(place))
        axes.grid(alpha=0.2)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.1)
    return figure


def costliest_layers(numbered: Numbered) -> Chart | None:
    """Draw each distinct layer's time in one model, summed over the nodes that it stands for."""
    layers = [(n, each, each.entry, len(each.details["nodes"])) for n, each in numbered if each.entry]
    layers.sort(key=lambda layer: -layer[2]["median_ns"] * layer[3])
    if len(layers) < 2:
        return None
    tuned, default = (
        [(entry[key] or 0) * count for _, _, entry, count in layers] for key in ("median_ns", "default_ns")
    )
    names = [f"{n}. {each.label}".removesuffix(" nchw") for n, each, _, _ in layers[:_MOST_LAYERS]]
    with styled():
        figure, axes = bar_chart("The layers that cost most", names, left=3.7, bottom=0.3, size=_WIDE)
        rows = np.arange(len(names))
        axes.barh(rows, default[: len(rows)], 0.76, color="#d5dade", label="default")
        axes.barh(rows, tuned[: len(rows)], 0.5, color=COLOURS[0], label="tuned")
        for row, (_, _, _, count) in enumerate(layers[: len(rows)]):
            text = f"tuned {format_ns(tuned[row])}, {tuned[row] / sum(tuned):.0%}" + f" ({count} layers)" * (count > 1)
            beside_bar(axes, max(tuned[row], default[row]), row, text)
        axes.set_xlim(0, 2.3 * max(*tuned[: len(rows)], *default[: len(rows)]))
        figure.legend(loc="lower center", ncols=2, borderaxespad=0.1)
    return figure
