"""One problem's figures. Each is None where its trials are too few to show anything."""

import itertools
import math
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm

from tuner.core import Array, Trial
from tuner.core.objective import TIME, Objective, front
from tuner.report import canvas
from tuner.report.canvas import LEGEND, Chart, bar_chart, beside_bar, chart, log_ticks, short, styled
from tuner.report.conclusions import best_by_route
from tuner.report.metrics import winner_of
from tuner.report.parameter_analysis import LaunchReader, importance, local_sizes, stage_times
from tuner.report.range_figures import range_figures
from tuner.store.records import Tuning
from tuner.support.plurals import counted
from tuner.support.units import format_ns

# More points than this are drawn as pixels, which keeps the file small.
_VECTOR_POINTS = 300
# What fits a figure: rows of bars, cells along an axis, and kernels in a legend.
_MOST_BARS = 9
_MOST_CELLS = 9
_MOST_KERNELS = 7
# Bars and colour scales end at this multiple of the best time.
_SLOWEST_RATIO = 4


def problem_figures(tuning: Tuning, read_launches: LaunchReader) -> dict[str, Chart]:
    """Return a problem's figures by name, without those that its trials are too few for."""
    if tuning.is_ranged:
        return range_figures(tuning.entry) if tuning.entry else {}
    if len(tuning.failures) == len(tuning.verdicts):
        return {}
    with styled():
        figures = {
            "objective": _objective(tuning),
            "convergence": _convergence(tuning),
            "spread": _spread(tuning),
            "algorithms": _algorithms(tuning),
            "parameters": _parameters(tuning),
            "local-sizes": _local_sizes(tuning, read_launches),
        }
    return {name: figure for name, figure in figures.items() if figure}


def _objective(tuning: Tuning) -> Chart | None:
    """Draw the first two objectives against each other with their front, or one that is not time against time."""
    objectives = tuning.run.objectives
    if objectives == [Objective()]:
        return None
    has_front = len(objectives) > 1
    shown = objectives[:2] if has_front else [Objective(), *objectives]
    title = f"The front of {shown[0].name} and {shown[1].name}" if has_front else f"{shown[1].name} by time"
    figure, axes = chart(short(title, 48), left=1.0, right=0.3, top=0.48)

    outcomes = [trial.outcome for trial in tuning.verdicts]
    values = np.array([[each.value(outcome) for each in shown] for outcome in outcomes])  # A row for each config.
    is_winner = np.array([trial.candidate == winner_of(tuning) for trial in tuning.verdicts])

    # Configs that are far slower than the whole front would squeeze it into a corner.
    times = np.array([outcome.median_ns for outcome in outcomes])
    slowest = max([*times[front(outcomes, [Objective(), *objectives])], *times[is_winner]], default=math.inf)
    is_far = np.isfinite(times) & (times > 2 * slowest)

    dots: dict[str, Any] = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(values) > _VECTOR_POINTS}
    label = f"configs ({counted(int(is_far.sum()), 'slower one')} left out)" if is_far.any() else "configs"
    axes.plot(*values[~is_far].T, "o", color=canvas.GREY, alpha=0.7, label=label, **dots)
    if has_front:
        style = "o-" if len(objectives) == 2 else "o"  # A front of three is no line in two of its axes.
        axes.plot(*values[front(outcomes, objectives)].T, style, color=canvas.BLUE, markersize=5, label="front")
    axes.plot(*values[is_winner].T, "o", color=canvas.GREEN, markerfacecolor="none", markersize=10, label="winner")

    for letter, column, objective in zip("xy", values[~is_far].T, shown, strict=True):
        _label_objective_axis(axes, letter, column, objective)
    axes.grid(alpha=0.2)
    axes.legend(loc="lower left", bbox_to_anchor=(-0.15, 1), ncols=3, **LEGEND)
    return figure


def _label_objective_axis(axes: Axes, letter: str, values: Array, objective: Objective) -> None:
    """Give the x or y axis its ticks and its title. It is logarithmic where the values span more than a factor of 4."""
    axis = axes.xaxis if letter == "x" else axes.yaxis
    finite = values[np.isfinite(values)]
    if len(finite) and 0 < 4 * finite.min() < finite.max():
        axes.set(**{f"{letter}scale": "log"})
        log_ticks(axis)
    else:
        axis.set_major_locator(ticker.MaxNLocator(5))

    axis.set_major_formatter((lambda value, _: format_ns(value)) if objective.name == TIME else "{x:.4g}")
    axis.set_label_text(f"{short(objective.name, 24)} ({'more' if objective.maximize else 'less'} is better)")


