"""How a run says where it is."""

import functools
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.errors import InputError
from tuner.support.plurals import counted
from tuner.support.units import format_ns


@dataclass(frozen=True)
class Position:
    """Where one device is in a campaign.

    Attributes:
        number: The problem that it works on, counted from 1, out of `problems`.
        activity: What it does, such as "searching".
        trials: How many configs the problem's search has measured.
        done: The part of the problem's budget that is spent, from 0 to 1.
        latest: The rows of the trials since the position before.
    """

    number: int
    problems: int
    label: str
    activity: str
    trials: int
    done: float
    best_ns: float | None
    latest: Sequence[Mapping[str, Any]] = ()


class Progress:
    """A listener to a run. This one is silent, except that notices become warnings; subclasses show more."""

    deadline = math.inf  # When the time budget ends, by `time.monotonic`.

    @functools.cached_property
    def marks(self) -> dict[str, float]:
        """The times at which the devices were `opened`, and at which all was `tuned`."""
        return {}

    def start(self, device: str) -> None:
        """Tell that work on a device begins."""

    def say(self, message: str) -> None:
        """Tell of a step that has no position."""

    def update(self, finished: int, total: int, positions: Mapping[str, Position]) -> None:
        """Show each device's position, after a trial or a change of activity. The counts are of all their problems."""

    def trial(self, row: Mapping[str, Any]) -> None:
        """Take a trial of the search, once it is stored."""

    def notify(self, message: str) -> None:
        """Tell of something that the user may need to act on."""
        warnings.warn(message, stacklevel=2)

    def close(self) -> None:
        """Clean up at the end of the run."""


def python_progress(wanted: bool | Callable[[dict[str, Any]], object] | None) -> Progress:
    """Return what `progress=` asks for. By default there is a bar only where someone can see it."""
    if callable(wanted):
        return _Callback(wanted)
    if not isinstance(wanted, bool | None):
        raise InputError(f"progress: give True, False or a function of a trial, not {wanted!r:.60}")
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _Bar() if wanted or (wanted is None and is_watched) else Progress()


class _Callback(Progress):
    def __init__(self, function: Callable[[dict[str, Any]], object]) -> None:
        self._function = function

    def trial(self, row: Mapping[str, Any]) -> None:
        self._function(dict(row))


class _Bar(Progress):
    def __init__(self) -> None:
        import tqdm

        self._bar = tqdm.tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}")

    def update(self, finished: int, total: int, positions: Mapping[str, Position]) -> None:
        self._bar.n = min(1, (finished + sum(at.done for at in positions.values())) / max(1, total))
        if at := next(iter(positions.values()), None):
            description = f"{at.activity}, {counted(at.trials, 'trial')}, best {format_ns(at.best_ns)}"
            self._bar.set_description_str(description, refresh=False)
        self._bar.refresh()

    def close(self) -> None:
        self._bar.close()
