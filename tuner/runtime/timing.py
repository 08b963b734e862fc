"""When to stop sampling, and whether to believe a device's clock. Pure logic."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Cold caches add little to a launch that is this long.
_LONG_NS = 5e6


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """A config is sampled until it is a clear loser to `best_ns`, its median is steady, or its allowance is spent."""

    best_ns: float = math.inf
    cold: bool = False
    allowance_s: float = 0.05
    least: int = 3
    most: int = 100
    precision: float = 0.005

    def is_enough(self, samples_ns: Sequence[float], elapsed_s: float) -> bool:
        count = len(samples_ns)
        if count and min(samples_ns) > self.best_ns * (3 if count == 1 else 1.5):
            return True
        if count < self.least:
            return False
        return count >= self.most or elapsed_s >= self.allowance_s or (count >= 7 and self._is_steady(samples_ns))

    def is_hopeless(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch alone shows a loser, by more than cold caches and page faults explain."""
        return first_launch_ns > 3 * self.best_ns + 2 * _LONG_NS

    def counts(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch is warm-up enough, and a sample in deciding when to stop. Only in a search."""
        return first_launch_ns >= _LONG_NS and self.best_ns < math.inf and not self.cold

    def _is_steady(self, samples_ns: Sequence[float]) -> bool:
        low, middle, high = statistics.quantiles(samples_ns)
        # For normal noise, the median's standard error is 0.93 of the interquartile range over the root of n.
        return 0.93 * (high - low) / math.sqrt(len(samples_ns)) <= self.precision * middle


def clock_scale(readings: Sequence[tuple[float, float]]) -> float | None:
    """Return what to multiply event times by, from (event, wall) readings; None where events tell nothing.

    Other work can only stretch the wall time, so the largest ratio is the truest. Apple's is off by about 42 times.
    """
    ratio = max(event / wall for event, wall in readings)
    if ratio <= 0:
        return None
    return 1.0 if 0.25 <= ratio <= 1.25 else 1 / ratio
