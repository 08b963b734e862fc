"""Score our samplers and Kernel Tuner's strategies on exhaustively measured spaces.

    python -m benchmarks.replay --plot replay.png

A score is the optimum over the best time found after N distinct legal configs. It is averaged over seeds, then over
the spaces of a family, then over families. `gp` is also scored with its own 200 trials on another GPU as history.
"""

import argparse
import itertools
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.replay.recorded import peer_search, recorded, search
from tuner.search.study import SAMPLERS

BUDGETS = [25, 50, 100, 200]
PEERS = ["adaptive_tabu_greywolf", "hybrid_vndx", "genetic_algorithm", "dual_annealing", "bayes_opt"]
AMD_CARDS = ("MI250X", "W7800")
SAME, OTHER = "gp, history of the same vendor", "gp, history of another vendor"
Row = dict[object, object]


def name_of(path: Path) -> str:
    return path.name.removesuffix(".csv.gz")


def scored(path: Path, strategy: str, times: Sequence[float], source: str = "") -> Row:
    """A strategy that stops early keeps its last score."""
    scores = min(recorded(path)[1].values()) / np.minimum.accumulate(times)
    return {"space": name_of(path), "strategy": strategy, "history": source, **{n: scores[:n][-1] for n in BUDGETS}}


def replay(path: Path, strategy: str, seed: int) -> list[Row]:
    if strategy not in SAMPLERS:
        return [scored(path, f"Kernel Tuner {strategy}", peer_search(path, strategy, seed, BUDGETS[-1]))]
    history = search(path, strategy, seed, BUDGETS[-1])
    rows = [scored(path, strategy, [time for _, time in history])]
    kernel, card = name_of(path).split("__")
    for other in sorted(set(path.parent.glob(f"{kernel}__*.csv.gz")) - {path}) if strategy == "gp" else ():
        is_same = (card in AMD_CARDS) == name_of(other).endswith(AMD_CARDS)
        guided = search(other, strategy, seed, BUDGETS[-1], history)
        rows.append(scored(other, SAME if is_same else OTHER, [time for _, time in guided], card))
    return rows


def overall(by_space: pd.DataFrame) -> pd.DataFrame:
    families = by_space.assign(family=by_space.space.str.split("_").str[0]).drop(columns=["space", "history"])
    return families.groupby(["strategy", "family"]).mean().groupby("strategy").mean().sort_values(100, ascending=False)


def plot(scores: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, row in scores.iterrows():
        is_ours = str(name).startswith("gp")
        style = "o-" if is_ours else ".--" if str(name).startswith("Kernel Tuner") else ".:"
        axes.plot(BUDGETS, row[BUDGETS], style, linewidth=2.5 if is_ours else 1.2, label=name)
    axes.set(xscale="log", xlabel="trials", ylabel="optimum ÷ best time found")
    axes.set_xticks(BUDGETS, labels=BUDGETS)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds spaces/")
    parser.add_argument("--strategy", action="append", help=f"ours or Kernel Tuner's; default: gp, random, {PEERS}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    folder = arguments.shared / "spaces"
    paths = sorted(folder.glob("*.csv.gz"))
    if not paths:
        print(f"skipped: there are no recorded spaces in {folder}; give their parent folder as --shared")
        return
    jobs = itertools.product(paths, arguments.strategy or ["gp", "random", *PEERS], range(arguments.seeds))
    with ProcessPoolExecutor() as pool:
        runs = pd.DataFrame(itertools.chain.from_iterable(pool.map(replay, *zip(*jobs, strict=True), chunksize=2)))
    by_space = runs.groupby(["space", "history", "strategy"], as_index=False).mean()
    # The other vendor's history exists for only some spaces, so it is set against a cold start on just those.
    crossed = by_space[by_space.space.isin(by_space.space[by_space.strategy == OTHER])]
    crossed = crossed[crossed.strategy.isin(["gp", OTHER])].groupby(["strategy", "space"])[BUDGETS].mean()
    scores = overall(by_space[by_space.strategy != OTHER])
    tables = (
        by_space.set_index(["space", "strategy", "history"]).sort_index(),
        scores,
        crossed.groupby("strategy").mean(),
    )
    print(*(table.round(4).to_string() for table in tables), sep="\n\n")
    if arguments.plot:
        plot(scores, arguments.plot)


if __name__ == "__main__":
    main()
