"""Score the samplers on exhaustively measured spaces.

    python -m benchmarks.replay --plot replay.png

A score is the optimum over the best time found after N distinct legal configs. It is averaged over seeds, then over
the spaces of a family, then over families.
"""

import argparse
import functools
import itertools
import math
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import threadpoolctl
from matplotlib.figure import Figure

import tuner

BUDGETS = [25, 50, 100, 200]


@functools.cache
def recorded(path: Path) -> tuple[tuner.Space, dict[tuple[int, ...], float]]:
    frame = pd.read_csv(path)
    names = list(frame.columns[:-2])
    times = dict(zip(frame[names].itertuples(index=False, name=None), frame.time_ms.fillna(math.inf), strict=True))
    values = {name: sorted(set(frame[name])) for name in names}
    return tuner.Space(values, [lambda config: tuple(config[name] for name in names) in times]), times


def replay(path: Path, sampler: str, seed: int) -> dict[object, object]:
    space, times = recorded(path)
    moments = []

    def measure(config: dict[str, int]) -> float:
        moments.append(time.perf_counter())
        return times[tuple(config[name] for name in space.parameters)]

    with threadpoolctl.threadpool_limits(1):
        history = tuner.search.minimize(space, measure, BUDGETS[-1], seed, sampler=sampler).history
    scores = min(times.values()) / np.minimum.accumulate([value for _, value in history])
    about = {"space": path.name.removesuffix(".csv.gz"), "strategy": sampler}
    return {**about, **{n: scores[n - 1] for n in BUDGETS}, "proposal_ms": 1e3 * np.diff(moments[-21:]).mean()}


def overall(by_space: pd.DataFrame) -> pd.DataFrame:
    families = by_space.assign(family=by_space.space.str.split("_").str[0]).drop(columns="space")
    return families.groupby(["strategy", "family"]).mean().groupby("strategy").mean()


def plot(ours: pd.DataFrame, peers: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for scores, style, suffix in ((ours, "o-", ""), (peers, ".--", " (recorded)")):
        for name, row in scores.iterrows():
            axes.plot(BUDGETS, row[BUDGETS], style, linewidth=1 if suffix else 2.5, label=f"{name}{suffix}")
    axes.set(xscale="log", xlabel="trials", ylabel="optimum ÷ best time found")
    axes.set_xticks(BUDGETS, labels=BUDGETS)
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds spaces/")
    parser.add_argument("--sampler", action="append", help="default: gp and random")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    folder = arguments.shared / "spaces"
    paths = sorted(folder.glob("*.csv.gz"))
    if not paths:
        print(f"skipped: there are no recorded spaces in {folder}; give their parent folder as --shared")
        return
    jobs = itertools.product(paths, arguments.sampler or ["gp", "random"], range(arguments.seeds))
    with ProcessPoolExecutor() as pool:
        runs = pd.DataFrame(pool.map(replay, *zip(*jobs, strict=True), chunksize=4))
    by_space = runs.groupby(["space", "strategy"], as_index=False).mean()
    print(by_space.round(3).to_string(index=False), overall(by_space).round(4).to_string(), sep="\n\n")
    if arguments.plot:
        peers = pd.read_csv(folder / "peers.csv").rename(columns={f"at_{n}": n for n in BUDGETS})
        plot(overall(by_space), overall(peers), arguments.plot)


if __name__ == "__main__":
    main()
