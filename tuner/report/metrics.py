"""What the top of a report says of a problem: its speed-up, its share of a ceiling, and how its winner travels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.core import Candidate, Trial, entry_key, interval
from tuner.store.records import Tuning


class Share(NamedTuple):
    """How near a winner comes to the nearer of the device's ceilings.

    `part` is the time that the ceiling allows, over the winner's. `ceiling` is "copy", or names the arithmetic.
    """

    part: float
    ceiling: str


class CrossDeviceTime(NamedTuple):
    """How one device's winner fares on another.

    `ratio` is the time on the target's device with the origin's winner, over that with its own.
    """

    target: Tuning
    origin: Tuning
    status: str
    ratio: float | None


class Finalist(NamedTuple):
    """A config's result in a confirmation. It `ties` where its interval overlaps the winner's."""

    trial: Trial
    interval_ns: tuple[float, float] | None
    is_winner: bool
    is_default: bool
    ties: bool


def winner_of(tuning: Tuning) -> Candidate | None:
    entry = tuning.single_entry
    return Candidate(entry["kernel"], entry["config"]) if entry else None


def own_trials(tuning: Tuning) -> list[Trial]:
    """Return the trials that a tuning ran itself, without those that it inherited from other runs."""
    return [trial for trial in tuning.trials if trial.id not in tuning.inherited]


def _took(trial: Trial | None, time_ns: int | None) -> bool:
    """Say whether an entry's time, which is rounded up, is this trial's. An entry does not name its trials."""
    return bool(trial and trial.outcome.ok and math.ceil(trial.outcome.median_ns) == time_ns)


def is_only_measured(tuning: Tuning) -> bool:
    """Say whether a problem has an entry, but ran nothing beside its default. It was measured, and not tuned."""
    entry = tuning.single_entry
    if not entry or entry["default_ns"] != entry["median_ns"]:
        return False
    return len({trial.key for trial in tuning.trials}) == 1


def _defaults_trial(tuning: Tuning) -> Trial | None:
    """Return the default's confirmation. An entry has only its median."""
    default_ns = tuning.single_entry["default_ns"] if tuning.single_entry else None
    confirmations = (trial for trial in reversed(tuning.trials) if trial.phase == "confirm")
    return next((trial for trial in confirmations if _took(trial, default_ns)), None)


def default_interval_ns(tuning: Tuning) -> tuple[float, float] | None:
    trial = _defaults_trial(tuning)
    return interval(trial.outcome.samples_ns) if trial else None


def speed_up_interval(tuning: Tuning) -> tuple[float, float] | None:
    """Return the least and the most speed-up that the winner's and the default's intervals allow."""
    trial = _defaults_trial(tuning)
    if not tuning.entry or not trial:
        return None
    if trial.candidate == winner_of(tuning):
        return 1.0, 1.0

    default_low, default_high = interval(trial.outcome.samples_ns)
    winner_low, winner_high = tuning.entry["interval_ns"]
    return default_low / winner_high, default_high / max(1, winner_low)


def finalists_of(tuning: Tuning) -> list[Finalist]:
    """Return the winner, and then the others that were confirmed with it, the fastest first."""
    entry = tuning.single_entry
    if entry is None:
        return []
    winner = winner_of(tuning)

    confirmed: dict[Candidate | None, Trial] = {}
    for trial in own_trials(tuning):
        if trial.phase != "confirm":
            continue
        if trial.candidate == winner and _took(confirmed.get(winner), entry["median_ns"]):
            break  # The winner is timed again from here on, beside other devices' winners.
        confirmed[trial.candidate] = trial
    if not _took(confirmed.get(winner), entry["median_ns"]):
        return []  # Another run confirmed the entry.

    winner_low, winner_high = entry["interval_ns"]
    finalists: list[Finalist] = []
    for trial in sorted(confirmed.values(), key=lambda each: (each.candidate != winner, each.outcome.median_ns)):
        ends = interval(trial.outcome.samples_ns) if trial.outcome.ok else None
        is_winner = trial.candidate == winner
        is_default = _took(trial, entry["default_ns"]) and not any(each.is_default for each in finalists)
        ties = bool(ends and not is_winner and ends[0] <= winner_high and ends[1] >= winner_low)
        finalists.append(Finalist(trial, ends, is_winner, is_default, ties))
    return finalists


def peak_of(tuning: Tuning) -> tuple[str, float]:
    """Return the name and rate of the fastest arithmetic that a problem may use. Its run must have ceilings."""
    assert tuning.run.ceilings
    fma_rate = tuning.run.ceilings.flops_per_ns
    peak = tuning.details.get("peak")
    if peak and peak["flops_per_ns"] > fma_rate:
        return peak["name"], peak["flops_per_ns"]
    return "FMA", fma_rate


def peaks_of(tunings: Sequence[Tuning]) -> dict[str, float]:
    """Return the measured rate of each further arithmetic that some problems use, or could be permitted."""
    holders = [each for tuning in tunings for each in (tuning.details, *tuning.details.get("cheaper", ()))]
    return {each["peak"]["name"]: each["peak"]["flops_per_ns"] for each in holders if "peak" in each}


def share_of(tuning: Tuning) -> Share | None:
    """Return the winner's share of the ceiling that allows it the longer time; None without a winner or ceilings."""
    if tuning.run.ceilings is None or tuning.single_entry is None:
        return None
    name, rate = peak_of(tuning)
    floors_ns = {
        name: tuning.details["flops"] / rate,
        "copy": tuning.details["bytes"] / tuning.run.ceilings.bytes_per_ns,
    }
    ceiling = max(floors_ns, key=floors_ns.__getitem__)
    return Share(floors_ns[ceiling] / tuning.single_entry["median_ns"], ceiling)


def cross_device_times(tunings: Sequence[Tuning]) -> Iterator[CrossDeviceTime]:
    """Yield the time for every ordered pair of the devices that have winners for a problem."""
    return (cross_device_time(target, origin) for target, origin in device_pairs(tunings))


def device_pairs(tunings: Sequence[Tuning]) -> Iterator[tuple[Tuning, Tuning]]:
    """Yield every ordered pair of the tunings that have winners for one problem, as the target and the origin."""
    problems: dict[object, list[Tuning]] = {}
    for tuning in tunings:
        if tuning.single_entry:
            problems.setdefault(entry_key(tuning.single_entry), []).append(tuning)
    for group in problems.values():
        yield from itertools.permutations(group, 2)


def cross_device_time(target: Tuning, origin: Tuning) -> CrossDeviceTime:
    """Compare the two winners' times on the target within one phase, since a search's times are biased low."""
    for phase in ("confirm", "search"):
        own = _latest(target, winner_of(target), phase)
        theirs = _latest(target, winner_of(origin), phase)
        if theirs and not theirs.outcome.ok:
            return CrossDeviceTime(target, origin, theirs.outcome.status, None)
        if theirs and own:
            return CrossDeviceTime(target, origin, "ok", theirs.outcome.median_ns / own.outcome.median_ns)
    return CrossDeviceTime(target, origin, "not measured", None)


def _latest(tuning: Tuning, candidate: Candidate | None, phase: str) -> Trial | None:
    return next((t for t in reversed(tuning.trials) if t.phase == phase and t.candidate == candidate), None)
