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

_ALLOWANCE_S = 10


def tune(campaign: Campaign, device: str | None, root: Path) -> list[Tuning]:
    with contextlib.closing(TerminalProgress()) as progress:
        return [tuning for tuning, _ in run_campaign(campaign, device, Folder(root), progress)]


def winner(tuning: Tuning) -> Candidate:
    if tuning.entry is None:
        raise SystemExit(f"{tuning.label}: nothing works")
    return Candidate(tuning.entry["kernel"], tuning.entry["config"])


def side_by_side(problem: Problem, candidates: Sequence[Candidate], wanted: str | None) -> list[float]:
    """Median nanoseconds over shuffled rounds, in a new worker. Every turn is checked."""
    device = choose_devices(wanted)[0][0]
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        subject = Subject(problem, runner, "warm")
        for candidate in candidates:
            subject.measure(candidate, Sampling())
        outcomes = run_rounds(candidates, lambda each: subject.measure(each, Sampling()), _ALLOWANCE_S, 0)
    for outcome in outcomes.values():
        if not outcome.ok:
            raise SystemExit(f"{problem.label}: {outcome.evidence['message']}")
    return [outcomes[candidate].median_ns for candidate in candidates]
