"""When to stop sampling, and whether to believe a device's clock. Pure logic."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Cold caches add little to a launch that is this long.
_LONG_NS = 5e6
# A launch this long is its own warm-up, and steady by itself.
VERY_LONG_NS = 250e6
WARM_UP_S = 0.002
# These are rough costs of a launch beyond its own time, and of flushing the caches before it.
_LAUNCH_S, _FLUSH_S = 1e-4, 0.01


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """A config is sampled until it is a clear loser to `best_ns`, its median is steady, or its allowance is spent.

    With `afresh`, each launch starts as the checked one did, and so cannot gain from what another left in its outputs
    or scratch. The contract test shows that built-in kernels do not, so they are timed back to back.
    """

    best_ns: float = math.inf
    # A checked launch is known to take at most this much longer than those after it.
    first_excess_ns: float = math.inf
    cold: bool = False
    afresh: bool = False
    allowance_s: float = 0.05
    least: int = 3
    most: int = 100
    precision: float = 0.005
    is_turn: bool = False
    exactly: int | None = None

    def is_enough(self, samples_ns: Sequence[float], elapsed_s: float) -> bool:
        count = len(samples_ns)
        if self.exactly:
            return count >= self.exactly
        if count and min(samples_ns) > self.best_ns * (3 if count == 1 else 1.5):
            return True
        if count < (2 if count and min(samples_ns) >= VERY_LONG_NS else self.least):
            return False
        return count >= self.most or elapsed_s >= self.allowance_s or (count >= 7 and self._is_steady(samples_ns))

    def needs_no_more(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch is time enough: a very long one in a confirmation's turn, or one that loses
        by more than cold caches and page faults explain.
        """
        losing_ns = min(3 * self.best_ns + 2 * _LONG_NS, 1.5 * self.best_ns + 2 * self.first_excess_ns)
        return first_launch_ns > losing_ns or (self.is_turn and first_launch_ns >= VERY_LONG_NS)

    def counts(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch is warm-up enough, and a sample in deciding when to stop. Only in a search."""
        return not self.exactly and first_launch_ns >= (
            _LONG_NS if self.best_ns < math.inf and not self.cold else VERY_LONG_NS
        )

    def planned(self, first_launch_ns: float, expected_ns: float) -> tuple[int, int]:
        """Return the counts of warm-ups and of samples, for a device that cannot be asked after each launch."""
        each_s, counts = 1e-9 * expected_ns + _LAUNCH_S + _FLUSH_S * self.cold, self.counts(first_launch_ns)
        warm_ups = 0 if self.cold or counts else math.ceil(WARM_UP_S / each_s)
        if self.exactly or expected_ns >= VERY_LONG_NS:
            return warm_ups, self.exactly or 2 - counts
        allowance_s = self.allowance_s / (5 if first_launch_ns > 3 * self.best_ns else 1)
        return warm_ups, min(self.most, max(self.least, int(allowance_s / each_s)))

    def _is_steady(self, samples_ns: Sequence[float]) -> bool:
        low, middle, high = statistics.quantiles(samples_ns)
        # For normal noise, the median's standard error is 0.93 of the interquartile range over the root of n.
        return 0.93 * (high - low) / math.sqrt(len(samples_ns)) <= self.precision * middle


@dataclass(frozen=True)
class Clock:
    """This says how a device is timed: by its `events`, by `scaled events`, or by the `host`'s clock."""

    timer: str = "events"
    scale: float = 1.0


def judge_clock(readings: Sequence[tuple[float, float]]) -> Clock:
    """Choose a timer from the event and wall times of three launches: a near-empty one, a long one and a longer.

    Only the slopes count, since a wait in the queue adds the same to every wall time. Apple's events run about 42
    times slow, and those of Mesa's rusticl are constants.
    """
    (idle_event, idle_wall), *others = readings
    slopes = [(event - idle_event) / max(1, wall - idle_wall) for event, wall in others]
    if 0.6 <= slopes[-1] <= 1.5:
        return Clock()
    return Clock("scaled events", 1 / slopes[-1]) if _are_alike(*slopes) else Clock("host")


def agreed_clock(first: Clock, second: Clock) -> Clock:
    """Settle a second judgement of a clock that the first distrusted. Events are scaled only where both agree."""
    is_disputed = second.timer == "scaled events" and not _are_alike(first.scale, second.scale)
    return Clock("host") if is_disputed else second


def _are_alike(one: float, other: float) -> bool:
    return 0 < 0.75 * one <= other <= one / 0.75
