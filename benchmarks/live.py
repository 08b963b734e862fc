"""What the benchmarks on a live device share."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from tuner.campaign import Campaign, Settings
from tuner.cli.progress import TerminalProgress
from tuner.kernel import Candidate
from tuner.problem import Problem
from tuner.runtime.locks import exclusive
from tuner.runtime.timing import Sampling
from tuner.search.confirm import run_rounds
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.preflight import choose_devices
from tuner.tuning.run import open_runner, run_campaign
from tuner.tuning.subject import Subject

_ALLOWANCE_S = 15
_TURN = Sampling(allowance_s=0.02)


def tune(campaign: Campaign, device: str | None, root: Path) -> list[Tuning]:
    with contextlib.closing(TerminalProgress()) as progress:
        return [tuning for tuning, _ in run_campaign(campaign, device, Folder(root), progress)]


def winner(tuning: Tuning) -> Candidate:
    if tuning.entry is None:
        raise SystemExit(f"{tuning.label}: nothing works")
    return Candidate(tuning.entry["kernel"], tuning.entry["config"])


def side_by_side(problem: Problem, candidates: Sequence[Candidate], wanted: str | None) -> list[float]:
    """In a new worker."""
    device = choose_devices(wanted)[0][0]
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        return rounds_ns(Subject(problem, runner, "warm"), candidates, _ALLOWANCE_S)


def rounds_ns(subject: Subject, candidates: Sequence[Candidate], allowance_s: float) -> list[float]:
    """Median nanoseconds over shuffled rounds. Every turn is checked."""
    for candidate in candidates:
        subject.runner.prepare(subject.plan(candidate))
    for candidate in candidates:
        subject.measure(candidate, _TURN)
    outcomes = run_rounds(candidates, lambda each: subject.measure(each, _TURN), allowance_s, 0)
    for outcome in outcomes.values():
        if not outcome.ok:
            raise SystemExit(f"{subject.problem.label}: {outcome.evidence['message']}")
    return [outcomes[candidate].median_ns for candidate in candidates]
