"""What the kernels' searches pass on to the routine: their configs in order, and the sizes to time them at."""

import math

from tuner.api.clblast.request import DEFAULT_SIZES
from tuner.core import Config, Trial
from tuner.core.gemm_call import Size
from tuner.store.records import Tuning
from tuner.user.clblast.operations import Products
from tuner.user.clblast.plans import copies_stage, kernel_stage
from tuner.user.clblast.spaces import complete

# The switch is chosen on cubes of these sides, as far as the indirect kernel is expected to take at most this long.
_LADDER = (16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)
_LONGEST_RUNG_NS = 20e6


def passed_trials(tuning: Tuning) -> list[Trial]:
    """Return the trials that passed: the confirmed winner's, and then the others from the fastest."""
    winner = tuning.entry and tuning.entry["config"]
    passed = [trial for trial in tuning.verdicts if trial.outcome.ok]
    return sorted(passed, key=lambda trial: (trial.candidate.config != winner, trial.outcome.median_ns))


def _time_at(trial: Trial, size: Size) -> float:
    stages_ns = trial.outcome.stages_ns
    return stages_ns.get(kernel_stage(size), math.inf) + stages_ns.get(copies_stage(size), 0)


def sizes_of(tuning: Tuning) -> list[Size]:
    """Return the sizes that a kernel was searched at, the smallest first."""
    return [call.size for call in Products(sizes=tuning.problem["sizes"]).calls]


def ranking_of(tuning: Tuning) -> list[Config]:
    """Return the configs that passed, in the order in which they go through the routine.

    No size may end up slower than as shipped, and the largest size decides a total. So the best config that is
    nowhere slower than the default is first. The winner and the best at the smallest size follow, and then the rest.
    """
    passed = passed_trials(tuning)
    if not passed:
        return []
    sizes = sizes_of(tuning)
    default = tuning.verdicts[0]

    def is_nowhere_slower(trial: Trial) -> bool:
        return all(_time_at(trial, size) <= _time_at(default, size) for size in sizes)

    safest = next(filter(is_nowhere_slower, passed), default)
    leaders = [passed[0], min(passed, key=lambda trial: _time_at(trial, sizes[0]))]
    if safest is not default:
        leaders.insert(0, safest)
    candidates = dict.fromkeys(trial.candidate for trial in (*leaders, *passed))
    return [complete(candidate.config) for candidate in candidates]


def ladder_of(indirect: Tuning) -> list[Size]:
    """Return the cubes on which the switch is chosen."""
    best_ns = min((trial.outcome.median_ns for trial in passed_trials(indirect)), default=math.inf)
    most_flops = indirect.details["flops"] * _LONGEST_RUNG_NS / best_ns
    cubes = [Size(side, side, side) for side in _LADDER]
    return [cube for cube in cubes if 2 * cube.volume <= most_flops or cube.volume <= DEFAULT_SIZES[0].volume]
