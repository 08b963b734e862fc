"""The memory and CPU time of commands on a store of 200 problems and 100,000 trials, whose times are made up.

python -m benchmarks.large_store --dir DIR
"""

import argparse
import math
import random
import shutil
import subprocess
import sys
import tempfile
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

TRIALS = 500
LAYER = {"op": "conv2d", "batch": 64, "height": 56, "width": 56, "out_channels": 64, "filter": 3, "pad": 1}
# A small relative of the stored problems, so that their searches guide its own.
SHORT_CAMPAIGN = """
[[problem]]
op = "conv2d"
batch = 1
height = 56
width = 56
channels = 64
out_channels = 64
filter = 3
pad = 1
"""
# Runs a command, and ends by printing what its own process took, without its workers. Linux counts in KiB.
MEASURED_COMMAND = """
import atexit, pathlib, re, runpy, time

@atexit.register
def show():
    peak_kib = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    print(f"{peak_kib * 1024 / 1e6:.0f} MB, {time.process_time():.1f} s of CPU time")

runpy.run_module("tuner", run_name="__main__")
"""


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
    details |= {"nodes": [problem.label], "origin": {"kind": "built-in"}}
    tuning_id = store.begin_tuning(run_id, problem.as_dict(), details, [])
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


def make_store(folder: Folder, problems: int) -> None:
    campaign = load_campaign([{**LAYER, "channels": 64 + number} for number in range(problems)])
    device = list_devices()[0]
    rng = random.Random(0)
    with Store(folder.database, create=True) as store:
        run_id = store.begin_run(campaign, device, Ceilings(3000, 60000))
        for problem in campaign.problems:
            fill(store, run_id, problem, device, rng)


def measure(what: str, command: str, root: Path) -> None:
    """Run a `tuner` command in a folder, and print its peak memory and its CPU time."""
    root.mkdir(exist_ok=True)
    arguments = [sys.executable, "-c", MEASURED_COMMAND, *command.split()]
    done = subprocess.run(arguments, cwd=root, check=True, capture_output=True, text=True)
    print(f"{what}: {done.stdout.splitlines()[-1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="the made-up store is kept here, and left unchanged")
    parser.add_argument("--problems", type=int, default=200, help="how many a new store gets")
    arguments = parser.parse_args()
    kept = Folder(arguments.dir)
    if not kept.database.exists():
        make_store(kept, arguments.problems)

    with tempfile.TemporaryDirectory(dir=kept.root) as scratch:
        large = Path(scratch, "large")
        shutil.copytree(kept.results, Folder(large).results)
        Path(scratch, "short.toml").write_text(SHORT_CAMPAIGN)

        measure("a short run on an empty store", "run ../short.toml --trials 2", Path(scratch, "empty"))
        measure("report, the first time", "report", large)
        measure("a short run", "run ../short.toml --trials 2", large)
        measure("report, where no trial is new", "report", large)
        for export in ("csv", "t4", "optuna", "c"):
            measure(f"export {export}", f"export {export} -o exported.{export}", large)
        measure("merge, where no trial is new", "merge ../..", large)


if __name__ == "__main__":
    main()
