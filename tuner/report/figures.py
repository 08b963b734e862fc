"""One problem's figures. Each is None where its trials are too few to show anything."""

import itertools
import math

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm

from tuner.core.objective import TIME, Objective, front
from tuner.report import canvas
from tuner.report.canvas import Chart, bar_chart, beside_bar, chart, log_ticks, short, styled
from tuner.report.conclusions import best_by_route
from tuner.report.metrics import winner_of
from tuner.report.parameter_analysis import LaunchReader, importance, local_sizes, stage_times
from tuner.store.records import Tuning
from tuner.support.units import format_ns

# More points than this are drawn as pixels, which keeps the file small.
_VECTOR_POINTS = 300
_MOST_BARS, _MOST_CELLS = 9, 9
_SLOW = 4
_LEGEND = {"columnspacing": 0.9, "handlelength": 1.3, "handletextpad": 0.35, "borderaxespad": 0.1}


def problem_figures(tuning: Tuning, read_launches: LaunchReader) -> dict[str, Chart]:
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
    objectives, outcomes = tuning.run.objectives, [trial.outcome for trial in tuning.verdicts]
    if objectives == [Objective()]:
        return None
    shown = objectives[:2] if len(objectives) > 1 else [Objective(), *objectives]
    values = np.array([[each.value(outcome) for each in shown] for outcome in outcomes])
    title = (
        f"The front of {' and '.join(each.name for each in shown)}" if objectives[1:] else f"{shown[1].name} by time"
    )
    figure, axes = chart(short(title, 48), left=0.8, right=0.3, top=0.48)
    dots = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(values) > _VECTOR_POINTS}
    # Configs that are far slower than the whole front would squeeze it into a corner.
    times = np.array([outcome.median_ns for outcome in outcomes])
    is_winner = np.array([trial.candidate == winner_of(tuning) for trial in tuning.verdicts])
    slowest = max([*times[front(outcomes, [Objective(), *objectives])], *times[is_winner]], default=math.inf)
    is_far = np.isfinite(times) & (times > 2 * slowest)
    label = f"configs ({is_far.sum()} slower ones left out)" if is_far.any() else "configs"
    axes.plot(*values[~is_far].T, "o", color=canvas.GREY, alpha=0.7, label=label, **dots)  # type: ignore[arg-type]
    if objectives[1:]:
        style = "o-" if len(objectives) == 2 else "o"
        axes.plot(*values[front(outcomes, objectives)].T, style, color=canvas.BLUE, markersize=5, label="front")
    axes.plot(*values[is_winner].T, "o", color=canvas.GREEN, markerfacecolor="none", markersize=10, label="winner")
    for axis, column, objective, scale in zip((axes.xaxis, axes.yaxis), values[~is_far].T, shown, "xy", strict=True):
        finite = column[np.isfinite(column)]
        if len(finite) and 0 < 4 * finite.min() < finite.max():
            axes.set(**{f"{scale}scale": "log"})
            log_ticks(axis)
        else:
            axis.set_major_locator(ticker.MaxNLocator(5))
        axis.set_major_formatter((lambda value, _: format_ns(value)) if objective.name == TIME else "{x:.4g}")
        axis.set_label_text(f"{short(objective.name, 24)} ({'more' if objective.maximize else 'less'} is better)")
    axes.grid(alpha=0.2)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, **_LEGEND)
    return figure


def _convergence(tuning: Tuning) -> Chart:
    times = np.array([trial.outcome.median_ns for trial in tuning.verdicts])
    kernels = np.array([trial.candidate.kernel for trial in tuning.verdicts], object)
    numbers, passed = np.arange(1, len(times) + 1), np.isfinite(times)
    figure, axes = chart("Each trial, and the best so far", top=0.48 + 0.15 * (len(set(kernels)) > 3))
    is_many, names = len(times) > _VECTOR_POINTS, list(dict.fromkeys(kernels[passed]))
    dots = {"markersize": 2.5 if is_many else 4, "markeredgewidth": 0, "alpha": 0.8, "rasterized": is_many}
    lines = [
        axes.plot(numbers[passed & (kernels == name)], times[passed & (kernels == name)], "o", color=colour, **dots)[0]  # type: ignore[arg-type]
        for name, colour in zip(names, itertools.cycle((canvas.GREY, *canvas.COLOURS[1:])))
    ]
    labels = [short(name, 9) for name in names[:7]]
    best = np.minimum.accumulate(times)
    steps = passed & (best == times)
    axes.step([*numbers[steps], len(times)], [*times[steps], best[-1]], where="post", color=canvas.BLUE, linewidth=1.6)
    del lines[7:]
    if not passed.all():
        failed, top = numbers[~passed], axes.get_xaxis_transform()
        lines += axes.plot(
            failed, [0.97] * len(failed), "x", color=canvas.RED, markersize=4, transform=top, rasterized=is_many
        )
        labels.append("failed")
    axes.set(yscale="log", xlabel="trial", xlim=(0, len(times) + 1))
    axes.margins(y=0.12)
    log_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter(lambda value, _: format_ns(value))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", alpha=0.25)
    axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **_LEGEND)
    return figure


