"""The search by itself, on any function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.campaign import Settings
from tuner.errors import InputError, NoWorkingConfig
from tuner.search.study import Study
from tuner.space import Space, describe_config


@dataclass(frozen=True)
class Minimum:
    """`history` has each config with its time, in the order they were measured."""

    config: dict[str, Any]
    time: float
    history: list[tuple[dict[str, Any], float]]


def minimize(
    space: Space, measure: Callable[[dict[str, Any]], float], trials: int = 100, seed: int = 0, *, sampler: str = "gp"
) -> Minimum:
    """Measure up to `trials` distinct legal configs. `measure` gives a time, or infinity for a failure.

    Raises NoWorkingConfig where every one fails.
    """
    settings = Settings().override(trials=trials, seed=seed, sampler=sampler)
    study = Study(space if isinstance(space, Space) else Space(space), settings.sampler, settings.seed)
    history: list[tuple[dict[str, Any], float]] = []
    while len(history) < settings.trial_limit and (config := study.ask()) is not None:
        given = measure(dict(config))
        try:
            time = float(given)
        except (TypeError, ValueError):
            raise InputError(f"measure gave {given!r} for {describe_config(config)}; give a time, or inf") from None
        history.append((config, time if math.isfinite(time) else math.inf))
        study.tell(*history[-1])
    config, time = min(history, key=lambda pair: pair[1])
    if time == math.inf:
        raise NoWorkingConfig(f"all {len(history)} configs that were measured failed")
    return Minimum(config, time, history)
