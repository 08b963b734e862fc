"""How far a problem's search has come, and so whether a longer one may find more."""

import math
from typing import Literal, NamedTuple

from tuner.core.campaign import DEFAULT_TRIALS
from tuner.core.objective import as_time, trials_since_gain
from tuner.store.records import Tuning
from tuner.support.plurals import counted

# A search of at least _LEAST_TRIALS has settled where no trial in its _LAST_PART gained as much as _GAIN.
_LEAST_TRIALS = 10
_LAST_PART = 0.25
_GAIN = 0.02


class SearchState(NamedTuple):
    """Where a search stands after so many `trials`, and the `sentence` that says why.

    An "open" search may well gain more, a "settled" one has stopped gaining, and an "exhausted" one has no config left.
    """

    stage: Literal["open", "settled", "exhausted"]
    trials: int
    sentence: str


def search_state(tuning: Tuning) -> SearchState:
    trials = tuning.search_count
    if not tuning.finished:
        return SearchState("open", trials, "")
    if _is_exhausted(tuning, trials):
        sentence = "The search ran out of configs to try, so a longer run would find nothing new."
        return SearchState("exhausted", trials, sentence)
    if tuning.is_ranged:  # Its trials are of many sizes, so their order shows no trend.
        return SearchState("open", trials, f"The search tried {counted(trials, 'config')} over the range.")

    count = len(tuning.verdicts)
    if count == 1:
        return SearchState("open", trials, "Only its default has run.")
    if count < _LEAST_TRIALS:
        sentence = f"With {counted(count, 'trial')}, there are too few to tell whether the search had settled."
        return SearchState("open", trials, sentence)

    costs = [as_time(each.outcome, tuning.run.objectives[:1]).median_ns for each in tuning.verdicts]
    since = trials_since_gain(costs, _GAIN)
    if since < _LAST_PART * count:
        gaining = f"trial {count - since} of {count} still gained, so a longer run may gain more"
        return SearchState("open", trials, f"The search had not settled: {gaining}.")
    sentence = f"The search had settled: its last {since} trials of {count} gained under {_GAIN:.0%}."
    return SearchState("settled", trials, sentence)


def _is_exhausted(tuning: Tuning, trials: int) -> bool:
    if tuning.entry and tuning.entry.get("exhausted"):
        return True

    # A range may leave trials unspent, and a whole model passes over its lightest steps.
    is_step = tuning.details.get("model", {}).get("whole")
    if tuning.is_ranged or (is_step and trials <= 1):
        return False

    # A search that stopped under its limit of trials, and had no other limit, had nothing left to try.
    settings = tuning.run.settings
    limit = settings.get("trials") or (math.inf if settings.get("sampler") == "exhaustive" else DEFAULT_TRIALS)
    return trials < limit and not (settings.get("time") or settings.get("patience"))
