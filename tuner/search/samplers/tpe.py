"""The sampler that asks Optuna's tree-structured Parzen estimator (TPE)."""

import math
from collections.abc import Iterable

from tuner.core import Point
from tuner.search.samplers.base import History, PointSampler

# TPE knows no rules and repeats itself, so it is asked up to this often for one point.
_TRIES = 40


class TpeSampler(PointSampler):
    """A sampler that runs TPE on the indices of values, in a study that it builds anew for each choice."""

    def _proposals(self, history: History) -> Iterable[Point]:
        import optuna

        axes: dict[str, optuna.distributions.BaseDistribution] = {
            str(axis): optuna.distributions.IntDistribution(0, size - 1) for axis, size in enumerate(self.grid.shape)
        }
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(self._rng.integers(1 << 31))))
        for point, value in history.items():
            if value is not None:
                params = dict(zip(axes, point, strict=True))
                study.add_trial(optuna.trial.create_trial(params=params, distributions=axes, value=value))

        for _ in range(_TRIES):
            trial = study.ask(axes)
            point = tuple(trial.params[name] for name in axes)
            if self.grid.is_legal(point):
                yield point

            # The point was of no use. Unless it has a time, it counts as a failure, which steers TPE away.
            value = history.get(point)
            study.tell(trial, math.inf if value is None else value)
