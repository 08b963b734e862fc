"""What a pool of devices tells the coordinator."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tuner.fleet.scheduler import DeviceSlot
from tuner.search.time_sharing import Prospect
from tuner.tuning.progress import Position
from tuner.tuning.whole.finalists import Finalists, ModelVerdict

_WAIT_S = 0.25


class Joined(NamedTuple):
    """A device that is ready for work."""

    slot: DeviceSlot


class Lost(NamedTuple):
    """A device that can do no more in this run. Its task goes to an identical one."""

    slot: DeviceSlot
    cause: str


class Progressed(NamedTuple):
    """How far a device has come with its problem."""

    slot: DeviceSlot
    position: Position


class Notice(NamedTuple):
    """A message for the user. The same text is shown only once."""

    message: str


class Done(NamedTuple):
    """A finished assignment.

    It `is_cut_short` where the time ran out when the search had barely begun. `shift_s` is how far the search moved
    its own deadline, which is no overrun. A step of a whole model has its `finalists`, and its tuning is not yet
    finished in the store.
    """

    slot: DeviceSlot
    tuning_id: int
    is_cut_short: bool = False
    shift_s: float = 0.0
    finalists: Finalists | None = None


class ModelChecked(NamedTuple):
    """A whole model that has been settled, checked and timed on a device."""

    slot: DeviceSlot
    verdict: ModelVerdict


class Surveyed(NamedTuple):
    """Each problem's measured prospect, which shares out the time better than an estimate does."""

    prospects: Sequence[Prospect]


class Declined(NamedTuple):
    """A problem that does not fit this device or its host."""

    slot: DeviceSlot
    cause: str


class Failed(NamedTuple):
    """An error that no other device would mend, and that ends the run."""

    error: BaseException


Event = Joined | Lost | Progressed | Notice | Surveyed | Done | ModelChecked | Declined | Failed
Handler = Callable[[Event], None]


def drain(events: "queue.SimpleQueue[Any]") -> Iterator[Any]:
    """Yield what is in a queue now, after a short wait for the first."""
    with contextlib.suppress(queue.Empty):
        first = events.get(timeout=_WAIT_S)
        yield from [first, *(events.get_nowait() for _ in range(events.qsize()))]
