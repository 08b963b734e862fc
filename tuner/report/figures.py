"""The report's figures. They use matplotlib's objects alone, so a user's pyplot state is left as it is."""

import itertools

from matplotlib import ticker
from matplotlib.figure import Figure

from tuner.report.frames import configs_frame
from tuner.store.records import Tuning
from tuner.units import format_ns

_BLUE, _GREEN, _RED = "#1f6fb4", "#1b8a5a", "#c4392d"
_KERNEL_COLOURS = ("#7b858e", "#e08a1e", "#9a4fc4", "#2aa8b8")


def convergence(tuning: Tuning) -> Figure:
    """Each config's time in the order of the search, the best so far, and the confirmed times."""
    frame = configs_frame(tuning, parameters=False)
    frame.index += 1
    times, failed = frame["median_ns"], frame.index[frame["status"] != "ok"]
    figure = Figure(figsize=(6.4, 3.3))
    figure.subplots_adjust(left=0.125, right=0.98, top=0.88, bottom=0.15)
    axes = figure.subplots()
    kernels = times.groupby(frame["kernel"])
    for (name, own), colour in zip(kernels, itertools.cycle(_KERNEL_COLOURS)):
        label = str(name).replace("$", r"\$").lstrip("_") if len(kernels) > 1 else "trial"
        axes.plot(own.index, own, "o", color=colour, markersize=4, alpha=0.8, markeredgewidth=0, label=label)
    axes.step(times.index, times.cummin().ffill(), where="post", color=_BLUE, linewidth=1.8, label="best so far")
    for name, label, colour in (("default_ns", "default", "black"), ("median_ns", "confirmed", _GREEN)):
        if tuning.entry and tuning.entry[name]:
            axes.axhline(tuning.entry[name], color=colour, linestyle=":" if name == "default_ns" else "--", label=label)
    if len(failed):
        along_the_top = axes.get_xaxis_transform()
        axes.plot(failed, [0.97] * len(failed), "x", color=_RED, markersize=5, transform=along_the_top, label="failed")
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 4 * low:
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5))
    else:
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=12))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(lambda value, _: format_ns(value))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="trial", xlim=(0, len(frame) + 1))
    axes.grid(axis="y", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.47, 1),
        ncols=7,
        frameon=False,
        fontsize=8,
        columnspacing=0.9,
        handlelength=1.5,
        handletextpad=0.4,
    )
    return figure
