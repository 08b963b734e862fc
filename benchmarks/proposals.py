"""What the default sampler costs: the time of a proposal, and the start on a space too large to list.

python -m benchmarks.proposals
"""

import math
import multiprocessing
import resource
import time

import numpy as np
import threadpoolctl

import tuner

SIZES = {name: [1 << power for power in range(6)] for name in "ABCDEFG"}
WINDOW = 40


def bumpy(config: dict[str, int]) -> float:
    logs = np.log2(list(config.values()))
    return float(2 + np.sum((logs - np.arange(len(logs)) % 5) ** 2) / 8 + math.sin(logs @ logs))


def proposal_ms(space: tuner.Space, counts: list[int]) -> list[float]:
    """The mean over the trials around each count, so that it includes refitting. It has Optuna's ask and tell too."""
    moments = []

    def measure(config: dict[str, int]) -> float:
        moments.append(time.perf_counter())
        return bumpy(config)

    tuner.search.minimize(space, measure, max(counts) + WINDOW // 2 + 1)
    return [1e3 * (moments[count + WINDOW // 2] - moments[count - WINDOW // 2]) / WINDOW for count in counts]


def first_trial(rules_are_text: bool) -> tuple[float, float, float]:
    """Seconds for the imports, seconds from there to the first config, and the process's peak megabytes."""
    start = time.perf_counter()
    minimize = tuner.search.minimize
    imported = time.perf_counter()
    # Each rule keeps a tenth of 10⁹ points.
    texts = ["(P0 + P1 + P2 + P3 + P4) % 10 == 0", "(P4 + P5 + P6 + P7 + P8) % 10 == 0"]
    rules = texts if rules_are_text else [lambda config: sum(10**i * config[f"P{i}"] for i in range(9)) % 101 == 0]
    minimize(tuner.Space({f"P{i}": range(10) for i in range(9)}, rules), lambda config: 1.0, 1)
    return imported - start, time.perf_counter() - imported, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    for rules_are_text, kind in ((True, "two expressions"), (False, "one function")):
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            importing, choosing, megabytes = fresh.apply(first_trial, [rules_are_text])
        costs = f"imports {importing:.2f} s, first trial {choosing:.2f} s, {megabytes:.0f} MB"
        print(f"10⁹ points, 1% legal by {kind}: {costs}")
    counts, space = [200, 2000], tuner.Space(SIZES, ["A * B * C <= 512", "D * E <= 64"])
    tuner.search  # noqa: B018 - it loads the BLAS that is limited below, as in a campaign
    with threadpoolctl.threadpool_limits(1):
        for count, milliseconds in zip(counts, proposal_ms(space, counts), strict=True):
            print(f"a proposal at {count} trials: {milliseconds:.1f} ms")


if __name__ == "__main__":
    main()
