"""What a report on 100 problems and 50,000 trials costs. The times in its store are made up.

python -m benchmarks.large_report --dir DIR
"""

import argparse
import math
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

from tuner.api import load_campaign
from tuner.core.device import Ceilings
from tuner.core.kernel import Candidate
from tuner.core.problem import Problem
from tuner.core.space import Grid
from tuner.core.trial import Outcome, Trial
from tuner.runtime.devices.selection import list_devices
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.winners.entry import measured_part

PROBLEMS, TRIALS = 100, 500


def made_up(candidate: Candidate, stages: list[str], rng: random.Random) -> Outcome:
    if rng.random() < 0.05:
        return Outcome("build_failed", evidence={"message": f"error {rng.random()}", "log": "a line of a log\n" * 200})
    cost = 1e4 * (1 + sum(abs(math.log2(value + 1) - 2) for value in candidate.config.values()) / 8)
    stages_ns = {stage: cost * rng.uniform(1, 3) for stage in stages if stage}
    samples = tuple((sum(stages_ns.values()) or 9 * cost) * rng.uniform(1, 1.05) for _ in range(15))
    return Outcome("ok", samples, 1e-6, stages_ns=stages_ns)


def fill(store: Store, run_id: int, problem: Problem, device: object, rng: random.Random) -> None:
    """With a pipeline's trials, which give every kind of figure."""
    details = {"label": problem.label, "flops": problem.flops, "bytes": problem.bytes_moved, "check": "reference"}
    tuning_id = store.begin_tuning(run_id, problem.as_dict(), {**details, "nodes": [problem.label]}, [])
    kernels, outcomes = problem.kernels(device), {}
    while len(outcomes) < TRIALS:
        route = rng.choice((kernel := kernels[rng.choice(["winograd", "winograd", "direct", "im2col"])]).routes)
        grids = {name: Grid(stage.space) for name, stage in route.stages.items()}
        parts = {name: grid.config(rng.choice(grid.listing.points)) for name, grid in grids.items()}
        if (candidate := Candidate(kernel.name, route.join(parts))) not in outcomes:
            outcomes[candidate] = made_up(candidate, list(route.stages), rng)
            trial = Trial(0, str(len(outcomes)), "search", candidate, outcomes[candidate])
            store.add_trial(tuning_id, trial, kernel.plan(candidate.config), None, [])
    best, *_, default = sorted((each for each in outcomes if outcomes[each].ok), key=lambda c: outcomes[c].median_ns)
    measured = measured_part(
        outcomes[best], outcomes[default], kernels[best.kernel].plan(best.config), device, "events"
    )
    store.finish_tuning(
        tuning_id, {"problem": problem.as_dict(), "kernel": best.kernel, "config": best.config, **measured}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="the made-up store is kept here")
    folder = Folder(parser.parse_args().dir)
    if not folder.database.exists():
        layer = {"op": "conv2d", "batch": 64, "height": 56, "width": 56, "out_channels": 64, "filter": 3, "pad": 1}
        campaign = load_campaign([{**layer, "channels": 64 + number} for number in range(PROBLEMS)])
        device, rng = list_devices()[0], random.Random(0)
        with Store(folder.database, create=True) as store:
            run_id = store.begin_run(campaign, device, Ceilings(3000, 60000))
            for problem in campaign.problems:
                fill(store, run_id, problem, device, rng)
    for path in folder.report.parent.glob("figures/*.svg"):
        path.unlink()
    for what in ("the first time", "again"):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tuner", "report", "--dir", folder.root], check=True, capture_output=True)
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
        size = folder.report.stat().st_size / 1e6
        print(f"{what}: {time.perf_counter() - start:.1f} s, {megabytes:.0f} MB of memory, a page of {size:.1f} MB")


if __name__ == "__main__":
    main()
