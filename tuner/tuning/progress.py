"""How a run says where it is."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    """`done` is the part of this problem's budget that is spent, from 0 to 1."""

    number: int
    problems: int
    label: str
    activity: str
    trials: int
    done: float
    best_ns: float | None


class Progress:
    """This progress is silent, except that notices become warnings. The command line shows more."""

    deadline = math.inf  # This is when the time budget ends, by `time.monotonic`.

    def start(self, device: str) -> None:
        """Work on a device begins."""

    def say(self, message: str) -> None:
        """Tell of a step that has no position."""

    def update(self, finished: int, total: int, positions: Mapping[str, Position]) -> None:
        """A trial has ended, or an activity has changed. The counts are of all devices' problems together."""

    def notify(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)
