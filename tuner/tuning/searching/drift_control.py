"""Timing one config again now and then, to see whether the device's speed drifts during a search."""

import math
import statistics

from tuner.core import Candidate, Outcome
from tuner.runtime.protocol.sampling import VERY_LONG_NS, Sampling
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED

# The control is timed again after so many trials.
_EVERY = 10
# The user is told where the median of this many last readings is off by more than this part.
_RECENT_READINGS = 3
_NOTABLE = 0.1


class DriftControl:
    """A watch on the device's speed during one problem's search.

    The *control* is the first config that passes in this run. A *drift* is its time at a later reading over its first.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._trials = 0
        self._control: Candidate | None = None
        self._first_ns = math.inf
        self._drifts: list[float] = []

    def after(self, candidate: Candidate, outcome: Outcome, is_last: bool) -> dict[str, float]:
        """Take note of a trial, and return the control's drift to store with it, where a reading is due."""
        self._trials += 1
        if self._control is None:
            if outcome.median_ns < VERY_LONG_NS:  # A failure's time is infinite.
                self._control = candidate
                self._first_ns = outcome.median_ns
            return {}
        if self._trials % _EVERY and not is_last:
            return {}

        again = self._evaluator.measure(self._control, Sampling(), SEARCH_DATA_SEED)
        if not again.ok:
            return {}
        self._drifts.append(again.median_ns / self._first_ns)
        return {"drift": self._drifts[-1]}

    def note(self) -> str | None:
        """Return a warning where the last readings are far from the first. One odd reading among several is noise."""
        drift = statistics.median(self._drifts[-_RECENT_READINGS:] or [1]) - 1
        if abs(drift) <= _NOTABLE:
            return None
        return (
            f"the device's speed drifted: a control config took {abs(drift):.0%} {'longer' if drift > 0 else 'less'} "
            "than at first. The finalists are timed side by side, but the search may have passed over a good config; "
            "--max-temperature helps where the cause is heat"
        )
