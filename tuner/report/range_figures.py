"""A ranged problem's figures: time against size, where each config serves, and the loss by the count of configs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.transforms import offset_copy

from tuner.core import Candidate, Entry
from tuner.lookup import ranges_of, sizes_in
from tuner.report import canvas
from tuner.report.canvas import LEGEND, Chart, bar_chart, beside_bar, chart, log_ticks, short, styled
from tuner.report.range_findings import config_names, losses_by_count, served_sizes
from tuner.store.ranged_entries import Bounds, describe_bounds, gaps_of, is_within, piece_at, timings_of, winner_of
from tuner.support.plurals import counted
from tuner.support.units import format_ns

# The axis of time over the best ends here, so that the close races can be seen.
_SLOWEST_RATIO = 4
# An axis of times spans at least this factor, so that noise does not look like a trend.
_LEAST_TIME_SPAN = 2
# What fits: maps of a problem with three ranges, and configs in a legend.
_MOST_MAPS = 6
_MOST_KEYS = 7
# The least room for a threshold's label and for a piece's letter, as a part of an axis.
_ROOM_FOR_THRESHOLD = 0.05
_ROOM_FOR_LETTER = 0.06
_GAP: dict[str, Any] = {"facecolor": "none", "edgecolor": canvas.RED, "hatch": "////", "linewidth": 0, "alpha": 0.6}
# Where the rules leave only some sizes without a config.
_PARTLY_SERVED: dict[str, Any] = {**_GAP, "hatch": "|||"}
_MARKERS = "os^Dv<>"


class _Look(NamedTuple):
    """How a config is drawn. Its marker tells it apart where its colour does not."""

    name: str
    colour: str
    marker: str


class _Scale(NamedTuple):
    """A ranged field on a logarithmic axis, where each size has a cell that reaches half-way to its neighbours."""

    name: str
    sizes: range

    def edges(self, bounds: Sequence[int]) -> tuple[float, float]:
        low, high = bounds
        return low - self.sizes.step / 2, high + self.sizes.step / 2

    @property
    def limits(self) -> tuple[float, float]:
        return self.edges((self.sizes[0], self.sizes[-1]))

    def part(self, low: float, high: float) -> float:
        """Return the part of the axis that lies between two values."""
        start, end = self.limits
        return math.log(high / low) / math.log(end / start)


def range_figures(entry: Entry) -> dict[str, Chart]:
    """Return a ranged entry's figures by name, without those that it has no data for."""
    scales = [_Scale(name, sizes_in(each)) for name, each in ranges_of(entry).items()]
    styles = zip(config_names(entry).items(), itertools.cycle(canvas.COLOURS), itertools.cycle(_MARKERS))
    looks = {candidate: _Look(name, colour, marker) for (candidate, name), colour, marker in styles}

    figures: dict[str, Chart | None] = {}
    with styled():
        if len(scales) == 1:
            figures["time-by-size"] = _by_size(entry, scales[0], looks, is_relative=False)
            figures["loss-by-size"] = _by_size(entry, scales[0], looks, is_relative=True)
        else:
            figures |= _maps(entry, scales, looks)
            figures["time-by-size"] = _by_product(entry, scales, looks, is_relative=False)
            figures["loss-by-size"] = _by_product(entry, scales, looks, is_relative=True)
        figures["loss-by-count"] = _loss_by_count(entry)
    return {name: figure for name, figure in figures.items() if figure}


def _by_size(entry: Entry, scale: _Scale, looks: dict[Candidate, _Look], is_relative: bool) -> Chart | None:
    """Draw a line for each config, with full markers where it serves, over a band for each piece."""
    timings = [timing for timing in timings_of(entry) if timing.times_ns]
    if not timings:
        return None
    title = "Time over each size's best" if is_relative else "Time by size (full where a config serves)"
    figure, axes = chart(title, right=0.2, top=0.48)

    drawn = []
    for candidate, look in looks.items():
        own = [timing for timing in timings if candidate in timing.times_ns]
        sizes = [timing.sizes[scale.name] for timing in own]
        values = [timing.times_ns[candidate] for timing in own]
        if is_relative:
            values = [value / min(timing.best_ns or value, value) for value, timing in zip(values, own, strict=True)]
        drawn += values
        axes.plot(sizes, values, color=look.colour, linewidth=1, marker=look.marker, markersize=3, mfc="white", mew=0.7)

        pieces = [piece_at(entry, timing.sizes) for timing in own]
        serving = [place for place, piece in enumerate(pieces) if piece and winner_of(piece) == candidate]
        full = [sizes[place] for place in serving], [values[place] for place in serving]
        axes.plot(*full, look.marker, color=look.colour, markersize=4.5, zorder=3)

    for piece in entry["pieces"]:
        colour = looks[winner_of(piece)].colour
        axes.axvspan(*scale.edges(piece["bounds"][scale.name]), color=colour, alpha=0.12, linewidth=0)
    for gap in gaps_of(entry):
        _mark_gap(axes, scale, gap[scale.name])
    for bounds in entry.get("partly_served", []):
        axes.axvspan(*scale.edges(bounds[scale.name]), **_PARTLY_SERVED)
    _mark_thresholds(figure, axes, entry, scale, is_relative)

    _size_axis(axes, "x", scale)
    _time_axis(axes, drawn, is_relative)
    _show_keys(axes, [*_marker_keys(looks), *_gap_keys(entry)])
    return figure