def _convergence(tuning: Tuning) -> Chart:
    """Draw each trial's time in the order they ran, with the best so far as a line and failures along the top."""
    times = np.array([trial.outcome.median_ns for trial in tuning.verdicts])
    kernels = np.array([trial.candidate.kernel for trial in tuning.verdicts], object)
    numbers = np.arange(1, len(times) + 1)
    passed = np.isfinite(times)
    is_many = len(times) > _VECTOR_POINTS

    second_legend_row = 0.15 if len(set(kernels)) > 3 else 0
    figure, axes = chart("Each trial, and the best so far", top=0.48 + second_legend_row)

    names = list(dict.fromkeys(kernels[passed]))
    dots: dict[str, Any] = {"markersize": 2.5 if is_many else 4, "markeredgewidth": 0, "rasterized": is_many}
    handles = []
    for name, colour in zip(names, itertools.cycle((canvas.GREY, *canvas.COLOURS[1:]))):
        own = passed & (kernels == name)
        handles += axes.plot(numbers[own], times[own], "o", color=colour, alpha=0.8, **dots)
    handles = handles[:_MOST_KERNELS]
    labels = [short(name, 9) for name in names[:_MOST_KERNELS]]

    best = np.minimum.accumulate(times)
    steps = passed & (best == times)
    axes.step([*numbers[steps], len(times)], [*times[steps], best[-1]], where="post", color=canvas.BLUE, linewidth=1.6)

    if not passed.all():
        failed = numbers[~passed]
        by_height = axes.get_xaxis_transform()  # Its y runs from 0 at the bottom to 1 at the top.
        handles += axes.plot(
            failed, [0.97] * len(failed), "x", color=canvas.RED, markersize=4, transform=by_height, rasterized=is_many
        )
        labels.append("failed")

    axes.set(yscale="log", xlabel="trial", xlim=(0, len(times) + 1))
    axes.margins(y=0.12)
    log_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter(lambda value, _: format_ns(value))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", alpha=0.25)
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **LEGEND)
    return figure


def _spread(tuning: Tuning) -> Chart | None:
    """Draw a histogram of the working configs' times over the winner's, with the default marked."""
    times = np.array([trial.outcome.median_ns for trial in tuning.verdicts if trial.outcome.ok])
    if len(times) < 3:
        return None
    best = tuning.entry["median_ns"] if tuning.entry else times.min()
    default = tuning.entry and tuning.entry["default_ns"]
    figure, axes = chart(f"Spread of the {len(times):,} configs that work", left=0.55, right=0.2, top=0.48)

    # The bins reach a little past every config and both marks.
    ends = [times.min() / best, times.max() / best, 1, (default or best) / best]
    edges = np.geomspace(min(ends) / 1.03, max(ends) * 1.03, 25)
    axes.stairs(np.histogram(times / best, edges)[0], edges, fill=True, color="#a9c9e4")
    axes.axvline(1, color=canvas.GREEN, linewidth=1.4, label="winner" if tuning.entry else "best")
    if default:
        axes.axvline(default / best, color="black", linestyle=":", linewidth=1.4, label="default")

    axes.set(xscale="log", xlabel=f"time over the {'winner' if tuning.entry else 'best'}'s", ylabel="configs")
    log_ticks(axes.xaxis)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.yaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **LEGEND)
    return figure


class _Segment(NamedTuple):
    """A part of an algorithm's bar."""

    label: str
    time_ns: float
    colour: str


def _segments(trial: Trial, colours: dict[str, str]) -> list[_Segment]:
    """Split a trial's time into its stages and what is left between them."""
    stages = stage_times(trial)
    if not stages:
        return [_Segment("one stage", trial.outcome.median_ns, canvas.COLOURS[0])]
    segments = [_Segment(short(stage, 12), time_ns, colours[stage]) for stage, time_ns in stages.items()]
    return [*segments, _Segment("between launches", trial.outcome.median_ns - sum(stages.values()), canvas.PALE)]


