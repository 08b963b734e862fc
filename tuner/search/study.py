"""One space's Optuna study. It lives in memory and is rebuilt from the store, which is the truth."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import optuna

from tuner.points import Point
from tuner.search.gp import GpSampler
from tuner.search.sampler import ExhaustiveSampler, RandomSampler, SpaceExhausted, SpaceSampler, TpeSampler
from tuner.space import Config, Grid, Space

SAMPLERS: dict[str, type[SpaceSampler]] = {
    "gp": GpSampler,
    "tpe": TpeSampler,
    "random": RandomSampler,
    "exhaustive": ExhaustiveSampler,
}


class Study:
    def __init__(
        self, space: Space, sampler: str, seed: int, admit: Callable[[Config], bool] | None = None, local: bool = False
    ) -> None:
        self._grid = Grid(space)
        self._sampler = SAMPLERS[sampler](space, seed=seed, admit=admit, local=local)
        with _quiet():
            self._study = optuna.create_study(sampler=self._sampler)
        self._open: dict[Point, optuna.Trial] = {}
        self._known: set[Point] = set()

    def ask(self) -> dict[str, Any] | None:
        """A legal config that was neither asked for nor told before, or None where there is none."""
        with _quiet():
            trial = self._study.ask()
            try:
                config = dict(trial.relative_params)
            except SpaceExhausted:
                return None
        self._hold(trial)
        return config

    def reserve(self, config: Config) -> None:
        """Mark a config as being measured."""
        if self._grid.point(config) not in self._known:
            self._study.enqueue_trial(dict(config))
            self._hold(self._study.ask())

    def tell(self, config: Config, value: float) -> None:
        """A config's time, or infinity. Its first value stands."""
        point = self._grid.point(config)
        if point in self._open:
            with _quiet():
                self._study.tell(self._open.pop(point), value)
        elif point not in self._known:
            distributions = self._sampler.distributions
            self._study.add_trial(
                optuna.trial.create_trial(params=dict(config), distributions=distributions, value=value)
            )
            self._known.add(point)

    def _hold(self, trial: optuna.Trial) -> None:
        parameters = self._grid.space.parameters
        point = self._grid.point({name: trial.suggest_categorical(name, values) for name, values in parameters.items()})
        self._open[point] = trial
        self._known.add(point)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Optuna's logging level is global, and the user may have studies of their own."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
