"""What the top of a report says of a problem: its speed-up, its share of a ceiling, and how its winner travels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuner.comparison import entry_key
from tuner.kernel import Candidate
from tuner.store.records import Tuning
from tuner.trial import Trial, interval


class Share(NamedTuple):
    """The time that the nearer ceiling allows, over the winner's. `ceiling` is FMA or copy."""

    part: float
    ceiling: str


class Loan(NamedTuple):
    """`ratio` is the time on the borrower's device with the lender's winner, over that with its own."""

    borrower: Tuning
    lender: Tuning
    status: str
    ratio: float | None


def winner_of(tuning: Tuning) -> Candidate | None:
    return Candidate(tuning.entry["kernel"], tuning.entry["config"]) if tuning.entry else None


def speed_up_interval(tuning: Tuning) -> tuple[float, float] | None:
    """The least and most that the two intervals allow. An entry has no interval for the default, so its trial does."""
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


def loans(tunings: Sequence[Tuning]) -> Iterator[Loan]:
    """For each problem that several devices have winners for, every ordered pair of them."""
    problems: dict[object, list[Tuning]] = {}
    for tuning in tunings:
        if tuning.entry:
            problems.setdefault(entry_key(tuning.entry), []).append(tuning)
    for group in problems.values():
        yield from (_loan(borrower, lender) for borrower in group for lender in group if lender is not borrower)


def _loan(borrower: Tuning, lender: Tuning) -> Loan:
    """Times are set against each other within one phase, since a search's are biased low."""
    for phase in ("confirm", "search"):
        own, theirs = (_latest(borrower, winner_of(each), phase) for each in (borrower, lender))
        if theirs and not theirs.outcome.ok:
            return Loan(borrower, lender, theirs.outcome.status, None)
        if theirs and own:
            return Loan(borrower, lender, "ok", theirs.outcome.median_ns / own.outcome.median_ns)
    return Loan(borrower, lender, "not measured", None)


def _latest(tuning: Tuning, candidate: Candidate | None, phase: str) -> Trial | None:
    return next((t for t in reversed(tuning.trials) if t.phase == phase and t.candidate == candidate), None)
