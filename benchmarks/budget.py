"""Where a run's time budget goes: the trials that it makes, and the share of its time by activity.

    python -m benchmarks.budget                       four 56×56 convolutions at batch 16, for 60 s
    python -m benchmarks.budget net.onnx --time 100s --fuse --dtype float16
    python -m benchmarks.budget --checkout ../other   the same run, by another checkout's tuner

It runs `tuner run` in a new folder, with any flags that it does not know itself, and then reads that folder's store.
"""

import argparse
import contextlib
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

FOUR_CONVOLUTIONS = """
[[problem]]
op = "conv2d"
batch = 16
height = 56
width = 56
channels = 64
filter = [3, 3]
pad = [1, 1]
sweep.out_channels = [48, 64, 96, 128]
"""

_TRIALS_BY_PROBLEM = """
SELECT json_extract(details, '$.label'),
       (SELECT COUNT(*) FROM trials WHERE tuning_id = tunings.id AND phase = 'search'),
       json_extract(entry, '$.default_ns'),
       json_extract(entry, '$.median_ns')
FROM tunings ORDER BY id
"""


def run_tuner(checkout: Path, arguments: list[str], folder: Path) -> str:
    """Run a checkout's `tuner run` with its results in `folder`, and return what it prints."""
    environment = {**os.environ, "PYTHONPATH": str(checkout.resolve())}
    # Without -P, a `tuner` in the current folder would come before the checkout's.
    command = [sys.executable, "-P", "-m", "tuner", "run", *arguments, "--dir", str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def show_trials(database: Path) -> None:
    """Print each problem's count of trials and its confirmed times."""
    with contextlib.closing(sqlite3.connect(database)) as connection:
        rows = connection.execute(_TRIALS_BY_PROBLEM).fetchall()

    print("trials  default ms  best ms  problem")
    for label, trials, default_ns, best_ns in rows:
        print(f"{trials:6}  {(default_ns or 0) / 1e6:10.3f}  {(best_ns or 0) / 1e6:7.3f}  {label}")
    print(f"{sum(row[1] for row in rows):6}  in all")


def show_activities(output: str) -> None:
    """Print the activities of a run's closing line, as shares of its time."""
    closing = re.search(r"The run took ([\d.]+) s: (.*)", " ".join(output.split()))
    if closing is None:
        raise SystemExit(f"the run did not say where its time went:\n{output}")

    total_s = float(closing[1])
    print(f"\n{total_s:6.1f} s  100%  in all")
    for seconds, activity in re.findall(r"(\d+\.\d) ([^,]+)", closing[2]):
        print(f"{float(seconds):6.1f} s  {float(seconds) / total_s:4.0%}  {activity}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("campaign", nargs="?", help="a campaign or a model; give it before any flag of tuner run")
    parser.add_argument("--time", default="60s")
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[1], help="whose tuner to run")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the results")
    arguments, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary:
        campaign = Path(arguments.campaign or Path(temporary, "four-convolutions.toml"))
        if not arguments.campaign:
            campaign.write_text(FOUR_CONVOLUTIONS)

        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        output = run_tuner(arguments.checkout, [str(campaign), "--time", arguments.time, *flags], folder)
        show_trials(folder / "results" / "trials.db")
        show_activities(output)


if __name__ == "__main__":
    main()
