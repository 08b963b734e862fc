"""The base of every sampler, and the two samplers that learn nothing.

A *point* is a config written as the index of each parameter's value; `Grid` converts between the two.
"""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tuner.core import Config, Grid, Point, Space

History = Mapping[Point, float | None]
"""Each point taken, with its value: infinite for a failure, None while it is being measured."""

Timings = Sequence[tuple[Config, float]]
"""Configs with their times on another problem or device; infinite for a failure."""

# Where a device refuses this many configs of a space that is not listed, it will refuse the rest too.
_MAX_REFUSED = 100_000


class PointSampler(abc.ABC):
    """A way to choose the next point of a space, which is legal and was not taken before.

    A subclass says in `_proposals` which points it wants. This class skips those that are taken or refused, and falls
    back on random ones.

    Args:
        space: The space to search.
        seed: The seed of the random choices.
        admit: Says whether a legal config may be tried. It refuses one past a device's limits at no cost in trials.
        starts_from_expert: Whether the first config is an expert's choice, and far better than a random one.
        related: Timings of the space on other problems or devices, the nearest first.
        occupancy: Guesses, from 0 to 1, how well a config's plan uses the device.
    """

    def __init__(
        self,
        space: Space,
        seed: int | None,
        *,
        admit: Callable[[Config], bool] | None = None,
        starts_from_expert: bool = False,
        related: Sequence[Timings] = (),
        occupancy: Callable[[Config], float] | None = None,
    ) -> None:
        self.grid = Grid(space)
        self._admit = admit
        self._starts_from_expert = starts_from_expert
        self._related = related
        self._occupancy = occupancy

        self._rng = np.random.default_rng(seed)
        self._refused: set[Point] = set()
        self._fallback = self._random_points()

    def choose(self, history: History) -> Point | None:
        """Return the next point, or None where every legal one is taken."""
        for point in itertools.chain(self._proposals(history), self._fallback):
            if point in history or point in self._refused:
                continue
            if self._admit is None or self._admit(self.grid.config(point)):
                return point
            self._refused.add(point)
        return None

    @abc.abstractmethod
    def _proposals(self, history: History) -> Iterable[Point]:
        """Yield legal points, the most wanted first. They may include taken ones, and need not cover the space."""

    def _random_points(self) -> Iterator[Point]:
        """Yield the legal points in a random order.

        A space that is too large to list is drawn from again, for as long as that finds new points.
        """
        listing = self.grid.listing
        met: set[Point] = set()
        while True:
            met_before = len(met)
            for row in self._rng.permutation(len(listing.points)):
                point = tuple(listing.points[row].tolist())
                met.add(point)
                yield point

            if listing.complete or len(met) == met_before or len(self._refused) > _MAX_REFUSED:
                return
            listing = self.grid.draw_again(int(self._rng.integers(1 << 31)))


class RandomSampler(PointSampler):
    """A sampler with no wishes, so that every point comes from the random fallback."""

    def _proposals(self, history: History) -> Iterable[Point]:
        return ()


class ExhaustiveSampler(PointSampler):
    """A sampler that walks the space in the space's own order."""

    _walk: Iterator[Point] | None = None

    def _proposals(self, history: History) -> Iterable[Point]:
        if self._walk is None:
            listing = self.grid.listing
            if listing.complete:
                self._walk = (tuple(row.tolist()) for row in listing.points)
            else:
                self._walk = map(self.grid.point, self.grid.space)
        return self._walk
