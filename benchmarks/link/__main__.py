"""Compare a device's times through the agent with local ones, and a campaign over a slow link with one over none.

    python -m benchmarks.link [--device D]

TUNER_OPENCL_LIBRARY chooses the agent's library. The slow links carry 10 MB/s, and a round trip takes 20 or 40 ms.
"""

import argparse
import contextlib
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuner.api import load_campaign
from tuner.core.campaign import Settings
from tuner.core.problem import BoundProblem
from tuner.runtime.agent.compiler import build_agent
from tuner.runtime.agent.targets import Remote
from tuner.runtime.protocol.sampling import Sampling
from tuner.tuning.measuring.trial_data import TrialData
from tuner.tuning.preflight.device_choice import choose_devices, open_runner

ROUNDS = 15
SHAPER = [sys.executable, str(Path(__file__).with_name("shaper.py"))]


def compare_times(wanted: str | None, url: str) -> None:
    """A second local worker shows how far two processes differ in any case."""
    remote = choose_devices(wanted, Remote([url]))[0][0]
    local = choose_devices(str(remote))[0][0]
    with contextlib.ExitStack() as held:
        runners = [held.enter_context(open_runner(each, Settings())) for each in (local, local, remote)]
        for problem in load_campaign("demo").problems:
            bound = BoundProblem(problem, local)
            plan, case = bound.plan(bound.default), TrialData(bound, runners[0]).case(bound.default, 1)
            rounds = [[runner.run(plan, case, Sampling()).median_ns for runner in runners] for _ in range(ROUNDS)]
            other, agent = (statistics.median(each[side] / each[0] for each in rounds) for side in (1, 2))
            time_us = statistics.median(each[0] for each in rounds) / 1e3
            print(f"{problem.label}: {time_us:.1f} µs; other worker {other:.3f}×, agent {agent:.3f}×", flush=True)


def campaign_s(wanted: str | None, url: str, trials: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tuner", "run", "demo", "--trials", str(trials), "--at", url, "--dir", folder]
        caches = dict.fromkeys(("POCL_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        start = time.monotonic()
        subprocess.run(
            [*command, *["--device", wanted or ""] * bool(wanted)],
            env=os.environ | caches,
            check=True,
            capture_output=True,
        )
        return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--trials", type=int, default=20, help="for each problem of the demo; 0 runs no campaign")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (agent := Path(folder, "agent")).write_bytes(build_agent(["cc"]))
        agent.chmod(0o755)
        compare_times(arguments.device, direct := f"exec:{shlex.quote(str(agent))}")
        direct_s = arguments.trials and campaign_s(arguments.device, direct, arguments.trials)
        for trip_ms in (20, 40) if direct_s else ():
            slow = f"exec:{shlex.join([*SHAPER, str(trip_ms / 2000), '10e6', str(agent)])}"
            slow_s = campaign_s(arguments.device, slow, arguments.trials)
            print(f"The demo took {direct_s:.1f} s, and {slow_s:.1f} s at {trip_ms} ms: {slow_s / direct_s:.2f}×")


if __name__ == "__main__":
    main()
