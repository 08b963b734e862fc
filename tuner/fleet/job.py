"""One task, as the coordinator orders it and as a device's host carries it out."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tuner.campaign import Campaign
from tuner.comparison import Entry
from tuner.errors import InputError
from tuner.fleet.roster import Seat
from tuner.kernel import Candidate
from tuner.runtime.runner import Runner
from tuner.search.confirm import run_rounds
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.trial import Trial
from tuner.tuning.entries import CONFIRM_SAMPLING
from tuner.tuning.ledger import Ledger
from tuner.tuning.one_problem import ProblemTuner
from tuner.tuning.preflight import check_problems, naming
from tuner.tuning.progress import Position
from tuner.tuning.run import report_clock
from tuner.tuning.subject import Subject

_WAIT_S = 0.25


@dataclass(frozen=True)
class Order:
    """With `guests`, it times those for the finished tuning `tuning_id`, whose winner is the first of them.
    `neighbours` is the count of devices that share the host's cores.
    """

    seat: Seat
    problem: int
    allowance_s: float
    neighbours: int
    previous: Sequence[Entry] = ()
    guests: Sequence[Candidate] = ()
    tuning_id: int = 0


class Joined(NamedTuple):
    seat: Seat


class Lost(NamedTuple):
    seat: Seat
    cause: str


class Moved(NamedTuple):
    seat: Seat
    position: Position


class Said(NamedTuple):
    message: str


class Done(NamedTuple):
    seat: Seat
    tuning_id: int


class Declined(NamedTuple):
    """The problem does not fit this device or its host."""

    seat: Seat
    cause: str


class Failed(NamedTuple):
    """Of a kind that no other device would mend."""

    error: BaseException


Event = Joined | Lost | Moved | Said | Done | Declined | Failed


def carry_out(
    order: Order,
    campaign: Campaign,
    runner: Runner,
    store: Store,
    folder: Folder,
    tell: Callable[[Event], None],
    started: float,
) -> Done | Declined:
    problem, settings = campaign.problems[order.problem], campaign.settings
    try:
        check_problems([problem], runner.device, settings.max_scratch)
    except InputError as error:
        return Declined(order.seat, str(error))

    report_clock(runner, lambda message: tell(Said(message)))

    def report(activity: str, trials: int, done: float, best_ns: float | None) -> None:
        place = order.problem + 1, len(campaign.problems), problem.label
        tell(Moved(order.seat, Position(*place, activity, trials, done, best_ns)))

    with naming(problem):
        subject = Subject(problem, runner, settings.cache, settings.max_scratch)
        if order.guests:
            report("timing other devices' winners", 0, 1.0, None)
            _time_guests(subject, store, order)
            return Done(order.seat, order.tuning_id)
        run_id = store.begin_run(campaign, runner.device, store.ceilings(runner.device) or runner.ceilings())
        ledger = Ledger(subject, store, folder, run_id)
        tuner = ProblemTuner(ledger, settings, report, lambda message: tell(Said(message)))
        return Done(order.seat, ledger.finish(tuner.run(started, started + order.allowance_s, order.previous)).id)


def _time_guests(subject: Subject, store: Store, order: Order) -> None:
    """As turns of that tuning's confirmation, so they cost no trials. They are for the report, and change no winner."""
    guests = [guest for guest in order.guests if subject.fits(guest)]
    outcomes = run_rounds(
        guests if len(guests) > 1 else [], lambda guest: subject.measure(guest, CONFIRM_SAMPLING, order.tuning_id), 0, 0
    )
    for guest, outcome in outcomes.items():
        store.add_trial(
            order.tuning_id, Trial(0, subject.key(guest), "confirm", guest, outcome), subject.plan(guest), None, []
        )


def drain(events: "queue.SimpleQueue[Any]") -> Iterator[Any]:
    """What is in a queue now, after a short wait for the first."""
    with contextlib.suppress(queue.Empty):
        first = events.get(timeout=_WAIT_S)
        yield from [first, *(events.get_nowait() for _ in range(events.qsize()))]
