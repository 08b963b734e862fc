"""Sharing a run's time among its problems, so that the sum of their times falls the most. Pure logic.

A problem's *stake* is what a perfect search could save. A search has diminishing returns: `n` more trials are expected
to save `stake * n / (n + halfway)`, where `halfway` is the count of trials that would save half. The sum of the savings
is greatest where a further second saves as much in each search. A search's time then grows with the root of its stake,
and one whose first trial is worth less than the others' last gets none:

    |            ####
    |       #### ####       #  search
    |  .... .... ....       .  fixed costs, such as the confirmation, which every problem gets first
       tiny light heavy

`benchmarks/time_sharing.py` compares this with other rules, in a simulation.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.objective import trials_since_gain

# A new search is taken to find half of what it ever will in so many trials.
_HALFWAY_TRIALS = 8
# A ceiling is no proof: caches and Winograd's algorithm pass it. So this part of any time is taken to be at stake.
_LEAST_HEADROOM = 0.1

# A search that is still gaining may take this part of its time again, but no more than the second of the later ones'.
_EXTENSION = 0.5
_MOST_OF_LATER = 0.25
# A search is still gaining where this last part of its trials has gained the second part of its time.
_LATELY = 1 / 3
_GAIN = 0.02

_BISECTIONS = 50


@dataclass(frozen=True)
class Prospect:
    """What more tuning of one problem may save, and what it costs.

    Attributes:
        stake: What a perfect search could save, in any unit that all the problems share. It is positive.
        trials: The trials that its search has had, beside the default's.
        trial_s: The time of one more trial.
        fixed_s: The time that it takes without any search.
        most_s: The time in which its search would reach a limit of trials.
        launch_s: The time of one launch of its best config so far, or 0 where that is not known.
        prepare_s: The time in which that config prepares its weights.
    """

    stake: float
    trials: int = 0
    trial_s: float = 0.1
    fixed_s: float = 0.0
    most_s: float = math.inf
    launch_s: float = 0.0
    prepare_s: float = 0.0

    @property
    def halfway_s(self) -> float:
        """The time in which its search is expected to save half of the stake."""
        return (_HALFWAY_TRIALS + self.trials) * self.trial_s

    @property
    def weight(self) -> float:
        """Its claim on a long run's time."""
        return math.sqrt(self.stake * self.halfway_s)


@dataclass(frozen=True)
class Share:
    """One problem's part of a run's time.

    Attributes:
        allowance_s: The time that is planned for it.
        search_s: The part of that which is beyond its fixed costs.
        later_search_s: What the problems after it have for their searches.
    """

    allowance_s: float
    search_s: float = math.inf
    later_search_s: float = 0.0

    def shift_s(self, floor_ns: float, first_best_ns: float, times_ns: Sequence[float]) -> float:
        """Return how far a search's deadline moves for what it has shown: its `times_ns` so far, in their order.

        It gives time to the later searches as it nears its ceiling, and takes some of theirs while it is gaining.
        """
        if not 0 < self.later_search_s < math.inf or first_best_ns == math.inf:
            return 0.0

        best_ns = min([first_best_ns, *times_ns])
        scale = math.sqrt(headroom_ns(best_ns, floor_ns) / headroom_ns(first_best_ns, floor_ns))
        has_gained = best_ns < (1 - _GAIN) * first_best_ns
        if has_gained and trials_since_gain(times_ns, _GAIN) < _LATELY * len(times_ns):
            scale *= 1 + _EXTENSION
        return min((scale - 1) * self.search_s, _MOST_OF_LATER * self.later_search_s)


def headroom_ns(best_ns: float, floor_ns: float) -> float:
    """Return how much of a time might be saved, where the device's ceilings allow no less than `floor_ns`."""
    return max(best_ns - floor_ns, _LEAST_HEADROOM * best_ns)


def stake_ns(times_ns: Sequence[float], floor_ns: float, count: int) -> float:
    """Return what may be saved of `count` equal layers. It falls with each trial that has gained nothing.

    `times_ns` has the trials so far in their order, with infinity for a failure. At least one must have passed.
    """
    belief = _HALFWAY_TRIALS / (_HALFWAY_TRIALS + trials_since_gain(times_ns, _GAIN))
    return count * headroom_ns(min(times_ns), floor_ns) * belief


def search_times_s(prospects: Sequence[Prospect], total_s: float) -> list[float]:
    """Divide the time for searches so that a further second would save as much in each."""
    if total_s == math.inf:
        return [math.inf] * len(prospects)

    # A further second saves `1 / level**2` in each search that is neither left out nor at its limit.
    curves = [(each.weight, each.halfway_s, each.most_s) for each in prospects]

    def times_at(level: float) -> list[float]:
        return [min(most_s, max(0.0, level * weight - halfway_s)) for weight, halfway_s, most_s in curves]

    low, high = 0.0, max((total_s + each.halfway_s) / each.weight for each in prospects)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if sum(times_at(middle)) < total_s:
            low = middle
        else:
            high = middle
    return times_at(low)


def first_share(prospects: Sequence[Prospect], left_s: float, overruns_s: Sequence[float] = ()) -> Share:
    """Return the first problem's share of the time that is left for them all.

    Every problem's fixed costs are kept back, and the finished problems' mean overrun for each, or else the last would
    pay for all. That mean starts from one overrun of zero, since the first problem's may be a start that never recurs.
    """
    overrun_s = statistics.fmean([0.0, *(max(0.0, each) for each in overruns_s)])
    kept_s = sum(each.fixed_s + overrun_s for each in prospects)

    # Its own limit is only an estimate, and time that it does not use goes to the others in any case.
    own = dataclasses.replace(prospects[0], most_s=math.inf)
    own_s, *later_s = search_times_s([own, *prospects[1:]], max(0.0, left_s - kept_s))
    return Share(min(left_s, own.fixed_s + own_s), own_s, sum(later_s))
