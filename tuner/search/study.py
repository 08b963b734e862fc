"""One space's Optuna study. It lives in memory and is rebuilt from the store, which is the truth."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tuner.core import Config, Grid, Point, Space
from tuner.search.samplers.base import ExhaustiveSampler, PointSampler, Timings, TpeSampler
from tuner.search.samplers.gp import GpSampler

SAMPLERS: dict[str, type[PointSampler]] = {
    "gp": GpSampler,
    "tpe": TpeSampler,
    "random": PointSampler,
    "exhaustive": ExhaustiveSampler,
}


class Study:
    """It owns one space's Optuna study. `admit`, `local`, `related` and `occupancy` are those of a PointSampler.

    The study is made when a config is first asked for, so a space of one config never imports Optuna.
    """

    def __init__(
        self,
        space: Space,
        sampler: str,
        seed: int,
        admit: Callable[[Config], bool] | None = None,
        local: bool = False,
        related: Sequence[Timings] = (),
        occupancy: Callable[[Config], float] | None = None,
    ) -> None:
        self._grid, self._seed = Grid(space), seed
        self._strategy = SAMPLERS[sampler](space, seed, admit=admit, local=local, related=related, occupancy=occupancy)
        self._open: dict[Point, Any] = {}
        self._known: set[Point] = set()
        # These are the configs that Optuna has not heard of yet, with their values, or None while they are measured.
        self._untold: dict[Point, float | None] = {}

    def ask(self) -> dict[str, Any] | None:
        """Return a legal config that was neither asked for nor told before, or None where there is none."""
        if len(self._known) >= math.prod(self._grid.shape):
            return None
        from tuner.search.optuna_adapter import SpaceExhausted

        with quiet_optuna():
            self._catch_up()
            trial = self._study.ask()
            try:
                trial.relative_params  # noqa: B018 - suggesting a parameter of one value would not ask the sampler
            except SpaceExhausted:
                return None
        return self._grid.config(self._hold(trial))

    def reserve(self, config: Config) -> None:
        """Mark a config as being measured."""
        if (point := self._grid.point(config)) not in self._known:
            self._untold[point] = None
            self._known.add(point)

    def tell(self, config: Config, value: float) -> None:
        """Record a config's time, or infinity. Its first value stands."""
        point = self._grid.point(config)
        if point in self._open:
            with quiet_optuna():
                self._study.tell(self._open.pop(point), value)
        elif point not in self._known or self._untold.get(point, value) is None:
            self._untold[point] = value
            self._known.add(point)

    @functools.cached_property
    def _study(self) -> Any:
        import optuna

        from tuner.search.optuna_adapter import OptunaAdapter

        return optuna.create_study(sampler=OptunaAdapter(self._grid.space, lambda: self._strategy, self._seed))

    def _catch_up(self) -> None:
        import optuna

        parameters = self._grid.space.parameters.items() if self._untold else ()
        choices: dict[str, Any] = {name: optuna.distributions.CategoricalDistribution(v) for name, v in parameters}
        for point, value in self._untold.items():
            config = self._grid.config(point)
            if value is None:
                self._study.enqueue_trial(config)
                self._hold(self._study.ask())
            else:
                self._study.add_trial(optuna.trial.create_trial(params=config, distributions=choices, value=value))
        self._untold.clear()

    def _hold(self, trial: Any) -> Point:
        parameters = self._grid.space.parameters
        point = self._grid.point({name: trial.suggest_categorical(name, values) for name, values in parameters.items()})
        self._open[point] = trial
        self._known.add(point)
        return point


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna for a block only, since its logging level is global and the user may have studies."""
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
