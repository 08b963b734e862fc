"""Estimating, from a problem's trials so far, what its search may save and what that will cost."""

import math
from collections.abc import Mapping
from typing import Any

from tuner.core import PREPARE, Ceilings
from tuner.core.problem import Problem
from tuner.runtime.trials.builders import Builders
from tuner.search.time_sharing import Prospect, stake_ns
from tuner.search.timing_rounds import LEAST_ROUNDS
from tuner.tuning.recording.trial_log import TrialLog
from tuner.tuning.winners.confirmation import turn_s

# About what one builder takes for a built-in kernel.
_BUILD_S = 1.0
# What a trial takes beyond a confirmation's turn: choosing it, its further samples, and storing it.
_TRIAL_EXTRA_S = 0.05
# Time is kept for a limit of trials as if each took so many times the estimate.
_SLOWEST_TRIALS = 3
# A problem that has no time yet is taken to be this many times slower than its ceiling allows.
_UNTIMED_SLOWNESS = 10
# A range is not surveyed. It is taken to have this multiple of its largest size's least time at stake, to time each
# config at so many sizes, and to need so long for its checks and confirmations.
_RANGE_STAKE = 2
_RANGE_TRIAL_SIZES = 2
_RANGE_FIXED_S = 3.0


def floor_ns(problem: Problem, ceilings: Ceilings | None, peak: Mapping[str, Any] | None) -> float:
    """Return the least time that a device's ceilings allow, or 0 without them. `peak` is a faster arithmetic's."""
    if ceilings is None:
        return 0.0
    flops_per_ns = max(ceilings.flops_per_ns, peak["flops_per_ns"] if peak else 0)
    return max(problem.flops / flops_per_ns, problem.bytes_moved / ceilings.bytes_per_ns, ceilings.launch_ns)


def expected_trial_s(best_ns: float, builders: Builders) -> float:
    """Estimate the time from one trial to the next. Beside a GPU, the builds overlap the timing."""
    building_s = _BUILD_S / max(1, builders.count)
    running_s = _TRIAL_EXTRA_S + turn_s(best_ns if best_ns < math.inf else 0)
    return max(building_s, running_s) if builders.has_idle_cores else building_s + running_s


def prospect_of_range(count: int, least_ns: float, builders: Builders) -> Prospect:
    """Return the prospect of `count` equal layers over a range, whose largest size takes no less than `least_ns`."""
    stake = max(1, count) * _RANGE_STAKE * max(1, least_ns)
    return Prospect(stake, 0, _RANGE_TRIAL_SIZES * expected_trial_s(least_ns, builders), _RANGE_FIXED_S)


def prospect_of(
    log: TrialLog, count: int, least_ns: float, builders: Builders, making_data_s: float, trial_limit: float
) -> Prospect:
    """Return the prospect of `count` equal layers, which can take no less than `least_ns` each."""
    trial_s = expected_trial_s(log.best_ns, builders)
    if log.best_ns == math.inf:
        return Prospect(count * _UNTIMED_SLOWNESS * max(1, least_ns), 0, trial_s, making_data_s)

    times_ns = [outcome.median_ns for outcome in log.verdicts.values()]
    confirming_s = making_data_s + LEAST_ROUNDS * turn_s(log.best_ns)
    most_s = _SLOWEST_TRIALS * trial_s * max(0, trial_limit - len(log.searched))
    stake = stake_ns(times_ns, least_ns, count)

    best = min(log.verdicts.values(), key=lambda outcome: outcome.median_ns)
    prepare_s = 1e-9 * best.stages_ns.get(PREPARE, 0)
    return Prospect(stake, len(times_ns) - 1, trial_s, confirming_s, most_s, 1e-9 * best.median_ns, prepare_s)
