"""Choosing the next point of a space: legal, and not taken before. A strategy says in which order it wants them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tuner.core import Config, Grid, Point, Space

History = Mapping[Point, float | None]
"""Each point taken, with its value: infinite for a failure, None while it is being measured."""

Timings = Sequence[tuple[Config, float]]
"""Configs with their times on another problem or device; infinite for a failure."""

# Where a device refuses this many configs of a space that is not listed, it will refuse the rest too.
_MAX_REFUSED = 100_000
_TPE_TRIES = 40


class PointSampler:
    """This strategy chooses points at random. `admit` can refuse a legal config, such as one past a device's
    limits, at no cost in trials. `local` says that the first config is an expert's choice, and far better than a random
    one. `related` has the nearest first. `occupancy` guesses from 0 to 1 how well a config's plan uses the device.
    """

    def __init__(
        self,
        space: Space,
        seed: int | None,
        *,
        admit: Callable[[Config], bool] | None = None,
        local: bool = False,
        related: Sequence[Timings] = (),
        occupancy: Callable[[Config], float] | None = None,
    ) -> None:
        self._occupancy = occupancy
        self.grid = Grid(space)
        self._admit, self._local, self._related = admit, local, related
        self._rng = np.random.default_rng(seed)
        self._refused: set[Point] = set()
        self._shuffled = self._shuffle()

    def _proposals(self, history: History) -> Iterable[Point]:
        """Yield legal points, the most wanted first. Taken ones are skipped, and random ones follow."""
        return ()

    def choose(self, history: History) -> Point | None:
        """Return the next point, or None where every legal one is taken."""
        for point in itertools.chain(self._proposals(history), self._shuffled):
            if point in history or point in self._refused:
                continue
            if self._admit is None or self._admit(self.grid.config(point)):
                return point
            self._refused.add(point)
        return None

    def _shuffle(self) -> Iterator[Point]:
        """A space that is not listed is drawn from again, for as long as that finds new points."""
        listing = self.grid.listing
        met: set[Point] = set()
        while True:
            before = len(met)
            for row in self._rng.permutation(len(listing.points)):
                met.add(point := tuple(listing.points[row].tolist()))
                yield point
            if listing.complete or len(met) == before or len(self._refused) > _MAX_REFUSED:
                return
            listing = self.grid.draw_again(int(self._rng.integers(1 << 31)))


class ExhaustiveSampler(PointSampler):
    """It walks the space in its own order."""

    _walk: Iterator[Point] | None = None

    def _proposals(self, history: History) -> Iterable[Point]:
        if self._walk is None:
            listing = self.grid.listing
            listed = (tuple(row.tolist()) for row in listing.points)
            self._walk = listed if listing.complete else map(self.grid.point, self.grid.space)
        return self._walk


class TpeSampler(PointSampler):
    """It uses Optuna's TPE on value indices. It knows no rules and repeats itself, so it is asked for more."""

    def _proposals(self, history: History) -> Iterable[Point]:
        import optuna

        indices: dict[str, optuna.distributions.BaseDistribution] = {
            str(axis): optuna.distributions.IntDistribution(0, size - 1) for axis, size in enumerate(self.grid.shape)
        }
        inner = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(self._rng.integers(1 << 31))))
        for point, value in history.items():
            if value is not None:
                params = dict(zip(indices, point, strict=True))
                inner.add_trial(optuna.trial.create_trial(params=params, distributions=indices, value=value))
        for _ in range(_TPE_TRIES):
            trial = inner.ask(indices)
            point = tuple(trial.params[name] for name in indices)
            if self.grid.is_legal(point):
                yield point
            inner.tell(trial, math.inf if (value := history.get(point)) is None else value)
