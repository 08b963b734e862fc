"""What the figures share. They use matplotlib's objects alone, so a user's pyplot state is left as it is."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

BLUE = "#1f6fb4"
GREEN = "#1b8a5a"
RED = "#c4392d"
GREY = "#7b858e"
PALE = "#c5cbd1"
# For series that only need telling apart.
COLOURS = ("#3f8fc9", "#e08a1e", "#9a4fc4", "#2aa876", "#a8763e", "#d65f9e", "#c2b520")
SIZE = (4.4, 2.9)  # Width and height, in inches.
# A legend that is tight enough for a row above the axes.
LEGEND = {"columnspacing": 0.9, "handlelength": 1.3, "handletextpad": 0.35, "borderaxespad": 0.1}
_CHARACTERS_PER_INCH = 13.5  # At the font size below.
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "legend.fontsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Names are the user's text, in which a $ is no formula. In a file they stay text too, which is quick and small.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tuner",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
}


class Chart(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with styled():
            self.savefig(text, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        return text.getvalue()


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style to whatever is drawn or saved inside."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has more fonts.
        yield


def chart(
    title: str,
    *,
    left: float = 0.7,
    right: float = 0.1,
    bottom: float = 0.45,
    top: float = 0.3,
    size: Sequence[float] = SIZE,
) -> tuple[Chart, Axes]:
    """Make a figure with one set of axes.

    The margins are in inches. They are fixed, since a layout engine would draw each figure twice.
    """
    width, height = size
    figure = Chart(figsize=(width, height))
    axes = figure.add_axes((left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height))
    figure.text(0.08 / width, 1 - 0.07 / height, title, fontsize=9.5, fontweight="bold", va="top")
    return figure, axes


def bar_chart(
    title: str, names: Sequence[str], *, left: float, bottom: float = 0.1, size: Sequence[float] = SIZE
) -> tuple[Chart, Axes]:
    """Make a figure with rows for bars whose values are written beside them, the first at the top."""
    figure, axes = chart(title, left=left, right=0.05, bottom=bottom, size=size)
    axes.set_axis_off()
    axes.set_ylim(max(len(names), 6) - 0.5, -0.5)  # Room for six rows keeps a few bars from growing thick.

    for row, name in enumerate(names):
        label = short(name, round(_CHARACTERS_PER_INCH * left))
        axes.text(-0.02, row, label, ha="right", va="center", transform=axes.get_yaxis_transform())
    return figure, axes


def beside_bar(axes: Axes, end: float, row: int, text: str, is_bold: bool = False) -> None:
    """Write a text just past the `end` of a row's bar."""
    axes.text(end, row, f"\N{NO-BREAK SPACE}{text}", va="center", weight="bold" if is_bold else "normal")


def log_ticks(axis: Axis) -> None:
    """Put an axis's ticks at round values, however narrow or wide its range."""
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif high < 40 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=12))
    elif high < 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3), numticks=12))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1,), numticks=12))
    axis.set_minor_locator(ticker.NullLocator())


def short(text: str, most: int) -> str:
    """Return text as a label: one line of at most `most` characters, with only what XML can hold."""
    line = re.sub("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", " ", text)
    return line if len(line) <= most else f"{line[: most - 1]}…"
