"""How a campaign scales over identical Dask workers, on simulated devices that wait instead of computing.

    python -m benchmarks.fleet

The scheduler, the workers, the search, the store and the report are real, and all run on this host.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed

PRELOAD = str(Path(__file__).with_name("simulated.py"))


def campaign_s(workers: int, problems: int, trials: int) -> float:
    """Of the whole command, with the workers already started."""
    cluster = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        preload=PRELOAD,
        memory_limit=0,
    )
    with cluster, tempfile.TemporaryDirectory() as folder:
        layer = 'op = "col2im"\nheight = 28\nwidth = 28\nchannels = 64'
        Path(folder, "c.toml").write_text(f"[[problem]]\n{layer}\nsweep.batch = {list(range(1, problems + 1))}\n")
        command = [sys.executable, "-m", "tuner", "run", "c.toml", "--scheduler", cluster.scheduler_address]
        start = time.perf_counter()
        done = subprocess.run([*command, "--trials", str(trials)], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--problems", type=int, default=64)
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    many = campaign_s(arguments.workers, arguments.problems, arguments.trials)
    print(f"{arguments.problems} problems on {arguments.workers} simulated devices: {many:.0f} s", flush=True)
    one = campaign_s(1, arguments.problems, arguments.trials)
    print(f"on one: {one:.0f} s, so {arguments.workers} are {one / many:.2f}× sooner")


if __name__ == "__main__":
    main()
