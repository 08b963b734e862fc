"""The search by itself, on any function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.core import Grid, Space, describe_config
from tuner.core.campaign import Settings
from tuner.errors import InputError, NoWorkingConfig
from tuner.search.samplers.base import Timings
from tuner.search.samplers.transfer_prior import read_history
from tuner.search.study import Study


@dataclass(frozen=True)
class Minimum:
    """`history` has each config with its time, in the order they were measured."""

    config: dict[str, Any]
    time: float
    history: list[tuple[dict[str, Any], float]]


def minimize(
    space: Space,
    measure: Callable[[dict[str, Any]], float],
    trials: int = 100,
    seed: int = 0,
    *,
    sampler: str = "gp",
    history: Timings = (),
) -> Minimum:
    """Measure up to `trials` distinct legal configs. `measure` gives a time, or infinity for a failure.

    `history` is that of a search on another problem or device. It priors the `gp` sampler, and is never a result.
    Raises NoWorkingConfig where every one fails.
    """
    settings = Settings().override(trials=trials, seed=seed, sampler=sampler)
    space = space if isinstance(space, Space) else Space(space)
    study = Study(space, settings.sampler, settings.seed, related=read_history(Grid(space), history))
    measured: list[tuple[dict[str, Any], float]] = []
    while len(measured) < settings.trial_limit and (config := study.ask()) is not None:
        given = measure(dict(config))
        try:
            time = float(given)
        except (TypeError, ValueError):
            raise InputError(f"measure gave {given!r} for {describe_config(config)}; give a time, or inf") from None
        measured.append((config, time if math.isfinite(time) else math.inf))
        study.tell(*measured[-1])
    config, time = min(measured, key=lambda pair: pair[1])
    if time == math.inf:
        raise NoWorkingConfig(f"all {len(measured)} configs that were measured failed")
    return Minimum(config, time, measured)