def _algorithms(tuning: Tuning) -> Chart | None:
    """Draw each algorithm's best time as a bar that is split into its stages."""
    best = best_by_route(tuning)
    names = list(best)[:_MOST_BARS]
    trials = [best[name] for name in names]
    stages = list(dict.fromkeys(stage for trial in trials for stage in stage_times(trial)))
    if len(names) < 2 and not stages:
        return None
    figure, axes = bar_chart("Each algorithm's best (* not confirmed)", names, left=1.3, bottom=0.45)
    colours = dict(zip(stages, itertools.cycle(canvas.COLOURS[1:])))

    # A hopeless algorithm's bar is shrunk to a limit, so that the others' stages can be told apart.
    times_ns = [trial.outcome.median_ns for trial in trials]
    limit_ns = min(max(times_ns), _SLOWEST_RATIO * times_ns[0])

    # The rectangles' corners, by label and colour. Each kind is drawn at once, and has one key in the legend.
    boxes: dict[tuple[str, str], list[list[tuple[float, float]]]] = {}
    for row, (trial, time_ns) in enumerate(zip(trials, times_ns, strict=True)):
        length = min(limit_ns, time_ns)
        top, bottom = row - 0.34, row + 0.34
        start = 0.0
        for segment in _segments(trial, colours):
            if (width := segment.time_ns * length / time_ns) > 0:
                end = start + width
                rectangle = [(start, top), (end, top), (end, bottom), (start, bottom)]
                boxes.setdefault((segment.label, segment.colour), []).append(rectangle)
                start = end

        is_winner = trial.candidate == winner_of(tuning)
        text = f"… {format_ns(time_ns)}" if time_ns > limit_ns else format_ns(time_ns)
        if is_winner:
            text += ", winner"
        elif trial.phase != "confirm":
            text += "*"
        beside_bar(axes, length, row, text, is_bold=is_winner)

    bars = {
        label: axes.add_collection(PolyCollection(corners, color=colour, linewidth=0), autolim=False)
        for (label, colour), corners in boxes.items()
    }
    axes.set_xlim(0, max(1.4 * limit_ns, 1.75 * times_ns[0]))  # Room for the texts, of which the winner's is longest.
    figure.legend(bars.values(), list(bars), loc="lower center", ncols=4, **LEGEND)
    return figure


def _parameters(tuning: Tuning) -> Chart | None:
    """Draw each parameter's importance as a bar."""
    by_name = importance(tuning)
    parts = list(by_name.values())[:_MOST_BARS]
    if len(parts) < 2 or not parts[0]:
        return None
    figure, axes = bar_chart("Parameters' parts of the variation in time", list(by_name)[:_MOST_BARS], left=1.3)
    axes.barh(range(len(parts)), parts, 0.68, color=canvas.COLOURS[0])
    for row, part in enumerate(parts):
        beside_bar(axes, part, row, f"{part:.0%}")
    axes.set_xlim(0, 1.2 * parts[0])
    return figure


def _local_sizes(tuning: Tuning, read_launches: LaunchReader) -> Chart | None:
    """Draw a heat map of the best time at each local size."""
    stage, best_ns = local_sizes(tuning, read_launches)
    if len(best_ns) < 2:
        return None

    # Each axis keeps the sizes of the fastest cells.
    fastest = sorted(best_ns, key=best_ns.__getitem__)
    across = sorted(list(dict.fromkeys(x for x, _ in fastest))[:_MOST_CELLS])
    down = sorted(list(dict.fromkeys(y for _, y in fastest))[:_MOST_CELLS])
    ratios = np.array([[best_ns.get((x, y), math.nan) / best_ns[fastest[0]] for x in across] for y in down])

    figure, axes = chart(f"Best {short(stage, 12)} time by local size, over the best".replace("  ", " "), left=0.6)
    colours = matplotlib.colormaps["YlOrRd"].with_extremes(bad="#f1f3f5")
    axes.pcolormesh(ratios, cmap=colours, norm=LogNorm(1, _SLOWEST_RATIO), edgecolors="white", linewidth=0.6)
    for row, column in np.argwhere(np.isfinite(ratios)):
        ratio = ratios[row, column]
        text = f"{ratio:.2f}" if ratio < 9.995 else f"{ratio:.0f}"
        weight = "bold" if ratio == 1 else "normal"
        colour = "white" if ratio > 2.4 else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8, color=colour, weight=weight)

    axes.set_xticks(np.arange(len(across)) + 0.5, list(map(str, across)))
    axes.set_yticks(np.arange(len(down)) + 0.5, list(map(str, down)))
    axes.set(xlabel="work-items on axis 0", ylabel="on the other axes")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure
