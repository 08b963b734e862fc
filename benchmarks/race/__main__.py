"""Race against Kernel Tuner's brute force on a live device.

    python -m benchmarks.race --device pocl

Each contestant is a whole process, from its start to its end, with checking on and empty compiler caches. The winners
are then timed side by side.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import matplotlib.font_manager

from benchmarks.race.course import COURSES, Course, ours
from tuner.cli.output import show, show_table
from tuner.core.campaign import Settings
from tuner.core.device import Device
from tuner.core.kernel import Candidate
from tuner.core.space import describe_config
from tuner.report.summary import time_spent
from tuner.runtime.devices.selection import list_devices, select
from tuner.runtime.protocol.sampling import Sampling
from tuner.search.timing_rounds import run_rounds
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.tuning.measuring.evaluator import Evaluator
from tuner.tuning.preflight.device_choice import open_runner
from tuner.tuning.recording.recorded_call import RecordedCall

CACHES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def run(order: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.race.course", json.dumps({**order, "folder": folder})]
        # matplotlib's list of fonts is no compiler's cache, and is made once on a machine.
        environment = {**os.environ, **dict.fromkeys(CACHES, folder), "MPLCONFIGDIR": matplotlib.get_cachedir()}
        start = time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True)
        seconds = time.monotonic() - start
        if done.returncode:
            raise SystemExit(done.stderr.decode())
        if (database := Folder(Path(folder)).database).exists():
            with Store(database) as store:
                opened, tuned = (
                    json.loads(Path(folder, "found.json").read_text())["marks"][n] for n in ("opened", "tuned")
                )
                spans_s = opened - start, tuned - opened, start + seconds - tuned
                show(f"{order['settings']}: {time_spent(store.latest_tunings(), *spans_s)}")
        return {**json.loads(Path(folder, "found.json").read_text()), "seconds": seconds}


def side_by_side(course: Course, index: int, device: Device, configs: list[dict[str, int]]) -> list[float]:
    """A search of just these configs records their plans and arrays, which are then timed in shuffled rounds."""
    with tempfile.TemporaryDirectory() as root:
        folder, only = Folder(Path(root)), [lambda config: {name: config[name] for name in course.space} in configs]
        ours(course, index, folder.root, rules=only, sampler="exhaustive")
        with Store(folder.database) as store:
            (tuning,) = store.latest_tunings()
        winners = [Candidate("product", config) for config in configs]
        with open_runner(device, Settings()) as runner:
            recorded = RecordedCall(tuning, folder, device)
            evaluator = Evaluator(recorded.plan, recorded, runner, "warm")
            outcomes = run_rounds(winners, lambda each: evaluator.measure(each, Sampling(), 0), 10, 0)
    return [outcomes[winner].median_ns for winner in winners]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="0")
    parser.add_argument("--trials", type=int, help="for our default search; it is 50 unless given")
    arguments = parser.parse_args()
    devices = list_devices()
    device = select(devices, arguments.device)[0]
    order = {"kind": "gpu" if device.kind == "gpu" else "cpu", "device": devices.index(device)}
    contestants = {
        "Kernel Tuner, brute force": None,
        "ours, default search": {"trials": arguments.trials},
        "ours, exhaustive": {"sampler": "exhaustive"},
    }
    results = [run({**order, "platform": device.platform, "settings": each}) for each in contestants.values()]
    times_ns = side_by_side(COURSES[order["kind"]], order["device"], device, [result["config"] for result in results])
    rows = [
        (
            *(name, result["configs"], f"{result['seconds']:.1f}", f"{results[0]['seconds'] / result['seconds']:.2f}×"),
            *(f"{time_ns / 1e3:.0f}", f"{time_ns / times_ns[0] - 1:+.1%}", describe_config(result["config"])),
        )
        for name, result, time_ns in zip(contestants, results, times_ns, strict=True)
    ]
    show(str(device))
    show_table(("tuner", "configs", "s", "sooner", "winner µs", "to the peer's", "winner"), rows, right=range(1, 6))


if __name__ == "__main__":
    main()
