"""Sharing a campaign's time among its problems. Pure logic."""

import statistics
from collections.abc import Sequence

# This part of the time is shared evenly, so that a light layer still gets a search and a confirmation.
_EVEN_PART = 0.35


def first_share(costs: Sequence[float]) -> float:
    """The first problem's part of the time that is left for them all. Time that it leaves goes to the rest."""
    even = 1 / len(costs)
    return _EVEN_PART * even + (1 - _EVEN_PART) * (costs[0] / sum(costs) if sum(costs) else even)


def allowance_s(left_s: float, costs: Sequence[float], overruns_s: Sequence[float]) -> float:
    """The first problem's time. What the earlier ones took beyond theirs is kept back for each that is left, or
    else the last would pay for all.
    """
    expected_s = max(0.0, statistics.median(overruns_s)) if overruns_s else 0.0
    return (left_s - expected_s * len(costs)) * first_share(costs)
