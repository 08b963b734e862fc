"""Deciding whether one program is slower than another, by timing them in turns.

A machine's slow spells hit both turns of a round, so their ratio is far steadier than either time. Nothing here knows
of devices: it is handed functions that measure.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The interval is looked at after every few rounds, which gives chance many tries. So it is a 99.8% one: this many
# standard deviations of the sign test's count.
_DEVIATIONS = 3.1
_LEAST_ROUNDS = 12  # The fewest for which such an interval exists, rounded up.
_MOST_ROUNDS = 2000
# While a regression seems likely, the allowance is this many times as long, so that none passes for want of time.
_SUSPECTS_ALLOWANCES = 6


class Ratio(NamedTuple):
    """A new time over an old one, with the least and the most that the measurements allow."""

    median: float
    least: float
    most: float

    def is_decided(self, threshold: float) -> bool:
        """Say whether the whole interval lies on one side of each end of the threshold's band."""
        return not any(self.least <= end <= self.most for end in (1 / (1 + threshold), 1 + threshold))


class PairedTimes(NamedTuple):
    """Each side's time in each round."""

    old_ns: Sequence[float]
    new_ns: Sequence[float]

    @property
    def ratio(self) -> Ratio:
        ratios = sorted(new / old for old, new in zip(self.old_ns, self.new_ns, strict=True))
        dropped = max(0, math.floor((len(ratios) - _DEVIATIONS * math.sqrt(len(ratios))) / 2))
        return Ratio(statistics.median(ratios), ratios[dropped], ratios[-1 - dropped])


def time_in_pairs(
    old_turn_ns: Callable[[], float],
    new_turn_ns: Callable[[], float],
    threshold: float,
    allowance_s: float,
    clock: Callable[[], float] = time.monotonic,
) -> PairedTimes:
    """Play rounds of two turns in random order, until their ratio is decided or the allowance is spent."""
    rng = random.Random(0)
    start = clock()
    old_ns: list[float] = []
    new_ns: list[float] = []
    times = PairedTimes(old_ns, new_ns)
    turns = [(old_turn_ns, old_ns), (new_turn_ns, new_ns)]

    for number in range(1, _MOST_ROUNDS + 1):
        rng.shuffle(turns)
        for turn_ns, samples_ns in turns:
            samples_ns.append(max(1.0, turn_ns()))
        if number < _LEAST_ROUNDS:
            continue

        ratio = times.ratio
        allowances = _SUSPECTS_ALLOWANCES if ratio.median > 1 + threshold else 1
        if ratio.is_decided(threshold) or clock() - start >= allowances * allowance_s:
            break
    return times
