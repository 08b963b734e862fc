"""What the benchmarks on a live device share."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from tuner.cli.progress import TerminalProgress
from tuner.core.campaign import Campaign, Settings
from tuner.core.kernel import Candidate
from tuner.core.problem import BoundProblem, Problem
from tuner.fleet.run import run_campaign
from tuner.runtime.devices.locks import exclusive
from tuner.runtime.protocol.sampling import Sampling
from tuner.runtime.trials.runner import Runner
from tuner.search.timing_rounds import run_rounds
from tuner.store.folder import Folder
from tuner.store.records import Tuning
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.placement import Placement
from tuner.tuning.preflight.device_choice import choose_devices, open_runner

_ALLOWANCE_S = 15
_TURN = Sampling(allowance_s=0.02)


def tune(campaign: Campaign, device: str | None, root: Path) -> list[Tuning]:
    with contextlib.closing(TerminalProgress()) as progress:
        return [each.tuning for each in run_campaign(campaign, Placement(device), Folder(root), progress)]


def winner(tuning: Tuning) -> Candidate:
    if tuning.entry is None:
        raise SystemExit(f"{tuning.label}: nothing works")
    return Candidate(tuning.entry["kernel"], tuning.entry["config"])


def side_by_side(problem: Problem, candidates: Sequence[Candidate], wanted: str | None) -> list[float]:
    """In a new worker."""
    device = choose_devices(wanted)[0][0]
    with exclusive(device, None, print), open_runner(device, Settings()) as runner:
        return rounds_ns(BoundProblem(problem, device), runner, "warm", candidates, _ALLOWANCE_S)


def rounds_ns(
    bound: BoundProblem, runner: Runner, cache: str, candidates: Sequence[Candidate], allowance_s: float
) -> list[float]:
    """Return median nanoseconds over shuffled rounds. Every turn is checked."""
    evaluator = Evaluator(bound.plan, TrialData(bound, runner), runner, cache)
    runner.builders.prepare(*map(bound.plan, candidates))
    for candidate in candidates:
        evaluator.measure(candidate, _TURN, 0)
    outcomes = run_rounds(candidates, lambda each: evaluator.measure(each, _TURN, 0), allowance_s, 0)
    for outcome in outcomes.values():
        if not outcome.ok:
            raise SystemExit(f"{bound.problem.label}: {outcome.evidence['message']}")
    return [outcomes[candidate].median_ns for candidate in candidates]