def _spread(tuning: Tuning) -> Chart | None:
    times = np.array([trial.outcome.median_ns for trial in tuning.verdicts if trial.outcome.ok])
    if len(times) < 3:
        return None
    best = tuning.entry["median_ns"] if tuning.entry else times.min()
    figure, axes = chart(f"Spread of the {len(times):,} configs that work", left=0.55, right=0.2, top=0.48)
    default = tuning.entry and tuning.entry["default_ns"]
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
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **_LEGEND)
    return figure


def _algorithms(tuning: Tuning) -> Chart | None:
    best = best_by_route(tuning)
    names = list(best)[:_MOST_BARS]
    stages = list(dict.fromkeys(stage for name in names for stage in stage_times(best[name])))
    if len(names) < 2 and not stages:
        return None
    figure, axes = bar_chart("Each algorithm's best (* not confirmed)", names, left=1.3, bottom=0.45)
    colours = dict(zip(stages, itertools.cycle(canvas.COLOURS[1:])))
    boxes: dict[tuple[str, str], list[list[tuple[float, float]]]] = {}
    # A hopeless algorithm runs off the edge, so that the others' stages can be told apart.
    times_ns = [best[name].outcome.median_ns for name in names]
    limit = min(max(times_ns), _SLOW * times_ns[0])
    for row, (name, time_ns) in enumerate(zip(names, times_ns, strict=True)):
        start, total, own = 0.0, min(limit, time_ns), stage_times(best[name])
        parts = [(short(stage, 12), own_ns, colours[stage]) for stage, own_ns in own.items()]
        rest = ("between launches", canvas.PALE) if own else ("one stage", canvas.COLOURS[0])
        for label, own_ns, colour in [*parts, (rest[0], time_ns - sum(own.values()), rest[1])]:
            if (width := own_ns * total / time_ns) > 0:
                end, top, bottom = start + width, row - 0.34, row + 0.34
                boxes.setdefault((label, colour), []).append([(start, top), (end, top), (end, bottom), (start, bottom)])
                start = end
        is_winner = best[name].candidate == winner_of(tuning)
        mark = ", winner" if is_winner else "*" * (best[name].phase != "confirm")
        beside_bar(axes, total, row, f"{'… ' * (time_ns > limit)}{format_ns(time_ns)}{mark}", is_bold=is_winner)
    bars = {
        label: axes.add_collection(PolyCollection(corners, color=colour, linewidth=0), autolim=False)
        for (label, colour), corners in boxes.items()
    }
    axes.set_xlim(0, max(1.4 * limit, 1.75 * times_ns[0]))
    figure.legend(bars.values(), list(bars), loc="lower center", ncols=4, **_LEGEND)
    return figure


def _parameters(tuning: Tuning) -> Chart | None:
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
    stage, best_ns = local_sizes(tuning, read_launches)
    if len(best_ns) < 2:
        return None
    fastest = sorted(best_ns, key=best_ns.__getitem__)
    across, down = (sorted(list(dict.fromkeys(cell[axis] for cell in fastest))[:_MOST_CELLS]) for axis in (0, 1))
    ratios = np.array([[best_ns.get((x, y), math.nan) / best_ns[fastest[0]] for x in across] for y in down])
    figure, axes = chart(f"Best {short(stage, 12)} time by local size, over the best".replace("  ", " "), left=0.6)
    colours = matplotlib.colormaps["YlOrRd"].with_extremes(bad="#f1f3f5")
    axes.pcolormesh(ratios, cmap=colours, norm=LogNorm(1, _SLOW), edgecolors="white", linewidth=0.6)
    for row, column in np.argwhere(np.isfinite(ratios)):
        ratio = ratios[row, column]
        text, weight = f"{ratio:.{2 if ratio < 9.995 else 0}f}", "bold" if ratio == 1 else "normal"
        colour = "white" if ratio > 2.4 else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8, color=colour, weight=weight)
    axes.set_xticks(np.arange(len(across)) + 0.5, list(map(str, across)))
    axes.set_yticks(np.arange(len(down)) + 0.5, list(map(str, down)))
    axes.set(xlabel="work-items on axis 0", ylabel="on the other axes")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure
