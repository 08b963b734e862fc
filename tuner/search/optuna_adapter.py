"""Our samplers behind Optuna's interface, for our own studies and for users'."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tuner.core import Config, Grid, Point, Space
from tuner.core.campaign import Settings
from tuner.errors import InputError
from tuner.search.samplers.base import History, PointSampler, Timings
from tuner.search.samplers.gp import GpSampler
from tuner.search.samplers.transfer_prior import read_history

# The system attributes of a trial that hold the config that we chose, and the values that it was enqueued with.
_CHOSEN = "opencl-tuner:config"
_ENQUEUED = "fixed_params"


class SpaceExhausted(optuna.TrialPruned):
    """Every legal config has been proposed. As a kind of pruning, it ends `optimize` without an error."""


class OptunaAdapter(optuna.samplers.BaseSampler):
    """An Optuna sampler that has a `PointSampler` choose each trial's whole config at once.

    Optuna asks for one value at a time, and gets that config's. `make_sampler` is called once for each study.
    """

    def __init__(self, space: Space, make_sampler: Callable[[], PointSampler], seed: int | None) -> None:
        self._grid = Grid(space)
        self._make_sampler = make_sampler
        self._outside_space = optuna.samplers.TPESampler(seed=seed)
        self._lock = threading.RLock()
        self._states: dict[object, _StudyState] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Drop the lock and the cached state, which is rebuilt from the study after unpickling."""
        return {**vars(self), "_lock": None, "_states": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def reseed_rng(self) -> None:
        """Reseed the sampler of parameters outside the space. Optuna calls this in each thread under `n_jobs`.

        The space's own sampler needs no new seed: threads share it, and it never gives two of them the same config.
        """
        self._outside_space.reseed_rng()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return the distributions of the space's parameters. Optuna calls this as a `trial` of `study` begins.

        The objective decides whether a parameter is an integer or a choice, so they come from the trials so far.
        """
        with self._lock:
            state = self._state(study)
            state.read(study)
            return dict(state.distributions)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the chosen config's values for `search_space`. Optuna calls this once for a `trial` of `study`."""
        config = self._config_of(study, trial)
        return {name: config[name] for name in search_space}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return one parameter's value. Optuna calls this for those that `sample_relative` did not give.

        Args:
            study: The study that asks.
            trial: Its running trial.
            param_name: The parameter's name.
            param_distribution: The values that the objective offers for it.

        Raises:
            InputError: The objective does not offer a value that the space has.
        """
        if param_name not in self._grid.space.parameters:
            return self._outside_space.sample_independent(study, trial, param_name, param_distribution)

        value = self._config_of(study, trial)[param_name]
        if not _offers(param_distribution, value):
            raise InputError(
                f"{param_name}={value!r} is in the sampler's space, but not in the objective's {param_distribution}; "
                "give both the same values"
            )
        return value

    def after_trial(self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: object) -> None:
        """Stop the `study` once every legal config is taken.

        Optuna calls this as a `trial` ends, with its `state` and its `values`.
        """
        listing = self._grid.listing
        if listing.complete and trial.number + 1 >= listing.count:
            with self._lock:
                history = self._state(study).read(study)
                if sum(map(self._grid.is_legal, history)) >= listing.count:
                    _stop(study)

    def _config_of(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        """Return a trial's config, and choose it at the first call."""
        with self._lock:
            state = self._state(study)
            if trial.number not in state.points:
                point = self._choose(study, trial, state)
                state.points[trial.number] = point
                # An objective may suggest only some of it, and another process or a later one must still know it.
                study._storage.set_trial_system_attr(trial._trial_id, _CHOSEN, self._grid.config(point))
            return self._grid.config(state.points[trial.number])

    def _choose(self, study: optuna.Study, trial: FrozenTrial, state: "_StudyState") -> Point:
        history = state.read(study)
        enqueued = trial.system_attrs.get(_ENQUEUED, {})
        if fixed := {name: value for name, value in enqueued.items() if name in self._grid.space.parameters}:
            return self._completion(fixed, history)

        point = state.sampler.choose(history)
        if point is None:
            _stop(study)
            raise SpaceExhausted("Every legal config has been proposed.")
        return point

    def _completion(self, fixed: Config, history: History) -> Point:
        """Complete a trial that was enqueued with some of its values, to a legal config that is new if possible."""
        repeat = None
        for config in self._grid.nearest(fixed):
            if not fixed.items() <= config.items():
                continue
            if (point := self._grid.point(config)) not in history:
                return point
            repeat = repeat or point
        if repeat is None:
            raise InputError(f"no legal config of the sampler's space has the enqueued values {dict(fixed)}")
        return repeat

    def _state(self, study: optuna.Study) -> "_StudyState":
        if len(study.directions) > 1:
            raise InputError("the sampler takes one objective, and this study has several")
        key = study._storage, study.study_name
        if key not in self._states:
            self._states[key] = _StudyState(self._make_sampler())
        return self._states[key]


class Sampler(OptunaAdapter):
    """The tuner's default search, as the sampler of your own Optuna study.

    It proposes only the space's legal configs, each once, and stops the study when none is left. Under `ask` and
    `tell`, the next suggestion then raises `optuna.TrialPruned`. The study has one objective, to minimise or to
    maximise. Trials that fail, are pruned or give infinity count as slow. Parameters outside the space go to
    Optuna's TPE.

    Args:
        space: A `tuner.Space`, or a dict from each parameter's name to its values. The objective must offer every
            value of a parameter that it suggests.
        seed: The seed of the random choices. Without one, each search differs.
        history: Pairs of a config and its time on another problem or device, such as a `Minimum.history`. They
            guide the first trials.

    Raises:
        InputError: An argument is wrong.

    Example:
        def objective(trial):
            return trial.suggest_categorical("B", [8, 16]) / trial.suggest_int("A", 1, 4)

        space = tuner.Space({"A": [1, 2, 4], "B": [8, 16]}, rules=["A * B <= 32"])
        study = optuna.create_study(sampler=tuner.search.Sampler(space, seed=0))
        study.optimize(objective, n_trials=100)
        study.best_params  # {"B": 8, "A": 4}
    """

    def __init__(self, space: Space, *, seed: int | None = None, history: Timings = ()) -> None:
        space = space if isinstance(space, Space) else Space(space)
        if seed is not None:
            seed = Settings().override(seed=seed).seed  # Refuses what is no seed.
        related = read_history(Grid(space), history)
        super().__init__(space, functools.partial(GpSampler, space, seed, related=related), seed)


class _StudyState:
    """One study's trials as points and values, by their numbers, beside the sampler that chooses the next."""

    def __init__(self, sampler: PointSampler) -> None:
        self.sampler = sampler
        self.points: dict[int, Point] = {}
        self.distributions: dict[str, BaseDistribution] = {}
        self._values: dict[int, float] = {}
        self._settled = 0  # The trials before this one have all finished, and were noted.

    def read(self, study: optuna.Study) -> History:
        """Catch up with the study's trials, which other processes may add to, and return them as a history."""
        for trial in study.get_trials(deepcopy=False)[self._settled :]:
            if trial.number not in self._values:
                self._note(trial)
        while self._settled in self._values:
            self._settled += 1

        values = _as_costs(self._values) if study.direction == StudyDirection.MAXIMIZE else self._values
        return {point: values.get(number) for number, point in self.points.items()}

    def _note(self, trial: FrozenTrial) -> None:
        parameters = self.sampler.grid.space.parameters
        if trial.number in self.points and not trial.state.is_finished() and len(self.distributions) == len(parameters):
            return  # It can tell nothing new before it ends.
        self.distributions |= {name: each for name, each in trial.distributions.items() if name in parameters}

        if trial.number not in self.points and (point := self._point_of(trial)) is not None:
            self.points[trial.number] = point

        if trial.state.is_finished():
            value = trial.value if trial.state == TrialState.COMPLETE else None
            self._values[trial.number] = value if value is not None and math.isfinite(value) else math.inf

    def _point_of(self, trial: FrozenTrial) -> Point | None:
        """Return a trial's point, or None where its values do not make a whole config of the space."""
        parameters = self.sampler.grid.space.parameters
        known = _known_values(trial)
        # In a space with no parameters, a trial that was enqueued or has ended is the one point.
        is_the_one_point = not parameters and (trial.state.is_finished() or _ENQUEUED in trial.system_attrs)
        if not (known or is_the_one_point):
            return None

        config = {}
        for name, values in parameters.items():
            only_value = values[0] if len(values) == 1 else None
            config[name] = known.get(name, only_value)
            if config[name] not in values:
                return None
        return self.sampler.grid.point(config)


def _known_values(trial: FrozenTrial) -> dict[str, Any]:
    """Return the values that a trial has suggested, and the rest of its config where we chose one."""
    known = dict(trial.params)
    intended = {**trial.system_attrs.get(_CHOSEN, {}), **trial.system_attrs.get(_ENQUEUED, {})}
    for name, value in intended.items():
        if name not in known:
            if _CHOSEN in trial.system_attrs:
                known[name] = value
        elif known[name] == value:
            known[name] = value  # Optuna stores a choice by its first equal, so 1.0 can come back as 1.
    return known


def _as_costs(values: dict[int, float]) -> dict[int, float]:
    """Turn values to maximise into costs. Samplers model times, so rates are inverted; other values are negated."""
    are_rates = all(value >= 0 for value in values.values())

    def cost(value: float) -> float:
        if value == math.inf:  # A failure.
            return math.inf
        if are_rates:
            return 1 / value if value else math.inf
        return -value

    return {number: cost(value) for number, value in values.items()}


def _offers(distribution: Any, value: Any) -> bool:
    """Say whether an Optuna distribution can give a value."""
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    if isinstance(value, str) or not distribution.low <= value <= distribution.high:
        return False
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return math.isclose(steps, round(steps), abs_tol=1e-8)


def _stop(study: optuna.Study) -> None:
    with contextlib.suppress(RuntimeError):  # Under ask and tell there is no loop to stop.
        study.stop()