def _mark_gap(axes: Axes, scale: _Scale, bounds: Sequence[int]) -> None:
    """Hatch sizes that have no config, between two lines that show even a single one."""
    axes.axvspan(*scale.edges(bounds), **_GAP)
    for edge in scale.edges(bounds):
        axes.axvline(edge, color=canvas.RED, linewidth=0.8)


def _mark_thresholds(figure: Chart, axes: Axes, entry: Entry, scale: _Scale, is_relative: bool) -> None:
    """Draw a line where each piece starts, with its first size where there is room."""
    last_labelled = scale.limits[0]
    for low, high in sorted(piece["bounds"][scale.name] for piece in entry["pieces"]):
        if low <= scale.sizes[0]:
            continue
        edge, end = scale.edges((low, high))
        axes.axvline(edge, color=canvas.GREY, linewidth=0.7, linestyle="--")
        if scale.part(last_labelled, edge) < _ROOM_FOR_THRESHOLD:
            continue
        last_labelled = edge

        # Times rise to the right, so there the room is at the bottom.
        is_low = not is_relative and scale.part(scale.limits[0], edge) > 0.75
        place: dict[str, Any] = {"y": 0.02, "va": "bottom"} if is_low else {"y": 0.98, "va": "top"}
        by_height = axes.get_xaxis_transform()
        side = "left" if scale.part(edge, end) >= _ROOM_FOR_THRESHOLD else "right"
        label = axes.text(edge, s=f"from {low:,}", rotation=90, ha=side, size=7.5, **place)
        label.set_transform(offset_copy(by_height, figure, 2 if side == "left" else -1, units="points"))


def _by_product(
    entry: Entry, scales: Sequence[_Scale], looks: dict[Candidate, _Look], is_relative: bool
) -> Chart | None:
    """Draw the serving config's time at each measured size, against the product of the ranged fields."""
    served = served_sizes(entry)
    if not served:
        return None
    title = "Time over each size's best" if is_relative else "Time of the config that serves each size"
    figure, axes = chart(title, right=0.2, top=0.48)

    values = [each.ratio if is_relative else each.time_ns for each in served]
    for candidate, look in looks.items():
        places = [place for place, each in enumerate(served) if each.winner == candidate]
        products = [float(math.prod(served[place].sizes.values())) for place in places]
        axes.plot(products, [values[place] for place in places], look.marker, color=look.colour, markersize=4.5)

    axes.set(xscale="log", xlabel=" × ".join(short(scale.name, 14) for scale in scales))
    _size_ticks(axes.xaxis)
    _time_axis(axes, values, is_relative)
    _show_keys(axes, _marker_keys(looks))
    return figure


