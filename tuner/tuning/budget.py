"""Sharing a campaign's time among its problems. Pure logic."""

from collections.abc import Sequence

# This part of the time is shared evenly, so that a light layer still gets a search and a confirmation.
_EVEN_PART = 0.35


def first_share(costs: Sequence[float]) -> float:
    """The first problem's part of the time that is left for them all. Time that it leaves goes to the rest."""
    even = 1 / len(costs)
    return _EVEN_PART * even + (1 - _EVEN_PART) * (costs[0] / sum(costs) if sum(costs) else even)
