"""Optuna samplers that propose only legal, unmeasured configs. A strategy says in which order it wants them."""

import abc
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.points import Point
from tuner.space import Config, Grid, Space

History = Mapping[Point, float | None]
"""Each point taken, with its value: infinite for a failure, None while it is being measured."""

_REDRAWS = 3
_TPE_TRIES = 40


class SpaceExhausted(Exception):
    """Every legal config has been proposed."""


class SpaceSampler(optuna.samplers.BaseSampler):
    """`admit` can refuse a legal config, such as one past a device's limits, at no cost in trials. `local` says that
    the first configs are an expert's choice, and far better than random ones.
    """

    def __init__(
        self,
        space: Space,
        *,
        seed: int | None = None,
        admit: Callable[[Config], bool] | None = None,
        local: bool = False,
    ) -> None:
        self._local = local
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in space.parameters.items()
        }
        self._grid, self._admit = Grid(space), admit
        self._rng = np.random.default_rng(seed)
        self._points: dict[int, Point] = {}
        self._refused: set[Point] = set()
        self._shuffled = self._shuffle()

    @abc.abstractmethod
    def _wishes(self, history: History) -> Iterable[Point]:
        """Legal points, the most wanted first. Taken ones are skipped, and random ones follow."""

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        history = self._history(study, trial)
        for point in itertools.chain(self._wishes(history), self._shuffled):
            if point in history or point in self._refused:
                continue
            config = self._grid.config(point)
            if self._admit is None or self._admit(config):
                self._points[trial.number] = point
                return config
            self._refused.add(point)
        raise SpaceExhausted

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name!r} is not a parameter of the sampler's space, or has other values there")

    def _history(self, study: optuna.Study, current: FrozenTrial) -> History:
        history: dict[Point, float | None] = {}
        for trial in study.get_trials(deepcopy=False):
            if trial.number not in self._points and trial.number != current.number and trial.params in self._grid.space:
                self._points[trial.number] = self._grid.point(trial.params)
            if trial.number in self._points:
                value = trial.value if trial.state == TrialState.COMPLETE else math.inf
                history[self._points[trial.number]] = value if trial.state.is_finished() else None
        return history

    def _shuffle(self) -> Iterator[Point]:
        listing = self._grid.listing
        for draw in range(1 if listing.complete else _REDRAWS):
            points = self._grid.draw_again(int(self._rng.integers(1 << 31))).points if draw else listing.points
            for row in self._rng.permutation(len(points)):
                yield tuple(points[row].tolist())


class RandomSampler(SpaceSampler):
    def _wishes(self, history: History) -> Iterable[Point]:
        return ()


class ExhaustiveSampler(SpaceSampler):
    """In the space's own order."""

    _walk: Iterator[Point] | None = None

    def _wishes(self, history: History) -> Iterable[Point]:
        if self._walk is None:
            listing = self._grid.listing
            listed = (tuple(row.tolist()) for row in listing.points)
            self._walk = listed if listing.complete else map(self._grid.point, self._grid.space)
        return self._walk


class TpeSampler(SpaceSampler):
    """Optuna's TPE on value indices. It knows no rules and repeats itself, so it is asked until a point is new."""

    def _wishes(self, history: History) -> Iterable[Point]:
        indices: dict[str, BaseDistribution] = {
            str(axis): IntDistribution(0, size - 1) for axis, size in enumerate(self._grid.shape)
        }
        inner = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(self._rng.integers(1 << 31))))
        for point, value in history.items():
            if value is not None:
                params = dict(zip(indices, point, strict=True))
                inner.add_trial(optuna.trial.create_trial(params=params, distributions=indices, value=value))
        for _ in range(_TPE_TRIES):
            trial = inner.ask(indices)
            point = tuple(trial.params[name] for name in indices)
            if self._grid.is_legal(point):
                yield point
            inner.tell(trial, math.inf if (value := history.get(point)) is None else value)
