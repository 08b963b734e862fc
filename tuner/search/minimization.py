"""The search by itself, on any function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.core import Config, Grid, Space, describe_config
from tuner.core.campaign import Settings
from tuner.errors import InputError, NoWorkingConfig
from tuner.search.samplers.base import Timings
from tuner.search.samplers.transfer_prior import read_history
from tuner.search.study import Study


@dataclass(frozen=True)
class Minimum:
    """The best config that `minimize` found, and all that it measured.

    Attributes:
        config: The config with the least time, as a dict from each parameter's name to its value.
        time: What `measure` returned for it.
        history: Each config with its time, in the order of measurement. A failure's time is infinite.

    Example:
        found = tuner.search.minimize(space, measure)
        print(found.config, found.time)
        tuner.search.minimize(space, measure_elsewhere, history=found.history)
    """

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
    """Search a space for the config for which `measure` returns the least.

    Only legal configs are measured, and each at most once.

    Args:
        space: A `tuner.Space`, or a dict from each parameter's name to its values.
        measure: A function from a config, as a dict, to its time in any unit. It returns infinity or NaN for a
            config that fails. An exception that it raises ends the search.
        trials: The most configs to measure. The search ends sooner where the space has fewer.
        seed: The seed of the random choices. The same seed and times give the same search.
        sampler: "gp" (a Gaussian process), "tpe" (Optuna's), "random" or "exhaustive".
        history: Pairs of a config and its time on another problem or device, such as a `Minimum.history`. They
            guide the "gp" sampler, and are never part of the result.

    Returns:
        The best config, its time, and every measurement.

    Raises:
        NoWorkingConfig: Every config that was measured failed.
        InputError: An argument is wrong, or `measure` returned something other than a number.

    Example:
        space = tuner.Space({"A": [1, 2, 4], "B": [8, 16]}, rules=["A * B <= 32"])
        found = tuner.search.minimize(space, lambda config: config["B"] / config["A"], trials=100)
        found.config, found.time  # {"A": 4, "B": 8}, 2.0
    """
    settings = Settings().override(trials=trials, seed=seed, sampler=sampler)
    space = space if isinstance(space, Space) else Space(space)
    study = Study(space, settings.sampler, settings.seed, related=read_history(Grid(space), history))

    measured: list[tuple[dict[str, Any], float]] = []
    while len(measured) < settings.trial_limit and (config := study.ask()) is not None:
        time = _time_of(config, measure)
        measured.append((config, time))
        study.tell(config, time)

    best_config, best_time = min(measured, key=lambda pair: pair[1])
    if best_time == math.inf:
        raise NoWorkingConfig(f"all {len(measured)} configs that were measured failed")
    return Minimum(best_config, best_time, measured)


def _time_of(config: Config, measure: Callable[[dict[str, Any]], float]) -> float:
    """Measure a config, and return infinity for any value that is not finite."""
    given = measure(dict(config))
    try:
        time = float(given)
    except (TypeError, ValueError):
        raise InputError(f"measure gave {given!r} for {describe_config(config)}; give a time, or inf") from None
    return time if math.isfinite(time) else math.inf
