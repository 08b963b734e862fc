"""Tune the benchmark problems, then time each winner and its yardstick alternately.

python -m benchmarks.kernels --dir DIR
"""

import argparse
import contextlib
import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.kernels.ceilings import COPY
from tuner.api import load_campaign
from tuner.campaign import Campaign, Settings
from tuner.cli.output import show, show_table
from tuner.cli.progress import TerminalProgress
from tuner.kernel import Candidate
from tuner.problem import Problem
from tuner.runtime.locks import exclusive
from tuner.runtime.timing import Sampling
from tuner.space import Space
from tuner.store.folder import Folder
from tuner.tuning.preflight import choose_devices
from tuner.tuning.run import open_runner, run_campaign
from tuner.tuning.subject import Subject

ROUNDS = 7
Winner = tuple[Problem, Candidate]


def tune(campaign: Campaign, device: str | None, root: Path) -> list[Winner]:
    with contextlib.closing(TerminalProgress()) as progress:
        entries = [tuning.entry for tuning, _ in run_campaign(campaign, device, Folder(root), progress)]
    return [(p, Candidate(e["kernel"], e["config"])) for p, e in zip(campaign.problems, entries, strict=True)]


def side_by_side(pairs: Sequence[tuple[Winner, Winner]], wanted: str | None) -> Iterator[tuple[float, float]]:
    """Each pair's median nanoseconds. Each side has its own worker, which keeps its data and idles in between."""
    device = choose_devices(wanted)[0][0]
    with exclusive(device, None, print), open_runner(device, Settings()) as one, open_runner(device, Settings()) as two:
        subjects: list[Subject | None] = [None, None]
        for pair in pairs:
            for side, ((problem, _), runner) in enumerate(zip(pair, (one, two), strict=True)):
                if subjects[side] is None or subjects[side].problem is not problem:
                    subjects[side] = Subject(problem, runner, "warm")
            rounds = [[subjects[side].measure(pair[side][1], Sampling()) for side in (0, 1)] for _ in range(ROUNDS)]
            if failures := [outcome.evidence for outcomes in rounds for outcome in outcomes if not outcome.ok]:
                raise SystemExit(f"{pair[0][0].label}: {failures[0]}")
            yield tuple(statistics.median(outcomes[side].median_ns for outcomes in rounds) for side in (0, 1))


def gathering(campaign: Campaign, **held: list[int]) -> Campaign:
    """The campaign with only the gathering kernel, and some of its parameters held."""
    kernel = next(kernel for kernel in campaign.problems[0].operation.kernels if kernel.name == "gather")

    def space(fields: object) -> Space:
        whole = kernel.space(fields)
        return Space({**whole.parameters, **held}, whole.rules, whole.sizes)

    operation = dataclasses.replace(campaign.problems[0].operation, kernels=[dataclasses.replace(kernel, space=space)])
    return dataclasses.replace(
        campaign, problems=[dataclasses.replace(p, operation=operation) for p in campaign.problems]
    )


def memory_bound(campaign: Campaign, device: str | None, root: Path) -> None:
    winners = tune(campaign, device, root)
    (copy,) = tune(Campaign("copy", [COPY], Settings()), device, root / "yardsticks")
    rows = []
    for (problem, _), (ours, theirs) in zip(winners, side_by_side([(w, copy) for w in winners], device), strict=True):
        rate, ceiling = problem.bytes_moved / ours, COPY.bytes_moved / theirs
        rows.append((problem.label, f"{ours / 1e3:.1f}", f"{rate:.0f}", f"{ceiling:.0f}", f"{rate / ceiling:.1%}"))
    show_table(("problem", "µs", "GB/s", "copy GB/s", "share"), rows, right=range(1, 5))


def transposed(campaign: Campaign, device: str | None, root: Path) -> None:
    """The gathering kernel against itself with one pixel and one output channel for each work-item."""
    tiled = tune(gathering(campaign), device, root)
    plain = tune(gathering(campaign, M0=[1], N0=[1]), device, root / "yardsticks")
    times = side_by_side(list(zip(tiled, plain, strict=True)), device)
    rows = [
        (p.label, f"{ours / 1e3:.1f}", f"{p.flops / ours / 1e3:.1f}", f"{theirs / 1e3:.1f}", f"{theirs / ours:.2f}×")
        for p, (ours, theirs) in zip(campaign.problems, times, strict=True)
    ]
    show_table(("problem", "µs", "TFLOP/s", "M0=N0=1 µs", "gain"), rows, right=range(1, 5))


def main() -> None:
    suites = {"memory-bound": memory_bound, "transposed": transposed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", choices=list(suites), help="default: all")
    parser.add_argument("--dir", type=Path, default=Path(), help="where trials are stored, and resumed from")
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int)
    arguments = parser.parse_args()
    for name in arguments.suite or suites:
        suites[name](load_campaign(name, trials=arguments.trials), arguments.device, arguments.dir)
        show()


if __name__ == "__main__":
    main()
