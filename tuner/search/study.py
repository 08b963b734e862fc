"""One space's Optuna study. It lives in memory and is rebuilt from the store, which is the truth."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from tuner.core import Config, Grid, Point, Space
from tuner.search.gp import GpStrategy
from tuner.search.sampler import SpaceExhausted, StrategySampler
from tuner.search.strategy import ExhaustiveStrategy, Strategy, Timings, TpeStrategy

SAMPLERS: dict[str, type[Strategy]] = {
    "gp": GpStrategy,
    "tpe": TpeStrategy,
    "random": Strategy,
    "exhaustive": ExhaustiveStrategy,
}


class Study:
    """It owns one space's Optuna study. `admit`, `local` and `related` are those of a Strategy."""

    def __init__(
        self,
        space: Space,
        sampler: str,
        seed: int,
        admit: Callable[[Config], bool] | None = None,
        local: bool = False,
        related: Sequence[Timings] = (),
    ) -> None:
        self._grid = Grid(space)
        self._distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in space.parameters.items()
        }
        strategy = SAMPLERS[sampler](space, seed, admit=admit, local=local, related=related)
        self._sampler = StrategySampler(space, lambda: strategy, seed)
        with quiet_optuna():
            self._study = optuna.create_study(sampler=self._sampler)
        self._open: dict[Point, optuna.Trial] = {}
        self._known: set[Point] = set()

    def ask(self) -> dict[str, Any] | None:
        """Return a legal config that was neither asked for nor told before, or None where there is none."""
        with quiet_optuna():
            trial = self._study.ask()
            try:
                trial.relative_params  # noqa: B018 - suggesting a parameter of one value would not ask the sampler
            except SpaceExhausted:
                return None
        return self._grid.config(self._hold(trial))

    def reserve(self, config: Config) -> None:
        """Mark a config as being measured."""
        if self._grid.point(config) not in self._known:
            self._study.enqueue_trial(dict(config))
            self._hold(self._study.ask())

    def tell(self, config: Config, value: float) -> None:
        """Record a config's time, or infinity. Its first value stands."""
        point = self._grid.point(config)
        if point in self._open:
            with quiet_optuna():
                self._study.tell(self._open.pop(point), value)
        elif point not in self._known:
            self._study.add_trial(
                optuna.trial.create_trial(params=dict(config), distributions=self._distributions, value=value)
            )
            self._known.add(point)

    def _hold(self, trial: optuna.Trial) -> Point:
        parameters = self._grid.space.parameters
        point = self._grid.point({name: trial.suggest_categorical(name, values) for name, values in parameters.items()})
        self._open[point] = trial
        self._known.add(point)
        return point


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna for a block only, since its logging level is global and the user may have studies."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
