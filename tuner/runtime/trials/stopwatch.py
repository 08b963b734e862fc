"""Accounting for a run's wall time."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

# "references" is making a case's inputs and expected values, and handing them to the worker.
# "sampling" is choosing configs.
Activity = Literal["starting", "cooling", "sampling", "references", "building", "checking", "timing"]


class Stopwatch:
    """The seconds spent on each activity since the last outcome took them."""

    def __init__(self) -> None:
        self._spent_s: defaultdict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def spending(self, activity: Activity) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._spent_s[activity] += time.perf_counter() - start

    def count_as(self, activity: Activity, seconds: float, instead_of: Activity) -> None:
        """Move a wait, such as for the compiler, out of the activity in which it fell."""
        self._spent_s[activity] += seconds
        self._spent_s[instead_of] -= seconds

    def discount(self, activity: Activity, seconds: float) -> None:
        """Take out of an activity some time that belongs to none, such as the store's."""
        self._spent_s[activity] -= seconds

    def take(self) -> dict[str, float]:
        """Return the seconds by activity, and start again from none."""
        spent_s = dict(self._spent_s)
        self._spent_s.clear()
        return spent_s
