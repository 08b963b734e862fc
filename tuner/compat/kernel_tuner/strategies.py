"""Kernel Tuner's strategies and objectives, as our settings."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tuner.core.problem import Problem
from tuner.errors import InputError, unknown

# The strategies that search within a budget, which `gp` does here.
_SEARCHES = (
    *("basinhopping", "bayes_opt", "diff_evo", "dual_annealing", "firefly_algorithm", "genetic_algorithm"),
    *("greedy_ils", "greedy_mls", "minimize", "mls", "ordered_greedy_mls", "pso", "simulated_annealing", "skopt"),
    *("hybrid_vndx", "adaptive_tabu_greywolf", "pyatf_strategies", "nsga2", "nsga3"),
)
_SAMPLER_BY_STRATEGY = {"brute_force": "exhaustive", "random_sample": "random", **dict.fromkeys(_SEARCHES, "gp")}
# Kernel Tuner's defaults for `max_fevals`, and for the `fraction` of the space that random_sample tries.
_USUAL_EVALUATIONS = 100
_USUAL_FRACTION = 0.1
# The objectives whose direction Kernel Tuner knows by their names.
_MAXIMISED = re.compile(r"fitness|[GT]?(FLOP|B)S?/[sWJ]")
_MINIMISED = ("time", "energy", "cost", "loss")


def budget_of(strategy: Any, options: Mapping[str, Any] | None, problem: Problem) -> dict[str, Any]:
    """Return the settings that stand for a strategy and its options."""
    if not isinstance(strategy, str | None):
        raise InputError("a strategy of your own is not supported; give a strategy's name")
    sampler = _SAMPLER_BY_STRATEGY.get(strategy or "brute_force")
    if sampler is None:
        raise unknown("strategy", strategy, _SAMPLER_BY_STRATEGY)

    others = dict(options or {})
    trials = others.pop("max_fevals", None)
    time = others.pop("time_limit", None)
    fraction = others.pop("fraction", None)
    if fraction is not None and sampler != "random":
        others["fraction"] = fraction
    if others:
        name = next(iter(others))
        raise InputError(f"strategy_options: {name} is not supported; there are max_fevals, time_limit and fraction")

    if sampler == "random" and trials is None:
        legal_configs = sum(count for count, _ in problem.space_sizes().values())
        trials = math.ceil((fraction or _USUAL_FRACTION) * legal_configs)
    if sampler == "gp" and trials is None and time is None:
        trials = _USUAL_EVALUATIONS
    return {"sampler": sampler, "trials": trials, "time": time}


def goals_of(objective: Any, is_higher_better: Any, objectives: Any) -> dict[str, bool]:
    """Return whether each objective is maximised. As in Kernel Tuner, a rate is, and a time or an energy is not."""
    if objectives:
        return dict(objectives)

    names = [objective or "time"] if isinstance(objective, str | None) else list(objective)
    if isinstance(is_higher_better, list):
        return dict(zip(names, is_higher_better, strict=True))
    if is_higher_better is not None:
        return dict.fromkeys(names, is_higher_better)

    for name in names:
        if not _MAXIMISED.fullmatch(name) and name not in _MINIMISED:
            raise InputError(f"give objective_higher_is_better for the objective {name!r}")
    return {name: name not in _MINIMISED for name in names}
