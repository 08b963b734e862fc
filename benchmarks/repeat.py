"""Whether results reproduce: independent campaigns on one problem, and then their winners side by side.

python -m benchmarks.repeat
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.live import side_by_side, tune, winner
from tuner.api import load_campaign
from tuner.cli.output import show, show_table
from tuner.core.space import describe_config

PROBLEM = {
    "op": "conv2d",
    "batch": 32,
    "height": 28,
    "width": 28,
    "channels": 128,
    "out_channels": 128,
    "filter": 3,
    "pad": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int, default=150)
    parser.add_argument("--campaigns", type=int, default=5)
    arguments = parser.parse_args()
    tunings = []
    for seed in range(arguments.campaigns):
        campaign = load_campaign([PROBLEM], trials=arguments.trials, seed=seed)
        with tempfile.TemporaryDirectory() as root:
            tunings += tune(campaign, arguments.device, Path(root))
    fresh = side_by_side(campaign.problems[0], list(map(winner, tunings)), arguments.device)
    rows = [
        (
            *(seed, f"{entry['median_ns'] / 1e3:.1f}", f"{fresh_ns / 1e3:.1f}"),
            *(f"{entry['median_ns'] / fresh_ns - 1:+.1%}", f"{fresh_ns / min(fresh) - 1:+.1%}"),
            f"{entry['kernel']} {describe_config(entry['config'])}",
        )
        for seed, (entry, fresh_ns) in enumerate(zip((tuning.entry for tuning in tunings), fresh, strict=True))
    ]
    show(f"{tunings[0].label} on {tunings[0].run.device}")
    show_table(("seed", "published µs", "fresh µs", "to fresh", "to the best", "winner"), rows, right=range(5))


if __name__ == "__main__":
    main()
