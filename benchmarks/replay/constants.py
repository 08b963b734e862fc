"""Choose the constants of a cold start on the recorded spaces, and score that choice on spaces that it has not seen.

    python -m benchmarks.replay.constants

For each family of spaces, the variant that is best on the other families is scored on this one. The mean of those is
what to expect on a new space. The variant that is best on all is the one to keep.
"""

import argparse
import itertools
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import threadpoolctl

from benchmarks.replay.recorded import recorded
from tuner.search.samplers import gp

BUDGETS = [25, 50, 100]
NAMES = ("_RANDOM_STARTS", "_POWER_BONUS", "_SHARPNESS")
VARIANTS = [(5, 0, 2), (5, 2, 2), (5, 2, 3), (3, 2, 3)]
# Other seeds than those of the published scores.
_FIRST_SEED = 1000


def replay(variant: tuple[float, ...], path: Path, seed: int, trials: int) -> dict[object, object]:
    space, recorded_times = recorded(path)
    with mock.patch.multiple(gp, **dict(zip(NAMES, variant, strict=False))), threadpoolctl.threadpool_limits(1):
        strategy, history = gp.GpSampler(space, seed), {}
        while len(history) < trials:
            point = strategy.choose(history)
            history[point] = recorded_times[tuple(strategy.grid.config(point).values())]
    times = list(history.values())
    scores = min(recorded(path)[1].values()) / np.minimum.accumulate(times)
    space = path.name.removesuffix(".csv.gz")
    return {
        "variant": str(variant),
        "family": space.split("_")[0],
        **{n: scores[n - 1] for n in BUDGETS if n <= trials},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds spaces/")
    parser.add_argument("--variants", type=json.loads, default=VARIANTS, help=f"a JSON list of values for {NAMES}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=BUDGETS[-1])
    arguments = parser.parse_args()
    paths, seeds = sorted(arguments.shared.glob("spaces/*.csv.gz")), range(_FIRST_SEED, _FIRST_SEED + arguments.seeds)
    jobs = itertools.product(map(tuple, arguments.variants), paths, seeds, [arguments.trials])
    with ProcessPoolExecutor() as pool:
        runs = pd.DataFrame(pool.map(replay, *zip(*jobs, strict=True), chunksize=2))
    scores, left_out = runs.groupby(["variant", "family"]).mean(), {}
    for family in runs.family.unique():
        chosen = scores.drop(family, level="family").groupby("variant").mean().mean(axis=1).idxmax()
        left_out[f"{family}, with {chosen}"] = scores.loc[chosen, family]
    held = pd.DataFrame(left_out).T
    held.loc["left out, mean"] = held.mean()
    print(*(each.round(4).to_string() for each in (scores, scores.groupby("variant").mean(), held)), sep="\n\n")


if __name__ == "__main__":
    main()
