"""What a pool of devices tells the coordinator."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tuner.fleet.scheduler import DeviceSlot
from tuner.tuning.progress import Position

_WAIT_S = 0.25


class Joined(NamedTuple):
    slot: DeviceSlot


class Lost(NamedTuple):
    slot: DeviceSlot
    cause: str


class Progressed(NamedTuple):
    slot: DeviceSlot
    position: Position


class Notice(NamedTuple):
    message: str


class Done(NamedTuple):
    slot: DeviceSlot
    tuning_id: int
    is_cut_short: bool = False


class Surveyed(NamedTuple):
    """A device has measured what each problem costs, which is better to share the time by than an estimate."""

    costs: Sequence[float]


class Declined(NamedTuple):
    """The problem does not fit this device or its host."""

    slot: DeviceSlot
    cause: str


class Failed(NamedTuple):
    """A task raised an error that no other device would mend."""

    error: BaseException


Event = Joined | Lost | Progressed | Notice | Surveyed | Done | Declined | Failed
Handler = Callable[[Event], None]


def drain(events: "queue.SimpleQueue[Any]") -> Iterator[Any]:
    """Yield what is in a queue now, after a short wait for the first."""
    with contextlib.suppress(queue.Empty):
        first = events.get(timeout=_WAIT_S)
        yield from [first, *(events.get_nowait() for _ in range(events.qsize()))]
