"""Finding the parameters of a call that change nothing, which are most often misspelt."""

import re

from tuner.core import Config, Grid
from tuner.core.identity import plan_to_json
from tuner.user.planner import CallPlanner
from tuner.user.program import words_of

# A parameter is tried at so many of its values, in about so many configs from all over the space.
_VALUES_TRIED = 8
_CONFIGS_TRIED = 4


def unused_parameters(planner: CallPlanner) -> list[str]:
    """Return the parameters whose value changes nothing but a macro that the source never names."""
    if planner.has_derived:  # Any parameter may change a derived argument's values, which no plan shows.
        return []

    words = words_of(planner.programs.for_config(planner.sample).source)
    unnamed = [name for name, values in planner.space.parameters.items() if len(values) > 1 and name not in words]
    return [name for name in unnamed if not _changes_some_plan(planner, name)]


def _changes_some_plan(planner: CallPlanner, name: str) -> bool:
    grid = Grid(planner.space)
    points = grid.listing.points
    spread = points[:: max(1, len(points) // _CONFIGS_TRIED)]
    configs = [planner.sample, *map(grid.config, spread)]
    return any(_changes_the_plan(planner, name, config) for config in configs)


def _changes_the_plan(planner: CallPlanner, name: str, config: Config) -> bool:
    values = planner.space.parameters[name][:_VALUES_TRIED]
    try:
        plans = [plan_to_json(planner.plan(None, {**config, name: value})) for value in values]
    except Exception:  # These configs may be illegal; a failure shows that the value matters.
        return True

    # The parameter's own macro counts only where an option or another macro mentions it.
    for plan in plans:
        for launch in plan["launches"]:
            launch["defines"].pop(name, None)
    launch = plans[0]["launches"][0]
    is_mentioned = re.search(rf"\b{name}\b", " ".join([*launch["options"], *launch["defines"].values()]))
    return bool(is_mentioned) or any(plan != plans[0] for plan in plans)
