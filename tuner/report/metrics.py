"""What the top of a report says of a problem: its speed-up, its share of a ceiling, and how its winner travels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.core import Candidate, Trial, entry_key, interval
from tuner.store.records import Tuning


class Share(NamedTuple):
    """This is the time that the nearer ceiling allows, over the winner's. `ceiling` is FMA or copy."""

    part: float
    ceiling: str


class CrossDeviceTime(NamedTuple):
    """`ratio` is the time on the target's device with the origin's winner, over that with its own."""

    target: Tuning
    origin: Tuning
    status: str
    ratio: float | None


def winner_of(tuning: Tuning) -> Candidate | None:
    return Candidate(tuning.entry["kernel"], tuning.entry["config"]) if tuning.entry else None


def speed_up_interval(tuning: Tuning) -> tuple[float, float] | None:
    """Return the least and most that the two intervals allow. An entry has no interval for the default, so its trial
    does.
    """
    entry = tuning.entry
    for trial in reversed(tuning.trials) if entry and entry["default_ns"] else ():
        assert entry
        if trial.phase == "confirm" and trial.outcome.ok and math.ceil(trial.outcome.median_ns) == entry["default_ns"]:
            if trial.candidate == winner_of(tuning):
                return 1.0, 1.0
            (low, high), (least_ns, most_ns) = interval(trial.outcome.samples_ns), entry["interval_ns"]
            return low / most_ns, high / max(1, least_ns)
    return None


def share_of(tuning: Tuning) -> Share | None:
    ceilings, flops = tuning.run.ceilings, tuning.details["flops"]
    if ceilings is None or tuning.entry is None:
        return None
    floor_ns = ceilings.floor_ns(flops, tuning.details["bytes"])
    return Share(floor_ns / tuning.entry["median_ns"], "FMA" if floor_ns == ceilings.floor_ns(flops, 0) else "copy")


def cross_device_times(tunings: Sequence[Tuning]) -> Iterator[CrossDeviceTime]:
    """Yield every ordered pair of the devices that have winners for a problem."""
    problems: dict[object, list[Tuning]] = {}
    for tuning in tunings:
        if tuning.entry:
            problems.setdefault(entry_key(tuning.entry), []).append(tuning)
    for group in problems.values():
        yield from (_cross_device_time(target, origin) for target in group for origin in group if origin is not target)


def _cross_device_time(target: Tuning, origin: Tuning) -> CrossDeviceTime:
    """Times are set against each other within one phase, since a search's are biased low."""
    for phase in ("confirm", "search"):
        own, theirs = (_latest(target, winner_of(each), phase) for each in (target, origin))
        if theirs and not theirs.outcome.ok:
            return CrossDeviceTime(target, origin, theirs.outcome.status, None)
        if theirs and own:
            return CrossDeviceTime(target, origin, "ok", theirs.outcome.median_ns / own.outcome.median_ns)
    return CrossDeviceTime(target, origin, "not measured", None)


def _latest(tuning: Tuning, candidate: Candidate | None, phase: str) -> Trial | None:
    return next((t for t in reversed(tuning.trials) if t.phase == phase and t.candidate == candidate), None)
