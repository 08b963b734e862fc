"""What the overviews of one device show: its roofline, and a model's costliest layers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tuner.report.metrics import peak_of
from tuner.store.records import Tuning

Numbered = Sequence[tuple[int, Tuning]]

# These are the roofline's width and height, and its left, right, bottom and top margins, in inches.
SIZE, MARGINS = (7.2, 4.0), (0.95, 0.1, 0.45, 0.65)
MOST_LAYERS = 10


class Point(NamedTuple):
    number: int
    label: str
    intensity: float
    tuned: float
    default: float


class Roofline(NamedTuple):
    """Rates are in a nanosecond. `peaks` has each kind of arithmetic that some point may use."""

    points: list[Point]
    copy: float
    peaks: dict[str, float]

    @property
    def limits(self) -> tuple[tuple[float, float], tuple[float, float]]:
        across = [*(each.intensity for each in self.points), *(rate / self.copy for rate in self.peaks.values())]
        left, right = min(across) / 2, max(across) * 2
        rates = [rate for each in self.points for rate in (each.tuned, each.default) if not math.isnan(rate)]
        return (left, right), (min(*rates, left * self.copy) / 1.5, max(*rates, *self.peaks.values()) * 1.5)

    def place(self, point: Point) -> tuple[float, float]:
        """Return where a point is drawn, in percent of the figure from its left and from its bottom."""
        axes = zip((point.intensity, point.tuned), self.limits, SIZE, (MARGINS[:2], MARGINS[2:]), strict=True)
        x, y = (
            100 * (before + math.log(value / low) / math.log(high / low) * (size - before - after)) / size
            for value, (low, high), size, (before, after) in axes
        )
        return x, y

    def neighbourhoods(self) -> list[tuple[Point, tuple[float, float], list[Point]]]:
        """Return each point with its place, and the others that it covers."""
        placed = [(point, self.place(point)) for point in self.points]
        return [
            (point, at, [other for other, there in placed if other is not point and math.dist(at, there) < 1.5])
            for point, at in placed
        ]


class LayerCost(NamedTuple):
    """The times are summed over the `nodes` that a problem stands for. `part` is of the tuned model's time."""

    number: int
    label: str
    nodes: int
    tuned_ns: float
    default_ns: float
    part: float


def roofline_of(numbered: Numbered) -> Roofline | None:
    """Return the winners that count FLOPs, under the device's ceilings."""
    points, peaks, copy = [], dict[str, float](), 0.0
    for number, each in numbered:
        flops, nbytes = each.details["flops"], each.details["bytes"]
        if each.entry and each.run.ceilings and flops and nbytes:
            rates = (flops / (each.entry[key] or math.nan) for key in ("median_ns", "default_ns"))
            points.append(Point(number, each.label, flops / nbytes, *rates))
            peaks, copy = dict([*peaks.items(), peak_of(each)]), each.run.ceilings.bytes_per_ns
    return Roofline(points, copy, peaks) if points else None


def layer_costs(numbered: Numbered) -> list[LayerCost]:
    """Return a model's costliest distinct layers; or none, where there are not two to compare."""
    timed = [(n, each.label, len(each.details["nodes"]), each.entry) for n, each in numbered if each.entry]
    total = sum(count * entry["median_ns"] for _, _, count, entry in timed)
    costs = [
        LayerCost(n, label, count, tuned_ns, count * (entry["default_ns"] or 0), tuned_ns / total)
        for n, label, count, entry in timed
        for tuned_ns in [count * entry["median_ns"]]
    ]
    return sorted(costs, key=lambda cost: -cost.tuned_ns)[:MOST_LAYERS] if costs[1:] else []
