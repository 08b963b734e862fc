"""What the overviews of one device show: its roofline, and a model's costliest layers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tuner.report.metrics import peak_of
from tuner.store.records import Tuning

Numbered = Sequence[tuple[int, Tuning]]
"""Tunings, each after its number in the report's summary."""

# Points that are nearer than this, in percent of the figure, cover each other.
_COVERING_DISTANCE = 0.8
MOST_LAYERS = 10


class Layout(NamedTuple):
    """A roofline's geometry, in inches. The page needs it too, to lay a link over each point of the image."""

    name: str
    size: tuple[float, float]  # Width and height.
    margins: tuple[float, float, float, float]  # Left, right, bottom and top.


WIDE = Layout("roofline", (7.2, 4.0), (0.95, 0.1, 0.45, 0.65))
NARROW = Layout("narrow-roofline", (3.9, 4.8), (0.95, 0.15, 1.05, 0.3))
LAYOUTS = (WIDE, NARROW)


class Point(NamedTuple):
    """A problem on a roofline. `intensity` is FLOPs per byte. The rates are FLOPs per ns, or NaN where one failed."""

    number: int
    label: str
    intensity: float
    tuned: float
    default: float


class Dot(NamedTuple):
    """A point's winner or default, with its place in each layout and the other points that it covers."""

    point: Point
    is_default: bool
    wide: tuple[float, float]
    narrow: tuple[float, float]
    covered: list[Point]


class Roofline(NamedTuple):
    """A device's winners under its ceilings.

    `copy` is in bytes per ns. `peaks` has the FLOPs per ns of each kind of arithmetic that some point may use.
    """

    points: list[Point]
    copy: float
    peaks: dict[str, float]

    @property
    def limits(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The ends of the x and the y axis, which take in every point and each ceiling's corner."""
        corners = [rate / self.copy for rate in self.peaks.values()]
        intensities = [*(each.intensity for each in self.points), *corners]
        left, right = min(intensities) / 2, max(intensities) * 2

        rates = [rate for each in self.points for rate in (each.tuned, each.default) if not math.isnan(rate)]
        bottom = min(*rates, left * self.copy) / 1.5
        top = max(*rates, *self.peaks.values()) * 1.5
        return (left, right), (bottom, top)

    def place(self, point: Point, layout: Layout = WIDE, is_default: bool = False) -> tuple[float, float]:
        """Return where a point's winner or default is drawn, in percent of the figure from its left and its bottom."""
        x_ends, y_ends = self.limits
        width, height = layout.size
        left, right, bottom, top = layout.margins
        x = _percent_along(point.intensity, x_ends, width, left, right)
        y = _percent_along(point.default if is_default else point.tuned, y_ends, height, bottom, top)
        return x, y

    def dots(self) -> list[Dot]:
        """Return what can be pointed at: each winner, and then each default that its own winner does not cover."""
        winners = [(point, self.place(point)) for point in self.points]
        defaults = [(point, self.place(point, is_default=True)) for point in self.points]

        dots = []
        for is_default, placed in ((False, winners), (True, defaults)):
            for point, place in placed:
                if math.isnan(place[1]) or (is_default and math.dist(place, self.place(point)) < _COVERING_DISTANCE):
                    continue
                near = [other for other, there in placed if math.dist(place, there) < _COVERING_DISTANCE]
                covered = [other for other in near if other is not point]
                dots.append(Dot(point, is_default, place, self.place(point, NARROW, is_default), covered))
        return dots


def _percent_along(value: float, ends: tuple[float, float], inches: float, before: float, after: float) -> float:
    """Return a value's place on a log axis, in percent of a figure that has margins `before` and `after` it."""
    low, high = ends
    along_axis = math.log(value / low) / math.log(high / low)
    return 100 * (before + along_axis * (inches - before - after)) / inches


class LayerCost(NamedTuple):
    """A problem's cost in a model, summed over the `nodes` that have it. `part` is of the tuned model's time."""

    number: int
    label: str
    nodes: int
    tuned_ns: float
    default_ns: float
    part: float


def roofline_of(numbered: Numbered) -> Roofline | None:
    """Return the winners that count FLOPs, under the device's ceilings."""
    points = []
    peaks: dict[str, float] = {}
    copy_rate = 0.0
    for number, tuning in numbered:
        flops, nbytes = tuning.details["flops"], tuning.details["bytes"]
        if tuning.entry and not tuning.is_ranged and tuning.run.ceilings and flops and nbytes:
            tuned = flops / (tuning.entry["median_ns"] or math.nan)
            default = flops / (tuning.entry["default_ns"] or math.nan)
            points.append(Point(number, tuning.label, flops / nbytes, tuned, default))

            name, rate = peak_of(tuning)
            peaks[name] = rate
            copy_rate = tuning.run.ceilings.bytes_per_ns
    return Roofline(points, copy_rate, peaks) if points else None


def layer_costs(numbered: Numbered) -> list[LayerCost]:
    """Return a model's costliest distinct layers; or none, where there are not two to compare."""
    numbered = [(number, tuning) for number, tuning in numbered if not tuning.is_ranged]  # A range has no one cost.
    total_ns = sum(len(each.details["nodes"]) * each.entry["median_ns"] for _, each in numbered if each.entry)
    costs = []
    for number, tuning in numbered:
        if tuning.entry:
            nodes = len(tuning.details["nodes"])
            tuned_ns = nodes * tuning.entry["median_ns"]
            default_ns = nodes * (tuning.entry["default_ns"] or 0)
            costs.append(LayerCost(number, tuning.label, nodes, tuned_ns, default_ns, tuned_ns / total_ns))

    if len(costs) < 2:
        return []
    return sorted(costs, key=lambda cost: -cost.tuned_ns)[:MOST_LAYERS]
