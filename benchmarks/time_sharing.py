"""How well a run's time is shared among a model's problems, in a simulation with a clock of its own.

    python -m benchmarks.time_sharing

The layers and their searches are made up, and only the policy is real. A search here has gains of random size at random
trials, up to a best time that the policy cannot see. Each figure is the model's summed time over that with every
layer's best, as a mean over the seeds. It compares rules, and says nothing of any device.
"""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.search.time_sharing import Prospect, Share, first_share, stake_ns

SEEDS = 30
# What a problem takes without a search, and the mean of what it takes beyond its allowance.
FIXED_S, OVERRUN_S = 0.15, 0.1


@dataclass(frozen=True)
class Layer:
    count: int
    default_ns: float
    floor_ns: float
    best_ns: float
    luck: float  # The chance that a trial gains.
    seed: float


def made_up_model(rng: random.Random, layers: int, steps: int) -> list[Layer]:
    """Return heavy layers at 15% to 90% of their ceilings, and tiny steps that are near theirs."""
    model = []
    for is_step in [False] * layers + [True] * steps:
        default_ns = rng.lognormvariate(9, 0.3) if is_step else rng.lognormvariate(11, 1)
        floor_ns = default_ns * (rng.uniform(0.7, 1) if is_step else rng.uniform(0.15, 0.9))
        best_ns = default_ns - rng.uniform(0, 0.7) * (default_ns - floor_ns)
        count = rng.choice([1, 1, 1, 2, 3, 5])
        model.append(Layer(count, default_ns, floor_ns, best_ns, rng.uniform(0.05, 0.4), rng.random()))
    rng.shuffle(model)
    return model


def search(layer: Layer, share: Share, trial_s: float) -> tuple[float, float]:
    """Return the best time that a search finds within its share, and the seconds that it takes."""
    rng = random.Random(layer.seed)
    best_ns = layer.default_ns
    times_ns: list[float] = []
    while (len(times_ns) + 1) * trial_s <= share.search_s + share.shift_s(layer.floor_ns, layer.default_ns, times_ns):
        if rng.random() < layer.luck:
            best_ns -= rng.uniform(0, 0.7) * (best_ns - layer.best_ns)
            times_ns.append(best_ns)
        else:
            times_ns.append(best_ns * rng.uniform(1, 2))
    return best_ns, len(times_ns) * trial_s


# A rule gets the layers that are left, the seconds left, a trial's seconds and the overruns so far.
Rule = Callable[[Sequence[Layer], float, float, Sequence[float]], Share]


def prospect(layer: Layer, trial_s: float) -> Prospect:
    return Prospect(stake_ns([layer.default_ns], layer.floor_ns, layer.count), 0, trial_s, FIXED_S)


def evenly(layers: Sequence[Layer], left_s: float, trial_s: float, overruns_s: Sequence[float]) -> Share:
    allowance_s = left_s / len(layers) - statistics.median(overruns_s or [0])
    return Share(allowance_s, allowance_s - FIXED_S)


def by_cost(layers: Sequence[Layer], left_s: float, trial_s: float, overruns_s: Sequence[float]) -> Share:
    """Share 65% by each layer's part of the model's time, and 35% evenly."""
    costs = [layer.count * layer.default_ns for layer in layers]
    part = 0.35 / len(layers) + 0.65 * costs[0] / sum(costs)
    allowance_s = part * (left_s - len(layers) * statistics.median(overruns_s or [0]))
    return Share(allowance_s, allowance_s - FIXED_S)


def by_stake(layers: Sequence[Layer], left_s: float, trial_s: float, overruns_s: Sequence[float]) -> Share:
    return first_share([prospect(layer, trial_s) for layer in layers], left_s, overruns_s)


def simulate(model: list[Layer], rule: Rule, budget_s: float, trial_s: float) -> tuple[float, float]:
    """Return a run's summed time over the best possible, and the seconds that it takes."""
    if rule is by_stake:
        model = sorted(model, key=lambda layer: prospect(layer, trial_s).weight)

    clock_s = found_ns = 0.0
    overruns_s: list[float] = []
    for at, layer in enumerate(model):
        share = rule(model[at:], max(0, budget_s - clock_s), trial_s, overruns_s)
        best_ns, search_s = search(layer, share, trial_s)
        overruns_s.append(random.Random(-layer.seed).expovariate(1 / OVERRUN_S))
        clock_s += FIXED_S + search_s + overruns_s[-1]
        found_ns += layer.count * best_ns
    return found_ns / sum(layer.count * layer.best_ns for layer in model), clock_s


def main() -> None:
    rules = (evenly, by_cost, by_stake)
    print(f"{'layers':>6} {'steps':>5} {'budget':>6} {'trial':>6}", *(f"{rule.__name__:>17}" for rule in rules))
    for layers, steps, budget_s, trial_s in ((24, 0, 60, 0.1), (24, 0, 60, 0.6), (24, 80, 60, 0.1), (24, 80, 120, 0.6)):
        models = [made_up_model(random.Random(seed), layers, steps) for seed in range(SEEDS)]
        cells = []
        for rule in rules:
            ratios, clocks_s = zip(*(simulate(model, rule, budget_s, trial_s) for model in models), strict=True)
            cells.append(f"{statistics.fmean(ratios):.3f}× in {statistics.fmean(clocks_s):5.1f} s")
        print(f"{layers:6} {steps:5} {budget_s:4} s {trial_s:4} s", *cells)


if __name__ == "__main__":
    main()
