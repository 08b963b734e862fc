"""Timing one config again now and then, to see whether the device's speed drifts during a search."""

import statistics

from tuner.core import Candidate, Outcome
from tuner.runtime.protocol.sampling import VERY_LONG_NS, Sampling
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import SEARCH_DATA_SEED

_EVERY = 10
_NOTABLE = 0.1


class DriftControl:
    """The control is the first config that passes in a run's search of a problem. Its drift is its time now over its
    time then.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._trials = evaluator, 0
        self._first: tuple[Candidate, float] | None = None
        self._drifts: list[float] = []

    def after(self, candidate: Candidate, outcome: Outcome, is_last: bool) -> dict[str, float]:
        """Take note of a trial, and return the control's drift to store with it, where a reading is due."""
        self._trials += 1
        if self._first is None:
            self._first = (candidate, outcome.median_ns) if outcome.median_ns < VERY_LONG_NS else None
            return {}
        if self._trials % _EVERY and not is_last:
            return {}
        again = self._evaluator.measure(self._first[0], Sampling(), SEARCH_DATA_SEED)
        if not again.ok:
            return {}
        self._drifts.append(again.median_ns / self._first[1])
        return {"drift": self._drifts[-1]}

    def note(self) -> str | None:
        """Say where the later readings are far from the first. One odd reading among several is noise."""
        drift = statistics.median(self._drifts[-3:] or [1]) - 1
        if abs(drift) <= _NOTABLE:
            return None
        return (
            f"the device's speed drifted: a control config took {abs(drift):.0%} {'longer' if drift > 0 else 'less'} "
            "than at first. The finalists are timed side by side, but the search may have passed over a good config; "
            "--max-temperature helps where the cause is heat"
        )
