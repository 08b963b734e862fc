"""A range cut into narrow boxes, each of which gets one config. Thresholds lie between them."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tuner.core import round_up
from tuner.core.ranges import Range
from tuner.search.ranges.sizes import Box, Interval, Size, roundest_size

Label = TypeVar("Label", bound=Hashable)

# One axis has so many intervals to a doubling, and no fewer than the second in all.
_INTERVALS_PER_OCTAVE = 3
_FEWEST_INTERVALS = 16
# By the count of axes: the most intervals on each, and how many of the seen sizes get an interval of their own.
_MOST_INTERVALS = {1: 96, 2: 10, 3: 5}
_MOST_SINGLED_OUT = {1: 16, 2: 2, 3: 1}
# Beside sizes that were seen, all the others together weigh this much.
_UNSEEN_WEIGHT = 0.02
# A rule that changes its verdict more often along an axis goes by divisibility, which no threshold can follow.
_MOST_FLIPS = 4


class Cells:
    """A grid of boxes that covers some ranges. `breaks` has, for each axis, further sizes at which a box must begin.

    Attributes:
        axes: The intervals of each axis.
        boxes: Every cell, with the last axis changing fastest.
        weights: How much each cell counts. They sum to 1.
        centres: Each cell's centre, as a row of logarithms to base 2.
    """

    def __init__(self, ranges: Sequence[Range], breaks: Sequence[Collection[int]] = ()) -> None:
        self.ranges = ranges
        self.steps = [each.multiple_of for each in ranges]
        self.axes = [_intervals(each, len(ranges), breaks[axis] if breaks else ()) for axis, each in enumerate(ranges)]
        self.boxes: list[Box] = list(itertools.product(*self.axes))

        by_axis = [_weights(each, intervals) for each, intervals in zip(ranges, self.axes, strict=True)]
        self.weights = np.array([math.prod(parts) for parts in itertools.product(*by_axis)])
        self.centres = np.log2(np.array(self.boxes, float)).mean(axis=2)

    def breaks_of(self, is_legal: Callable[[Size], bool]) -> list[set[int]]:
        """Return, for each axis, the exact sizes at which a rule changes its verdict, unless it does so all along."""
        found: list[set[int]] = [set() for _ in self.axes]
        corners = [each.low for each in self.ranges], [each.high for each in self.ranges]
        for axis, intervals in enumerate(self.axes):
            for corner in corners:

                def holds_at(number: int, axis: int = axis, corner: list[int] = corner) -> bool:
                    return is_legal((*corner[:axis], number, *corner[axis + 1 :]))

                numbers = sorted({end for interval in intervals for end in interval})
                flips = [(low, high) for low, high in itertools.pairwise(numbers) if holds_at(low) != holds_at(high)]
                if len(flips) <= _MOST_FLIPS:
                    found[axis] |= {_first_changed(holds_at, flip, self.steps[axis]) for flip in flips}
        return found

    def joined(self, labels: Sequence[Label | None]) -> dict[Box, Label]:
        """Join neighbouring cells that have equal labels into boxes. Cells without a label are left out."""
        boxes = {box: label for box, label in zip(self.boxes, labels, strict=True) if label is not None}
        for axis in reversed(range(len(self.axes))):
            boxes = _joined_along(boxes, axis, self.steps[axis])
        return dict(sorted(boxes.items(), key=lambda item: item[0]))


def _intervals(axis: Range, axis_count: int, breaks: Collection[int]) -> list[Interval]:
    step = axis.multiple_of
    past_end = axis.high + step
    wanted = max(_FEWEST_INTERVALS, math.ceil(_INTERVALS_PER_OCTAVE * math.log2(past_end / axis.low)))
    edges = np.geomspace(axis.low, past_end, min(wanted, _MOST_INTERVALS[axis_count]) + 1)

    # An interval ends at the roundest size near its edge, since a config's time jumps just past a multiple of a tile.
    starts = {axis.low, *breaks}
    for first, following in itertools.pairwise(np.sqrt(edges[:-1] * edges[1:])):
        near = round_up(math.floor(first), step), math.floor(following)
        starts.add(roundest_size(near, step) + step)
    for size, _ in Counter(axis.seen).most_common(_MOST_SINGLED_OUT[axis_count]):
        starts |= {size, size + step}

    ordered = sorted(start for start in starts if start in axis)
    return [(start, following - step) for start, following in itertools.pairwise([*ordered, past_end])]


def _weights(axis: Range, intervals: Sequence[Interval]) -> list[float]:
    """Weigh each doubling of the size alike, or each interval by the sizes that were seen in it."""
    step = axis.multiple_of
    whole = math.log((axis.high + step) / axis.low)
    even = [math.log((high + step) / low) / whole for low, high in intervals]
    if not axis.seen:
        return even

    counts, _ = np.histogram(axis.seen, [*(low for low, _ in intervals), axis.high + step])
    seen = counts / len(axis.seen)
    return [(1 - _UNSEEN_WEIGHT) * own + _UNSEEN_WEIGHT * other for own, other in zip(seen, even, strict=True)]


def _first_changed(holds_at: Callable[[int], bool], interval: Interval, step: int) -> int:
    """Find by bisection the first size of an interval whose verdict is that of its high end."""
    low, high = interval
    while high - low > step:
        middle = round_up((low + high) // 2, step)
        middle = min(middle, high - step)
        if holds_at(middle) == holds_at(high):
            high = middle
        else:
            low = middle
    return high


def _joined_along(boxes: Mapping[Box, Label], axis: int, step: int) -> dict[Box, Label]:
    lines: dict[tuple[Box, Label], list[Interval]] = defaultdict(list)  # By the other axes' intervals and the label.
    for box in sorted(boxes):
        intervals = lines[box[:axis] + box[axis + 1 :], boxes[box]]
        low, high = box[axis]
        if intervals and intervals[-1][1] + step == low:
            low, _ = intervals.pop()
        intervals.append((low, high))

    joined = {}
    for (others, label), intervals in lines.items():
        for interval in intervals:
            joined[*others[:axis], interval, *others[axis:]] = label
    return joined
