"""A strategy as an Optuna sampler, in our studies and in users' own."""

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

_CHOSEN = "opencl-tuner:config"


class SpaceExhausted(optuna.TrialPruned):
    """Every legal config has been proposed. As a kind of pruning, it ends `optimize` without an error."""


class OptunaAdapter(optuna.samplers.BaseSampler):
    """It chooses a trial's whole config at once, and hands out its values as they are asked for."""

    def __init__(self, space: Space, make_strategy: Callable[[], PointSampler], seed: int | None) -> None:
        self._grid, self._make_strategy = Grid(space), make_strategy
        self._others = optuna.samplers.TPESampler(seed=seed)
        self._lock = threading.RLock()
        self._states: dict[object, _StudyState] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Return what it has learnt is read from the study again."""
        return {**vars(self), "_lock": None, "_states": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _states={})

    def reseed_rng(self) -> None:
        """Threads share one strategy, which never gives two of them the same config."""
        self._others.reseed_rng()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """The objective decides whether a parameter is an integer or a choice, so this follows the trials so far."""
        with self._lock:
            state = self._state(study)
            state.read(study)
            return dict(state.distributions)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        config = self.config_of(study, trial)
        return {name: config[name] for name in search_space}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name not in self._grid.space.parameters:
            return self._others.sample_independent(study, trial, param_name, param_distribution)
        value = self.config_of(study, trial)[param_name]
        if not _offers(param_distribution, value):
            raise InputError(
                f"{param_name}={value!r} is in the sampler's space, but not in the objective's {param_distribution}; "
                "give both the same values"
            )
        return value

    def after_trial(self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: object) -> None:
        listing = self._grid.listing
        if listing.complete and trial.number + 1 >= listing.count:
            with self._lock:
                if sum(map(self._grid.is_legal, self._state(study).read(study))) >= listing.count:
                    _stop(study)

    def config_of(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        with self._lock:
            state = self._state(study)
            if trial.number not in state.points:
                fixed, history = trial.system_attrs.get("fixed_params", {}), state.read(study)
                fixed = {name: value for name, value in fixed.items() if name in self._grid.space.parameters}
                point = self._completion(fixed, history) if fixed else state.strategy.choose(history)
                if point is None:
                    _stop(study)
                    raise SpaceExhausted("Every legal config has been proposed.")
                state.points[trial.number] = point
                # An objective may suggest only some of it, and another process or a later one must still know it.
                study._storage.set_trial_system_attr(trial._trial_id, _CHOSEN, self._grid.config(point))
            return self._grid.config(state.points[trial.number])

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
            self._states[key] = _StudyState(self._make_strategy())
        return self._states[key]


class Sampler(OptunaAdapter):
    """This is the tuner's default search, for `optuna.create_study(sampler=Sampler(space))`.

    It proposes only the space's legal configs, each once, and stops the study when none is left. Trials that fail,
    are pruned or give infinity count as slow. Parameters outside the space go to Optuna's TPE. `history` has pairs
    of a config and its time on another problem or device, such as `minimize` gives, and priors the first trials.
    """

    def __init__(self, space: Space, *, seed: int | None = None, history: Timings = ()) -> None:
        space = space if isinstance(space, Space) else Space(space)
        seed = None if seed is None else Settings().override(seed=seed).seed
        related = read_history(Grid(space), history)
        super().__init__(space, functools.partial(GpSampler, space, seed, related=related), seed)


class _StudyState:
    """It keeps one study's trials as points, beside the strategy that chooses the next."""

    def __init__(self, strategy: PointSampler) -> None:
        self.strategy = strategy
        self.points: dict[int, Point] = {}
        self.distributions: dict[str, BaseDistribution] = {}
        self._values: dict[int, float] = {}

    def read(self, study: optuna.Study) -> History:
        for trial in study.get_trials(deepcopy=False):
            if trial.number not in self._values:
                self._note(trial)
        values = self._values
        if study.direction == StudyDirection.MAXIMIZE:
            # The strategies model times, and a rate is the inverse of one.
            are_rates = all(value >= 0 for value in values.values())
            values = {
                n: v if v == math.inf else (1 / v if v else math.inf) if are_rates else -v for n, v in values.items()
            }
        return {point: values.get(number) for number, point in self.points.items()}

    def _note(self, trial: FrozenTrial) -> None:
        grid = self.strategy.grid
        parameters = grid.space.parameters
        self.distributions |= {name: each for name, each in trial.distributions.items() if name in parameters}
        known = dict(trial.params)
        # Optuna stores a choice by its first equal, so 1.0 can come back as 1.
        for name, value in {
            **trial.system_attrs.get(_CHOSEN, {}),
            **trial.system_attrs.get("fixed_params", {}),
        }.items():
            if known.get(name, value) == value and (name in known or _CHOSEN in trial.system_attrs):
                known[name] = value
        # In a space with no parameters, a trial that was enqueued or has ended is the one point.
        has_begun = known or (not parameters and (trial.state.is_finished() or "fixed_params" in trial.system_attrs))
        if has_begun and trial.number not in self.points:
            config = {
                name: known.get(name, values[0] if len(values) == 1 else None) for name, values in parameters.items()
            }
            if all(config[name] in values for name, values in parameters.items()):
                self.points[trial.number] = grid.point(config)
        if trial.state.is_finished():
            value = trial.value if trial.state == TrialState.COMPLETE else None
            self._values[trial.number] = value if value is not None and math.isfinite(value) else math.inf


def _offers(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    if isinstance(value, str) or not distribution.low <= value <= distribution.high:
        return False
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return math.isclose(steps, round(steps), abs_tol=1e-8)


def _stop(study: optuna.Study) -> None:
    with contextlib.suppress(RuntimeError):  # Under ask and tell there is no loop to stop.
        study.stop()
