"""One space's Optuna study. It lives in memory and is rebuilt from the store, which is the truth."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tuner.core import Config, Grid, Point, Space
from tuner.search.samplers.base import ExhaustiveSampler, PointSampler, RandomSampler, Timings
from tuner.search.samplers.gp import GpSampler
from tuner.search.samplers.tpe import TpeSampler

SAMPLERS: dict[str, type[PointSampler]] = {
    "gp": GpSampler,
    "tpe": TpeSampler,
    "random": RandomSampler,
    "exhaustive": ExhaustiveSampler,
}


class Study:
    """The search of one space: `ask` for a config, measure it, and `tell` its time.

    `sampler` is a key of `SAMPLERS`, and the later arguments are those of `PointSampler`. The Optuna study is made when
    a config is first asked for, so a space of one config never imports Optuna.
    """

    def __init__(
        self,
        space: Space,
        sampler: str,
        seed: int,
        *,
        admit: Callable[[Config], bool] | None = None,
        starts_from_expert: bool = False,
        related: Sequence[Timings] = (),
        occupancy: Callable[[Config], float] | None = None,
    ) -> None:
        self._grid = Grid(space)
        self._seed = seed
        self._sampler = SAMPLERS[sampler](
            space, seed, admit=admit, starts_from_expert=starts_from_expert, related=related, occupancy=occupancy
        )

        # Every point that was asked for, reserved or told.
        self._known: set[Point] = set()
        # Optuna's trials that still wait for a value.
        self._open_trials: dict[Point, Any] = {}
        # Those that have got one. Optuna hears of it at the next `ask`, which may run while the device is busy.
        self._closed_trials: list[tuple[Any, float]] = []
        # The points that Optuna has not heard of yet, with their values, or None while they are being measured.
        self._untold: dict[Point, float | None] = {}

    def ask(self) -> dict[str, Any] | None:
        """Return a legal config that was neither asked for nor told before, or None where there is none."""
        if len(self._known) >= math.prod(self._grid.shape):
            return None
        from tuner.search.optuna_adapter import SpaceExhausted

        with quiet_optuna():
            self._tell_optuna()
            trial = self._study.ask()
            try:
                trial.relative_params  # noqa: B018 - suggesting a parameter of one value would not ask the sampler
            except SpaceExhausted:
                return None
        return self._grid.config(self._keep_open(trial))

    def reserve(self, config: Config) -> None:
        """Mark a config as being measured."""
        if (point := self._grid.point(config)) not in self._known:
            self._untold[point] = None
            self._known.add(point)

    def tell(self, config: Config, value: float) -> None:
        """Record a config's time, or infinity. Its first value stands."""
        point = self._grid.point(config)
        if point in self._open_trials:
            self._closed_trials.append((self._open_trials.pop(point), value))
            return

        is_reserved = point in self._untold and self._untold[point] is None
        if is_reserved or point not in self._known:
            self._untold[point] = value
            self._known.add(point)

    @functools.cached_property
    def _study(self) -> Any:
        import optuna

        from tuner.search.optuna_adapter import OptunaAdapter

        return optuna.create_study(sampler=OptunaAdapter(self._grid.space, lambda: self._sampler, self._seed))

    def _tell_optuna(self) -> None:
        """Hand the untold points to Optuna: as finished trials, or as open ones where they have no value yet."""
        for trial, time_ns in self._closed_trials:
            self._study.tell(trial, time_ns)
        self._closed_trials.clear()

        if not self._untold:
            return
        import optuna

        parameters = self._grid.space.parameters
        choices: dict[str, Any] = {
            name: optuna.distributions.CategoricalDistribution(values) for name, values in parameters.items()
        }
        for point, value in self._untold.items():
            config = self._grid.config(point)
            if value is None:
                self._study.enqueue_trial(config)
                self._keep_open(self._study.ask())
            else:
                self._study.add_trial(optuna.trial.create_trial(params=config, distributions=choices, value=value))
        self._untold.clear()

    def _keep_open(self, trial: Any) -> Point:
        """Have an Optuna trial take its values, and keep it until `tell`. Return its point."""
        parameters = self._grid.space.parameters
        point = self._grid.point({name: trial.suggest_categorical(name, values) for name, values in parameters.items()})
        self._open_trials[point] = trial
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
