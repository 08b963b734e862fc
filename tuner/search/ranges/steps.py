"""Finding the sizes at which a step in the chosen configs' time may hide.

    time                  o-----o        A config's time jumps where it needs a further tile, or a further wave of
                   ?      |              work-groups. Just past the jump, a rival may be far faster.
         o-----o..........|
              181        307  size

A time hardly ever falls as the size grows. So between two timed sizes, no step is higher than the rise from the one to
the other. A flat stretch needs no further size, however long it is, and a steep one is halved until it is flat enough.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuner.core.ranges import Range
from tuner.search.ranges.losses import Entrant
from tuner.search.ranges.sizes import Size, middle_of, octaves_between

# Two sizes are timed at different moments, so this ratio of their times may be noise.
_NOISE_RATIO = 1.06
# A gap is halved where it may hide a step of this ratio, which would leave a size at 80% of its best speed,
_STEEP_RATIO = 1.25
# or where it may hide this much of the whole range's mean loss.
_LEAST_STAKE = 0.01
# No gap under so many doublings is halved, since the thresholds lie further apart than that.
_NARROWEST_OCTAVES = 0.15
# In a gap of over so many doublings, a rival that leads at its start may also draw further ahead unseen.
_WIDE_OCTAVES = 0.5
# The times of twins are within this ratio of each other.
_TWIN_RATIO = 1.15


class Gap(NamedTuple):
    """The sizes between two neighbours that were timed.

    Attributes:
        below: The timed size under them.
        above: The timed size over them.
        middle: An awkward size halfway.
        stake: The most that a step here can add to the range's mean loss.
    """

    below: Size
    above: Size
    middle: Size
    stake: float

    def smooth_ns(self, times_ns: Mapping[Size, float]) -> float:
        """Return the time in the middle if there is no step: that of a power law through the two neighbours."""
        part = octaves_between(self.below, self.middle) / octaves_between(self.below, self.above)
        return float(times_ns[self.below] * (times_ns[self.above] / times_ns[self.below]) ** part)


def doubtful_gaps(served_ns: Mapping[Size, float], best_ns: Mapping[Size, float], axis: Range) -> list[Gap]:
    """Return the gaps of one range that are worth halving.

    Args:
        served_ns: The least time of the chosen configs, at each size where they were timed.
        best_ns: The least time of any config, at the same sizes.
        axis: The range.
    """
    step = axis.multiple_of
    whole_octaves = octaves_between((axis.low,), (axis.high + step,))

    gaps = []
    for below, above in itertools.pairwise(sorted(served_ns)):
        first, last = below[0] + step, above[0] - step
        octaves = octaves_between(below, above)
        if first > last or octaves < _NARROWEST_OCTAVES:
            continue

        lowest_ns = best_ns[below] if octaves > _WIDE_OCTAVES else served_ns[below]
        rise = served_ns[above] / lowest_ns
        stake = octaves / whole_octaves * math.log(rise / _NOISE_RATIO)
        if rise > _STEEP_RATIO or stake > _LEAST_STAKE:
            gaps.append(Gap(below, above, middle_of(((first, last),), [step]), stake))
    return gaps


def with_shared_steps(times_ns: Mapping[Size, Mapping[Entrant, float]]) -> dict[Size, dict[Entrant, float]]:
    """Return one range's times, in which a config that was not timed on a step has the step of its twin.

    A *twin* takes about as long as the config does, at the config's own sizes on both sides. Without this, each config
    that is seen to lose on a step would give way to a like one, whose only merit is that it was never timed there.
    """
    own_sizes = defaultdict(list)
    for size in sorted(times_ns):
        for entrant in times_ns[size]:
            own_sizes[entrant].append(size)

    filled = {size: dict(times) for size, times in times_ns.items()}
    for entrant, sizes in own_sizes.items():
        for below, above in itertools.pairwise(sizes):
            ends = times_ns[below], times_ns[above]
            usual_slowness = max(end[entrant] / min(end.values()) for end in ends)
            twins = _twins_of(entrant, ends)

            for size, times in times_ns.items():
                timed_twins = [twin for twin in twins if twin in times] if below < size < above else []
                if timed_twins:
                    time_ns = twins[timed_twins[0]] * times[timed_twins[0]]
                    if time_ns > _NOISE_RATIO * usual_slowness * min(times.values()):
                        filled[size][entrant] = time_ns
    return filled


def _twins_of(entrant: Entrant, ends: Sequence[Mapping[Entrant, float]]) -> dict[Entrant, float]:
    """Return a config's time over that of each of its twins, the most alike first."""
    ratios = {other: [end[entrant] / end[other] for end in ends] for other in ends[0] if other in ends[1]}
    apart = {other: max(max(both), 1 / min(both)) for other, both in ratios.items()}
    twins = [other for other in sorted(apart, key=apart.__getitem__) if apart[other] <= _TWIN_RATIO]
    return {twin: statistics.geometric_mean(ratios[twin]) for twin in twins}
