"""Whether to believe the times of a device's profiling events. Pure logic."""

from collections.abc import Sequence
from dataclasses import dataclass

# Events are believed where they advance by this much for each unit of wall time.
_LOWEST_SOUND_RATE, _HIGHEST_SOUND_RATE = 0.6, 1.5
# Two rates are alike where the smaller is at least this share of the larger.
_ALIKE = 0.75


@dataclass(frozen=True)
class Clock:
    """How a device is timed: by its "events", by "scaled events" (multiplied by `scale`), or by the "host"'s clock."""

    timer: str = "events"
    scale: float = 1.0


def judge_clock(readings: Sequence[tuple[float, float]]) -> Clock:
    """Choose a timer from the event and wall times of three launches: a near-empty one, a long one and a longer.

    Only the slopes count, since a wait in the queue adds the same to every wall time. Apple's events run about 42
    times slow, and those of Mesa's rusticl are constants.
    """
    (idle_event, idle_wall), *others = readings
    rates = [(event - idle_event) / max(1, wall - idle_wall) for event, wall in others]

    if _LOWEST_SOUND_RATE <= rates[-1] <= _HIGHEST_SOUND_RATE:
        return Clock()
    if _are_alike(*rates):
        return Clock("scaled events", 1 / rates[-1])
    return Clock("host")


def agreed_clock(first: Clock, second: Clock) -> Clock:
    """Settle a second judgement of a clock that the first distrusted. Events are scaled only where both agree."""
    is_disputed = second.timer == "scaled events" and not _are_alike(first.scale, second.scale)
    return Clock("host") if is_disputed else second


def _are_alike(one: float, other: float) -> bool:
    return 0 < _ALIKE * one <= other <= one / _ALIKE
