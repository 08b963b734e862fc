"""How many trials a neighbouring shape's history saves, live, on the built-in kernels.

    python -m benchmarks.transfer

Each problem is tuned in an empty folder, and in one that holds a search of its neighbour. The count is the trials
until a search is within 3% of what the cold searches end on, by the median of those.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.live import tune
from tuner.api import load_campaign
from tuner.cli.output import show, show_table
from tuner.store.records import Tuning

_UPSAMPLING = {"op": "conv_transpose2d", "batch": 32, "out_channels": 3, "filter": 4, "stride": 2, "pad": 1}
_TRANSFORM = {"op": "winograd_input", "batch": 8, "filter": 3, "tile": 4, "pad": 1, "layout": "nchw"}
# Each problem, and what differs in its neighbour.
PAIRS = [
    ({"op": "gemm", "m": 3136, "n": 256, "k": 1024}, {"m": 1568, "n": 512}),
    ({**_UPSAMPLING, "height": 64, "width": 64, "channels": 32}, {"height": 32, "width": 32, "channels": 64}),
    ({**_TRANSFORM, "height": 56, "width": 56, "channels": 128}, {"height": 28, "width": 28, "channels": 256}),
]


def best_so_far(tuning: Tuning) -> np.ndarray:
    return np.minimum.accumulate([trial.outcome.median_ns for trial in tuning.trials if trial.phase == "search"])


def trials_to(goal_ns: float, curve: np.ndarray) -> str:
    return str(1 + int(np.argmax(curve <= goal_ns))) if curve[-1] <= goal_ns else f">{len(curve)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    cold, guided = [], []
    with tempfile.TemporaryDirectory() as root:
        neighbours = load_campaign([problem | changes for problem, changes in PAIRS], trials=arguments.trials)
        tune(neighbours, arguments.device, Path(root, "neighbours"))
        for seed in range(arguments.seeds):
            campaign = load_campaign([problem for problem, _ in PAIRS], trials=arguments.trials, seed=seed)
            cold.append(tune(campaign, arguments.device, Path(root, f"cold-{seed}")))
            copy = shutil.copytree(Path(root, "neighbours"), Path(root, f"guided-{seed}"))
            guided.append(tune(campaign, arguments.device, copy))
    rows = []
    for number, problem in enumerate(campaign.problems):
        curves = [[best_so_far(run[number]) for run in runs] for runs in (cold, guided)]
        ends = [statistics.median(curve[-1] for curve in side) for side in curves]
        counts = [", ".join(trials_to(1.03 * ends[0], curve) for curve in side) for side in curves]
        rows.append((problem.label, *counts, *(f"{time_ns / 1e3:.1f}" for time_ns in (curves[0][0][0], *ends))))
    show(cold[0][0].run.device)
    show_table(
        ("problem", "cold trials", "guided trials", "default µs", "cold µs", "guided µs"), rows, right=range(1, 6)
    )


if __name__ == "__main__":
    main()
