"""What the top of a report says of a problem: its speed-up, its share of a ceiling, and how its winner travels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.core import Candidate, Trial, entry_key, interval
from tuner.store.records import Tuning


class Share(NamedTuple):
    """This is the time that the nearer ceiling allows, over the winner's. `ceiling` is copy, or names the
    arithmetic.
    """

    part: float
    ceiling: str


class CrossDeviceTime(NamedTuple):
    """`ratio` is the time on the target's device with the origin's winner, over that with its own."""

    target: Tuning
    origin: Tuning
    status: str
    ratio: float | None


class Finalist(NamedTuple):
    """This is a config's part in a confirmation. It `ties` where its interval overlaps the winner's."""

    trial: Trial
    interval_ns: tuple[float, float] | None
    is_winner: bool
    is_default: bool
    ties: bool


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


def finalists_of(tuning: Tuning) -> list[Finalist]:
    """Return the winner, and then the others that were confirmed with it, the fastest first."""
    entry, winner, met = tuning.entry, winner_of(tuning), dict[Candidate | None, Trial]()
    if entry is None:
        return []

    def has_time(trial: Trial | None, name: str) -> bool:
        return bool(trial and trial.outcome.ok and math.ceil(trial.outcome.median_ns) == entry[name])

    for trial in (each for each in tuning.trials if each.phase == "confirm" and each.id not in tuning.inherited):
        if trial.candidate == winner and has_time(met.get(winner), "median_ns"):
            break  # What follows are other devices' winners.
        met[trial.candidate] = trial
    (low, high), finalists = entry["interval_ns"], list[Finalist]()
    for trial in sorted(met.values(), key=lambda each: (each.candidate != winner, each.outcome.median_ns)):
        ends, is_winner = interval(trial.outcome.samples_ns) if trial.outcome.ok else None, trial.candidate == winner
        ties = bool(ends and not is_winner and ends[0] <= high and ends[1] >= low)
        is_default = has_time(trial, "default_ns") and not any(each.is_default for each in finalists)
        finalists.append(Finalist(trial, ends, is_winner, is_default, ties))
    return finalists if has_time(met.get(winner), "median_ns") else []


def peak_of(tuning: Tuning) -> tuple[str, float]:
    """Return the name and rate of the fastest arithmetic that a problem may use. Its run must have ceilings."""
    assert tuning.run.ceilings
    own, usual = tuning.details.get("peak"), tuning.run.ceilings.flops_per_ns
    return (own["name"], own["flops_per_ns"]) if own and own["flops_per_ns"] > usual else ("FMA", usual)


def share_of(tuning: Tuning) -> Share | None:
    if tuning.run.ceilings is None or tuning.entry is None:
        return None
    name, rate = peak_of(tuning)
    floors_ns = {
        name: tuning.details["flops"] / rate,
        "copy": tuning.details["bytes"] / tuning.run.ceilings.bytes_per_ns,
    }
    ceiling = max(floors_ns, key=floors_ns.__getitem__)
    return Share(floors_ns[ceiling] / tuning.entry["median_ns"], ceiling)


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
