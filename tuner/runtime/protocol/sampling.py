"""When to stop timing a config. Pure logic."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Cold caches add little to a launch that is this long.
LONG_NS = 5e6
# A launch this long is its own warm-up, and steady by itself.
VERY_LONG_NS = 250e6
WARM_UP_S = 0.002
# Rough costs of a launch beyond its own time, and of flushing the caches before it.
_LAUNCH_S, _FLUSH_S = 1e-4, 0.01
# A config is a clear loser at this multiple of the best time: by one sample, and by the least of several.
_LOSES_BY_ONE, _LOSES_BY_SEVERAL = 3, 1.5
# Quartiles of fewer samples say too little about the noise.
_FEWEST_FOR_QUARTILES = 7


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The rule for timing one config: until it clearly loses, its median is steady, or its allowance is spent.

    Attributes:
        best_ns: The time to beat.
        first_excess_ns: How much longer than the later launches the checked one is known to take, at most.
        cold: Flush the device's caches before each launch.
        afresh: Start each launch as the checked one did, so that it cannot gain from what another left in its outputs
            or scratch. The contract test shows that built-in kernels do not, so they are timed back to back.
        allowance_s: The wall time after which the samples so far must do.
        least: The fewest samples of a config that is not a clear loser.
        most: The most samples.
        precision: The median's standard error, as a share of it, at which it counts as steady.
        is_turn: The config is having one of several turns in a confirmation.
        exactly: A count of samples that overrides all else.
        as_program: Time the whole as a program runs it, with no event for each launch, and give what the stages leave
            of it as the stage `GAPS`. The host's clock does neither.
    """

    best_ns: float = math.inf
    first_excess_ns: float = math.inf
    cold: bool = False
    afresh: bool = False
    allowance_s: float = 0.05
    least: int = 3
    most: int = 100
    precision: float = 0.005
    is_turn: bool = False
    exactly: int | None = None
    as_program: bool = False

    def is_enough(self, samples_ns: Sequence[float], elapsed_s: float) -> bool:
        """Say whether to stop after these samples."""
        count = len(samples_ns)
        if self.exactly:
            return count >= self.exactly

        losing_ns = self.best_ns * (_LOSES_BY_ONE if count == 1 else _LOSES_BY_SEVERAL)
        quickest_ns = min(samples_ns, default=0)
        if count and quickest_ns > losing_ns:
            return True

        fewest = 2 if quickest_ns >= VERY_LONG_NS else self.least
        if count < fewest:
            return False
        return count >= self.most or elapsed_s >= self.allowance_s or self._is_steady(samples_ns)

    def needs_no_more(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch is the only sample needed.

        It is where it loses by more than cold caches and page faults explain, and where it is very long in a turn.
        """
        losing_ns = min(
            _LOSES_BY_ONE * self.best_ns + 2 * LONG_NS,
            _LOSES_BY_SEVERAL * self.best_ns + 2 * self.first_excess_ns,
        )
        return first_launch_ns > losing_ns or (self.is_turn and first_launch_ns >= VERY_LONG_NS)

    def counts(self, first_launch_ns: float) -> bool:
        """Say whether the checked launch is warm-up enough, and counts as a sample in deciding when to stop."""
        if self.exactly:
            return False
        is_warm = (self.best_ns < math.inf or self.is_turn) and not self.cold
        return first_launch_ns >= (LONG_NS if is_warm else VERY_LONG_NS)

    def planned(self, first_launch_ns: float, expected_ns: float) -> tuple[int, int]:
        """Return the counts of warm-ups and of samples, for a device that cannot be asked after each launch."""
        each_s = 1e-9 * expected_ns + _LAUNCH_S + (_FLUSH_S if self.cold else 0)
        first_counts = self.counts(first_launch_ns)
        warm_ups = 0 if self.cold or first_counts else math.ceil(WARM_UP_S / each_s)

        if self.exactly:
            return warm_ups, self.exactly
        if expected_ns >= VERY_LONG_NS:
            return warm_ups, 1 if first_counts else 2

        is_likely_loser = first_launch_ns > _LOSES_BY_ONE * self.best_ns
        allowance_s = self.allowance_s / 5 if is_likely_loser else self.allowance_s
        return warm_ups, min(self.most, max(self.least, int(allowance_s / each_s)))

    def _is_steady(self, samples_ns: Sequence[float]) -> bool:
        if len(samples_ns) < _FEWEST_FOR_QUARTILES:
            return False
        low, middle, high = statistics.quantiles(samples_ns)
        # For normal noise, the median's standard error is 0.93 of the interquartile range over the root of n.
        return 0.93 * (high - low) / math.sqrt(len(samples_ns)) <= self.precision * middle