def _maps(entry: Entry, scales: Sequence[_Scale], looks: dict[Candidate, _Look]) -> dict[str, Chart]:
    """Draw a map of two ranged fields. With a third, draw one for each of its stretches between two thresholds."""
    if len(scales) == 2:
        return {"map": _map(entry, scales, looks, {}, "Where each config serves")}

    stretches = {scale.name: _stretches(entry, scale) for scale in scales}
    third = min(stretches, key=lambda name: len(stretches[name]))
    others = [scale for scale in scales if scale.name != third]
    count = len(stretches[third])

    maps = {}
    for place in sorted({number * (count - 1) // (_MOST_MAPS - 1) for number in range(_MOST_MAPS)}):
        within = {third: stretches[third][place]}
        which = f" ({place + 1} of {count})" if count > 1 else ""
        title = f"Configs at {short(describe_bounds(within), 26)}{which}"
        maps[f"map-{place + 1}"] = _map(entry, others, looks, within, title)
    return maps


def _stretches(entry: Entry, scale: _Scale) -> list[tuple[int, int]]:
    """Return the stretches of a field's sizes within which no piece starts or ends."""
    step = scale.sizes.step
    starts = {scale.sizes[0], scale.sizes[-1] + step}
    for piece in entry["pieces"]:
        low, high = piece["bounds"][scale.name]
        starts |= {-(-low // step) * step, high // step * step + step}
    return [(start, following - step) for start, following in itertools.pairwise(sorted(starts))]


def _map(entry: Entry, scales: Sequence[_Scale], looks: dict[Candidate, _Look], within: Bounds, title: str) -> Chart:
    """Draw each piece as a rectangle with its config's letter, and each measured size as a dot."""
    across, up = scales
    figure, axes = chart(title, right=0.2, top=0.48)

    def is_shown(box: Bounds) -> bool:
        return all(box[name][0] <= low <= box[name][1] for name, (low, _) in within.items())

    def draw(box: Bounds, letter: str, **style: Any) -> None:
        left, right = across.edges(box[across.name])
        bottom, top = up.edges(box[up.name])
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, **style))
        if letter and min(across.part(left, right), up.part(bottom, top)) >= _ROOM_FOR_LETTER:
            middle = math.sqrt(left * right), math.sqrt(bottom * top)
            axes.text(*middle, letter, ha="center", va="center", weight="bold", size=10)

    for piece in entry["pieces"]:
        if is_shown(piece["bounds"]):
            look = looks[winner_of(piece)]
            draw(piece["bounds"], look.name, facecolor=look.colour, edgecolor="white", alpha=0.55)
    for gap in filter(is_shown, gaps_of(entry)):
        draw(gap, "", **_GAP | {"linewidth": 0.8})
    for bounds in filter(is_shown, entry.get("partly_served", [])):
        draw(bounds, "", **_PARTLY_SERVED)

    measured = [timing.sizes for timing in timings_of(entry) if is_within(within, timing.sizes)]
    places = [[sizes[scale.name] for sizes in measured] for scale in scales]
    (dots,) = axes.plot(*places, ".", color="black", markersize=3, alpha=0.6, clip_on=False, label="timed")

    _size_axis(axes, "x", across)
    _size_axis(axes, "y", up)
    keys = [Patch(color=look.colour, alpha=0.55, linewidth=0, label=look.name) for look in looks.values()]
    others = [dots, *_gap_keys(entry)]
    _show_keys(axes, [*keys[: _MOST_KEYS - len(others)], *others])
    return figure


def _loss_by_count(entry: Entry) -> Chart | None:
    """Draw the expected mean loss with each count of configs as a bar."""
    kept = len(config_names(entry))
    losses = {count: loss for count, loss in losses_by_count(entry).items() if count > kept - _MOST_KEYS}
    if len(losses) < 2:
        return None

    names = [counted(count, "config") for count in losses]
    figure, axes = bar_chart("Mean loss against each size's best", names, left=0.9)
    lengths = [max(0, loss) for loss in losses.values()]
    axes.barh(
        range(len(losses)), lengths, 0.68, color=[canvas.GREEN if each == kept else canvas.PALE for each in losses]
    )
    for row, (count, length) in enumerate(zip(losses, lengths, strict=True)):
        beside_bar(axes, length, row, f"{length:.1%}, kept" if count == kept else f"{length:.1%}", count == kept)
    axes.set_xlim(0, 1.45 * max(0.01, *lengths))
    return figure


def _size_axis(axes: Axes, letter: str, scale: _Scale) -> None:
    low, high = scale.limits
    margin = (high / low) ** 0.015  # Room for a marker at either end.
    axes.set(
        **{
            f"{letter}scale": "log",
            f"{letter}lim": (low / margin, high * margin),
            f"{letter}label": short(scale.name, 40),
        }
    )
    _size_ticks(axes.xaxis if letter == "x" else axes.yaxis, scale.sizes[0])


def _size_ticks(axis: Axis, least: int = 1) -> None:
    """Put a few ticks at powers of two; or at whole numbers, where the axis spans too few of those."""
    low, high = axis.get_view_interval()
    powers = range(math.ceil(math.log2(max(least, low))), math.floor(math.log2(high)) + 1)
    if len(powers) < 3:
        axis.set_major_locator(ticker.MaxNLocator(4, integer=True))
    else:
        ticks = [2.0**power for power in powers[:: math.ceil(len(powers) / 7)]]
        axis.set_major_locator(ticker.FixedLocator(ticks))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: _size_text(round(value)))


def _size_text(size: int) -> str:
    """Write a large power of two as one, which is shorter."""
    if size < 10_000 or size.bit_count() > 1:
        return f"{size:,}"
    return "2" + str(size.bit_length() - 1).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _time_axis(axes: Axes, values: Sequence[float], is_relative: bool) -> None:
    """Make the y axis one of times, or of times over the best."""
    axes.set_yscale("log")
    if is_relative:
        top = min(_SLOWEST_RATIO, max(1.1, *values)) ** 1.1
        axes.set_ylim(top**-0.05, top)
        ticks = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top - 1)
        axes.yaxis.set_major_locator(ticker.FixedLocator([1 + tick for tick in ticks]))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        least, most = axes.get_ylim()
        widening = max(1, math.sqrt(_LEAST_TIME_SPAN * least / most))
        axes.set_ylim(least / widening, most * widening)
        log_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter("{x:g}×" if is_relative else lambda value, _: format_ns(value))
    axes.grid(axis="y", alpha=0.25)


def _marker_keys(looks: dict[Candidate, _Look]) -> list[Line2D]:
    return [
        Line2D([], [], color=look.colour, marker=look.marker, markersize=4.5, linewidth=0, label=look.name)
        for look in list(looks.values())[:_MOST_KEYS]
    ]


def _gap_keys(entry: Entry) -> list[Patch]:
    keys = [Patch(label="no config", **_GAP)] if gaps_of(entry) else []
    if entry.get("partly_served"):
        keys.append(Patch(label="gaps by rule", **_PARTLY_SERVED))
    return keys


def _show_keys(axes: Axes, keys: Sequence[Any]) -> None:
    axes.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(keys), **LEGEND)
