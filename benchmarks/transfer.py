"""How many trials a neighbouring shape's history saves, live, on the built-in kernels.

    python -m benchmarks.transfer

Each problem is tuned in an empty folder, and in one that holds a search of its neighbour. Every config that led a
search at some trial is then timed again, all side by side, since times from different searches do not compare. The
count is the trials until a search's leader is within 5% of what the cold searches end on, by the median of those.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.live import side_by_side, tune
from tuner.api import load_campaign
from tuner.cli.output import show, show_table
from tuner.core.kernel import Candidate
from tuner.store.records import Tuning

_UPSAMPLING = {"op": "conv_transpose2d", "out_channels": 1, "filter": 2, "stride": 2}
_TRANSFORM = {"op": "winograd_input", "filter": 3, "tile": 4, "pad": 1, "layout": "nchw"}
# Each problem, and what differs in its neighbour.
PAIRS = [
    ({"op": "gemm", "m": 784, "n": 256, "k": 512, "transpose_b": True}, {"m": 392, "n": 512}),
    ({**_UPSAMPLING, "height": 128, "width": 128, "channels": 32}, {"height": 64, "width": 64, "channels": 64}),
    ({**_TRANSFORM, "height": 56, "width": 56, "channels": 128}, {"height": 28, "width": 28, "channels": 256}),
    (
        {"op": "col2im", "height": 56, "width": 56, "channels": 240, "groups": 3},
        {"height": 28, "width": 28, "channels": 480},
    ),
]


def leaders(tuning: Tuning) -> list[Candidate]:
    """The best config so far, after each trial."""
    trials = [trial for trial in tuning.trials if trial.phase == "search"]
    best = itertools.accumulate(trials, lambda *pair: min(pair, key=lambda trial: trial.outcome.median_ns))
    return [trial.candidate for trial in best]


def trials_to(goal_ns: float, curve: list[float]) -> str:
    return next((str(count) for count, time_ns in enumerate(curve, 1) if time_ns <= goal_ns), f">{len(curve)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int, default=50)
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
        sides = [[leaders(run[number]) for run in runs] for runs in (cold, guided)]
        led = list(dict.fromkeys(each for side in sides for search in side for each in search))
        fresh_ns = dict(zip(led, side_by_side(problem, led, arguments.device), strict=True))
        curves = [[[fresh_ns[each] for each in search] for search in side] for side in sides]
        ends = [statistics.median(curve[-1] for curve in side) for side in curves]
        counts = [", ".join(trials_to(1.05 * ends[0], curve) for curve in side) for side in curves]
        rows.append((problem.label, *counts, *(f"{time_ns / 1e3:.1f}" for time_ns in (curves[0][0][0], *ends))))
    show(cold[0][0].run.device)
    show_table(
        ("problem", "cold trials", "guided trials", "default µs", "cold µs", "guided µs"), rows, right=range(1, 6)
    )


if __name__ == "__main__":
    main()
